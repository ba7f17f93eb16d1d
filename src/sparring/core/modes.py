"""Training and evaluation mode, for modules that do work in `train()` and `eval()`.

Some keep caches in evaluation mode, and some adapters merge into the weights there. So weights are
stored, averaged and sent as they stand in training mode, which is how a module is built.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import torch
from torch import Tensor, nn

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
        with torch.no_grad(), torch.autocast(device_of(module).type, enabled=False):
            if training or module in guarded:
                module.train(training)
            else:
                module.eval()
    finally:
        for graph, train in guarded.items():
            vars(graph)["train"] = train


def modes_of(module: nn.Module) -> dict[nn.Module, bool]:
    """Parents come first. A frozen TorchScript module has no mode."""
    return {part: getattr(part, "training", False) for part in module.modules()}


def set_modes(modes: Mapping[nn.Module, bool]) -> None:
    for part, training in modes.items():
        if acts_on_mode(part) or getattr(part, "training", False) != training:
            set_mode(part, training)
            part.training = training


def acts_on_mode(part: nn.Module) -> bool:
    """Whether the part has a `train` or an `eval` of its own."""
    return any(
        name in vars(part) or getattr(type(part), name) is not getattr(nn.Module, name)
        for name in ("train", "eval")
    )


@contextmanager
def in_mode(module: nn.Module, training: bool) -> Iterator[None]:
    """Change the mode for a while, in which no weight may be written.

    Undoing a merge leaves rounding errors, so what a change of mode can reach is put back from a
    copy: weights, attributes and caches.
    """
    modes = modes_of(module)
    reached = {each for part in modes if acts_on_mode(part) for each in part.modules()}
    with ExitStack() as stack:
        if reached:
            torch.clear_autocast_cache()  # it holds casts of the weights
            stack.callback(torch.clear_autocast_cache)
            stack.enter_context(_kept_attributes(reached))
            tensors = {
                t for part in reached for t in (*part.parameters(False), *part.buffers(False))
            }
            stack.enter_context(kept_values(tensors))
        stack.callback(set_modes, modes)
        set_mode(module, training)
        yield


@contextmanager
def loading_weights(module: nn.Module) -> Iterator[None]:
    """Training mode, in which to write weights that were taken in it. Then the modes return."""
    modes = modes_of(module)
    try:
        set_mode(module, True)
        yield
    finally:
        set_modes(modes)


@contextmanager
def kept_values(tensors: Iterable[Tensor]) -> Iterator[None]:
    """Each tensor gets back its memory and its values, so a graph that holds it stays valid."""
    plain = tuple(t for t in tensors if not (nn.parameter.is_lazy(t) or t.is_inference()))
    saved = [(tensor, tensor.data, tensor.data.clone(), tensor.requires_grad) for tensor in plain]
    with torch.autograd.grad_mode._unsafe_preserve_version_counter(plain):
        try:
            yield
        finally:
            for tensor, memory, values, requires_grad in saved:
                is_expanded = memory.layout == torch.strided and 0 in memory.stride()
                tensor.data = memory if is_expanded else memory.copy_(values)
                if tensor.is_leaf:
                    tensor.requires_grad_(requires_grad)


@contextmanager
def _kept_attributes(parts: Iterable[nn.Module]) -> Iterator[None]:
    """And the entries of those that are dicts, where torch keeps weights and timm its caches."""
    tables = [each for part in parts for each in (vars(part), *vars(part).values())]
    saved = [(table, dict(table)) for table in tables if type(table) in (dict, OrderedDict)]
    try:
        yield
    finally:
        for table, entries in saved:
            if list(table) != list(entries) or any(table[k] is not v for k, v in entries.items()):
                table.clear()
                table.update(entries)


def _train_graph(graph: nn.Module, train: Callable[[bool], object], mode: bool = True) -> nn.Module:
    with suppress(NotImplementedError):  # its behaviour was fixed when it was exported
        train(mode)
    return nn.Module.train(graph, mode)
