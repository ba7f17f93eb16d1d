"""A payload as one block of bytes, for ranks of one job. Each tensor is copied once, as it lies.

`Payload.to_bytes` is for files and for other sites, and copies a tensor several times.
"""

import json
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from sparring.core.payloads import Payload

_ALIGNMENT = 64  # bytes, as torch's own allocations have


def packed(payload: Payload, allocate: Callable[[int], Tensor] | None = None) -> Tensor:
    """The heading's length, the heading in JSON, and then the tensors."""
    layouts, size = [], 0
    for name, tensor in payload.tensors.items():
        dense = tensor if tensor.is_contiguous() else torch.empty_like(tensor, device="meta")
        kind = str(tensor.dtype).removeprefix("torch.")
        layouts.append((name, kind, size, tensor.shape, dense.stride()))
        size += _aligned(tensor.nbytes)
    heading = json.dumps([payload.facts, layouts]).encode()
    start = _aligned(8 + len(heading))
    block = allocate(start + size) if allocate else torch.empty(start + size, dtype=torch.uint8)
    block.numpy().data[: 8 + len(heading)] = len(heading).to_bytes(8, "little") + heading
    for name, view in _views(block, start, layouts):
        view.copy_(payload.tensors[name].detach())
    return block


def unpacked(block: Tensor) -> Payload:
    """Its tensors share the block's memory."""
    content = block.numpy().data
    end = 8 + int.from_bytes(content[:8], "little")
    facts, layouts = json.loads(bytes(content[8:end]))
    return Payload(facts, dict(_views(block, _aligned(end), layouts)))


def _views(block: Tensor, start: int, layouts: list[Any]) -> Iterator[tuple[str, Tensor]]:
    storage = block.untyped_storage()
    for name, kind, place, shape, strides in layouts:
        view = torch.empty(0, dtype=getattr(torch, kind))
        yield name, view.set_(storage, (start + place) // view.itemsize, shape, strides)


def _aligned(size: int) -> int:
    return math.ceil(size / _ALIGNMENT) * _ALIGNMENT
