"""The Open Inference Protocol's metadata and replies. One that makes no sense is a ValueError."""

import math
import re
from itertools import repeat
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, StrictInt, ValidationError

from sparring.core.errors import InputError
from sparring.loading.named_outputs import likeliest_scores
from sparring.loading.served.service import Answer, detections, plain_answer

Arrays = dict[str, NDArray[Any]]

_SCORES = ("logit", "score", "prob", "conf", "softmax")
_CANDIDATES = ("boxes", "logits", "scores", "log_variance")  # as `sparring export` names them
_LABELS = re.compile(r"label|class|ind(ex|ices)|categor")
_KINDS = {"FP": "fiu", "BF": "fiu", "INT": "iu", "UINT": "iu", "BYTES": "U", "BOOL": "b"}


class TensorSpec(BaseModel):
    name: str
    datatype: str
    shape: list[StrictInt]


class Metadata(BaseModel):
    name: str
    versions: list[str] | None = None
    inputs: list[TensorSpec] | None = None


class _Output(TensorSpec):
    data: list[Any]


class _Reply(BaseModel):
    id: str | None = None
    outputs: list[_Output]


def outputs_in(content: bytes, request_id: str, rows: int) -> Arrays:
    """Each output that has a row for each image."""
    try:
        reply = _Reply.model_validate_json(content)
    except ValidationError:
        raise ValueError("the reply is not one of the Open Inference Protocol") from None
    if reply.id and reply.id != request_id:
        raise ValueError("the reply is to another request")
    if len({output.name.lower() for output in reply.outputs}) < len(reply.outputs):
        raise ValueError("two of its outputs have one name")
    arrays = {}
    for output in reply.outputs:
        kinds = _KINDS.get(output.datatype.rstrip("0123456789"), "")
        values = np.asarray(output.data)  # flat, or nested as its shape says
        is_whole = min(output.shape, default=0) >= 0 and values.size == math.prod(output.shape)
        is_whole &= values.ndim == 1 or not values.size or list(values.shape) == output.shape
        if not is_whole or (values.size and values.dtype.kind not in kinds):
            raise ValueError("an output's data does not fit its shape or type")
        # Class indices come wider than 8 bits, and a quantised model's scores do not.
        is_quantised = output.datatype.endswith(("INT8", "BOOL")) and len(output.shape) == 2
        is_real = "f" in kinds or (is_quantised and output.shape[1] > 1)
        has_rows = output.shape[:1] == [rows]
        if has_rows or rows == 1:
            values = values.astype(np.float64) if is_real else values
            arrays[output.name.lower()] = values.reshape(rows, *output.shape[has_rows:])
    if not arrays:
        raise ValueError(f"the reply does not hold {rows} answers")
    return arrays


def answers_in(arrays: Arrays) -> list[Answer]:
    """For each image. Outputs are told apart by their types and shapes, and then their names."""
    labels = [name for name, each in arrays.items() if _holds_labels(name, each, len(arrays))]
    labels.sort(key=lambda name: (not _LABELS.search(name), arrays[name].dtype.kind == "U"))
    real = {name: a for name, a in arrays.items() if a.dtype.kind == "f" and name not in labels}
    boxes = next((each for name, each in real.items() if "box" in name), None)
    others = {name: a.shape for name, a in real.items() if not re.search("box|^num", name)}
    if len(names := likeliest_scores(others)) > 1:
        raise InputError(
            f"The endpoint's scores may be any of its outputs {', '.join(names)[:160]}. Name "
            "them 'logits', or call it from a `sparring.Service`."
        )
    scores = real[names[0]] if names else boxes
    classes = _as_labels(arrays[labels[0]]) if labels else None

    named = {name: arrays[name] for name in _CANDIDATES if name in real and arrays[name].ndim == 3}
    if classes is None and "boxes" in named and named.keys() & {"logits", "scores"}:
        rows = zip(*(torch.tensor(each).float() for each in named.values()), strict=True)
        return [dict(zip(named, row, strict=True)) for row in rows]
    if boxes is not None and scores is not None and scores is not boxes:
        if classes is None:
            raise ValueError("boxes come with no class indices")
        counts = next((a for name, a in arrays.items() if name.startswith("num")), repeat(None))
        return [detections(*own) for own in zip(boxes, scores, classes, counts, strict=False)]
    if scores is not None and classes is not None and scores.size == classes.size:
        if (width := scores[0].size) == max(scores.shape[1:], default=1):
            pairs = zip(
                *(each.reshape(-1, width).tolist() for each in (classes, scores)), strict=True
            )
            return [{"labels": own, "scores": values} for own, values in pairs]
        scores = None  # a mask, with each pixel's confidence
    if (found := classes if scores is None else scores) is None or not found.size:
        raise ValueError("the reply holds neither scores nor classes")
    return [plain_answer(np.asarray(each)) for each in found]


def _holds_labels(name: str, array: NDArray[Any], outputs: int) -> bool:
    """Some servers give every output as floats."""
    if array.dtype.kind != "f":
        return not name.startswith("num")
    is_named = bool(_LABELS.search(name)) and not any(word in name for word in _SCORES)
    is_named = is_named and (outputs > 1 or array[0].size == 1)
    return bool(is_named and (np.abs(array) < 2**24).all() and (array == array.round()).all())


def _as_labels(array: NDArray[Any]) -> NDArray[Any]:
    return array if array.dtype.kind == "U" else array.astype(np.int64)
