"""The records that several commands store, and an audit's rows, which its search fills."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from sparring.options.search import Norm
from sparring.report.record import Of, Per, Record

# An image is "correct" only in an audit with no eps, which says nothing of robustness.
Status = Literal["misclassified", "correct", "broken", "robust", "certified", "inconclusive"]

STANDING: frozenset[Status] = frozenset({"robust", "certified"})  # what `robust` counts


class Verdicts(Record):
    """The verdicts at one eps.

    clean = broken + robust + inconclusive, less the images whose output is not finite even with
    no attack: those are inconclusive without being clean.
    """

    norm: Norm
    eps: float
    robust: Annotated[int, Of("clean", besides=("broken",))]  # includes the certified
    inconclusive: Annotated[int, Of("samples", besides=("robust", "broken"))] = 0
    certified: Annotated[int | None, Of("robust")] = None  # None where no proof was tried
    broken: Annotated[int, Of("clean")] = 0
    metrics: dict[str, float] = Field(default_factory=dict)  # the task's
    errors: dict[str, float] = Field(default_factory=dict)  # their standard errors, if asked for


class Result(Verdicts):
    """Those of a whole audit."""

    broken_8bit: Annotated[int, Of("broken")] = 0  # with an 8-bit example in the ball
    broken_jpeg: Annotated[int, Of("broken")] = 0  # whose example still fools the model as a JPEG
    # In an audit by queries alone, ascending.
    broken_within: list[tuple[int, int]] | None = None  # (queries an image, images broken by then)


class Cost(Record):
    forward: int = 0  # images through the model, checks included
    backward: int = 0
    seconds: float = 0.0  # from the loaded model to the verdict
    surrogate_forward: int = 0  # which the others leave out
    surrogate_backward: int = 0


class Finding(Record):
    """A warning: a stable code for scripts, and plain words for people."""

    code: str
    message: str


class Advice(Record):
    message: str
    command: str | None = None


class AttackTally(Record):
    """What one stage of the audit found and cost, over all eps."""

    name: str
    description: str
    tried: int  # images
    broken: int  # images; 0 for a stage that only checks
    forward: int
    backward: int


class ClassTally(Record):
    """One class that has images in the data."""

    label: int
    name: str
    samples: int
    clean: Annotated[int, Of("samples")]
    robust: Annotated[list[int], Per("levels"), Of("samples")]  # for each of the report's results


class SmallestPerturbations(Record):
    """The accuracy curve that each image's smallest known perturbation gives."""

    found: int  # correctly classified images for which one was found
    median: float | None  # over the correctly classified images; None if half have none
    curve: list[tuple[float, int]]  # (eps, images standing just past it): ascending, at most 200


class WorstPose(Record):
    """The worst rotation and shift within a range."""

    rotate: float  # degrees either way
    shift: float  # pixels either way, on each axis
    poses: int  # tried on each image that held
    robust: Annotated[int, Of("samples")]


class CorruptionTally(Record):
    name: str
    correct: Annotated[list[int], Of("samples")]  # images that are right at strengths 1 to 5
    metrics: Annotated[list[dict[str, float]], Per("correct")] = Field(default_factory=list)


class Smoothed(Record):
    """Randomised smoothing. It is about the smoothed classifier, and not about the model."""

    correct: Annotated[int, Of("samples")]
    abstained: Annotated[int, Of("samples", besides=("correct",))]
    radii: list[float]  # in L2, ascending
    certified: Annotated[list[int], Per("radii"), Of("correct")]  # right within each radius
    mean_radius: float | None  # over all images, with 0 for those that are not right
    largest_radius: float  # that the draws could have shown


class Group(Record):
    """An audit's figures on the images that have one value in a column."""

    column: str = ""
    value: str = ""
    samples: int
    clean: Annotated[int, Of("samples")]
    metrics: dict[str, float] = Field(default_factory=dict)
    errors: dict[str, float] = Field(default_factory=dict)
    results: Annotated[list[Verdicts], Per("levels")] = Field(default_factory=list)
    smallest: SmallestPerturbations | None = None
    pose: WorstPose | None = None
    corruptions: list[CorruptionTally] | None = None
    smoothed: Smoothed | None = None
    skipped: int = 0
    trained_on: int = 0
    # An eps of 0 stands for no attack.
    behind: list[float] = Field(default_factory=list)  # each eps at which it lags beyond chance


