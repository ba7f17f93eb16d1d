"""Memory that a worker shares with the server. A pipe costs as much as a small client's step."""

import math
import mmap
from itertools import accumulate

import torch

from sparring.core.parcels import Parcel

_LAID_OUT = "on the tray"


class Tray:
    """Made before the fork. It holds one parcel's tensors, which must be taken before the next."""

    def __init__(self, room: int) -> None:
        self._bytes = torch.frombuffer(mmap.mmap(-1, room), dtype=torch.uint8)

    def put(self, parcel: Parcel) -> bytes:
        """What is left to send; all of it, if the tensors do not fit."""
        tensors = parcel.tensors
        starts = list(accumulate((-(-t.nbytes // 16) * 16 for t in tensors.values()), initial=0))
        if starts[-1] > len(self._bytes):
            return parcel.to_bytes()
        layout = {}
        for start, (name, tensor) in zip(starts, tensors.items(), strict=False):
            own = self._bytes[start : start + tensor.nbytes]
            own.view(tensor.dtype).view(tensor.shape).copy_(tensor)
            layout[name] = start, str(tensor.dtype).removeprefix("torch."), tensor.shape
        return Parcel(parcel.facts | {_LAID_OUT: layout}).to_bytes()

    def take(self, sent: bytes) -> Parcel:
        parcel = Parcel.from_bytes(sent)
        for name, (start, kind, shape) in parcel.facts.pop(_LAID_OUT, {}).items():
            dtype = getattr(torch, kind)
            own = self._bytes[start : start + math.prod(shape) * dtype.itemsize]
            parcel.tensors[name] = own.view(dtype).view(shape).clone()
        return parcel
