"""Random numbers that follow the sample.

Each row has an int64 key, and its numbers are a hash of that key and a counter (SplitMix64:
Steele, Lea and Flood, 2014). They are the same in any batch and on any device, and no global
generator is touched.
"""

import hashlib
import math
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


_GOLDEN = _signed(0x9E3779B97F4A7C15)
_ROUNDS = ((30, _signed(0xBF58476D1CE4E5B9)), (27, _signed(0x94D049BB133111EB)), (31, 1))


def keys_of(x: Tensor, seed: int) -> Tensor:
    """A key for each image, from its pixels: neither its position nor its neighbours matter."""
    images = x.detach().to("cpu", torch.float32).contiguous().numpy()
    digests = (hashlib.sha256(image).digest()[:8] for image in images)
    keys = [int.from_bytes(digest, "little", signed=True) for digest in digests]
    return derive(torch.tensor(keys, dtype=torch.int64, device=x.device), seed)


def derive(keys: Tensor, *purposes: int | str | Tensor) -> Tensor:
    """Independent keys for a purpose: a name, a step, or a number for each row."""
    for purpose in purposes:
        number = zlib.crc32(purpose.encode()) if isinstance(purpose, str) else purpose
        offset = (number + 1) * _GOLDEN
        keys = _mix(keys ^ (_signed(offset) if isinstance(offset, int) else offset))
    return keys


def uniform(keys: Tensor, shape: Sequence[int] = ()) -> Tensor:
    """Rows x `shape` float32 numbers, strictly between 0 and 1."""
    counter = torch.arange(1, math.prod(shape) + 1, device=keys.device) * _GOLDEN
    bits = _mix(keys[:, None] + counter) & (2**23 - 1)
    return bits.float().add_(0.5).div_(2**23).view(len(keys), *shape)


def normal(keys: Tensor, shape: Sequence[int] = ()) -> Tensor:
    return torch.erfinv(2 * uniform(keys, shape) - 1) * math.sqrt(2)


def signs(keys: Tensor, shape: Sequence[int] = ()) -> Tensor:
    return (uniform(keys, shape) - 0.5).sign()


def _mix(bits: Tensor) -> Tensor:
    for shift, factor in _ROUNDS:
        # torch's shift keeps the sign, so the mask makes it a logical one.
        bits = (bits >> shift).bitwise_and_(2 ** (64 - shift) - 1).bitwise_xor_(bits).mul_(factor)
    return bits
