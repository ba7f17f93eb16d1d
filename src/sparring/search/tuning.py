"""A private copy of the model, tuned for gradients of its input.

Each change is kept only if the scores stay the same. None is chosen by timing, so that a run
can be repeated exactly.
"""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from sparring.attacks.interception import Args, Function, Interceptor, Kwargs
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


class _Convolutions(Interceptor):
    """Counts the uses of each weight in a convolution, and keeps the latest."""

    def __init__(self) -> None:
        super().__init__()
        self.uses: Counter[int] = Counter()
        self.weight: Tensor | None = None
        self.output: Tensor | None = None

    def call(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        output = function(*args, **kwargs)
        if name == "conv2d" and len(args) > 1:
            self.uses[id(args[1])] += 1
            self.weight, self.output = args[1], output
        return output


def _conv_norm_pairs(model: Model, run: Run) -> tuple[Tensor, list[tuple[str, str]]]:
    """The trial scores, and by name each weight with the BatchNorm that its output went into."""
    weights = {id(weight): name for name, weight in model.named_parameters()}
    names = {each: name for name, each in model.named_modules()}
    norms = [each for each in names if type(each) is nn.BatchNorm2d]
    seen, inputs = _Convolutions(), defaultdict[nn.Module, list[int]](list)

    def watch(norm: nn.Module, given: tuple[Tensor, ...]) -> None:
        inputs[norm].append(id(seen.weight) if given and given[0] is seen.output else 0)

    hooks = [norm.register_forward_pre_hook(watch) for norm in norms]
    try:
        with seen:
            scores = run(model)
    finally:
        for hook in hooks:
            hook.remove()
    return scores, [
        (weights[weight], names[norm])
        for norm, (weight, *others) in inputs.items()
        if weight in weights and seen.uses[weight] == 1 and not others
    ]


class _Shift(nn.Module):
    """What is left of a BatchNorm after a convolution that has no place for a bias."""

    def __init__(self, bias: Tensor) -> None:
        super().__init__()
        self.bias = nn.Parameter(bias[:, None, None], requires_grad=False)

    def forward(self, h: Tensor) -> Tensor:
        return h.add_(self.bias)


def _fold(model: Model, pairs: list[tuple[str, str]]) -> None:
    for weight_name, norm_name in pairs:
        weight, norm = model.get_parameter(weight_name), model.get_submodule(norm_name)
        conv = model.get_submodule(weight_name.rpartition(".")[0])
        assert isinstance(norm, nn.BatchNorm2d)
        assert norm.running_mean is not None
        assert norm.running_var is not None
        own = conv.bias if isinstance(conv, nn.Conv2d) else None
        folded, bias = fuse_conv_bn_weights(
            weight, own, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        weight.data = folded.data
        if isinstance(conv, nn.Conv2d):
            conv.bias = bias.requires_grad_(False)
        model.set_submodule(
            norm_name, nn.Identity() if isinstance(conv, nn.Conv2d) else _Shift(bias)
        )
