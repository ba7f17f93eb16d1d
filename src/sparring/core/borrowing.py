"""Using the caller's model and process, and handing both back as they were."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
import torch
from torch import nn

from sparring.core.model import Model, device_of


def set_mode(module: nn.Module, training: bool) -> None:
    """Change the mode as a user would, so that caches are dropped and adapters merge or part.

    Unlike `module.train()`, this takes `torch.export` modules, at any depth.
    """
    if type(module) in (Model, nn.ModuleList):
        # A container never calls its children's `eval()`, which a user's network may override.
        module.training = training
        for child in module.children():
            set_mode(child, training)
        return
    graphs = [part for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    guarded = {graph: vars(graph)["train"] for graph in graphs if "train" in vars(graph)}
    try:
        for graph, train in guarded.items():
            vars(graph)["train"] = partial(_train_graph, graph, train)
        if training or module in guarded:
            module.train(training)
        else:
            module.eval()
    finally:
        for graph, train in guarded.items():
            vars(graph)["train"] = train


def _train_graph(graph: nn.Module, train: Callable[[bool], object], mode: bool = True) -> nn.Module:
    with suppress(NotImplementedError):  # its behaviour was fixed when it was exported
        train(mode)
    return nn.Module.train(graph, mode)


@contextmanager
def borrowed(module: nn.Module) -> Iterator[None]:
    """Run `module` in evaluation mode with autograd on and autocast off, whatever the caller set.

    Each submodule's mode, the buffers and the global random state come back as they were.
    """
    modes = [(part, part.training) for part in module.modules()]
    with torch.inference_mode(False), torch.enable_grad(), kept_random_state():
        buffers = [
            (part, name, buffer, buffer.detach().clone())
            for part, _ in modes
            for name, buffer in part.named_buffers(recurse=False)
        ]
        try:
            # Not `.eval()`, which a `torch.export` module refuses.
            for part, _ in modes:
                part.training = False
            with torch.autocast(device_of(module).type, enabled=False):
                yield
        finally:
            for part, training in modes:
                part.training = training
            for part, name, buffer, saved in buffers:
                if getattr(part, name) is not buffer:
                    setattr(part, name, buffer)
                if not buffer.is_inference() and buffer.shape == saved.shape:
                    buffer.data.copy_(saved)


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
def full_precision() -> Iterator[None]:
    """Turn off TF32, whose rounding is large enough to change a verdict on a GPU."""
    backends = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision
