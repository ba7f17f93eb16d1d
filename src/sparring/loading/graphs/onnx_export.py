"""A model as one ONNX file that takes images in [0, 1], checked against onnxruntime."""

import io
import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sparring.core.borrowing import borrowed, kept_random_state
from sparring.core.copies import private_copy, widen
from sparring.core.dense import EDGES, LOG_VARIANCE, ODDS, packed
from sparring.core.errors import InputError, first_line, import_extra
from sparring.core.model import Model, dtype_of
from sparring.core.outputs import as_scores, find_tensor
from sparring.loading.detectors.torchvision_candidates import Candidates
from sparring.loading.graphs.onnx_files import (
    PREPROCESSING_KEY,
    RULES_KEY,
    TASK_KEY,
    TRAINING_KEY,
    open_session,
)
from sparring.loading.trial_runs import CHECKED_ROWS, Probe, agree
from sparring.nets.capsules.inspection import gives_activations
from sparring.tasks.task import BuiltIn

_COLUMNS = {"boxes": EDGES, "logits": ODDS, "log_variance": LOG_VARIANCE}


class _Deployed(nn.Module):
    """The model's normalisation and network, returning the network's own scores."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.logged = gives_activations(model)  # in a file they would pass for multi-label scores
        self.names = ["probabilities" if model.probabilities and not self.logged else "logits"]
        if model.dense:
            self.names = list(_COLUMNS)[: 2 + model.dense.variances]

    def forward(self, images: Tensor) -> Tensor | dict[str, Tensor]:
        if "boxes" in self.names:
            dense = self.model.read(self.model.network, images)
            return {name: dense[..., _COLUMNS[name]] for name in self.names}
        x = self.model.normalised(images).to(dtype_of(self.model.network))
        # Not `unwrap`, whose len() would fix the batch size. The model has passed its checks.
        scores = find_tensor(self.model.network(x)).float()
        if sum(length > 1 for length in scores.shape[1:]) <= 1:  # and so not a map
            scores = scores.reshape(images.shape[0], -1)
        return as_scores(scores, probabilities=True) if self.logged else scores


def to_onnx(model: Model, training: str | None = None) -> bytes:
    """Raises `InputError` where the model cannot be exported, or the export scores differently.

    `training` goes into the metadata, for `training_stated_in`.
    """
    if not isinstance(model.task, BuiltIn):
        raise InputError("A model with a task of your own is not exported. Use torch.onnx.export.")
    if model.quantised or model.only_answers_queries:
        raise InputError(
            "A quantised or served model is not exported, nor one that returns only its answers. "
            "Name the float network, with its scores."
        )
    for name in ("onnxruntime", "onnx", "onnxscript"):
        import_extra(name, extra="onnx", needed_for="Exporting to ONNX")
    with torch.inference_mode(False):
        network = private_copy(model.network).cpu()
        network = widen(network) if model.original is None else network
        deployed = _Deployed(model.replaced(network=network, original=None))
    probe, shape = Probe(None, None), model.preprocessing.shape
    names = deployed.names
    # torchvision's detectors take their images one by one, which fixes the batch.
    singly = any(isinstance(part, Candidates) for part in network.modules())
    try:
        with _quiet(), kept_random_state(0):
            batches = [probe.images(rows, shape) for rows in CHECKED_ROWS[: 2 - singly]]
            expected = [probe.run(deployed, x) for x in batches]
            graph = _exported(deployed, probe.images(2 - singly, shape), names)
            _annotate(graph, model)
            if training:
                graph.metadata_props.add(key=TRAINING_KEY, value=training)
            content: bytes = graph.SerializeToString()
            session = open_session(Path("model.onnx"), content)
            answers = (
                map(torch.tensor, session.run(names, {"images": x.numpy()})) for x in batches
            )
            outputs = [dict(zip(names, each, strict=True)) for each in answers]
            scores = [packed(each) if "boxes" in each else each[names[0]] for each in outputs]
    except Exception as error:
        raise InputError(
            f"'{model.name}' cannot be exported to ONNX ({_root_cause(error)}). Its forward pass "
            "must use tensor operations only, at any batch size, and not branch on their values."
        ) from error
    pairs = zip(map(probe.comparable, scores), map(probe.comparable, expected), strict=True)
    if not all(agree(ours, theirs, dtype_of(network)) for ours, theirs in pairs):
        raise InputError(
            f"'{model.name}' scores differently once exported to ONNX. "
            "If it is random in evaluation mode, export it without the randomness."
        )
    return content


def _exported(deployed: nn.Module, x: Tensor, names: list[str]) -> Any:
    with borrowed(deployed), torch.no_grad():
        program = torch.onnx.export(
            deployed,
            (x,),
            input_names=["images"],
            output_names=names,
            dynamic_shapes=({0: "batch"},) if len(x) > 1 else None,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _annotate(graph: Any, model: Model) -> None:
    for node in graph.graph.node:
        del node.metadata_props[:]  # stack traces, with the paths and lines of the user's code
    geometry = model.preprocessing
    if geometry.cuts_padding:  # the graph has one size
        geometry = replace(geometry, resize=None, cuts_padding=False)
    graph.metadata_props.add(key=PREPROCESSING_KEY, value=json.dumps(asdict(geometry)))
    if model.dense is not None:
        graph.metadata_props.add(key=RULES_KEY, value=json.dumps(asdict(model.dense)))
    if not model.other_tasks and (task := model.task.described()):
        graph.metadata_props.add(key=TASK_KEY, value=task)
    if model.classes.named:
        names = json.dumps(model.classes.names, ensure_ascii=False)
        graph.metadata_props.add(key="names", value=names)


def _root_cause(error: BaseException) -> str:
    """The exporter wraps an error in pages of advice."""
    while error.__cause__ is not None:
        error = error.__cause__
    return first_line(error, 160).rstrip(".")


@contextmanager
def _quiet() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    finally:
        logging.disable(disabled)
