"""The options of `train`. Those that its report stores are in `options/training.py`."""

from typing import Any

from sparring.core.errors import InputError, flag_of, import_extra, require
from sparring.options.checks import count, duration
from sparring.options.declaring import (
    COMMON,
    DATA,
    OUTPUT,
    TRAINING,
    WORK,
    Options,
    argument,
    option,
)
from sparring.options.shared import CheckpointOptions, InputOptions, PictureOptions
from sparring.options.training import HardeningOptions
from sparring.options.values import names, numbers, seconds


def _recipe(given: object, flag: str) -> object:
    return given.lower() if isinstance(given, str) and ":" not in given else given


def _augmentations(given: Any, flag: str) -> list[str]:
    return [name for name in names(given, flag) if name != "none"]


class PipelineOptions(Options):
    pipeline: bool = option(
        WORK,
        "Give each rank a block of the attack's steps, in place of a share of the batch.",
        False,
    )
    sync_every: int = option(
        WORK, "For --pipeline: steps between sendings of the weights.", 1, check=count
    )
    stage_steps: list[float] | None = option(
        WORK,
        "For --pipeline: each stage's attack steps, such as 3,2. By default by measured cost.",
        parse=numbers,
    )
    stage_timeout: float = option(
        WORK,
        "For --pipeline: the silence after which a stage is taken for stuck, in seconds or as 5m.",
        300.0,
        parse=seconds,
        check=duration,
    )

    def check(self) -> None:
        for name in PipelineOptions.offered().keys() - {"pipeline"}:
            if name in self.model_fields_set and not self.pipeline:
                raise InputError(f"{flag_of(name)} is for --pipeline. Add that, or drop it.")


class TrainOptions(
    PictureOptions, CheckpointOptions, PipelineOptions, InputOptions, HardeningOptions
):
    """Harden a model, or train one, and audit the result. The run folder is then a MODEL."""

    model: Any = argument(
        "cnn-small, cnn, resnet, capsules, detector, timm:NAME, hf:REPO, torchvision:NAME, "
        "FILE.py:factory, or the folder of an earlier run."
    )
    data: Any = argument(
        "Labelled images, in any form that audit takes. Of splits, the training one."
    )
    recipe: Any = option(
        COMMON,
        "natural, pgd, trades, fast, generator, patch, locator, certified or noise.",
        "pgd",
        parse=_recipe,
    )
    epochs: int | None = option(
        COMMON, "Passes over the data. 12 by default, and more for a small set.", check=count
    )
    steps: int | None = option(TRAINING, "Optimiser steps, in place of --epochs.", check=count)
    batch_size: int | None = option(
        TRAINING, "The whole batch, over all ranks. 128 by default; 8 for a detector.", check=count
    )
    augment: list[str] | None = option(
        TRAINING,
        "shift, flip, warp, light or zoom, with commas; or none. By default shift, past 40 epochs; "
        "for a detector, flip, light and zoom.",
        parse=_augmentations,
    )
    test_data: Any = option(
        DATA,
        "For the final audit. By default DATA's test split, or else a part kept out of training.",
        is_path=True,
    )
    test_limit: int | None = option(
        DATA,
        "Images in the final audit. 1,000 by default, and fewer for a costly model.",
        check=count,
    )
    tensorboard: bool = option(OUTPUT, "Write TensorBoard's events into the run folder.", False)

    def check(self) -> None:
        require(not (self.epochs and self.steps), "--steps", self.steps, "it or --epochs, not both")
        if self.tensorboard:
            import_extra("tensorboard", extra="tensorboard", needed_for="--tensorboard")
