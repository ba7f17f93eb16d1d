"""The twin of a module that torch.ao or torchao has quantised.

Operators are translated as they are recorded, so eager, FX, TorchScript and exported models are all
the same to it.
"""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from sparring.loading.configuration import Opened
from sparring.loading.graphs.recording import NotRecordable
from sparring.loading.wrappers import Wrapper

# In a model's outline: torch.ao's kernels; any quantised step; a scale that follows the batch.
_NATIVE = re.compile(
    r"torch\.ao\.nn\.(intrinsic\.)?quantized|quantized::|(torch\.|aten::)quantize_"
)
_EXPORTED = re.compile(r"quantized_decomposed|torchao\.(de)?quantize")
_DYNAMIC = re.compile(r"quantized\S*dynamic|quantize_per_tensor_dynamic|choose_qparams")
_NAMESPACES = ("quantized", "quantized_decomposed", "torchao")
_GRID = ("scale", "zero_point", "output_scale", "output_zero_point")
# An operator, and the activation that is fused with it.
_NAME = re.compile(r"(leaky_relu|.+?)(?:_(relu|leaky_relu|tanh))?(?:_dynamic.*)?")


def limits(scale: float, zero: int, lowest: int, highest: int) -> tuple[float, float]:
    """The real values beyond which a grid saturates. A limit of 0 is a ReLU's, and stays exact."""
    return scale * (lowest - zero - 0.5 * (lowest < zero)), scale * (highest - zero + 0.5)


def needs_cpu(module: nn.Module) -> bool:
    return bool(_NATIVE.search("\n".join(_outline(module))))


def with_twin(opened: Opened) -> Opened:
    """Unchanged, unless it is quantised."""
    module = opened.module
    outline = "\n".join(_outline(module))
    packed = [each for each in module.parameters() if type(each).__module__.startswith("torchao.")]
    is_native = _NATIVE.search(outline)
    has_operators = is_native or _EXPORTED.search(outline)
    if opened.quantised or not (has_operators or packed):
        return opened

    def in_torch() -> nn.Module:
        twin = opened.in_torch() if opened.in_torch else module
        if packed:
            twin = copy.deepcopy(twin, {id(each): _dequantised(each) for each in packed})
        return _Translated(twin) if has_operators else twin

    follows_batch = any(getattr(each, "act_quant_kwargs", True) for each in packed)
    return replace(
        opened,
        module=_OnCpu(module) if is_native else module,
        in_torch=in_torch,
        code_if_unconverted="quantised-not-converted",
        quantised="dynamic" if follows_batch or _DYNAMIC.search(outline) else "static",
    )


def _outline(module: nn.Module) -> Iterator[str]:
    """Where its layers' classes come from, and the operators of its graphs."""
    if isinstance(module, torch.jit.ScriptModule):
        yield str(getattr(module, "inlined_graph", ""))
        return
    yield from (kind.__module__ for kind in type(module).__mro__)
    if isinstance(module, fx.GraphModule):
        yield module.code
    for child in module.children():
        yield from _outline(child)


def _dequantised(weight: Any) -> nn.Parameter:
    if "dequantize" in vars(type(weight)):
        shift = getattr(weight, "act_pre_scale", None)  # of the input, as by SmoothQuant
        real = weight.dequantize() * (1 if shift is None else shift)
    else:  # packed for one kernel, which alone can read it
        real = F.linear(
            torch.eye(weight.shape[1], dtype=weight.dtype, device=weight.device), weight
        ).T
    return nn.Parameter(real.detach().to(weight.dtype), requires_grad=False)


class _OnCpu(Wrapper):
    """torch.ao's kernels run nowhere else."""

    def forward(self, x: Tensor) -> Any:
        return self.network(x.cpu())

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        return self


class _Translated(Wrapper):
    def forward(self, x: Tensor) -> Any:
        if not torch.is_inference_mode_enabled():  # only its recording has a gradient
            raise NotRecordable("it is not one fixed sequence of operators")
        with _InFloats(x):
            return self.network(x)


