"""The groups that most commands have: the model, the data, the task and the run."""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from sparring.core.errors import InputError, require
from sparring.core.preprocessing import FitName
from sparring.options.checks import above_zero, count, must
from sparring.options.declaring import (
    COMMON,
    DATA,
    MODEL,
    OUTPUT,
    PYTHON,
    THREAT,
    WORK,
    Options,
    argument,
    like,
    option,
)
from sparring.options.values import height_and_width, numbers, text, whole_numbers

Location = str | PathLike[str]
Progress = Callable[[str, float, int], None]  # what is going on, how much is done, out of how much
BoxGoalName = Literal["any", "vanish", "relabel", "move", "appear"]
HeadName = Literal["yolov5", "yolov8", "end2end", "rtdetr"]

LARGEST_SIDE = 8192


def _scale(values: list[float], flag: str) -> None:
    def spelled(divisor: int) -> str:
        return ",".join(f"{value / divisor:.4g}" for value in values)

    if max(map(abs, values)) > 1.5:
        raise InputError(
            f"{flag} {spelled(1)} looks like a 0-255 scale, but pixels are in [0, 1]. "
            f"Divide by 255: {flag} {spelled(255)}"
        )
    if flag == "--std" and min(values) <= 0:
        raise InputError(
            f"--std {spelled(1)} must be above 0, as pixels are divided by it. "
            "Use 1 for no scaling."
        )


class ModelOptions(Options):
    """What the user says about a model, beyond its own configuration."""

    weights: str | None = option(
        MODEL,
        "A safetensors or PyTorch file, or a saved folder, to load into MODEL. FILE:KEY chooses "
        "one set of weights.",
        parse=text,
        is_path=True,
    )
    mean: list[float] | None = option(
        MODEL,
        "Subtracted from each channel, such as 0.485,0.456,0.406.",
        parse=numbers,
        check=_scale,
    )
    std: list[float] | None = option(MODEL, "Divides each channel.", parse=numbers, check=_scale)
    size: tuple[int, int] | None = option(
        MODEL,
        "The model's input: 224, or HEIGHTxWIDTH.",
        parse=height_and_width,
        check=must(lambda size: max(size) <= LARGEST_SIDE, f"sides from 1 to {LARGEST_SIDE}"),
    )
    channels: int | None = option(
        MODEL,
        "The model's input channels.",
        check=must(lambda n: n > 0, "1 (grey), 3 (colour) or more"),
    )
    classes: Any = option(MODEL, "A file with the model's class names, in order.", is_path=True)
    prompt: str | None = option(
        MODEL,
        "For a CLIP-like model with --classes: each class's text. 'This is a photo of {}.' by "
        "default.",
        parse=text,
        check=must(lambda prompt: "{}" in prompt, "a text with {} for the class's name"),
    )
    task: Any = option(
        MODEL,
        "classify, detect, segment, multilabel, regress or embed, where neither the model nor the "
        "labels show it.",
        check=must(lambda task: not isinstance(task, type), "an instance of it, not the class"),
    )
    fit: FitName | None = option(MODEL, "How images reach the model's size, if not in its own way.")
    head: HeadName | None = option(MODEL, "A detector's output layout, where that is not evident.")
    decode: Any = option(
        MODEL,
        "FILE.py:function, from any other detector's raw output to the dict of candidates.",
        check=must(lambda it: isinstance(it, str) or callable(it), "FILE.py:function"),
    )
    bgr: bool = option(MODEL, "The model takes blue first, as OpenCV reads images.", False)
    flat_order: Literal["chw", "hwc"] | None = option(
        MODEL, "How a flat input holds a colour image: channel by channel, or pixel by pixel."
    )
    rate: float | None = option(
        MODEL, "The most requests a second, to a service.", check=above_zero
    )
    device: str | None = option(
        WORK, "cpu, cuda or cuda:N. A GPU by default, if there is one.", parse=text
    )

    def check(self) -> None:
        if self.head is not None and self.decode is not None:
            raise InputError("--decode takes the place of --head. Leave one of them out.")


class DataOptions(Options):
    """Where the data's labels are, and what they mean."""

    image_column: str | None = option(
        DATA, "The table's column that names the images, by name or by position from 1.", parse=text
    )
    label_column: str | None = option(
        DATA, "The table's column that holds the labels, by name or by position from 1.", parse=text
    )
    labels: str | None = option(
        DATA, "A file with DATA's labels: an array, or a table.", parse=text, is_path=True
    )
    no_labels: bool = option(
        DATA,
        "The images have no labels, so the model's own answers stand in. A gate may then pass.",
        False,
    )
    label_shift: int = option(
        DATA, "Add this to each label, such as -1 for labels that count from 1.", 0
    )
    ignore_index: list[int] | None = option(
        DATA, "Values that mark a mask's pixels with no class, besides 255.", parse=whole_numbers
    )
    class_order: Literal["sorted", "natural"] | None = option(
        DATA, "How the model numbers the data's classes (ImageFolder sorts them as text)."
    )

    def check(self) -> None:
        if self.no_labels and (self.label_column is not None or self.labels is not None):
            other = "--label-column" if self.labels is None else "--labels"
            raise InputError(f"--no-labels contradicts {other}. Leave one of them out.")


