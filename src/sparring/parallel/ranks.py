"""The processes that `torchrun` started, and the messages between them. Nothing is pickled."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist

from sparring.core.errors import InputError, RunError

T = TypeVar("T")

# A rank may wait long for a slower one. A dead one ends the job at once, through torchrun.
_PATIENCE = timedelta(days=7)
_IN_STEP = timedelta(minutes=15)  # after which a silent host is taken for dead


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    group: "dist.ProcessGroup | None" = None

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's items. Each item goes to exactly one rank."""
        return items[self.rank :: self.size]

    def gather(self, text: str) -> list[str]:
        """Every rank's text, on every rank."""
        if self.size == 1:
            return [text]
        return [self._from(rank, text.encode()).decode() for rank in range(self.size)]

    def from_first(self, content: bytes) -> bytes:
        """The first rank's `content`, on every rank."""
        return content if self.size == 1 else self._from(0, content)

    def total(self, values: Sequence[float]) -> list[float]:
        """Each value summed over the ranks."""
        if self.size == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(sums, group=self.group)
        return sums.tolist()

    def group_for(self, device: torch.device) -> "dist.ProcessGroup":
        """A new group for tensors on `device`, between ranks that work in step."""
        if device.type == "cuda":
            torch.cuda.set_device(device)
        group = dist.new_group(
            backend="nccl" if device.type == "cuda" else "gloo", timeout=_IN_STEP
        )
        assert not isinstance(group, int)  # which only a rank outside the group gets
        return group

    def _from(self, rank: int, content: bytes) -> bytes:
        length = torch.tensor(len(content))
        dist.broadcast(length, rank, self.group)
        message = torch.empty(int(length) + 1, dtype=torch.uint8)  # never empty
        if rank == self.rank:
            message = torch.frombuffer(bytearray(content + b" "), dtype=torch.uint8)
        dist.broadcast(message, rank, self.group)
        return message.numpy()[:-1].tobytes()

    def on_first(self, work: Callable[[], T]) -> T:
        """Do `work` on rank 0. Every rank gets its result, through JSON, or its InputError."""
        if self.size == 1:
            return work()
        outcome: dict[str, object] = {}
        if self.rank == 0:
            try:
                outcome = {"result": work()}
            except InputError as error:
                outcome = {"error": str(error)}
        shared = json.loads(self.from_first(json.dumps(outcome).encode()))
        if "error" in shared:
            raise InputError(shared["error"])
        result: T = shared["result"]
        return result


@contextmanager
def joined(wanted: bool) -> Iterator[Ranks]:
    """All of torchrun's ranks, if `wanted` and there are several; otherwise this process alone."""
    ours = not dist.is_available() or not dist.is_initialized()
    if not wanted or (ours and int(os.environ.get("WORLD_SIZE", "1")) == 1):
        yield Ranks()
        return
    if ours:
        dist.init_process_group("gloo", timeout=_PATIENCE)
    group = None if ours else dist.new_group(backend="gloo", timeout=_PATIENCE)
    assert not isinstance(group, int)  # which only a rank outside the group gets
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size(), group)
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
            raise RunError("Another rank died or fell silent. Its own output says why.") from error
        raise
    finally:
        dist.destroy_process_group(group)
