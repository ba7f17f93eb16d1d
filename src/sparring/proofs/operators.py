"""Each of torch's operators that has bounds, as layers. Arguments go by their names in ATen."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.proofs.building import MIXES, Builder, Value
from sparring.proofs.layers import Conv, Dense, Pool, Reshape, Sum
from sparring.proofs.relaxations import MaxPool, Rectifier, Tanh
from sparring.proofs.rows import Pair
from sparring.proofs.tracing import Unsupported

Arguments = dict[str, Any]

# These change no value, nor the order in which the values are counted.
IDLE = {
    *("alias", "clone", "contiguous", "detach", "to", "to_copy", "type_as"),
    *("dropout", "feature_dropout", "alpha_dropout"),
    *("view", "view_as", "unsafe_view", "reshape", "reshape_as"),
    *("flatten", "unflatten", "squeeze", "unsqueeze"),
}
MOVES = {
    *("permute", "transpose", "movedim", "flip", "roll", "expand", "expand_as", "repeat"),
    *("slice", "select", "narrow", "index", "index_select", "split", "split_with_sizes", "chunk"),
    *("cat", "concat", "stack", "pad", "constant_pad_nd", "reflection_pad2d", "replication_pad2d"),
    *("pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "upsample_nearest2d"),
}


def _input(given: Arguments) -> Any:
    return next(given[name] for name in ("self", "input") if name in given)


def _pair(sizes: int | Sequence[int]) -> Pair:
    return (sizes, sizes) if isinstance(sizes, int) else (sizes[0], sizes[-1])


def _map(build: Builder, given: Arguments) -> Value:
    x: Value = _input(given)
    if not isinstance(x, Value) or len(x.shape) != 3:
        build.refuse(" on anything but feature maps")
    return x


def _idle(build: Builder, given: Arguments) -> Value:
    x: Value = _input(given)
    if given.get("train") and given.get("p"):
        raise Unsupported("it draws random numbers")
    if not isinstance(x, Value):
        build.refuse(" of a constant")
    return x if x.shape == build.shape else build.add(Reshape, x)


def _add(build: Builder, given: Arguments, signs: Pair = (1, 1)) -> Value:
    alpha, terms = given.get("alpha", 1), [given["self"], given["other"]]
    factors = [-alpha, 1] if signs[0] < 0 else [1, signs[1] * alpha]
    if all(isinstance(term, Value) for term in terms):
        pairs = zip(terms, factors, strict=True)
        return build.add(
            Sum, *(build.expanded(x) if k == 1 else build.scaled(x, k) for x, k in pairs)
        )
    own = int(isinstance(terms[1], Value))
    return build.scaled(terms[own], factors[own], factors[1 - own] * build.tensor(terms[1 - own]))


def _multiply(build: Builder, given: Arguments) -> Value:
    x, other = given["self"], given["other"]
    if isinstance(x, Value) and isinstance(other, Value):
        build.refuse(" of two values that depend on the image")
    return build.scaled(x, other) if isinstance(x, Value) else build.scaled(other, x)


def _divide(build: Builder, given: Arguments) -> Value:
    if given.get("rounding_mode") or isinstance(given["other"], Value):
        build.refuse(" with rounding, or by a value that depends on the image")
    return build.scaled(given["self"], 1 / build.tensor(given["other"]))


def _dense(build: Builder, x: Value, weight: Tensor, bias: object) -> Value:
    if weight.ndim != 2 or not isinstance(x, Value):
        build.refuse(" with anything but a fixed matrix on the right")
    if not x.shape:
        raise Unsupported(MIXES)
    return build.add(Dense, x, weight=weight, bias=None if bias is None else build.lined_up(bias))


def _linear(build: Builder, given: Arguments) -> Value:
    return _dense(build, given["input"], build.tensor(given["weight"]), given["bias"])


def _product(build: Builder, given: Arguments) -> Value:
    weight = build.tensor(given.get("mat2", given.get("other")))
    weight = weight.T if weight.ndim == 2 else weight
    if "mat1" not in given:
        return _dense(build, given["self"], weight, None)
    bias = given["beta"] * build.tensor(given["self"])
    return _dense(build, given["mat1"], given["alpha"] * weight, bias)


def _convolve(build: Builder, given: Arguments) -> Value:
    x, weight, padding = _map(build, given), build.tensor(given["weight"]), given["padding"]
    if given.get("transposed"):
        build.refuse(" when it is transposed")
    dilation = _pair(given["dilation"])
    if isinstance(padding, str):
        tall, wide = (dilation[n] * (weight.shape[2 + n] - 1) * (padding == "same") for n in (0, 1))
        padding = tall // 2, wide // 2
        if tall % 2 or wide % 2:
            x = build.moved([x], lambda values: F.pad(values[0], (0, wide % 2, 0, tall % 2)))
    bias = None if given["bias"] is None else build.tensor(given["bias"]).view(1, -1, 1, 1)
    sliding = {"stride": _pair(given["stride"]), "padding": _pair(padding), "dilation": dilation}
    return build.add(Conv, x, weight=weight, bias=bias, groups=given["groups"], **sliding)


def _batch_norm(build: Builder, given: Arguments) -> Value:
    x = given["input"]
    if given.get("training") or given["running_mean"] is None:
        raise Unsupported(MIXES)
    mean, variance, gain, bias = (
        build.tensor(default if given[name] is None else given[name])
        for name, default in (("running_mean", 0), ("running_var", 1), ("weight", 1), ("bias", 0))
    )
    is_frozen = given["weight"] is not None and not given["weight"].requires_grad
    if not is_frozen and (clean := build.in_training(x)) is not None and clean.numel() > len(mean):
        # The clean batch's statistics serve its bounds too (Shi et al., arXiv 2103.17268).
        variance, mean = torch.var_mean(clean.transpose(0, 1).flatten(1), 1, correction=0)
    weight = gain * (variance + given["eps" if "eps" in given else "epsilon"]).rsqrt()
    weight, shift, size = (
        each.view(1, -1, *[1] * (len(x.shape) - 1))
        for each in (weight, bias - mean * weight, bias.abs() + (mean * weight).abs())
    )
    return build.scaled(x, weight, shift, bias_size=size)


def _sliding(given: Arguments) -> tuple[Pair, Pair, Pair]:
    kernel = _pair(given["kernel_size"])
    return kernel, _pair(given["stride"] or kernel), _pair(given["padding"])


def _max_pool(build: Builder, given: Arguments) -> Value:
    if _pair(given["dilation"]) != (1, 1):
        build.refuse(" with dilation")
    kernel, stride, padding = _sliding(given)
    sliding = {"kernel": kernel, "stride": stride, "padding": padding}
    return build.add(MaxPool, _map(build, given), ceil_mode=given["ceil_mode"], **sliding)


def _adaptive_max_pool(build: Builder, given: Arguments) -> Value:
    x = _map(build, given)
    if x.shape[1] % build.shape[1] or x.shape[2] % build.shape[2]:
        build.refuse(" with uneven cells")
    kernel = x.shape[1] // build.shape[1], x.shape[2] // build.shape[2]
    return build.add(MaxPool, x, kernel=kernel, stride=kernel)


def _average_pool(build: Builder, given: Arguments) -> Value:
    x, (kernel, stride, padding) = _map(build, given), _sliding(given)
    ceil, with_padding, divisor = (
        given[name] for name in ("ceil_mode", "count_include_pad", "divisor_override")
    )
    count = math.prod(kernel)
    if (divisor or count) < 0:
        build.refuse(" with a negative divisor")
    if ceil or (any(padding) and not with_padding):  # the cells at the rim weigh otherwise

        def function(values: Tensor) -> Tensor:
            return F.avg_pool2d(values, kernel, stride, padding, ceil, with_padding, divisor)

        return build.add(Pool, x, function=function, count=count)
    # As a convolution it keeps rows in their windows.
    weight = build.tensor(1 / (divisor or count)).repeat(x.shape[0], 1, *kernel)
    return build.add(Conv, x, weight=weight, stride=stride, padding=padding, groups=x.shape[0])


def _adaptive_average_pool(build: Builder, given: Arguments) -> Value:
    x, size = _map(build, given), _pair(build.shape[1:])
    if x.shape == build.shape:
        return x
    count = math.prod(x.shape[1 + n] // size[n] + 2 for n in (0, 1))
    return build.add(
        Pool, x, function=partial(F.adaptive_avg_pool2d, output_size=size), count=count
    )


def _reduce(build: Builder, given: Arguments, how: Callable[..., Tensor]) -> Value:
    x = given["self"]
    dims = [dim % (1 + len(x.shape)) for dim in given.get("dim") or [0]]
    if 0 in dims:
        raise Unsupported(MIXES)
    function = partial(how, dim=dims, keepdim=given["keepdim"])
    return build.add(Pool, x, function=function, count=math.prod(x.shape[n - 1] for n in dims))


def _leaky_relu(build: Builder, given: Arguments) -> Value:
    if not 0 <= given["negative_slope"] <= 1:
        build.refuse(" with a slope outside [0, 1]")
    return build.add(Rectifier, given["self"], leak=given["negative_slope"])


def _clamp(build: Builder, given: Arguments) -> Value:
    """Each wall is a ReLU, moved and turned."""
    x: Value = given["self"]
    for name, sign in (("min", 1), ("max", -1)):
        if (wall := given.get(name, given.get(f"{name}_val"))) is None:
            continue
        wall = build.tensor(wall)
        if sign > 0 and not wall.any():
            x = build.add(Rectifier, build.expanded(x))
        elif (sign * wall > -1e30).any():  # exporters write "no wall" as the largest float
            x = build.scaled(build.add(Rectifier, build.scaled(x, sign, -sign * wall)), sign, wall)
    return x


def _sigmoid(build: Builder, given: Arguments) -> Value:
    return build.scaled(build.add(Tanh, build.scaled(given["self"], 0.5)), 0.5, 0.5)


OPERATORS: dict[str, Callable[[Builder, Arguments], Value]] = {
    **dict.fromkeys(IDLE, _idle),
    "add": _add,
    "sub": partial(_add, signs=(1, -1)),
    "rsub": partial(_add, signs=(-1, 1)),
    "neg": lambda build, given: build.scaled(given["self"], -1),
    "mul": _multiply,
    **dict.fromkeys(("div", "true_divide"), _divide),
    "linear": _linear,
    **dict.fromkeys(("matmul", "mm", "addmm"), _product),
    **dict.fromkeys(("conv2d", "convolution"), _convolve),
    **dict.fromkeys(("batch_norm", "native_batch_norm", "cudnn_batch_norm"), _batch_norm),
    "native_batch_norm_legit_no_training": _batch_norm,
    **dict.fromkeys(("max_pool2d", "max_pool2d_with_indices"), _max_pool),
    "adaptive_max_pool2d": _adaptive_max_pool,
    "avg_pool2d": _average_pool,
    "adaptive_avg_pool2d": _adaptive_average_pool,
    "mean": partial(_reduce, how=torch.mean),
    "sum": partial(_reduce, how=torch.sum),
    "relu": lambda build, given: build.add(Rectifier, given["self"]),
    "relu6": lambda build, given: _clamp(build, given | {"min": 0, "max": 6}),
    "leaky_relu": _leaky_relu,
    **dict.fromkeys(("clamp", "clip", "clamp_min", "clamp_max", "hardtanh"), _clamp),
    "sigmoid": _sigmoid,
    "tanh": lambda build, given: build.add(Tanh, given["self"]),
}
