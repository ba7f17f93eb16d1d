"""Memory that a rank shares with the next one, where both are on one Linux host.

The files have no name, so a killed job leaves none behind, and a small /dev/shm is no limit.
"""

import os
import secrets
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import torch
from torch import Tensor

from sparring.parallel.ranks import Ranks


class Slots:
    """Blocks of bytes, each an open file that grows as needed."""

    def __init__(self, files: list[int]) -> None:
        self._files = files
        self._mapped = [torch.empty(0, dtype=torch.uint8) for _ in files]

    def __len__(self) -> int:
        return len(self._files)

    def block(self, number: int, size: int) -> Tensor:
        if len(self._mapped[number]) < size:
            path = f"/proc/self/fd/{self._files[number]}"
            self._mapped[number] = torch.from_file(path, shared=True, size=size, dtype=torch.uint8)
        return self._mapped[number][:size]


def neighbours_slots(ranks: Ranks, count: int, stack: ExitStack) -> tuple[Slots, Slots]:
    """Those of the rank before, and this rank's own. Either has none if it cannot be shared."""

    def kept(file: int) -> int:
        stack.callback(os.close, file)
        return file

    name, own, theirs = secrets.token_hex(16), list[int](), list[int]()
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):  # some builds of Python lack it
            own = [kept(os.memfd_create(name)) for _ in range(count)]
    name, paths = ranks.gather((name, [f"/proc/{os.getpid()}/fd/{n}" for n in own]))[ranks.rank - 1]
    with suppress(OSError):
        # On another host, or in another container, the paths lead nowhere or to other files.
        if all(name in str(Path(path).readlink()) for path in paths):
            theirs = [kept(os.open(path, os.O_RDWR)) for path in paths]
    is_read = ranks.gather(bool(theirs))[(ranks.rank + 1) % ranks.size]
    return Slots(theirs), Slots(own if is_read else [])
