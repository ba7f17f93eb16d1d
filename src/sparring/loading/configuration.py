"""What opening a model tells, before any image has been sent through it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from torch import nn

from sparring.core.errors import Note
from sparring.core.preprocessing import AS_STORED, Classes, Preprocessing
from sparring.loading.graphs.input_layout import Layout
from sparring.options.shared import LARGEST_SIDE

# A dynamic model takes its scales from the whole batch.
Quantisation = Literal["static", "dynamic"]
Side = Annotated[int, Field(ge=1, le=LARGEST_SIDE)]


def _possible(stored: Preprocessing) -> Preprocessing:
    if not all(1 <= length <= LARGEST_SIDE for length in stored.shape):
        raise ValueError(f"images cannot be {' x '.join(map(str, stored.shape))}")
    sides = stored.resize if isinstance(stored.resize, tuple) else (stored.resize,)
    is_letterbox = stored.fit == "letterbox"
    is_unset = stored.resize is None or (is_letterbox and stored.resize == AS_STORED)
    if not (is_unset or all(side and 1 <= side <= 2 * LARGEST_SIDE for side in sides)):
        raise ValueError(f"images cannot be resized to {stored.resize}")
    if stored.cuts_padding and not is_letterbox:
        raise ValueError("only a letterbox has padding to cut")
    return stored


StoredPreprocessing = Annotated[Preprocessing, AfterValidator(_possible)]


@dataclass(frozen=True)
class Configuration:
    """What a model says of itself. None stands for what it leaves unsaid."""

    preprocessing: Preprocessing | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    classes: Classes | None = None
    probabilities: bool | None = None
    notes: tuple[Note, ...] = ()
    normalises: bool = False  # whether `mean` and `std` are applied inside the module already
    untrainable: str | None = None
    task: str | None = None  # the name of a built-in one
    own_task: str | None = None  # or of the user's own, if it was trained for one
    trained_on: frozenset[str] = frozenset()  # the digests of its training images
    head: str | None = None  # a detector's layout
    rules: Mapping[str, object] = field(default_factory=dict)  # keys of its dict of candidates
    has_nms: bool = False
    rows: int | None = None  # the batch that it is fixed to, whatever its input allows


@dataclass(frozen=True)
class Opened:
    module: nn.Module  # the user's own model, from N x C x H x W
    digest: str
    configuration: Configuration = field(default_factory=Configuration)
    layout: Layout | None = None  # its input, where it declares that
    # For a stored graph: makes a module that computes the same with torch, at the graph's own batch
    # size, or the float twin of a quantised model. May raise.
    in_torch: Callable[[], nn.Module] | None = None
    code_if_unconverted: str | None = None  # of the note; None where it has gradients anyway
    converted: nn.Module | None = None  # where the conversion has been made already
    quantised: Quantisation | None = None
    sized_from_data: bool = False
    revision: str | None = None  # a hub model's commit
