"""The operators that a model calls, in order.

A proof is about the trace, so whatever the trace would miss is refused: a branch on the image's
values, a step outside torch, or a write that shows through another view. Weights are held and not
copied, so that a trace stays true while they are trained.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from sparring.core.borrowing import borrowed
from sparring.core.errors import first_line
from sparring.core.model import Model, device_of

ROWS = 2  # images in the traced batch: enough to see whether they mix
_EXITS = {"numpy", "tolist", "data_ptr", "__array__", "__dlpack__", "__reduce_ex__", "__deepcopy__"}
# These take no more than a type or a shape from their argument `other`.
_LIKE_ANOTHER = {"to", "type_as", "view_as", "reshape_as", "expand_as"}


class Unsupported(Exception):
    """The model cannot be bounded. The message completes "Nothing could be proved, as ..."."""


@dataclass(frozen=True)
class Ref:
    """The result of a call, by its place in the trace. The images are at 0."""

    place: int


class Call(NamedTuple):
    operator: Any
    arguments: dict[str, Any]  # by name, with the defaults filled in
    part: int | None  # of a result that is several tensors
    shape: tuple[int, ...]
    dtype: torch.dtype
    varies: bool  # with the images

    @property
    def name(self) -> str:
        """One name for `relu` and `relu_`."""
        return str(self.operator.overloadpacket.__name__).strip("_") if self.operator else "images"

    @property
    def sources(self) -> list[int]:
        return [each.place for each in tree_leaves(self.arguments) if isinstance(each, Ref)]

    def run(self, value_of: Callable[[Ref], Tensor]) -> Tensor:
        result = self.operator(**tree_map_only(Ref, value_of, self.arguments))
        return result if self.part is None else result[self.part]  # type: ignore[no-any-return]


class Trace(NamedTuple):
    calls: list[Call]
    output: int
    device: torch.device


def trace(model: Model) -> Trace:
    """In evaluation mode, from images in [0, 1] to scores."""
    # Inference mode keeps operators whole, and TorchScript's optimiser would fuse them.
    unfused = torch.jit.optimized_execution(False)  # type: ignore[attr-defined]
    with borrowed(model), torch.inference_mode(), unfused:
        x = torch.full((ROWS, *model.preprocessing.shape), 0.5, device=device_of(model))
        tracer = _Tracer(x)
        try:
            with _Exits(tracer), tracer:
                scores = model(x)
                output = tracer.argument(scores.flatten(1) if scores.ndim > 2 else scores)
        except Exception as error:
            tracer.refusal = tracer.refusal or f"tracing it failed ({first_line(error, 100)})"
    if tracer.refusal:
        raise Unsupported(tracer.refusal)
    if not (isinstance(output, Ref) and tracer.calls[output.place].varies):
        raise Unsupported("its scores are not computed from the image in PyTorch")
    for call in tracer.calls:
        # Even where the scores do not use it: `len(mask.nonzero())` can steer a branch unseen.
        is_pooling_index = "max_pool" in call.name
        if call.varies and not (call.dtype.is_floating_point or is_pooling_index):
            raise Unsupported(f"there are no bounds for its operation '{call.name}'")
    return Trace(tracer.calls, output.place, x.device)


class _Tracer(TorchDispatchMode):
    """It notes a refusal and lets the model go on, which might catch an error."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls = [Call(None, {}, None, tuple(x.shape), x.dtype, True)]
        self.refusal = ""
        self._known = {id(x): (0, x)}  # holding each tensor keeps its id and its memory unique
        self._stale: set[int] = set()  # ids of tensors that were changed through another view
        self._held: set[int] = set()  # the memory of the model's own tensors
        self._varying = {_memory(x)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports the compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        schema = func._schema.arguments
        given = {each.name: each.default_value for each in schema if each.has_default_value()}
        given |= dict(zip((each.name for each in schema), args, strict=False)) | (kwargs or {})
        if func.overloadpacket.__name__ in _LIKE_ANOTHER and self.varies(given.get("other")):
            given["other"] = torch.zeros_like(given["other"])
        arguments = tree_map(self.argument, given)
        varies = any(map(self.varies, tree_leaves(given)))
        result = func(*args, **(kwargs or {}))

        for each in schema:
            if each.alias_info is not None and each.alias_info.is_write:
                for written in tree_leaves(given[each.name]):
                    self._note_write(written)
        several = isinstance(result, list | tuple)
        for part, tensor in enumerate(result if several else [result]):
            if isinstance(tensor, Tensor):
                facts = (part if several else None, tuple(tensor.shape), tensor.dtype, varies)
                self._known[id(tensor)] = (len(self.calls), tensor)
                self._stale.discard(id(tensor))
                self.calls.append(Call(func, arguments, *facts))
                self._varying |= {_memory(tensor)} if varies else set()
            elif varies and tensor is not None:
                self.refuse("its steps depend on the values in the image")
        return result

    def argument(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        known = id(value) in self._known
        if id(value) in self._stale or (not known and _memory(value) in self._varying):
            self.refuse("it has a kernel of its own, or a write through a view")
        if known:
            return Ref(self._known[id(value)][0])
        if value.is_inference():  # made just now, from a list; autograd would refuse it
            with torch.inference_mode(False):
                return value.clone()
        self._held.add(_memory(value))
        return value

    def varies(self, value: object) -> bool:
        return id(value) in self._known and self.calls[self._known[id(value)][0]].varies

    def refuse(self, reason: str) -> None:
        self.refusal = self.refusal or reason

    def _note_write(self, written: object) -> None:
        if isinstance(written, Tensor):
            memory = _memory(written)
            if memory in self._held:
                self.refuse("it changes its own state as it runs")
            self._stale |= {key for key, (_, t) in self._known.items() if _memory(t) == memory}


class _Exits(TorchFunctionMode):
    """The ways out of torch that call no operator."""

    def __init__(self, tracer: _Tracer) -> None:
        super().__init__()
        self._tracer = tracer

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if getattr(func, "__name__", "") in _EXITS and self._tracer.varies(args[0]):
            self._tracer.refuse("a part of it runs outside PyTorch")
        return func(*args, **(kwargs or {}))


def _memory(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
