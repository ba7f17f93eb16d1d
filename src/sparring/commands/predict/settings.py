"""The options of `predict`, and those that its report stores."""

from sparring.core.errors import InputError
from sparring.options.declaring import OUTPUT, option
from sparring.options.shared import (
    BatchOptions,
    InputOptions,
    PictureOptions,
    Placement,
    SampleOptions,
    TaskOptions,
)


class _Stored(PictureOptions, BatchOptions, TaskOptions, SampleOptions):
    save_pictures: bool = option(
        OUTPUT, "Draw the boxes or the mask on every image, under examples/.", False
    )

    def check(self) -> None:
        if self.save_pictures and self.no_images:
            raise InputError(
                "--save-pictures writes images and --no-images forbids them. Choose one."
            )


class PredictOptions(_Stored, InputOptions):  # type: ignore[misc, unused-ignore]
    """Write a model's answer for each image to a CSV file."""

    WITHOUT = ("resume", "log")


class PredictSettings(Placement, _Stored):
    """As the run used them."""
