"""Recording the operators that a model calls, as a straight `torch.fx` graph for any batch size.

The graph has none of the overhead of an interpreter, and its operators are called from Python,
where a `TorchFunctionMode` can see them. It is a guess until checked against the model.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

_RESHAPES = ("aten::view", "aten::reshape", "aten::_unsafe_view")
_OFTEN_IDLE = ("aten::flatten.using_ints", "aten::dropout", "aten::to.dtype")
_TRUTH = ("aten::is_nonzero",)  # `bool(tensor)`, which lacks the tag that `item` has
_NODE = "recorded_as"
_SIZED_LIKE_THE_BATCH = "sized_like_the_batch"


class NotRecordable(Exception):
    """The model is not one fixed sequence of operators."""


class _Recorder(TorchDispatchMode):
    def __init__(self, x: Tensor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = fx.Graph()
        self.constants: dict[str, Tensor] = {}
        images = self.graph.placeholder("x")
        self._device = self.graph.call_function(getattr, (images, "device"))
        self._from_images = {images}
        # The input and the constants. Holding each keeps its id unique. A result carries its own
        # node instead, or every activation would stay in memory.
        self._nodes = {id(x): (images, x)}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports the compiler, which takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.name() in _OFTEN_IDLE and result is args[0]:
            return result
        target, inputs = func, map_aggregate(tuple(args), self.node_of)
        if func.name() in _RESHAPES:
            # Unlike `view`, `reshape` takes any memory format. The sizes lose their -1.
            target, inputs = torch.ops.aten.reshape.default, (inputs[0], list(result.shape))
        elif func.name() == "aten::_convolution":  # a trace's, which ONNX's exporter does not know
            target, inputs = torch.ops.aten.convolution.default, inputs[:9]
        node = self.graph.call_function(target, inputs, map_aggregate(kwargs or {}, self.node_of))
        from_images = torch.Tag.nondeterministic_seeded in func.tags or any(
            source in self._from_images for source in node.all_input_nodes
        )
        node.meta[_SIZED_LIKE_THE_BATCH] = from_images and func.name() in _RESHAPES
        reads_values = torch.Tag.data_dependent_output in func.tags or func.name() in _TRUTH
        if from_images and reads_values:
            raise NotRecordable("its steps depend on the values in the image")
        self._remember(result, node, from_images)
        return result

    def node_of(self, value: Any) -> Any:
        if isinstance(value, torch.device):
            return self._device
        if not isinstance(value, Tensor):
            return value
        if (node := vars(value).get(_NODE)) is not None and node.graph is self.graph:
            return node
        if id(value) not in self._nodes:
            name = f"constant{len(self.constants)}"
            self.constants[name] = value
            self._nodes[id(value)] = (self.graph.create_node("get_attr", name), value)
        return self._nodes[id(value)][0]

    def _remember(self, result: Any, node: fx.Node, from_images: bool) -> None:
        if from_images:
            self._from_images.add(node)
        if isinstance(result, Tensor) and id(result) in self._nodes:
            self._nodes[id(result)] = (node, result)
        elif isinstance(result, Tensor):
            vars(result)[_NODE] = node
        elif isinstance(result, list | tuple):
            for index, part in enumerate(result):
                item = self.graph.call_function(operator.getitem, (node, index))
                self._remember(part, item, from_images)


def record(function: Callable[[Tensor], Any], x: Tensor) -> fx.GraphModule:
    """The graph of `function` for inputs of exactly the shape of `x`."""
    # Inference mode keeps operators whole (`linear`, `max_pool2d`) instead of splitting them
    # into kernels. Gradients stay enabled, or attention layers take a path that has no backward.
    with torch.inference_mode(), torch.enable_grad():
        x = x.clone()
        recorder = _Recorder(x)
        with recorder:
            output = function(x)
    graph = recorder.graph
    graph.output(tree_map(recorder.node_of, output))
    for node in reversed(graph.nodes):  # most of what goes is arithmetic on shapes
        schema = getattr(node.target, "_schema", None)
        changes_its_input = schema is not None and schema.is_mutable
        if node.op not in ("placeholder", "output") and not node.users and not changes_its_input:
            graph.erase_node(node)
    _drop_unused_indices(graph)
    holder = nn.Module()
    for node in graph.find_nodes(op="get_attr"):
        holder.register_buffer(str(node.target), recorder.constants[node.target].detach().clone())
    return fx.GraphModule(holder, graph)


def _drop_unused_indices(graph: fx.Graph) -> None:
    """Call plain `max_pool2d` where only the maxima are used, as a model written by hand does."""
    pooling = torch.ops.aten.max_pool2d_with_indices.default
    for node in graph.find_nodes(op="call_function", target=pooling):
        if [user.args[1] for user in node.users] == [0]:
            (maxima,) = node.users
            maxima.target = torch.ops.aten.max_pool2d.default
            maxima.args, maxima.kwargs = node.args, node.kwargs
            graph.erase_node(node)


def for_any_batch(of_two: fx.GraphModule, of_three: fx.GraphModule) -> fx.GraphModule:
    """Turn `of_two` into a graph for any batch: numbers that differ in `of_three` follow it."""
    graph = of_two.graph
    pairs = list(zip(graph.nodes, of_three.graph.nodes, strict=True))
    rows = _count_rows(graph)

    def merged(two: Any, three: Any) -> Any:
        if isinstance(two, list | tuple):
            parts = [merged(a, b) for a, b in zip(two, three, strict=True)]
            return tuple(parts) if isinstance(two, tuple) else parts
        if isinstance(two, fx.Node) or repr(two) == repr(three):
            return two
        if not isinstance(two, int):
            raise NotRecordable("its arithmetic depends on the batch size")
        return _linear(graph, rows, three - two, two - 2 * (three - two))

    for node, other in pairs:
        if node.op == "call_function":
            if node.target != other.target:
                raise NotRecordable("its steps depend on the batch size")
            with graph.inserting_before(node):
                node.args = merged(node.args, other.args)
    of_two.recompile()
    return of_two


def with_batch_first(recorded: fx.GraphModule, fixed_rows: int) -> fx.GraphModule:
    """Free a graph from its batch size, supposing that every reshape keeps the batch in front."""
    graph = recorded.graph
    reshapes = [node for node in graph.nodes if node.meta.get(_SIZED_LIKE_THE_BATCH)]
    rows = _count_rows(graph)
    for node in reshapes:
        source, sizes = node.args
        if not sizes or sizes[0] % fixed_rows:
            raise NotRecordable("a reshape does not keep the batch in front")
        with graph.inserting_before(node):
            node.args = (source, [_linear(graph, rows, sizes[0] // fixed_rows, 0), *sizes[1:]])
    recorded.recompile()
    return recorded


def _count_rows(graph: fx.Graph) -> fx.Node:
    images = next(iter(graph.nodes))
    with graph.inserting_after(images):
        return graph.call_method("size", (images, 0))


def _linear(graph: fx.Graph, rows: fx.Node, slope: int, offset: int) -> fx.Node:
    node = rows if slope == 1 else graph.call_function(operator.mul, (rows, slope))
    return graph.call_function(operator.add, (node, offset)) if offset else node