class TaskOptions(Options):
    """How a task reads a model's outputs. They reach it through `Task.aimed`."""

    ignore_index: list[int] | None = like(DataOptions, "ignore_index")
    min_score: float | None = option(
        MODEL,
        "The score from which a detector's box counts. By default its own, or else 0.3.",
        check=must(lambda score: 0.001 <= score < 1, "0.001 to 0.999"),
    )
    nms_iou: float | None = option(
        MODEL,
        "The IoU above which NMS drops a box. By default the detector's own, or else 0.5.",
        check=must(lambda share: 0 <= share <= 1, "0 to 1"),
    )
    max_boxes: int | None = option(
        MODEL,
        "The most boxes for an image. By default the detector's own, or else 100.",
        check=count,
    )
    tolerance: list[float] | None = option(
        THREAT,
        "For regress, the error that a value may have: one for all, or one each. For segment, the "
        "share of its right pixels that an image may lose, 0.1 by default.",
        parse=numbers,
        check=must(lambda values: min(values) >= 0, "a number, 0 or more"),
    )
    threshold: list[float] | None = option(
        THREAT,
        "For multilabel, the probability from which a label is on: one for all, or one each, 0.5 "
        "by default. For embed with no labels, the least cosine that holds, 0.8 by default.",
        parse=numbers,
        check=must(lambda values: min(values) > -1 and max(values) < 1, "a value such as 0.5"),
    )

    def single(self, name: str, default: float) -> float:
        """The tolerance or the threshold, for a task that takes only one."""
        values = getattr(self, name) or [default]
        require(len(values) == 1, f"--{name}", values, "one value for this task")
        return float(values[0])


class GoalOptions(TaskOptions):
    """And what an attacker wants of them."""

    target: Any = option(THREAT, "Count only this class, by name or index, as success.")
    goal: BoxGoalName | None = option(
        THREAT,
        "Against a detector or a segmenter. The default is any; with --target, relabel for a "
        "detector and appear for a segmenter.",
    )

    def check(self) -> None:
        if self.target is not None and self.goal in ("any", "move"):
            raise InputError(
                "--target is for the goals relabel and appear, and a segmenter's vanish. "
                "Choose one, or drop it."
            )


class Aim(GoalOptions):
    """As a task takes them."""

    target: int | None = None  # broken then means classified as this class


class SampleOptions(Options):
    limit: int | None = option(
        COMMON, "Use a seeded sample of this many images of DATA.", check=count
    )
    seed: int = option(WORK, "For every random choice. 0 by default.", 0)


class PictureOptions(Options):
    no_images: bool = option(OUTPUT, "Put no image of the data into any file.", False)


class BatchOptions(Options):
    batch_size: int | None = option(WORK, "The most images through the model at once.", check=count)


class CheckpointOptions(Options):
    checkpoint_every: int | None = option(
        WORK, "Steps between checkpoints. By default, a minute's worth.", check=count
    )


class Placement(Options):
    """Where a run went, as its settings store it."""

    device: str = "cpu"
    ranks: int = 1


def _folder(given: Location, flag: str) -> Path:
    require(isinstance(given, str | PathLike), flag, given, "a folder's path")
    return Path(given).expanduser()


def check_output(folder: object, overwrite: bool, resume: bool) -> None:
    if folder is None and (overwrite or resume):
        flag = "--resume" if resume else "--overwrite"
        raise InputError(f"{flag} needs the run folder. Name it with --out.")
    if overwrite and resume:
        raise InputError("--overwrite starts again and --resume goes on. Choose one.")


class RunOptions(SampleOptions):
    out: Path | None = option(
        COMMON, "The run folder. A new one under runs/ by default.", parse=_folder, is_path=True
    )
    overwrite: bool = option(OUTPUT, "Replace the run in --out.", False)
    resume: bool = option(OUTPUT, "Go on with the run in --out.", False)
    distributed: bool = option(
        PYTHON, "Share the work between `torchrun`'s ranks, all of which must make the call.", False
    )
    progress: Progress | None = option(PYTHON, "Called with a title, the work done and its total.")
    log: Callable[[str], None] | None = option(
        PYTHON, "Called with each line that the command would print as it goes."
    )

    def check(self) -> None:
        check_output(self.out, self.overwrite, self.resume)


class InputOptions(RunOptions, DataOptions, ModelOptions):
    """Those of every run of a model on data."""

    model: Any = argument("A model, in any form that audit takes.")
    data: Any = argument("Images, in any form that audit takes.")
    skip_damaged: bool = option(
        DATA, "Leave out images that cannot be read, and count them.", False
    )

    def for_the_task(self) -> dict[str, Any]:
        """Those that a task may refuse, as they mean nothing for it."""
        return dict(self)
