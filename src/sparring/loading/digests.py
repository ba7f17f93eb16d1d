"""SHA-256 of what was loaded, the same in every process."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor, nn


def digest_of_files(paths: Iterable[Path]) -> str:
    """Of the files' bytes, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def digest_of_module(module: nn.Module) -> str:
    """Of a module's weights and their names; not of its code, mode or device."""
    digest = hashlib.sha256()
    for name, value in module.state_dict().items():
        for tensor in _tensors(value):
            dense = (tensor.dequantize() if tensor.is_quantized else tensor).detach().to_dense()
            flat = dense.cpu().flatten().clone(memory_format=torch.contiguous_format)
            digest.update(f"{name!a} {tensor.dtype} {tuple(tensor.shape)}".encode())
            digest.update(flat.view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, list | tuple):  # as a quantised layer packs its own
        for item in value:
            yield from _tensors(item)
    elif hasattr(value, "__tensor_flatten__"):  # as torchao does
        yield from _tensors([getattr(value, name) for name in value.__tensor_flatten__()[0]])
    elif isinstance(value, Tensor) and not (nn.parameter.is_lazy(value) or value.is_meta):
        yield value
