"""What a training is asked."""

from typing import Any, Literal

from sparring.core.errors import require
from sparring.options.checks import above_zero, count, must
from sparring.options.declaring import COMMON, MODEL, THREAT, TRAINING, WORK, like, option
from sparring.options.search import SearchOptions
from sparring.options.shared import CheckpointOptions, Placement, SampleOptions, TaskOptions
from sparring.options.values import names, one_number

CUSTOM = " (custom)"  # ends the name of a recipe that is not built in
WITHOUT_EPS = ("natural", "patch", "locator")  # recipes for which an eps only sets the audit


def _augmentations(given: Any, flag: str) -> list[str]:
    return [name for name in names(given, flag) if name != "none"]


class FeedOptions(CheckpointOptions):
    """How long a training is, and what its batches are."""

    epochs: int | None = option(
        COMMON, "Passes over the data. 12 by default, and more for a small set.", check=count
    )
    steps: int | None = option(TRAINING, "Optimiser steps, in place of --epochs.", check=count)
    batch_size: int | None = option(
        TRAINING,
        "The whole batch, over all ranks. 128 by default, or down to 32 for a trained model on a "
        "small set; 8 for a detector or a segmenter.",
        check=count,
    )
    augment: list[str] | None = option(
        TRAINING,
        "shift, flip, warp, light or zoom, with commas; or none. By default shift, past 40 epochs; "
        "for a detector, flip, light and zoom.",
        parse=_augmentations,
    )

    def check(self) -> None:
        require(not (self.epochs and self.steps), "--steps", self.steps, "it or --epochs, not both")


class LoopOptions(TaskOptions):
    """Those that a federated client's training has too."""

    area: float | None = option(
        THREAT,
        "For the patch and locator recipes: the share of the image that a patch covers.",
        check=must(lambda area: 0 < area < 1, "a share of the image, such as 0.1"),
    )
    learning_rate: float | None = option(
        TRAINING,
        "The peak. By default it follows the model's size, and whether it is trained already.",
        check=above_zero,
    )
    attack_steps: int | None = option(
        TRAINING,
        "For pgd, trades, patch and fare: steps from a random start. 5 by default, but where it "
        "can, train's pgd takes 1 to 3 from the image's perturbation of the last epoch.",
        check=count,
    )
    clean_share: float | None = option(
        TRAINING,
        "The share of the loss that comes from unchanged images. 0 by default.",
        check=must(lambda share: 0 <= share < 1, "a share below 1, such as 0.3"),
    )
    freeze: list[str] = option(
        TRAINING, "Weights to leave as they are, such as 'conv1,layer1,*.bias'.", [], parse=names
    )
    new_head: bool = option(
        TRAINING, "Replace the last layer even if the data's classes are among the model's.", False
    )
    clip: float | None = option(
        TRAINING, "The longest that each network's gradient may be.", check=above_zero
    )


class HardeningOptions(LoopOptions, SampleOptions):
    """Those of `train` that its report stores."""

    eps: float = option(
        COMMON, "How far an image in [0, 1] may be changed, such as 8/255.", 0.0, parse=one_number
    )
    norm: Literal["linf", "l2"] = like(SearchOptions, "norm")
    smooth: float | None = like(
        SearchOptions,
        "smooth",
        help="For the noise recipe: the noise's sigma, such as 0.25. By default, the L2 eps.",
    )
    certify: bool = option(
        THREAT, "Also try proofs in the audits, as the certified recipe always does.", False
    )
    optimiser: Literal["adamw", "muon"] | None = option(
        TRAINING, "By default Muon where pgd trains a new network with a warm start, or else AdamW."
    )
    average: bool = option(
        TRAINING, "Keep the weights as they are, not their running average.", True
    )
    bn_statistics: Literal["update", "keep"] | None = option(
        TRAINING,
        "What training does with BatchNorm's running statistics. By default they are kept where a "
        "trained model is hardened by an attack.",
    )
    patience: int | None = option(
        TRAINING, "Stop after this many epochs with no better held-out figure.", check=count
    )
    resize: int | None = option(
        MODEL,
        "Bring the shorter side to this, and cut --size from it: anywhere in training, and from "
        "the centre ever after.",
        check=count,
    )
    accumulate: int = option(
        WORK, "Take each batch in this many parts, to save memory.", 1, check=count
    )
    precision: Literal["fp32", "bf16", "fp16"] = option(WORK, "Of the training's passes.", "fp32")
    compile: bool = option(WORK, "Use torch.compile.", False)


class TrainSettings(Placement, HardeningOptions):
    """As the run used them, with every default filled in."""

    recipe: str
    steps: int  # planned
    batch_size: int  # over all ranks
    augment: list[str]
    warm_start: bool = False  # if so, the attack's steps grew from 1 to `attack_steps`
    aligned: bool = False  # whether a new `capsules` starts so, unless MODEL says otherwise
    fine_tuning: bool = False  # whether the defaults were those for a trained model
    validation: str | None = None  # the held-out images' SHA-256, unless they are of DATA's own
