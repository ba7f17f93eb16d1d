"""The options of `train`. Those that its report stores are in `options/training.py`."""

from typing import Any

from sparring.core.errors import InputError, flag_of, import_extra
from sparring.options.checks import count, duration
from sparring.options.declaring import (
    COMMON,
    DATA,
    OUTPUT,
    WORK,
    Options,
    argument,
    option,
)
from sparring.options.shared import InputOptions, PictureOptions
from sparring.options.training import FeedOptions, HardeningOptions
from sparring.options.values import numbers, seconds


def _recipe(given: object, flag: str) -> object:
    return given.lower() if isinstance(given, str) and ":" not in given else given


class PipelineOptions(Options):
    pipeline: bool = option(
        WORK,
        "Give each rank a block of the attack's steps, in place of a share of the batch.",
        False,
    )
    sync_every: int = option(
        WORK,
        "For --pipeline: steps between sendings of the weights. Raise it for a slow link.",
        1,
        check=count,
    )
    stage_steps: list[float] | None = option(
        WORK,
        "For --pipeline: each stage's attack steps, such as 3,2, with the training stage's last. "
        "2.5 is 2 and 3 in turn. By default they follow the stages' measured times.",
        parse=numbers,
    )
    stage_timeout: float = option(
        WORK,
        "For --pipeline: the silence after which a stage is taken for stuck, in seconds or as 5m. "
        "Allow for the slowest batch and a third more; checks and saves are not timed.",
        300.0,
        parse=seconds,
        check=duration,
    )

    def check(self) -> None:
        for name in PipelineOptions.offered().keys() - {"pipeline"}:
            if name in self.model_fields_set and not self.pipeline:
                raise InputError(f"{flag_of(name)} is for --pipeline. Add that, or drop it.")


class TrainOptions(PictureOptions, FeedOptions, PipelineOptions, InputOptions, HardeningOptions):
    """Harden a model, or train one, and audit the result. The run folder is then a MODEL."""

    model: Any = argument(
        "cnn-small, cnn, resnet, capsules, detector, segmenter, timm:NAME, hf:REPO, "
        "torchvision:NAME, FILE.py:factory, or the folder of an earlier run."
    )
    data: Any = argument(
        "Labelled images, in any form that audit takes. Of splits, the training one."
    )
    recipe: Any = option(
        COMMON,
        "natural, pgd, trades, fast, generator, patch, locator, certified, noise or fare.",
        "pgd",
        parse=_recipe,
    )
    test_data: Any = option(
        DATA,
        "For the final audit. By default DATA's test split, or else a part kept out of training.",
        is_path=True,
    )
    val_data: Any = option(
        DATA,
        "To choose the best weights by. By default DATA's validation split, where it has a test "
        "split too, or else a tenth of the training images.",
        is_path=True,
    )
    holdout_by: str | None = option(
        DATA,
        "A column, such as patient or site. Images with one value stay together: in training, held "
        "out, or in the test part. By default that of MODEL's own training, if DATA has it.",
    )
    test_limit: int | None = option(
        DATA,
        "Test images to use. By default all for the clean figures, and 1,000 in the audit, or "
        "fewer for a costly model.",
        check=count,
    )
    tensorboard: bool = option(OUTPUT, "Write TensorBoard's events into the run folder.", False)

    def check(self) -> None:
        if self.holdout_by is not None and self.recipe == "locator":
            raise InputError("The locator recipe makes its own images. Drop --holdout-by.")
        if self.tensorboard:
            import_extra("tensorboard", extra="tensorboard", needed_for="--tensorboard")
