"""Using the caller's model and process, and handing both back as they were."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn

from sparring.core.model import device_of
from sparring.core.modes import in_mode, kept_values

# What lies behind each `fp32_precision` of `torch.backends`. Parents come first.
_PRECISION_FLAGS = (
    ("generic", "all"),
    *((backend, op) for backend in ("cuda", "mkldnn") for op in ("all", "matmul", "conv", "rnn")),
)


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Run `module` in evaluation mode with autograd on and autocast off, whatever the caller set.

    Its modes, weights, buffers and caches, and the global random state, come back as they were.
    """
    buffers = [
        (part, name, buffer)
        for part in module.modules()
        for name, buffer in part.named_buffers(recurse=False)
    ]
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device_of(module).type, enabled=False),
        kept_random_state(),
        kept_values(module.buffers()),
    ):
        try:
            with in_mode(module, False):
                yield
        finally:
            for part, name, buffer in buffers:
                if getattr(part, name) is not buffer:
                    setattr(part, name, buffer)


@contextmanager
def kept_random_state(seed: int | None = None) -> Iterator[None]:
    """Restore torch's, NumPy's and Python's global generators on exit; seed them if asked."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices=gpus):
            if seed is not None:
                seed_generators(seed)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def deterministic_cudnn() -> Iterator[None]:
    """Have cuDNN choose the same kernels in every process, and only those that repeat exactly."""
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    try:
        cudnn.deterministic, cudnn.benchmark = True, False
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


@contextmanager
def full_precision() -> Iterator[None]:
    """Turn off TF32, whose rounding can change a verdict, and make cuDNN deterministic.

    Torch has an old and a new set of flags, and refuses to read an old one that disagrees with the
    new. Models read them, if only through `cudnn.flags()`, so both sets change together.
    """
    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    before = {flag: read(*flag) for flag in _PRECISION_FLAGS}
    for flag in _PRECISION_FLAGS:
        if read(*flag) != before[flag]:  # it changed with its parent, and should go on doing so
            before[flag] = "none"
        write(*flag, "none")
    matmul = torch.get_float32_matmul_precision()
    try:
        convolutions = torch.backends.cudnn.allow_tf32
    except RuntimeError:  # it disagrees with "none"
        convolutions = True

    def set_all(matmul: str, convolutions: bool, new: dict[tuple[str, str], str]) -> None:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = convolutions
        for flag, precision in new.items():  # last, as the old flags overwrite some
            write(*flag, precision)

    try:
        set_all("highest", False, dict.fromkeys(before, "ieee"))
        with deterministic_cudnn():
            yield
    finally:
        set_all(matmul, convolutions, before)
