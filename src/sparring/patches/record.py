"""What a patch run's `report.json` and `samples.csv` hold."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from sparring.patches.files import PATCH_FILE
from sparring.patches.settings import PatchSettings
from sparring.report.policy import Verdict
from sparring.report.record import Of, Record, RunRecord
from sparring.report.schema import Cost, DataFacts, Finding, ModelFacts
from sparring.report.text import percent_of_area, share_of
from sparring.tasks.presentation import View
from sparring.tasks.record import TaskRecord

# "left-out": of the target class already or, with no target, wrong with no patch.
PatchStatus = Literal["fooled", "held", "inconclusive", "left-out"]
ENOUGH = 0.95  # a success that nobody would read as robustness


class PatchScore(Record):
    """One patch against one model, at one random placement on each test image."""

    samples: Annotated[int, Of("tested")]  # those that are not left out
    success: Annotated[int, Of("samples")]
    control: Annotated[int, Of("samples")]  # fooled by random pixels in the same placement
    unpatched: Annotated[int, Of("samples")] = 0  # taken for the target with no patch at all
    inconclusive: Annotated[int, Of("samples")] = 0  # the output was not finite
    # Both are None with no alarm.
    detected: Annotated[int | None, Of("samples", ("undetected",))] = None  # fooled or not
    undetected: Annotated[int | None, Of("success")] = None  # fooled, and raised no alarm
    # Where it rides on objects: how many are still found, with it and with random pixels.
    found: tuple[int, int] | None = None

    @property
    def got_through(self) -> int:
        return self.success if self.undetected is None else self.undetected

    @property
    def failure(self) -> str | None:
        """Why the patch has failed, and so says nothing about the model; None if it has not."""
        if self.got_through >= ENOUGH * self.samples:
            return None
        if not self.success:
            return "worked on no image"
        if self.success <= self.control and not (self.found and self.found[0] < self.found[1]):
            return "did no better than a random one"
        return None if self.got_through else "never got past the alarm"


class AlarmFacts(Record):
    """The first model's reconstruction-error alarm, as it was set on clean test images."""

    threshold: float  # a mean squared error
    samples: int  # that the model gets right
    false_alarms: int


class PatchCheck(Record):
    """The same training images in the same placements, after some of the training."""

    gradients: int
    samples: int
    success: Annotated[int, Of("samples")]
    lead: float | None  # the mean margin by which the goal is reached; None if never finite
    kept: bool = False  # the saved patch has the pixels of this check
    trial: bool = False  # it ends one of the short trials, from the best of which training goes on


class PlaceMap(Record):
    """The same test images, with the patch at each place on a grid over the allowed region."""

    samples: int
    success: Annotated[list[list[int]], Of("samples")]  # from the top left, row by row


class PatchResult(PatchScore):
    """One area. Its own counts are those of the first model."""

    area: float
    file: str  # within the run folder
    converged: bool | None  # None where a saved patch was scored
    others: list[PatchScore]  # for each of `Patching.others`
    places: PlaceMap
    checks: list[PatchCheck]
    # The task's, on every test image, with the patch and with random pixels. A classifier has none.
    metrics: dict[str, float] = Field(default_factory=dict)
    control_metrics: dict[str, float] = Field(default_factory=dict)


class PatchTally(Record):
    """One area against the first model, on some of the test images."""

    area: float
    samples: int  # those that are not left out
    success: Annotated[int, Of("samples")]
    inconclusive: Annotated[int, Of("samples")]
    robust: Annotated[int, Of("samples")]  # right both with the patch and without


class PatchGroup(Record):
    """The counts on the test images that have one value in a column."""

    column: str = ""
    value: str = ""
    samples: int
    clean: Annotated[int, Of("samples")]
    skipped: int = 0
    results: list[PatchTally]


class Patching(TaskRecord, RunRecord):
    """The content of a patch run's `report.json`."""

    kind: Literal["patch"] = "patch"
    target: int | None  # None: any wrong class will do
    target_name: str | None
    on_name: str | None = None  # of the class whose objects it rides on
    results: list[PatchResult]  # by ascending area
    tested: int  # images, those left out included
    clean: Annotated[int, Of("tested")]  # those that the first model gets right with no patch
    training_samples: int
    alarm: AlarmFacts | None = None
    resumed_from_step: int | None  # counted over all areas
    cost: Cost
    warnings: list[Finding]
    groups: list[PatchGroup] = Field(default_factory=list)  # by column, each from its worst up
    policy: Verdict | None = None
    model: ModelFacts
    others: list[ModelFacts]
    data: DataFacts | None  # of the training; None where a saved patch was scored
    test_data: DataFacts
    settings: PatchSettings
    command: str | None
    versions: dict[str, str]
    created: str

    @property
    def levels(self) -> list[float]:
        return self.settings.area

    @property
    def controls(self) -> list[float]:
        return self.levels

    def every_view(self) -> list[View]:
        views = [View("No patch", self.metrics, right=share_of(self.clean, self.tested))]
        for level, result in enumerate(self.results):
            place, area = (level, result.area), percent_of_area(result.area)
            views.append(View(f"Patch, {area}", result.metrics, *place))
            views.append(View(f"Random patch, {area}", result.control_metrics, *place, True))
        return views

    def check(self) -> None:
        if not self.results or [result.area for result in self.results] != self.levels:
            raise ValueError("it does not have a count for each area")
        if not 0 < self.settings.print_cm < 1e4:
            raise ValueError("its patch has no size")
        for result in self.results:
            if not (PATCH_FILE.fullmatch(result.file) and result.file.endswith(".png")):
                raise ValueError("it names a patch that is not the run's own")
            if len(result.others) != len(self.others):
                raise ValueError("it does not have a count for each model")
            if (self.alarm is None) != (result.undetected is None):
                raise ValueError("it has only a part of its alarm's counts")


@dataclass(frozen=True, slots=True, kw_only=True)
class PatchRow:
    """A line of `samples.csv`: one test image, one area and one model."""

    index: int
    area: float
    model: int  # 0 for the first, then each of the others
    label: int
    status: PatchStatus
    image: str
    label_name: str
    prediction: int | None  # with no patch; None if the output was not finite
    patched: int | None  # the prediction with the patch; None also where the image is left out
    control: int | None  # and with random pixels in its place
    across: float  # the patch's centre, as shares of the image's width and height
    down: float
    degrees: float
    detected: bool | None = None  # None with no alarm, or where the image is left out


class PatchExample(Record):
    """A test image with the patch on it, as base64 PNG."""

    index: int
    area: float
    label_name: str
    answer_name: str
    fooled: bool
    picture: str
