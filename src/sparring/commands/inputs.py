"""Opening a model and its images together, as each says something about the other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any, TypeVar

from torch import nn

from sparring import loading
from sparring.attacks.oracle import Meter
from sparring.commands.input_checks import check_labels, likelier_size
from sparring.commands.values import Numbers, Size, height_and_width, numbers
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.preprocessing import Classes
from sparring.data import LabelOptions, open_source, read_class_names
from sparring.data.images import stored_sizes
from sparring.data.source import Source
from sparring.data.splits import Split
from sparring.loading.built_in import is_built_in
from sparring.report.names import MODEL
from sparring.tasks.built_in import task_of
from sparring.tasks.task import Task

Location = str | PathLike[str]
ModelLike = Location | nn.Module

HUBS = ("timm:", "hf:", "torchvision:")
# Each kind, and the mend where a task takes another.
_LABELS = {
    "classes": ("one class for each image", "Give Pascal VOC, COCO or YOLO data."),
    "boxes": ("boxes", "Train `detector`."),
    "arrays": ("arrays for labels", "Pass your own task."),
}

Group = TypeVar("Group", "ModelOptions", "DataOptions")


def chosen_from(group: type[Group], given: Mapping[str, Any]) -> Group:
    """The group's options, out of all of a command's arguments."""
    every = {
        **given,
        "arrays": isinstance(given["task"], Task) and given["task"].labels == "arrays",
    }
    return group(**{each.name: every[each.name] for each in fields(group)})


class DataOptions(LabelOptions):
    def open(self, data: object, split: Split = "test") -> Source:
        """`open_source`, with a better refusal where DATA is a MODEL."""
        try:
            return open_source(data, split=split, options=self)
        except InputError as error:
            name = str(data) if isinstance(data, str | PathLike) else ""
            is_named = (
                is_built_in(name) or name.startswith(HUBS) or name.endswith((".onnx", ".pt2"))
            )
            if is_named or isfile(f"{name}/{MODEL}"):  # noqa: PTH113 - Path raises on a bad name
                raise InputError(
                    f"'{name}' is a model, not images. MODEL comes before DATA."
                ) from error
            raise

    def open_test(self, data: object, test_data: object) -> Source:
        """--test-data, for which --labels is not meant, or else DATA's test split."""
        return self.open(data) if test_data is None else replace(self, labels=None).open(test_data)


