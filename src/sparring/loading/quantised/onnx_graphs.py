"""The twin of an ONNX graph in any of onnxruntime's forms: QDQ, QOperator or dynamic.

A tensor of integers is made to hold the real values that they stand for.
"""

from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.loading.configuration import Quantisation
from sparring.loading.quantised.torch_modules import limits

_INTEGER = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}


class _Places(NamedTuple):
    """Among an operator's inputs. A scale comes after its operand, and a zero point after that."""

    operands: slice = slice(0, 1)
    output_scale: int = 3
    bias: int | None = None


_PAIR = slice(0, 4, 3)
_PLACES = {
    "QLinearConv": _Places(_PAIR, 6, bias=8),
    "QGemm": _Places(_PAIR, 7, bias=6),
    **dict.fromkeys(("QLinearMatMul", "QLinearAdd", "QLinearMul"), _Places(_PAIR, 6)),
    "QLinearConcat": _Places(slice(2, None, 3), 0),
    "QLinearWhere": _Places(slice(1, 5, 3), 7),
}


def quantisation_of(graph: Any) -> Quantisation | None:
    """None where only weights are quantised, as those are constants like any other."""
    kinds = {node.op_type for node in graph.node}
    if "DynamicQuantizeLinear" in kinds:
        return "dynamic"
    is_static = any(kind.startswith(("QuantizeLinear", "QLinear", "QGemm")) for kind in kinds)
    return "static" if is_static else None


def make_float(onnx: ModuleType, graph: Any) -> None:
    """In place. Its nodes must be in order, and its constants folded."""
    twin = _Twin(onnx, {tensor.name: tensor for tensor in graph.initializer}, graph, [], {})
    for node in graph.node:
        twin.translate(node)
    nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in twin.nodes]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)


@dataclass
class _Twin:
    onnx: ModuleType
    constants: dict[str, Any]
    graph: Any
    nodes: list[Any]
    grids: dict[str, list[str]]  # the scale and zero point of each tensor that is now real

    def translate(self, node: Any) -> None:
        kind, inputs, output = node.op_type, [*node.input, "", ""], node.output[0]
        if kind == "QuantizeLinear":
            self._limit(inputs[0], inputs[1:3], output)
        elif kind == "DequantizeLinear":
            self._add("Identity", [self._real(inputs[0], inputs[1], inputs[2])], output)
        elif kind == "DynamicQuantizeLinear":  # its range is the tensor's, so it cuts nothing off
            self._limit(inputs[0], ["", ""], output)
            self._add("Identity", [self._constant(np.float32(1))], node.output[1])
        elif kind in _INTEGER:  # the graph goes on to multiply by the scales
            axis = 0 if kind == "ConvInteger" else -1
            operands = [self._real(inputs[at], "", inputs[at + 2], axis) for at in (0, 1)]
            self._add(_INTEGER[kind], operands, output, node)
        elif kind.startswith("QLinear") or kind == "QGemm":
            self._linear_operator(node, inputs)
        else:
            if grid := self.grids.get(inputs[0]):  # it only moves or picks values
                self.grids |= dict.fromkeys(node.output, grid)
                if kind == "Pad" and inputs[2] in self.constants:
                    node.input[2] = self._real(inputs[2], grid[0], grid[1])
            self.nodes.append(node)

    def _linear_operator(self, node: Any, inputs: list[str]) -> None:
        kind = "Gemm" if node.op_type == "QGemm" else node.op_type.removeprefix("QLinear")
        places = _PLACES.get(node.op_type, _Places())
        settings = {a.name: self.onnx.helper.get_attribute_value(a) for a in node.attribute}
        axis = 0 if kind == "Conv" or settings.get("transB") else -1  # of a weight's channels
        operands = inputs[: kind == "Where"] + [
            self._real(inputs[at], inputs[at + 1], inputs[at + 2], axis)
            for at in range(len(node.input))[places.operands]
        ]
        if places.bias is not None and inputs[places.bias]:
            scale = self._value(inputs[1]) * self._value(inputs[4]) * settings.get("alpha", 1)
            operands.append(self._real(inputs[places.bias], self._constant(scale), "", -1))
        grid = inputs[places.output_scale :][:2]
        self._limit(self._add(kind, operands, like=node), grid, node.output[0])

    def _real(self, name: str, scale: str, zero: str, axis: int = 1) -> str:
        """The name of what these integers stand for."""
        if name in self.grids:
            return name
        step = self._value(scale) if scale else np.ones((), np.float32)
        offset = (self._value(zero) if zero else np.zeros(())).astype(step.dtype)
        if name not in self.constants:  # the image's own bytes, or rows of a quantised table
            cast = self._add(
                "Cast", [name], to=self.onnx.helper.np_dtype_to_tensor_dtype(step.dtype)
            )
            shifted = self._add("Sub", [cast, self._constant(offset)])
            return self._add("Mul", [shifted, self._constant(step)])
        whole = self._value(name).astype(step.dtype)
        if step.size == offset.size == 1:
            return self._constant((whole - offset.item()) * step.item())
        return self._constant(((whole.swapaxes(axis, -1) - offset) * step).swapaxes(axis, -1))

    def _limit(self, name: str, grid: list[str], output: str) -> None:
        """Cut off what the integers cannot hold. That often stands in for a ReLU."""
        self.grids[output] = grid
        if not grid[0] or (step := self._value(grid[0])).size > 1:
            self._add("Identity", [name], output)
            return
        zero = self._value(grid[1]) if grid[1] else np.zeros((), np.uint8)
        whole = np.iinfo(zero.dtype)
        ends = limits(step.item(), zero.item(), whole.min, whole.max)
        self._add("Clip", [name, *(self._constant(step.dtype.type(end)) for end in ends)], output)

    def _add(
        self, kind: str, inputs: list[str], output: str = "", like: Any = None, **more: int
    ) -> str:
        output = output or f"twin_node_{len(self.nodes)}"
        node = self.onnx.helper.make_node(kind, inputs, [output], **more)
        own = like.attribute if like else ()
        node.attribute.extend(a for a in own if a.name not in ("channels_last", "opset"))
        self.nodes.append(node)
        return output

    def _value(self, name: str) -> NDArray[Any]:
        return np.asarray(self.onnx.numpy_helper.to_array(self.constants[name]))

    def _constant(self, value: Any) -> str:
        name = f"twin_constant_{len(self.constants)}"
        self.constants[name] = self.onnx.numpy_helper.from_array(np.asarray(value), name)
        self.graph.initializer.append(self.constants[name])
        return name
