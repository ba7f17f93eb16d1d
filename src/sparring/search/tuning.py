"""A private copy of the model, tuned for gradients of its input.

Each change is kept only if the scores stay the same. None is chosen by timing, so that a run
can be repeated exactly.
"""

import copy
from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from sparring.core.borrowing import kept_random_state
from sparring.core.model import Model, dtype_of

Run = Callable[[Model], Tensor]  # the scores of a few trial images


def tuned_copy(model: Model, run: Run) -> Model:
    """A frozen, faster copy; or the model itself, if it cannot be copied."""

    def same_draws(candidate: Model) -> Tensor:
        with kept_random_state(0):
            return run(candidate)

    try:
        best = _copy(model)
    except Exception:
        return model
    if dtype_of(best) != torch.float32 or not any(w.ndim == 4 for w in _weights(best)):
        return best
    expected, pairs = _conv_norm_pairs(best, same_draws)
    tolerance = 1e-4 * float(expected.nan_to_num(0, 0, 0).abs().max())
    plans = [(pairs, True), (pairs, False), ([], True)] if pairs else [([], True)]
    for folded, channels_last in plans:
        try:
            candidate = _copy(best)
            _fold(candidate, folded)
            if channels_last:
                _to_channels_last(candidate)
            if torch.allclose(same_draws(candidate), expected, 0, tolerance, equal_nan=True):
                return candidate
        except Exception:  # such as `.view` on a tensor that is no longer contiguous
            continue
    return best


def _copy(model: Model) -> Model:
    # The memo leaves out the runtime that gives verdicts, which may not be copyable.
    private = copy.deepcopy(model, {id(model.original): None})
    for parameter in private.parameters():
        parameter.requires_grad_(False).grad = None
    return private


def _weights(model: Model) -> list[Tensor]:
    return [*model.network.parameters(), *model.network.buffers()]


def _to_channels_last(model: Model) -> None:
    for weight in _weights(model):
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=torch.channels_last)


def _conv_norm_pairs(model: Model, run: Run) -> tuple[Tensor, list[tuple[str, str]]]:
    """The trial scores, and the names of each convolution whose output went into a BatchNorm."""
    names = {module: name for name, module in model.named_modules()}
    calls: Counter[nn.Module] = Counter()
    pairs: list[tuple[nn.Module, nn.Module]] = []
    latest: list[tuple[nn.Module, Tensor]] = []

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[module] += 1
        if isinstance(module, nn.Conv2d):
            latest[:] = [(module, output)]
        elif latest and inputs and inputs[0] is latest[0][1]:
            pairs.append((latest[0][0], module))

    plain = [module for module in names if type(module) in (nn.Conv2d, nn.BatchNorm2d)]
    hooks = [module.register_forward_hook(watch) for module in plain]
    try:
        scores = run(model)
    finally:
        for hook in hooks:
            hook.remove()
    return scores, [(names[a], names[b]) for a, b in pairs if calls[a] == calls[b] == 1]


def _fold(model: Model, pairs: list[tuple[str, str]]) -> None:
    for conv_name, norm_name in pairs:
        conv, norm = model.get_submodule(conv_name), model.get_submodule(norm_name)
        assert isinstance(conv, nn.Conv2d)
        assert isinstance(norm, nn.BatchNorm2d)
        model.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm).requires_grad_(False))
        model.set_submodule(norm_name, nn.Identity())