@dataclass(frozen=True)
class ModelOptions:
    """What the user says about a model, beyond its own configuration."""

    weights: Location | None = None
    mean: Numbers | None = None
    std: Numbers | None = None
    size: Size | None = None
    channels: int | None = None
    classes: Location | Sequence[str] | None = None
    device: str | None = None
    task: str | Task | None = None
    fit: str | None = None

    def open(self, model: ModelLike, source: Source | None = None, seed: int = 0) -> Model:
        """With a `source`, the model's answers must bear out its size and the labels."""
        opened = self.load(model, source, seed)
        if source is None:
            return opened
        source = _for_task(source, task_of(opened))
        if source.label_kind != task_of(opened).labels:
            return opened
        meter, size = Meter(), source.shape[1:]
        if opened.presumed_size and task_of(opened).chance() and size != opened.preprocessing.size:
            opened = self._at_likelier_size(opened, source, seed, meter)
        check_labels(opened, source, seed, meter)
        if not meter.forward:
            return opened
        return opened.replaced(probe_passes=opened.probe_passes + meter.forward)

    def _at_likelier_size(self, usual: Model, source: Source, seed: int, meter: Meter) -> Model:
        size = source.shape[1:]
        some = source.positions[:: max(1, len(source.positions) // 16)]
        try:
            if any(source.size(position) != size for position in some):
                return usual
            fitting = ModelOptions(size=size).load(usual)
        except InputError:  # it takes only its own size, or an image is damaged
            return usual
        meter.count_forward(fitting.probe_passes)
        if likelier_size(usual, fitting, source, seed, meter) is usual:
            return usual
        message = (
            f"The model was run at the images' own size, {size[0]} x {size[1]}, where it is right "
            "far more often than at its configuration's. To choose, give --size."
        )
        notes = (*usual.notes, ("size-from-images", message))
        return usual.replaced(preprocessing=fitting.preprocessing, notes=notes, presumed_size=False)

    def load(self, model: ModelLike, source: Source | None = None, seed: int = 0) -> Model:
        if not isinstance(model, str | PathLike | nn.Module):
            raise InputError(
                f"The model is a {type(model).__name__}. Pass a torch.nn.Module, or a name such "
                "as 'timm:resnet18.a1_in1k' or 'model.onnx'."
            )
        built_in = isinstance(model, str) and is_built_in(model)
        return loading.load_model(
            Path(model) if isinstance(model, PathLike) else model,
            weights=None if self.weights is None else Path(self.weights),
            mean=None if self.mean is None else numbers(self.mean, "--mean"),
            std=None if self.std is None else numbers(self.std, "--std"),
            size=None if self.size is None else height_and_width(self.size),
            channels=self.channels,
            classes=self._classes(),
            device=None if self.device is None else str(self.device),
            task=self.task,
            fit=self.fit,
            seed=seed,
            data_shape=None if source is None else source.shape,
            data_sizes=None if source is None else partial(stored_sizes, source),
            data_classes=source.own_classes() if source is not None and built_in else None,
        )

    def _classes(self) -> Classes | None:
        if self.classes is None:
            return None
        if isinstance(self.classes, str | PathLike):
            return read_class_names(Path(self.classes).expanduser())
        return Classes(tuple(map(str, self.classes)))


def _for_task(source: Source, task: Task) -> Source:
    """A table with one box on each image serves a classifier and a detector."""
    if task.labels != "boxes" or source.as_boxes is None:
        return source
    boxed = source.as_boxes()
    boxed.numbering = source.numbering
    return boxed


def suited(source: Source, model: Model, *, needs_labels: bool = False) -> Source:
    """The source, without its labels if they are not of the kind that the model's task has."""
    task = task_of(model)
    source = _for_task(source, task)
    if source.labelled and source.label_kind != task.labels:
        kind, mend = _LABELS[source.label_kind]
        why = f"{source.name} has {kind}, and the model is a {task.noun}."
        if needs_labels:
            raise InputError(f"{why} {mend}")
        source = source.without_labels(f"The labels were not used: {why}")
    if not (source.labelled or needs_labels or model.classifies):
        raise InputError(
            f"Nothing shows that {model.name} returns class scores: it has no class names and no "
            f"softmax, and {source.name} has no labels for it. If it picks one class, give --task "
            "classify. For any other kind of model, pass a `sparring.Task` from Python."
        )
    return source


def open_beside(model: Model, other: ModelLike, source: Source, flag: str) -> Model:
    """A second model, by its own configuration, which must answer with the first one's classes."""
    options = ModelOptions(device=str(device_of(model)), task=model.task)
    if task_of(model).summaries():  # its outputs may speak of places in the image
        options = replace(options, size=model.preprocessing.size)
    opened = options.load(other, source)
    if task_of(opened).name != task_of(model).name:
        raise InputError(
            f"{opened.name} is no {task_of(model).noun}, as {flag} needs. Name another."
        )
    if len(opened.classes) != len(model.classes):
        raise InputError(
            f"{opened.name} has {len(opened.classes)} classes and the model {len(model.classes)}. "
            f"Give {flag} one with the same classes, in the same order."
        )
    return opened


def load_model(
    model: ModelLike,
    *,
    weights: Location | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Size | None = None,
    channels: int | None = None,
    classes: Location | Sequence[str] | None = None,
    device: str | None = None,
    task: str | Task | None = None,
    fit: str | None = None,
) -> nn.Module:
    """A MODEL as a module from images in [0, 1] to scores, or to a detector's candidates.

    It normalises the images itself. The keywords are those of `sparring.audit`.
    """
    return ModelOptions(weights, mean, std, size, channels, classes, device, task, fit).open(model)
