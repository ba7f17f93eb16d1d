"""The options of `patch`, and those that its report stores."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from sparring.core.errors import InputError, flag_of, require
from sparring.options.checks import above_zero, count, degrees, from_zero, must, part
from sparring.options.declaring import (
    COMMON,
    DATA,
    MODEL,
    OUTPUT,
    THREAT,
    TRAINING,
    argument,
    option,
)
from sparring.options.policy import GroupOptions, PolicyOptions
from sparring.options.shared import (
    Aim,
    CheckpointOptions,
    GoalOptions,
    InputOptions,
    PictureOptions,
    Placement,
    SampleOptions,
)
from sparring.options.values import Numbers, names, numbers

_BUDGET, _MOST_AREAS = 4000, 16
_STEPS, _BATCHES = 1000, (2, 64)  # a batch grows once the budget allows this many steps
# Over the root of the steps: noise then carries a pixel equally far in a run of any length.
_RATE, _HIGHEST_RATE = 1.6, 0.3
_OF_TRAINING = (
    *("shape", "mask", "loss", "confidence", "budget", "learning_rate", "checkpoint_every"),
)


def proportions(shape: str) -> tuple[float, float]:
    """The width and the height of a --shape that is not the disc."""
    try:
        width, height = map(float, ("1:1" if shape == "square" else shape).split(":"))
    except ValueError:
        width = height = 0
    sound = width > 0 and height > 0 and 1e-3 < width / height < 1e3
    require(sound, "--shape", shape, "disc, square or WIDTH:HEIGHT; or a picture with --mask")
    return width, height


def _shape(given: object, flag: str) -> str:
    if (shape := str(given).lower()) != "disc":
        proportions(shape)
    return shape


def _areas(given: Numbers, flag: str) -> list[float]:
    # To the digits that name a patch's file.
    areas = sorted({float(f"{area:g}") for area in numbers(given, flag)})
    for area in areas:
        if not 0 < area <= 1:
            mend = f" For {area:g}%, write {area / 100:g}." if 1 < area <= 100 else ""
            raise InputError(f"{flag} is {area:g}, but it is a share above 0 and up to 1.{mend}")
    require(len(areas) <= _MOST_AREAS, flag, given, f"at most {_MOST_AREAS} shares")
    return areas


def _region(given: Numbers, flag: str) -> list[float]:
    box = numbers(given, flag)
    sound = len(box) == 4 and 0 <= box[0] < box[2] <= 1 and 0 <= box[1] < box[3] <= 1
    require(sound, flag, given, "LEFT,TOP,RIGHT,BOTTOM as shares, such as 0,0.5,1,1")
    return box


def _models(given: object, flag: str) -> Sequence[object]:
    listed = names(given) if isinstance(given, str) else given
    return listed if isinstance(listed, Sequence) else [listed]


class _Stored(PictureOptions, SampleOptions):
    area: list[float] = option(
        COMMON,
        "The share of the image that the patch covers, such as 0.1, or several with commas, of "
        "which each begins from the next larger one's patch.",
        [],
        parse=_areas,
    )
    budget: int | None = option(
        COMMON, f"Image gradients for each area. {_BUDGET:,} by default.", check=count
    )
    shape: str | None = option(
        THREAT, "disc (the default), square, or a rectangle's WIDTH:HEIGHT.", parse=_shape
    )
    rotate: float = option(
        THREAT, "Degrees by which the patch may turn either way.", 22.5, check=degrees(180)
    )
    scale: float = option(
        THREAT,
        "The share by which its sides may be longer or shorter, such as 0.2.",
        0.0,
        check=must(lambda share: 0 <= share < 1, "a share below 1, such as 0.2"),
    )
    tilt: float = option(
        THREAT, "Degrees by which it may face away from the camera.", 0.0, check=degrees(75)
    )
    region: tuple[float, float, float, float] | None = option(
        THREAT,
        "Where it may lie, as LEFT,TOP,RIGHT,BOTTOM in shares, such as 0,0.5,1,1.",
        parse=_region,
    )
    physical: bool = option(
        THREAT, "Add light, blur and noise, and keep the patch smooth and printable.", False
    )
    false_alarms: float | None = option(
        THREAT,
        "Turn on a capsule network's patch alarm, at this share of false alarms, such as 0.05. The "
        "patch is then trained to evade it too.",
        check=part(0.05),
    )
    loss: Literal["ce", "margin", "own"] | None = option(
        TRAINING, "Cross-entropy (the default), the margin, or the model's own training loss."
    )
    confidence: float | None = option(
        TRAINING,
        "For margin: the lead in the scores that is enough. By default none is.",
        check=from_zero,
    )
    learning_rate: float | None = option(
        TRAINING,
        "In pixel values from 0 to 1, at the start of a descent over all the steps. Shorter ones, "
        "such as the trials, go faster. By default it follows the number of steps.",
        check=above_zero,
    )
    batch_size: int | None = option(
        TRAINING, "The whole batch, over all ranks. By default it follows the budget.", check=count
    )
    test_limit: int | None = option(
        DATA, "Images to score on. 1,000 by default; with --patch, all.", check=count
    )
    print_cm: float = option(
        OUTPUT,
        "The patch's width in the PDF, in centimetres.",
        10.0,
        check=must(lambda width: 0.5 <= width <= 400, "0.5 to 400"),
    )


class PatchSettings(Placement, Aim, _Stored):
    """As the run used them. Those of training are None where a saved patch was scored."""

    on: int | None = None  # the class of the objects that it rides on
    source_sha256: str | None = None  # of the pixels of --mask or --patch
    locator: str | None = None
    locator_sha256: str | None = None
    group_by: list[str] = []  # noqa: RUF012 - as the data spells them
    groups_sha256: str | None = None  # of the test images' values in those columns

    @property
    def whole(self) -> str:
        """What an area is a share of."""
        return "image" if self.on is None else "object"


class PatchOptions(
    GroupOptions, PolicyOptions, CheckpointOptions, InputOptions, GoalOptions, _Stored
):
    """Make a sticker that fools a model, and measure how often it does."""

    data: Any = argument(
        "Images, in any form that audit takes. Of splits, the training one; with --patch, the test."
    )
    target: Any = option(
        COMMON,
        "The class that the model should answer, by name or index. By default, any wrong one.",
    )
    on: Any = option(
        THREAT,
        "Against a detector: lay it on each object of this class, to hide that object. --area and "
        "--region are then shares of the object's box.",
    )
    patch: Any = option(COMMON, "Score this PNG, and train nothing.", is_path=True)
    mask: Any = option(
        THREAT,
        "A picture of the patch's outline: white on black, or opaque on transparent.",
        is_path=True,
    )
    locator: Any = option(
        THREAT,
        "Put the model behind this patch locator: the folder of train --recipe locator.",
        is_path=True,
    )
    others: list[Any] = option(
        MODEL,
        "Further models to fool at once, with commas. They need the same classes.",
        [],
        parse=_models,
        is_path=True,
    )
    test_data: Any = option(
        DATA,
        "To score on. By default DATA's test split, or else a part kept out of training.",
        is_path=True,
    )

    def check(self) -> None:
        if not self.area:
            raise InputError("Say what share of the image the patch covers, such as --area 0.1.")
        for name in () if self.patch is None else _OF_TRAINING:
            if getattr(self, name) is not None:
                mend = "is for training, and --patch only scores. Drop it."
                raise InputError(f"{flag_of(name)} {mend}")
        if None not in (self.shape, self.mask):
            raise InputError("--shape and --mask both give the patch's outline. Choose one.")
        if self.confidence is not None and self.loss not in (None, "margin"):
            raise InputError("--confidence is for --loss margin only. Drop it.")
        if self.checkpoint_every and self.out is None:
            raise InputError("--checkpoint-every needs the run folder. Name it with --out.")

    def for_the_task(self) -> dict[str, Any]:
        return dict(self) | {"rotate": None}  # the patch turns, and not the image

    def of_training(self) -> dict[str, object]:
        """With the defaults filled in."""
        budget, models = self.budget or _BUDGET, 1 + len(self.others)
        images = budget // models
        usual_batch = max(1, min(max(images // _STEPS, _BATCHES[0]), _BATCHES[1], images))
        batch = self.batch_size or usual_batch
        require(batch <= images, "--budget", budget, f"{batch * models:,} or more, for one step")
        usual_rate = float(f"{min(_RATE / math.sqrt(images // batch), _HIGHEST_RATE):.2g}")
        return {
            "shape": (self.shape or "disc") if self.mask is None else "mask",
            "loss": self.loss or ("ce" if self.confidence is None else "margin"),
            "budget": budget,
            "batch_size": batch,
            "learning_rate": self.learning_rate or usual_rate,
        }
