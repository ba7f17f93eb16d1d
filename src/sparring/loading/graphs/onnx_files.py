"""ONNX files: onnxruntime gives the verdicts, and a conversion by onnx2pytorch the gradients."""

import copy
import graphlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor, nn

from sparring.core.dense import Dense
from sparring.core.errors import InputError, Note, damaged_file, first_line, import_extra
from sparring.core.preprocessing import Classes
from sparring.loading.class_names import classes_from, names_in
from sparring.loading.configuration import Configuration, Opened, StoredPreprocessing
from sparring.loading.detectors.metadata import with_metadata
from sparring.loading.digests import digest_of_files
from sparring.loading.file_kinds import FileKind, kind_of
from sparring.loading.graphs.input_layout import Fed, Layout
from sparring.loading.named_outputs import likeliest_scores
from sparring.loading.options import LoadOptions
from sparring.loading.quantised.onnx_graphs import make_float, quantisation_of

PREPROCESSING_KEY = "sparring.preprocessing"  # in the metadata of the files that Sparring writes
TASK_KEY = "sparring.task"
TRAINING_KEY = "sparring.training"  # which data it was trained on, by one hash of the whole
RULES_KEY = "sparring.rules"  # a detector's, as in its dict of candidates

_FLOATS = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
}
_INPUT_TYPES = {**_FLOATS, "tensor(uint8)": torch.uint8}
_WHOLE_NUMBERS = ("tensor(int", "tensor(uint8", "tensor(bool")
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "BatchNormalization", "InstanceNormalization")
_ELEMENTWISE = ("Cast", "Identity", "Add", "Sub", "Mul", "Div")
_FINAL_WORDS = {"boxes": ("box",), "scores": ("score",), "labels": ("label", "class")}
_LABEL_KEYS = ("names", "class_names", "classes", "labels", "id2label", "categories")


class OnnxRuntime(nn.Module):
    """Some outputs of an onnxruntime session, or its only one. It has no gradient."""

    def __init__(self, session: Any, outputs: list[str], reopen: Callable[[], Any]) -> None:
        super().__init__()
        # By process: a session's threads do not survive a fork, and ending it would wait for them.
        self._sessions, self._reopen = {os.getpid(): session}, reopen
        self._input = session.get_inputs()[0].name
        self._outputs = outputs

    def forward(self, x: Tensor) -> Tensor | list[Tensor]:
        feed = {self._input: x.detach().cpu().contiguous().numpy()}
        if (session := self._sessions.get(os.getpid())) is None:
            session = self._sessions[os.getpid()] = self._reopen()
        tensors = [torch.from_numpy(e).to(x.device) for e in session.run(self._outputs, feed)]
        return tensors if len(tensors) > 1 else tensors[0]

    def __deepcopy__(self, memo: dict[int, object]) -> "OnnxRuntime":
        return copy.copy(self)  # a session never changes


class _ByName(nn.Module):
    """A detector's outputs, as the dict of candidates or as each image's final boxes."""

    def __init__(self, network: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, x: Tensor) -> object:
        tensors = self.network(x)
        named = dict(zip(self.names, tensors if len(self.names) > 1 else [tensors], strict=True))
        final = {
            key: tensor
            for key, words in _FINAL_WORDS.items()
            for name, tensor in named.items()
            if any(word in name.lower() for word in words)
        }
        if len(final) < len(_FINAL_WORDS) or final["scores"].ndim != final["boxes"].ndim - 1:
            return named
        if final["boxes"].ndim == 2:  # of one image
            return [final]
        return [{key: each[row] for key, each in final.items()} for row in range(len(x))]


