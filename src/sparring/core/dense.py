"""From whatever a detector returns to one N x candidates x (8 + classes) tensor.

Its columns are a box's left, top, right and bottom in the input's pixels, the log-variance of each
of those edges, and the log-odds of each class.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

import torch
from torch import Tensor

from sparring.core.errors import InputError
from sparring.core.preprocessing import FitName

EDGES, LOG_VARIANCE, ODDS = slice(0, 4), slice(4, 8), slice(8, None)
# A labelled box's last column, where it is not 0. Any box within a crowd is neither right nor
# wrong, and so is a box that fits a difficult object.
CROWD, DIFFICULT = 1, 2
RULED_OUT = -120.0  # log-odds whose probability is exactly 0, and which still add and subtract
_SHARES = ("nms_iou", "min_score", "least_score")
_CONTRACT = (
    "Return the predictions from before NMS, as a dict of 'boxes' (N x candidates x 4: left, top, "
    "right and bottom in pixels), 'logits' or 'scores' (N x candidates x classes), and perhaps "
    "'log_variance'."
)


@dataclass(frozen=True)
class Dense:
    """How a detector's candidates are to be read."""

    variances: bool = False  # without them, the log-variances are all 0
    distinct: bool = False  # one candidate for each object, as in DETR, so no NMS
    exclusive: bool = False  # a candidate has only its likeliest class, as in DETR
    limit: int | None = None  # the most boxes that the detector itself reports for an image
    nms_iou: float = 0.5
    min_score: float | None = None  # from which it shows a box
    least_score: float = 0.0  # below which it reports none, even for average precision
    # Whether boxes go through NMS as they come, empty ones too, and are clipped only after it.
    # `Model` then adds a last candidate, of no class, whose box is the image without its padding.
    clips_last: bool = False
    fit: FitName | None = None


def fields_of(output: object) -> Mapping[str, Any] | None:
    """A detector's named outputs; None for any other model's."""
    if isinstance(output, tuple) and hasattr(output, "_asdict"):
        output = output._asdict()
    listed = isinstance(output, list | tuple) and len(output) > 0
    first = output[0] if isinstance(output, list | tuple) and listed else output
    if not (isinstance(first, Mapping) and any("box" in str(key).lower() for key in first)):
        return None
    if listed:
        raise InputError(f"The detector returns its final boxes, which hide the rest. {_CONTRACT}")
    return first


def reading_of(fields: Mapping[str, Any]) -> Dense:
    limit = fields.get("limit")
    if limit is not None and not (isinstance(limit, int) and limit > 0):
        raise InputError(f"The detector's 'limit' is {limit!r}. Give a whole number above 0.")
    shares = {key: fields[key] for key in _SHARES if fields.get(key) is not None}
    for key, share in shares.items():
        is_within = isinstance(share, int | float) and 0 <= share <= 1
        if not is_within or (key == "min_score" and share in (0, 1)):
            raise InputError(f"The detector's '{key}' is {share!r}. Give a number between 0 and 1.")
    if (fit := fields.get("fit")) not in (None, *get_args(FitName)):
        raise InputError(f"The detector's 'fit' is {fit!r}. Give letterbox, stretch or crop.")
    flags = {key: bool(fields.get(key, False)) for key in ("distinct", "exclusive", "clips_last")}
    return Dense(fields.get("log_variance") is not None, limit=limit, fit=fit, **flags, **shares)


def log_odds(scores: Tensor) -> Tensor:
    # Not `logit(eps=...)`, whose clamp would stop the gradient at confident scores.
    return (scores.float() + 1e-30).log() - (1 - scores.float() + 1e-7).log()


def odds_of_softmax(logits: Tensor) -> Tensor:
    """Each class against all the others. The winner's is exact, where 1 - p would round to 0."""
    chances = logits.log_softmax(-1)
    wins = torch.zeros_like(logits, dtype=torch.bool).scatter_(-1, logits.argmax(-1, True), True)
    others = chances.masked_fill(wins, -torch.inf)
    return chances - torch.where(wins, others.logsumexp(-1, True), (-others.exp()).log1p())


def framed(dense: Tensor, frames: Tensor) -> Tensor:
    """With the last candidate that `clips_last` asks for, from its N x 4 edges."""
    last = dense.new_full((len(dense), 1, dense.shape[2]), RULED_OUT)
    last[:, 0, EDGES], last[:, 0, LOG_VARIANCE] = frames, 0
    return torch.cat([dense, last], 1)


def packed(fields: Mapping[str, Any]) -> Tensor:
    boxes, odds = fields.get("boxes"), fields.get("logits")
    if odds is None and isinstance(scores := fields.get("scores"), Tensor):
        odds = log_odds(scores)
    if not (isinstance(boxes, Tensor) and isinstance(odds, Tensor)):
        raise InputError(f"The detector returns {list(fields)}. {_CONTRACT}")
    spread = fields.get("log_variance")
    spread = torch.zeros_like(boxes) if spread is None else spread
    rows = tuple(odds.shape[:2])
    if odds.ndim != 3 or 0 in odds.shape[1:] or not boxes.shape == spread.shape == (*rows, 4):
        shapes = ", ".join(str(tuple(each.shape)) for each in (boxes, odds))
        raise InputError(f"The detector's boxes and classes have the shapes {shapes}. {_CONTRACT}")
    return torch.cat([boxes.float(), spread.float(), odds.float()], 2)
