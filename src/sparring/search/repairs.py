"""Other routes for the gradient, for models whose own is missing or misleading.

Every route leaves the forward pass exactly as it is (Athalye et al., arXiv 1802.00420).
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.interception import (
    Args,
    Function,
    Interceptor,
    Kwargs,
    Scorer,
    WithSlope,
    for_gradients,
    needs_gradient,
    with_gradient_of,
)
from sparring.core.model import Model, device_of
from sparring.core.pictures import resized
from sparring.nets.capsules.layers import VOTES_ONLY

_STEPS = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "floor_divide", "floordiv"}
_SAWS = {"frac", "remainder", "fmod", "mod"}  # x - frac(x) is a step too
_CUTS = {"detach", "data"}
_EXITS = {"numpy", "array", "tolist"}
_RETURNS = {"tensor", "as_tensor", "asarray"}
_CASTS = {"to", "to_copy", "type", "type_as", "byte", "char", "short", "int", "long"}
_DYNAMIC = {f"linear{relu}_dynamic{half}" for relu in ("", "_relu") for half in ("", "_fp16")}
_LAYERS = {"conv2d", "convolution", "linear", "matmul", "mm", "addmm"}


class _Excursions:
    """Joins a tensor that comes from NumPy to the first of its shape that left for it."""

    def __init__(self) -> None:
        self.left: list[Tensor] = []
        # By id: a tensor that came back (kept, so that its id stays its own) and its joined form.
        self._joined: dict[int, tuple[Tensor, Tensor]] = {}

    def seen(self, value: Any) -> Any:
        """An argument of a call, joined. No interceptor sees `from_numpy`, but memory tells."""
        if not (self.left or self._joined):
            return value
        if type(value) in (list, tuple):
            return type(value)(map(self.seen, value))
        if id(value) in self._joined:
            return self._joined[id(value)][1]
        plain = type(value) is Tensor and value.layout == torch.strided
        return self.joined(value) if plain and not value.untyped_storage().resizable() else value

    def joined(self, value: Tensor) -> Tensor:
        places = [place for place, each in enumerate(self.left) if each.shape == value.shape]
        if not (places and value.ndim and value.is_floating_point()) or value.requires_grad:
            return value
        source = self.left.pop(places[0])
        rows = source.to(value.device).reshape(len(value), -1)
        stand_in = _slope(rows, value.reshape(rows.shape), (1,)) * rows
        joined = with_gradient_of(value, stand_in.reshape(value.shape))
        self._joined[id(value)] = (value, joined)
        return joined


class _StraightThrough(Interceptor):
    """Rounding, integers, dynamic int8, `detach`, `no_grad` and NumPy all pass the gradient on."""

    def __init__(self) -> None:
        super().__init__()
        # By id: an integer tensor (kept, so that its id stays its own) and its float stand-in.
        self._integers: dict[int, tuple[Tensor, Tensor]] = {}
        self._excursions = _Excursions()

    def call(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        if name == "set_grad_enabled":  # `no_grad` itself, which restores what it finds
            return function(*args, **kwargs)
        with torch.inference_mode(False), torch.enable_grad():
            return self._passed(name, function, args, kwargs)

    def _passed(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        args = self._excursions.seen(args)
        first, rest = (args[0], args[1:]) if args else (None, ())
        if not needs_gradient(first):
            output = function(*args, **kwargs)
            if id(first) in self._integers and isinstance(output, Tensor):
                return self._rejoin(name, function, args, kwargs, output)
            return self._excursions.joined(output) if name in _RETURNS else output
        assert isinstance(first, Tensor)
        if name in _CUTS:
            return first
        if name in _EXITS:
            self._excursions.left.append(first)
            return function(first.detach(), *rest, **kwargs)
        if name in _DYNAMIC:
            weight = args[1].unpack()[0].dequantize()
            output = function(first.detach(), *rest, **kwargs)
            stand_in = F.linear(first, weight)
            return with_gradient_of(output, stand_in * (output > 0) if "relu" in name else stand_in)
        if name in _STEPS or name in _SAWS or kwargs.get("rounding_mode"):
            slope = torch.zeros_like(first) if name in _SAWS else None
            if rest and name not in _SAWS and name != "round":  # a division
                slope = torch.ones_like(first) / rest[0]
            return WithSlope.apply(first, lambda h: function(h, *rest, **kwargs), slope)
        output = function(*args, **kwargs)
        if name in _CASTS and isinstance(output, Tensor) and not output.is_floating_point():
            self._integers[id(output)] = (output, first)
        return output

    def _rejoin(
        self, name: str, function: Function, args: Args, kwargs: Kwargs, output: Tensor
    ) -> Tensor:
        """Follow an integer tensor until it is a float again."""
        stand_in = self._integers[id(args[0])][1]
        if name not in _CASTS:
            stand_in = function(stand_in.clone(), *args[1:], **kwargs)
        if output.is_floating_point():
            return with_gradient_of(output, stand_in)
        self._integers[id(output)] = (output, stand_in)
        return output


class _Bypass(Interceptor):
    """Joins the first layer's input to the image, as if all before it only scaled each channel."""

    def __init__(self, image: Tensor) -> None:
        super().__init__()
        self._image = image

    def call(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        if name in _EXITS and needs_gradient(args[0]):
            args = (args[0].detach(), *args[1:])
        place = int(name == "addmm")
        if name in _LAYERS and len(args) > place and not needs_gradient(args[place]):
            args = (*args[:place], self._joined(args[place]), *args[place + 1 :])
        return function(*args, **kwargs)

    def _joined(self, given: Tensor) -> Tensor:
        image = self._image
        if len(given) != len(image):
            return given
        if given.ndim == 4 and given.shape[1] in (1, 3, image.shape[1]):
            image = resized(image, (given.shape[1], given.shape[2], given.shape[3]))
        elif given.numel() != image.numel():
            return given
        slope = _slope(image, given.reshape(image.shape), (2, 3))
        return with_gradient_of(given, (slope * image).reshape(given.shape))


def bypassing(scorer: Scorer) -> Scorer:
    def scores(x: Tensor) -> Tensor:
        if not x.requires_grad:
            return scorer(x)
        given = x.detach().clone()
        with _Bypass(x):
            return scorer(given)

    return scores


def through_votes(scorer: Scorer) -> Scorer:
    """Attacks the votes for capsules' classes, and skips their routing (Gu et al., 2102.10055)."""

    def scores(x: Tensor) -> Tensor:
        token = VOTES_ONLY.set(True)
        try:
            return scorer(x)
        finally:
            VOTES_ONLY.reset(token)

    return scores


def fitting(model: Model) -> Scorer:
    """The model, on images of any size and on any device."""
    shape, device = model.preprocessing.shape, device_of(model)
    return lambda x: model(resized(x, shape).to(device)).to(x.device)


def _slope(before: Tensor, after: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Of the straight line that best maps the one to the other along these axes."""
    plain = before.detach() - before.detach().mean(axes, keepdim=True)
    together = (plain * after).sum(axes, keepdim=True)
    return (together / plain.square().sum(axes, keepdim=True)).nan_to_num(1, 1, 1)


REPAIRS: dict[str, Callable[[Scorer], Scorer]] = {
    "exact": lambda scorer: scorer,
    "straight-through": lambda scorer: for_gradients(scorer, _StraightThrough),
    "bypass": bypassing,
    "votes": through_votes,
}