def open_onnx(path: Path, options: LoadOptions) -> Opened:
    options.refuse_weights("an ONNX file")
    onnx, converter = (
        import_extra(name, extra="onnx", needed_for="An ONNX model")
        for name in ("onnx", "onnx2pytorch")
    )
    try:
        outline = onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:
        raise damaged_file(path, "it does not parse as ONNX") from error
    files = [path, *_external_files(outline.graph, path)]
    content = None
    if any(each.HasField("g") for node in outline.graph.node for each in node.attribute):
        content = _with_sorted_branches(onnx, path, outline)
    session = open_session(path, content)
    if len(inputs := session.get_inputs()) != 1:
        raise InputError(
            f"'{path}' has {len(inputs)} inputs ({', '.join(i.name for i in inputs)}). "
            "Export the classifier with the images as its only input."
        )
    dims = [n if isinstance(n, int) and n > 0 else None for n in inputs[0].shape]
    layout = Layout.declared(dims or [None] * 4, _INPUT_TYPES.get(inputs[0].type))
    if layout.order == "flat":
        layout = replace(layout, interleaved=_is_interleaved(onnx, outline.graph, inputs[0].name))
    quantised = quantisation_of(outline.graph)
    outputs, notes = [each.name for each in session.get_outputs()], tuple[Note, ...]()
    by_name = options.decode is None and any("box" in name.lower() for name in outputs)
    if not (by_name or options.decode):
        outputs[0], notes = _score_output(session.get_outputs(), path)
        del outputs[1:]

    def fed(network: nn.Module, *, keep_gradient: bool = False) -> nn.Module:
        network = _ByName(network, outputs) if by_name else network
        return Fed(network, layout, keep_gradient=keep_gradient)

    def in_torch() -> nn.Module:
        model = _convertible(onnx, path, content, is_quantised=bool(quantised))
        if len(model.graph.output) > len(outputs):
            model = onnx.utils.Extractor(model).extract_model([inputs[0].name], outputs)
        _drop_training_mode(model.graph)
        converted = converter.ConvertModel(model).eval().requires_grad_(False)
        return fed(converted, keep_gradient=True)

    runner = OnnxRuntime(session, outputs, lambda: open_session(path, content))
    metadata = session.get_modelmeta().custom_metadata_map
    geometry = _stated(metadata, PREPROCESSING_KEY, StoredPreprocessing, path)
    rules = _stated(metadata, RULES_KEY, Dense, path)
    stated = Configuration(
        # Another tool may have reshaped it.
        geometry if geometry and geometry.shape in layout.shapes() else None,
        classes=_classes(metadata),
        notes=notes,
        task=metadata.get(TASK_KEY),
        rules=asdict(rules) if rules else {},
        has_nms=any(node.op_type == "NonMaxSuppression" for node in outline.graph.node),
    )
    stated, digest = with_metadata(stated, metadata, options, layout), digest_of_files(files)
    opened = Opened(fed(runner).eval(), digest, stated, layout, in_torch, "onnx-not-converted")
    return replace(opened, quantised=quantised)


def training_stated_in(path: Path) -> str:
    """What an ONNX file that opens says of its training data, or "" if nothing."""
    if kind_of(path) is not FileKind.OTHER:  # another format under that suffix
        return ""
    onnx = import_extra("onnx", extra="onnx", needed_for="An ONNX model")
    entries = onnx.load(path, format="protobuf", load_external_data=False).metadata_props
    return next((entry.value for entry in entries if entry.key == TRAINING_KEY), "")


def _convertible(onnx: ModuleType, path: Path, content: bytes | None, *, is_quantised: bool) -> Any:
    """The model in floats, with its weights as constants and its nodes in order."""
    model = onnx.load(path, format="protobuf")
    with tempfile.TemporaryDirectory() as folder:

        def folded(source: bytes | str | None, name: str) -> tuple[Any, str]:
            open_session(path, source, folded_to=(file := Path(folder, f"{name}.onnx")))
            return onnx.load(file), str(file)

        source: bytes | str | None = content
        if is_quantised:
            model, _ = folded(source, "integers")
            _sort_nodes(model.graph)
            make_float(onnx, model.graph)
            model, source = folded(model.SerializeToString(), "floats")
        # Twice, as onnxruntime casts half-precision weights after it has folded constants.
        for name in ("once", "twice"):
            if _computes_weights(model.graph):
                model, source = folded(source, name)
    _sort_nodes(model.graph)
    return model


def _tensors_in(graph: Any) -> Iterator[Any]:
    """Those in the branches of If and the bodies of Loop too."""
    yield from graph.initializer
    for attribute in (each for node in graph.node for each in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for inner in (attribute.g, *attribute.graphs):
            yield from _tensors_in(inner)


def _sort_nodes(graph: Any) -> set[str]:
    """Put each node after those that feed it, as onnx2pytorch needs. Returns the names read."""
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output if name}
    reads = [
        set(node.input).union(
            *(_sort_nodes(inner) for each in node.attribute for inner in (each.g, *each.graphs))
        )
        for node in graph.node
    ]
    feeders = {i: sorted(makers[n] for n in names & makers.keys()) for i, names in enumerate(reads)}
    if any(feeder > index for index in feeders for feeder in feeders[index]):
        order = graphlib.TopologicalSorter(feeders).static_order()
        nodes = [copy.copy(graph.node[index]) for index in order]
        del graph.node[:]
        graph.node.extend(nodes)
    return {output.name for output in graph.output}.union(*reads) - makers.keys()


def _with_sorted_branches(onnx: ModuleType, path: Path, outline: Any) -> bytes | None:
    """onnxruntime sorts the main graph itself, but not a branch. None if all is in order."""
    before = outline.SerializeToString()
    try:
        _sort_nodes(outline.graph)
    except graphlib.CycleError as error:
        raise damaged_file(path, "its nodes form a cycle") from error
    if outline.SerializeToString() == before:
        return None
    onnx.load_external_data_for_model(outline, str(path.parent))
    return bytes(outline.SerializeToString())


