"""What opening a model tells, before any image has been sent through it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from torch import nn

from sparring.core.errors import Note
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.loading.graphs.input_layout import Layout

# A dynamic model takes its scales from the whole batch.
Quantisation = Literal["static", "dynamic"]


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