class ModelFacts(Record):
    name: str
    sha256: str  # of the model's file, or else of its weights
    parameters: int
    classes: int
    channels: int
    size: tuple[int, int]
    resize: int | tuple[int, int] | None
    interpolation: str
    mean: list[float] | None
    std: list[float] | None
    fit: str | None = None  # how images reached `size`
    revision: str | None = None  # a hub model's commit

    def fed_unlike(self, now: "ModelFacts") -> str:
        """In words, how images reached it in another way than they do `now`; or nothing."""
        names = ("channels", "size", "resize", "interpolation", "mean", "std")
        return "; ".join(f"{n} was {was}" for n, was in self if n in names and was != vars(now)[n])


class DataFacts(Record):
    name: str
    sha256: str  # of the audited images and their labels
    available: int  # images in the source, before --limit
    skipped: int = 0  # damaged images left out
    labelled: bool = True  # if not, the model's own predictions stood in
    no_labels: bool = False  # whether the user said that there are none
    trained_on: int = 0  # of the audited images, those that the model is known to have learnt from


@dataclass(frozen=True, slots=True, kw_only=True)
class Row:
    """A line of `samples.csv`: one image at one eps."""

    # The file has each group of columns only where some row fills the first.
    OPTIONAL: ClassVar = (
        *(("smoothed", "radius"), ("objects", "found", "lost")),
        *(("flipped",), ("error",), ("cosine",), ("groups",), ("queries",)),
        ("prediction_name", "fooled_as_name"),
    )

    index: int  # the image's position in the data, from 0
    eps: float
    label: int
    status: Status  # "correct" only in an audit with no eps
    example: str = ""  # within the run folder
    image: str = ""  # the file, relative to the data
    label_name: str = ""
    prediction: int | None = None  # with no attack; None if the output was not finite
    fooled_as: int | None = None  # the prediction on the example
    attack: str = ""  # the `AttackTally.name` that broke it
    distance: float | None = None  # of the example from the image
    smallest: float | None = None  # with `minimal`: the smallest perturbation found
    pose: str = ""  # with `rotate` or `shift`: a pose that fools the model
    digest: str = ""  # of the image, by which `compare` pairs runs
    smoothed: int | None = None  # with `smooth`: that classifier's answer; -1 if it abstains
    radius: float | None = None  # in L2, within which that answer is certified
    # For a detector, whose label and prediction say only whether the image has objects:
    objects: int | None = None  # labelled on the image
    found: int | None = None  # with no attack
    lost: int | None = None  # of those, on the example or the strongest attempt at one
    flipped: str | None = None  # of a multi-label model's labels, such as "cat off|dog on"
    error: float | None = None  # a regression's largest, at the image's worst point
    cosine: float | None = None  # between an encoder's embedding there and its clean one
    groups: str | None = None  # as JSON: the image's value in each column of `group_by`
    queries: int | None = None  # in an audit by queries: the attack's, until it fell or in all
    prediction_name: str | None = None  # a classifier's
    fooled_as_name: str | None = None

    def group_keys(self) -> list[tuple[str, str]]:
        return _pairs_in(self.groups or "{}")


def rows_by_group(rows: Iterable[Row]) -> defaultdict[tuple[str, str], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        for key in row.group_keys():
            groups[key].append(row)
    return groups


@lru_cache(4096)
def _pairs_in(text: str) -> list[tuple[str, str]]:
    if not isinstance(content := json.loads(text), dict):
        raise ValueError("a row's groups have no names")
    return [(column, str(value)) for column, value in content.items()]


class GalleryItem(Record):
    """One broken image in the gallery. The pictures are small, as base64 PNG."""

    index: int
    eps: float
    label_name: str
    fooled_as_name: str
    magnification: float  # `change` shows 0.5 + magnification * (example - image)
    original: str
    change: str
    result: str
    panels: dict[str, str] = Field(default_factory=dict)  # further pictures, by their captions
