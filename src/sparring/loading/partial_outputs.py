"""Reading a model that gives only its class, its top few or a mask, as scores for every class."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparring.core.errors import InputError
from sparring.core.masks import IGNORED
from sparring.core.preprocessing import Classes
from sparring.data.labels.parsing import as_index, name_key

_LABEL_KEYS = ("labels", "label", "classes", "class")
_SCORE_KEYS = ("scores", "score", "confidences", "confidence")
_ROOM = 1024  # classes, where nothing says how many the model has
_OTHER = "another class"
_MEND = "List the model's classes in order, one a line, with --classes FILE."


class Listing(NamedTuple):
    labels: np.ndarray  # N x k indices or names
    scores: np.ndarray | None  # the same shape


def listing_in(output: Any, rows: int) -> Listing | None:
    """None for any other kind of output."""
    scores: Any = None
    if isinstance(output, torch.return_types.topk | torch.return_types.max):
        scores, output = output
    elif isinstance(output, Mapping) and "boxes" not in output:
        scores = next((output[key] for key in _SCORE_KEYS if key in output), None)
        output = next((output[key] for key in _LABEL_KEYS if key in output), None)
    elif isinstance(output, Tensor | np.ndarray) and np.prod(output.shape) != rows:
        return None  # whole numbers for each class may be quantised scores
    if (labels := _array(output, rows)) is None or labels.dtype.kind not in "biuUS":
        return None
    if scores is None:
        return Listing(labels, None)
    scores = _array(scores, rows)  # beside a score for every class, the label adds nothing
    return Listing(labels, scores) if scores is not None and scores.shape == labels.shape else None


def _array(values: Any, rows: int) -> np.ndarray | None:
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    elif not isinstance(values, np.ndarray | list | tuple):
        return None
    try:
        array = np.array(values.tolist() if hasattr(values, "tolist") else values)
    except (ValueError, TypeError, RuntimeError):  # ragged, or with tensors inside
        return None
    fits = array.size and array.ndim < 3 and (rows == 1 or array.shape[:1] == (rows,))
    return array.reshape(rows, -1) if fits else None


class FromListing:
    """From a listing to the logarithms of probabilities. Unlisted classes share what is left."""

    task = "classify"

    def __init__(
        self, first: Listing, known: Classes | None, of_data: Callable[[], Classes | None]
    ) -> None:
        """Where the model's own classes are not `known`, it may have more than the data has."""
        classes, self._is_known = known or of_data(), known is not None
        names = [str(each) for each in first.labels.flat if first.labels.dtype.kind == "U"]
        if any(as_index(name) is None for name in names):
            if classes is None or not classes.named:
                raise InputError(
                    f"The model answers with names, such as {names[0][:60]!r}, and "
                    f"the data's labels have none. {_MEND}"
                )
            self.classes = known or Classes((*classes.names, _OTHER))
            self._width = len(self.classes)
        else:
            self.classes = known or Classes.numbered(len(classes or range(_ROOM)))
            self._width = len(known) if known else max(_ROOM, 2 * len(self.classes))
        self._indices = {name_key(name): at for at, name in enumerate(self.classes.names)}

    def __call__(self, output: object, rows: int) -> Tensor:
        if not rows:
            return torch.zeros(0, self._width)
        if (listing := listing_in(output, rows)) is None:
            raise InputError("The model returned classes at first, and now something else.")
        labels = torch.tensor([list(map(self._index, row)) for row in listing.labels.tolist()])
        if listing.scores is None:
            shares = (-torch.arange(labels.shape[1]).double()).softmax(0).expand(rows, -1)
        else:
            shares = torch.from_numpy(listing.scores.astype(float))
        shares, order = shares.double().sort(dim=1, descending=True, stable=True)
        logs = torch.cat([shares, 1 - shares.sum(1, keepdim=True)], 1).clamp_min(1e-30).log()
        # Scores that are no probabilities count as logits, beside a logit of 0 for the rest.
        as_logits = torch.cat([shares, torch.zeros(rows, 1)], 1).log_softmax(1)
        logs = logs.where(((shares >= 0) & (shares <= 1)).all(1, keepdim=True), as_logits)
        logs[:, -1] -= np.log(max(1, self._width - labels.shape[1]))
        logs = logs.cummin(1).values - 1e-5 * torch.arange(logs.shape[1])  # the first wins a tie
        scores = logs[:, -1:].repeat(1, self._width).float()
        labels = labels.gather(1, order)
        scores.scatter_reduce_(1, labels.clamp_min(0), logs[:, :-1].float(), "amax")
        return scores.masked_fill(labels[:, :1] < 0, torch.nan)  # as a model that abstains gives

    def _index(self, label: int | str | bytes) -> int:
        if isinstance(label, str | bytes):
            name = label if isinstance(label, str) else label.decode(errors="replace")
            otherwise = self._indices.get(_OTHER, self._width)
            number = as_index(name)
            index = self._indices.get(name_key(name), otherwise if number is None else number)
        else:
            index = int(label)
        if index >= self._width:
            whose = "--classes lists" if self._is_known else "there is room for"
            raise InputError(
                f"The model answered {str(label)[:60]!r}, which is not among the "
                f"{self._width} classes that {whose}. {_MEND}"
            )
        return index


def _one_map(output: object) -> Tensor | None:
    """N x H x W, where that is all that a model returns."""
    if isinstance(output, Mapping | tuple | list) and len(output) == 1:
        (output,) = output.values() if isinstance(output, Mapping) else output
    if isinstance(output, np.ndarray) and output.dtype.kind in "biuf":
        output = torch.tensor(output)
    if not isinstance(output, Tensor):
        return None
    maps = output.squeeze(1 if output.shape[1] == 1 else 3) if output.ndim == 4 else output
    return maps if maps.ndim == 3 else None


def has_masks(output: object) -> bool:
    """Floats that are only black and white may be one saturated score, and read the same as one."""
    if (maps := _one_map(output)) is None or not maps.is_floating_point():
        return maps is not None
    are_classes = (maps == maps.round()) & (maps >= 0) & (maps <= IGNORED)
    return bool(are_classes.all() and ((maps > 1) & (maps < IGNORED)).any())


class FromMasks:
    """From masks to scores of 0 and 1."""

    task = "segment"

    def __init__(self, classes: Classes | None) -> None:
        if classes is None:
            raise InputError(f"The model returns masks, and the data has none. {_MEND}")
        self.classes = classes

    def __call__(self, output: object, rows: int) -> Tensor:
        if (masks := _one_map(output)) is None:
            raise InputError("The model returned masks at first, and now something else.")
        masks, count = masks.long(), len(self.classes)
        masks = masks.masked_fill(masks == IGNORED, 1 if count == 2 else -1)  # white, or no answer
        if (masks >= count).any():
            raise InputError(
                f"The model's masks have the class {int(masks.max())}, but only {count} classes "
                f"are known. {_MEND}"
            )
        scores = masks[:, None] == torch.arange(count, device=masks.device).view(-1, 1, 1)
        return scores.float().masked_fill(masks[:, None] < 0, torch.nan)


class Listed(nn.Module):
    """`network`, returning a score for every class."""

    def __init__(self, network: nn.Module, reading: FromListing | FromMasks) -> None:
        super().__init__()
        self.network, self.reading = network, reading

    def forward(self, x: Tensor) -> Tensor:
        return self.reading(self.network(x), len(x)).to(x.device)
