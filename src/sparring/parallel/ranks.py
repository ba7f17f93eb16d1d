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

from sparring.core.errors import InputError

T = TypeVar("T")

# A rank may wait long for a slower one. A dead one ends the job at once, through torchrun.
_PATIENCE = timedelta(days=7)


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
        mine = torch.frombuffer(bytearray(b" " + text.encode()), dtype=torch.uint8)
        lengths = [torch.zeros(1, dtype=torch.int64) for _ in range(self.size)]
        dist.all_gather(lengths, torch.tensor([len(mine)]), self.group)
        texts = []
        for rank, length in enumerate(lengths):
            message = mine if rank == self.rank else torch.empty(int(length), dtype=torch.uint8)
            dist.broadcast(message, rank, self.group)
            texts.append(message.numpy().tobytes()[1:].decode())
        return texts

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
        shared = json.loads(self.gather(json.dumps(outcome))[0])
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
    finally:
        dist.destroy_process_group(group)