class _InFloats(TorchDispatchMode):
    """The model gets its quantised tensors, and a recorder sees only the same steps in floats."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # By id: each tensor that comes from the image (kept, so that its id is), and its twin.
        self._twins = {id(x): (x, x)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        given = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        varies = any(id(each) in self._twins for each in given)
        is_own = func.namespace in _NAMESPACES or re.match("(de)?quantize|_?choose_qparams", name)
        if not (is_own or any(each.is_quantized or self._twin(each) is not each for each in given)):
            result = twin = func(*args, **kwargs)
        else:
            with _disable_current_modes():
                result = func(*args, **kwargs)
            if (
                not varies
                or "choose_qparams" in name
                or not isinstance(result, Tensor | list | tuple)
            ):
                return result
            args, kwargs = tree_map(self._twin, (args, kwargs))
            twin = _in_floats(func, args, result) if is_own else func(*args, **kwargs)
            if isinstance(result, Tensor) and result.is_floating_point():
                result = twin
        for real, own in zip(tree_leaves(result), tree_leaves(twin), strict=True):
            if varies and isinstance(real, Tensor):
                self._twins[id(real)] = (real, own)
        return result

    def _twin(self, value: Any) -> Any:
        if id(value) in self._twins:
            return self._twins[id(value)][1]
        if isinstance(value, Tensor) and value.is_quantized:
            with _disable_current_modes():
                return value.dequantize()
        return value


def _in_floats(func: Any, args: Sequence[Any], result: Any) -> Tensor:
    name: str = func.overloadpacket.__name__
    output: Tensor = args[0]
    if name.startswith("dequantize"):
        return output.clone()
    if func.name() == "quantized_decomposed::quantize_per_tensor":
        return output.clamp(*limits(*args[1:5]))
    if not name.startswith("quantize_"):
        name, activation = _NAME.fullmatch(name).groups()  # type: ignore[union-attr]
        pairs = zip(args, func._schema.arguments, strict=False)
        operands = [each for each, declared in pairs if declared.name not in _GRID]
        output = _operator(name)(*operands)
        if activation:  # the slope of a fused leaky ReLU comes last
            output = getattr(F, activation)(output, *operands[-1:] * (activation == "leaky_relu"))
    if not result.is_quantized or "dynamic" in name:
        return output
    with _disable_current_modes():
        whole = torch.iinfo(result.dtype)
        ends = limits(result.q_scale(), result.q_zero_point(), whole.min, whole.max)
    return output.clamp(*ends)


def _operator(name: str) -> Callable[..., Tensor]:
    if name.startswith("conv"):
        return _convolution
    if name.startswith("batch_norm"):
        return lambda x, weight, bias, mean, var, eps: F.batch_norm(
            x, mean, var, weight, bias, eps=eps
        )
    special: dict[str, Callable[..., Tensor]] = {
        "linear": lambda x, packed, *_: F.linear(x, *_unpacked(packed)),
        "instance_norm": lambda x, weight, bias, eps: F.group_norm(
            x, x.shape[1], weight, bias, eps
        ),
        "dropout": lambda x, *_: x,
    }
    name = name.removesuffix("_scalar")
    if (found := special.get(name) or getattr(F, name, None) or getattr(torch, name, None)) is None:
        raise NotRecordable(f"the quantised operator {name} has no float form")
    return found


def _convolution(x: Tensor, *rest: Any) -> Tensor:
    *addend, packed = [each for each in rest if not isinstance(each, bool)]
    weight, bias = _unpacked(packed)
    is_line = x.ndim < weight.ndim  # one axis is packed as two
    settings = ("stride", "padding", "dilation", "transpose", "output_padding", "groups")
    output = torch.convolution(
        x.unsqueeze(2) if is_line else x,
        weight,
        bias,
        *(getattr(packed, each)() for each in settings),
    )
    return sum(addend, output.squeeze(2) if is_line else output)


def _unpacked(packed: Any) -> tuple[Tensor, Tensor | None]:
    with _disable_current_modes():
        weight, bias = packed.unpack()
        return weight.dequantize().contiguous(), bias