def _is_interleaved(onnx: ModuleType, graph: Any, name: str) -> bool | None:
    """Whether the graph unfolds a flat input with its channels last. None if it does not say."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    constants |= {n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"}
    for _ in graph.node:
        node = next((node for node in graph.node if name in node.input), None)
        if node is None or node.op_type not in (*_ELEMENTWISE, "Reshape"):
            break
        if node.op_type == "Reshape":
            target = constants.get(node.input[1])
            if target is None or target.external_data or list(target.dims) != [4]:
                break
            _, first, _, last = onnx.numpy_helper.to_array(target).tolist()
            return bool(last == 3) if (first == 3) != (last == 3) else None
        name = node.output[0]
    return None


def _external_files(graph: Any, path: Path) -> list[Path]:
    locations = {
        entry.value
        for tensor in _tensors_in(graph)
        for entry in tensor.external_data
        if entry.key == "location"
    }
    for location in locations:
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise InputError(
                f"'{path}' points to weights outside its own folder ('{location}'). "
                "Export it again with its data beside it."
            )
        if not (path.parent / location).is_file():
            raise InputError(
                f"'{path}' keeps its weights in '{location}', which is missing. Put it beside it."
            )
    return [path.parent / location for location in sorted(locations)]


def _computes_weights(graph: Any) -> bool:
    """Whether a layer's weights come out of a node, which onnx2pytorch cannot follow.

    Exporters do that to share equal tensors, and to store weights in another precision.
    """
    computed = {name for node in graph.node for name in node.output}
    return any(node.op_type in _LAYERS and computed & set(node.input[1:]) for node in graph.node)


def _drop_training_mode(graph: Any) -> None:
    """Exporters write BatchNorm's default of 0, and onnx2pytorch stops at the very name."""
    for node in graph.node:
        for attribute in [a for a in node.attribute if a.name == "training_mode" and not a.i]:
            node.attribute.remove(attribute)


def open_session(
    path: Path, content: bytes | str | None = None, folded_to: Path | None = None
) -> Any:
    """A session for `path`, or `content` in its place. It can write the graph, constants folded."""
    runtime = import_extra("onnxruntime", extra="onnx", needed_for="An ONNX model")
    runtime.disable_telemetry_events()
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.inter_op_num_threads = 1
    settings.log_severity_level = 4  # its errors reach us as exceptions
    # Threads that spin between calls take the cores from torch.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if folded_to is not None:
        # The basic level keeps to standard operators. It folds quantised weights only if asked.
        settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        settings.add_session_config_entry("session.disable_quant_qdq", "1")
        settings.optimized_model_filepath = str(folded_to)
        external = "session.optimized_model_external_initializers_file_name"
        settings.add_session_config_entry(external, f"{folded_to.stem}.weights")
    try:
        source = content or str(path)
        return runtime.InferenceSession(source, settings, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise InputError(
            f"onnxruntime cannot open '{path}': {first_line(error, 300).rstrip('.')}. "
            "Export the model again, or upgrade onnxruntime."
        ) from error


def _score_output(outputs: list[Any], path: Path) -> tuple[str, tuple[Note, ...]]:
    """The output that holds the class scores, or else the first that might."""
    floats = [output for output in outputs if output.type in _FLOATS]
    if not floats:  # but perhaps a class or a mask
        answers = [o for o in outputs if sum(n != 1 for n in o.shape[1:]) in (0, 2)]
        if len(answers) == 1 and answers[0].type.startswith(_WHOLE_NUMBERS):
            return answers[0].name, ()
        raise InputError(f"'{path}' returns no scores. Export it with its logits as an output.")
    names = likeliest_scores({output.name: output.shape for output in floats})
    if len(names) == 1:
        return names[0], ()
    message = (
        f"The model has several outputs ({', '.join(names)}), and the first is taken as its "
        "class scores. To choose another, name it 'logits'."
    )
    return names[0], (("output-guessed", message),)


def _stated(metadata: Mapping[str, str], key: str, kind: Any, path: Path) -> Any:
    """What Sparring wrote there, if anything."""
    try:
        return TypeAdapter(kind).validate_json(metadata[key]) if key in metadata else None
    except ValidationError as error:
        raise damaged_file(path, f"its '{key}': {error.errors()[0]['msg']}") from error


def _classes(metadata: Mapping[str, str]) -> Classes | None:
    lowered = {key.lower(): value for key, value in metadata.items()}
    text = next((lowered[key] for key in _LABEL_KEYS if key in lowered), "")
    with suppress(ValueError):  # other tools use these keys too
        if len(labels := names_in(text, starts=(0, 1))) >= 2 - (RULES_KEY in metadata):
            return classes_from(labels)
    return None
