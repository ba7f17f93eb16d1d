"""The processes of `torchrun` or `--devices`, and their messages. Nothing is pickled."""

import itertools
import json
import os
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import reduce
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from sparring.core.environment import RENDEZVOUS
from sparring.core.errors import InputError, RunError
from sparring.core.stats import Stats
from sparring.parallel.interfaces import choose_interface

T = TypeVar("T")

# A rank may wait long for a slower one. A dead one ends the job at once, through torchrun.
_PATIENCE = timedelta(days=7)
_IN_STEP = timedelta(minutes=15)  # after which a silent host is taken for dead
_MEETINGS = itertools.count()


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    group: "dist.ProcessGroup | None" = None
    in_step: "dist.ProcessGroup | None" = None  # the same ranks, with less patience

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This rank's items. Each item goes to exactly one rank."""
        return items[self.rank :: self.size]

    def summed(self, stats: Stats) -> Stats:
        """Every rank's together."""
        return reduce(Stats.add, self.gather(stats), Stats())

    def gather(self, value: T) -> list[T]:
        """Every rank's value, through JSON, on every rank."""
        if self.size == 1:
            return [value]
        content = json.dumps(value).encode()
        return [json.loads(self.from_rank(rank, content)) for rank in range(self.size)]

    def concatenated(self, items: Iterable[T]) -> list[T]:
        """Every rank's items, likewise."""
        return [item for own in self.gather(list(items)) for item in own]

    def from_first(self, content: bytes) -> bytes:
        """The first rank's `content`, on every rank."""
        return content if self.size == 1 else self.from_rank(0, content)

    def total(self, values: Sequence[float]) -> list[float]:
        """Each value summed over the ranks, which must be working in step."""
        if self.size == 1:
            return list(values)
        return self.add_up(torch.tensor(values, dtype=torch.float64)).tolist()

    def add_up(self, tensor: torch.Tensor) -> torch.Tensor:
        """Likewise for a tensor on the CPU, in place."""
        if self.size > 1:
            dist.all_reduce(tensor, group=self.in_step)
        return tensor

    def own_group(self) -> "dist.ProcessGroup":
        """A new group over gloo, for a user that keeps its own time."""
        return _new_group("gloo", _PATIENCE)

    def group_for(self, device: torch.device) -> "dist.ProcessGroup":
        """A new group for tensors on `device`, between ranks that work in step."""
        on_gpu = device.type == "cuda"
        # Not by its index, as each rank may be shown other GPUs.
        uuid = torch.cuda.get_device_properties(device).uuid if on_gpu else None
        gpus = self.gather(f"{uuid} of {socket.gethostname()}" if on_gpu else "")
        for rank, gpu in enumerate(gpus):
            if gpu and gpus.index(gpu) < rank:
                raise InputError(
                    f"Ranks {gpus.index(gpu)} and {rank} would train on the same GPU, {gpu}. "
                    "Start no more ranks than there are GPUs, and give each its own."
                )
        if on_gpu:
            torch.cuda.set_device(device)
        return _new_group("nccl" if on_gpu else "gloo", _IN_STEP)

    def from_rank(self, rank: int, content: bytes) -> bytes:
        """That rank's `content`, on every one of several ranks."""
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
    """All of the job's ranks, if `wanted` and there are several; otherwise this process alone."""
    ours = not dist.is_available() or not dist.is_initialized()
    if not wanted or (ours and int(os.environ.get("WORLD_SIZE", "1")) == 1):
        yield Ranks()
        return
    if ours:
        _meet()
    group = None if ours else _new_group("gloo", _PATIENCE)
    in_step = _new_group("gloo", _IN_STEP)
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size(), group, in_step)
    except RuntimeError as error:
        if isinstance(error, dist.DistError) or "gloo/transport" in str(error):
            raise RunError("Another rank died or fell silent. Its own output says why.") from error
        raise
    finally:
        dist.destroy_process_group(in_step)
        dist.destroy_process_group(group)


def _meet() -> None:
    c10d: Any = dist  # whose stores have no types
    if RENDEZVOUS in os.environ:
        rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        # Not a file:// URL, which torch does not unquote: the path may hold "#" or "?".
        store = c10d.FileStore(os.environ[RENDEZVOUS], size)
        store.set_timeout(_PATIENCE)
    else:
        shared, rank, size = next(c10d.rendezvous("env://", timeout=_PATIENCE))
        shared.set_timeout(_PATIENCE)
        # torchrun keeps its store from one call to the next, and when it restarts the ranks.
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        store = c10d.PrefixStore(f"sparring/{attempt}/{next(_MEETINGS)}", shared)
        choose_interface(c10d.PrefixStore("addresses", store), rank, size)
    dist.init_process_group("gloo", timeout=_PATIENCE, store=store, rank=rank, world_size=size)


def _new_group(backend: str, patience: timedelta) -> "dist.ProcessGroup":
    group = dist.new_group(backend=backend, timeout=patience)
    assert not isinstance(group, int)  # which only a rank outside the group gets
    return group
