"""SHA-256 of what was loaded, the same in every process."""

import functools
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import CodeType, FunctionType, MethodType

import numpy as np
import torch
from torch import Tensor, fx, nn

_PLAIN = (type(None), bool, int, float, str, bytes, torch.dtype, np.generic)


def digest_of_files(paths: Iterable[Path]) -> str:
    """Of the files' bytes, one after another."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


def digest_of_module(module: nn.Module) -> str:
    """Of a module's tensors, structure, settings and own code; not of its mode or device."""
    digest = hashlib.sha256()
    for piece in _pieces(module, {}):
        digest.update(piece.encode("utf-8", "replace") if isinstance(piece, str) else piece)
        digest.update(b"\0")
    return digest.hexdigest()


def _pieces(value: object, seen: dict[int, object]) -> Iterator[str | bytes]:
    if isinstance(value, _PLAIN):
        yield repr(value)
    elif isinstance(value, Tensor):
        yield from _tensor_pieces(value)
    elif isinstance(value, np.ndarray):
        yield b"" if value.dtype.hasobject else value.tobytes()
    elif isinstance(value, set | frozenset):
        yield from sorted(repr(item) for item in value if isinstance(item, _PLAIN))
    elif id(value) not in seen:
        seen[id(value)] = value  # held, so that the id is not reused
        yield getattr(value, "__qualname__", type(value).__qualname__)
        for part in _parts(value):
            yield from _pieces(part, seen)


def _parts(value: object) -> list[object]:
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, nn.Module):
        return _module_parts(value)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, *value.co_consts]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, FunctionType) and not _is_from_library(value):
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        cells = [
            cell.cell_contents for cell in value.__closure__ or () if "empty" not in repr(cell)
        ]
        return [value.__code__, value.__defaults__, *used, *cells]
    if isinstance(value, type) and not _is_from_library(value):
        own = [item for name, item in vars(value).items() if not name.startswith("_")]
        return [*own, *value.__bases__]
    return []


def _module_parts(module: nn.Module) -> list[object]:
    tensors = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
    parts: list[object] = [*tensors, *module.named_children()]
    if isinstance(module, torch.jit.ScriptModule):
        if hasattr(module, "forward") and hasattr(module.forward, "code_with_constants"):
            parts += module.forward.code_with_constants
        return [*parts, getattr(module, "original_name", "")]
    if isinstance(module, fx.GraphModule):
        return [*parts, module.code]
    bookkeeping = vars(nn.Module())
    is_users = not _is_from_library(type(module))
    settings = {
        name: setting
        for name, setting in sorted(vars(module).items())
        if name not in bookkeeping and (is_users or not name.startswith("_"))
    }
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return [*parts, type(module), settings, *hooks]


def _tensor_pieces(tensor: Tensor) -> Iterator[str | bytes]:
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return
    yield f"{tensor.dtype}{tuple(tensor.shape)}"
    dense = (tensor.dequantize() if tensor.is_quantized else tensor).detach().to_dense()
    flat = dense.cpu().flatten().clone(memory_format=torch.contiguous_format)
    yield flat.view(torch.uint8).numpy().tobytes()


def _is_from_library(definition: type | FunctionType) -> bool:
    """Installed code is known by its name, and only the user's own by what it does."""
    name = definition.__module__ or ""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name.partition(".")[0] in ("builtins", "sparring") or file.startswith(_library_folders())


@functools.cache
def _library_folders() -> tuple[str, ...]:
    return (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
