"""Opening a model and its images together, as each says something about the other."""

from functools import partial
from os import PathLike
from os.path import isfile
from pathlib import Path
from typing import Any

from torch import nn

from sparring import loading
from sparring.attacks.meter import Meter
from sparring.commands.calls import with_keywords
from sparring.commands.input_checks import (
    check_labels,
    likelier_fit,
    likelier_size,
    other_tasks,
    refuse_encoder,
)
from sparring.core.errors import InputError
from sparring.core.factories import HUBS
from sparring.core.model import Model, device_of
from sparring.core.preprocessing import Classes
from sparring.data import Images, LabelOptions, open_source, read_class_names
from sparring.data.images import ForeignLabelsError, stored_sizes
from sparring.data.labels.options import KINDS, WANTED
from sparring.data.source import Source
from sparring.data.splits import Split
from sparring.loading.built_in import is_built_in, task_of_built_in
from sparring.options.declaring import like
from sparring.options.shared import Aim, InputOptions, Location, ModelOptions, TaskOptions
from sparring.report.names import MODEL
from sparring.tasks.built_in import task_named
from sparring.tasks.task import Task

ModelLike = Location | nn.Module


def label_options(options: InputOptions) -> LabelOptions:
    task = options.task or task_of_built_in(options.model)
    task = task if task is None or isinstance(task, Task) else task_named(task)
    return LabelOptions.of(options, kind=task.labels if task else "any")


def open_data(options: InputOptions, split: Split = "test") -> Source:
    """DATA, with a better refusal where that is a MODEL."""
    data = options.data
    try:
        return open_source(data, split=split, options=label_options(options))
    except InputError as error:
        name = str(data) if isinstance(data, str | PathLike) else ""
        is_named = is_built_in(name) or name.startswith(HUBS) or name.endswith((".onnx", ".pt2"))
        if is_named or isfile(f"{name}/{MODEL}"):  # noqa: PTH113 - Path raises on a bad name
            raise InputError(
                f"'{name}' is a model, not images. MODEL comes before DATA."
            ) from error
        raise


def open_test_data(options: InputOptions, test_data: object) -> Source:
    """--test-data, for which --labels is not meant, or else DATA's test split."""
    if test_data is not None:
        options = options.replaced(data=test_data, labels=None)
    return open_data(options)


def read_images(model: Model, source: Source, options: InputOptions, limit: int | None) -> Images:
    """A seeded sample of the source, as the model takes it."""
    seed, skips = options.seed, options.skip_damaged
    try:
        return Images.for_model(model, source, limit=limit, seed=seed, skip_damaged=skips)
    except ForeignLabelsError as error:
        are_mask_files = source.masks and source.encoded  # which no other task reads
        if not model.other_tasks or are_mask_files or "--label-shift" in str(error):
            raise
        raise ForeignLabelsError(f"{error} {other_tasks(model)}") from None


def model_for(
    options: InputOptions,
    source: Source,
    *,
    checks: bool = True,
    trained: bool = False,
    metered: bool = False,
) -> Model:
    """A run's MODEL. With `checks`, its answers must bear out its size and the labels.

    Those take no more images than the run has, if the model's passes are `metered`.
    """
    model = open_model(options.model, source, options.seed, **dict(ModelOptions.of(options)))
    task, meter = model.task, Meter()
    as_opened, source = source, _for_task(source, task)
    # Classes can be read as flags or identities, and so speak for neither.
    has_classes = as_opened.labelled and as_opened.label_kind == "classes"
    _refuse_unsettled(model, as_opened if has_classes else source)
    task.refuse_foreign(**options.for_the_task())
    model = model.replaced(aim=Aim.of(TaskOptions.of(options)))
    most = options.limit if metered or model.only_answers_queries else None
    if checks and task.often_padded and not model.preprocessing.fit:
        model = likelier_fit(model, suited(source, model), options.seed, meter, most)
    if checks and source.label_kind == task.labels:
        if model.presumed_size and task.chance() and source.shape[1:] != model.preprocessing.size:
            model = _at_likelier_size(model, source, options.seed, meter)
        check_labels(model, source, options.seed, meter, trained=trained, most=most)
        if trained and model.other_tasks and source.label_kind == "classes":
            refuse_encoder(model, source, options.seed, meter, most)
    if not meter.forward:
        return model
    return model.replaced(probe_passes=model.probe_passes + meter.forward)


def open_model(
    model: ModelLike, source: Source | None = None, seed: int = 0, **options: Any
) -> Model:
    """`options` are values of `ModelOptions`. A `source` sizes a model that has no size."""
    if not isinstance(model, str | PathLike | nn.Module):
        raise InputError(
            f"The model is a {type(model).__name__}. Pass a torch.nn.Module, or a name such "
            "as 'timm:resnet18.a1_in1k' or 'model.onnx'."
        )
    if isinstance(classes := options.get("classes"), str | PathLike):
        options["classes"] = read_class_names(Path(classes).expanduser())
    elif classes is not None:
        options["classes"] = Classes(tuple(map(str, classes)))
    if source is not None:
        options |= {"data_shape": source.shape, "data_sizes": partial(stored_sizes, source)}
        options["data_labels"] = source.label_kind if source.labelled else None
        options["read_classes"] = source.own_classes
        if source.has_boxes or (isinstance(model, str) and is_built_in(model)):
            options["data_classes"] = source.own_classes()
    located = Path(model) if isinstance(model, PathLike) else model
    return loading.load_model(located, seed=seed, **options)


def _at_likelier_size(usual: Model, source: Source, seed: int, meter: Meter) -> Model:
    size = source.shape[1:]
    some = source.positions[:: max(1, len(source.positions) // 16)]
    try:
        if any(source.size(position) != size for position in some):
            return usual
        fitting = open_model(usual, size=size)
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


def _refuse_unsettled(model: Model, source: Source) -> None:
    """A model that fits several tasks has the one that the labels are for."""
    if model.other_tasks and not (source.labelled and source.label_kind == model.task.labels):
        raise InputError(
            f"Nothing shows what the outputs of {model.name} mean: it has no class names and no "
            f"softmax, and {source.name} has no labels for it. {other_tasks(model)}"
        )


def _for_task(source: Source, task: Task) -> Source:
    """The data read again, where it was opened before the task was known."""
    has = source.label_kind
    if source.reopen and has != task.labels and {has, task.labels} != {"classes", "boxes"}:
        source = source.reopen(task.labels)
    # A table with one box on each image serves a classifier and a detector.
    if task.labels != "boxes" or source.as_boxes is None:
        return source
    boxed = source.as_boxes()
    boxed.numbering = source.numbering
    return boxed


def suited(source: Source, model: Model, *, needs_labels: bool = False) -> Source:
    """The source, without its labels if they are not of the kind that the model's task has."""
    task = model.task
    source = _for_task(source, task)
    if source.labelled and source.label_kind != task.labels:
        kind, mend = KINDS[source.label_kind]
        mend = WANTED.get(task.labels, mend) if source.label_kind == "classes" else mend
        why = f"{source.name} has {kind}, and the model is a {task.noun}."
        if needs_labels:
            raise InputError(f"{why} {mend}")
        source = source.without_labels(f"The labels were not used: {why}")
    return source


def open_beside(model: Model, other: ModelLike, source: Source, flag: str) -> Model:
    """A second model, by its own configuration, which must answer with the first one's classes."""
    # Outputs that are not class scores may speak of places in the image.
    size = model.preprocessing.size if model.task.summaries() else None
    task = model.task if model.task.described() else None
    opened = open_model(other, source, device=str(device_of(model)), task=task, size=size)
    if opened.task.name != model.task.name:
        raise InputError(f"{opened.name} is no {model.task.noun}, as {flag} needs. Name another.")
    may_have_more = model.partial and not model.classes.named  # those are only the data's
    if len(opened.classes) != len(model.classes) and not may_have_more:
        raise InputError(
            f"{opened.name} has {len(opened.classes)} classes and the model {len(model.classes)}. "
            f"Give {flag} one with the same classes, in the same order."
        )
    return opened


class _LoadOptions(ModelOptions):
    model: Any = like(InputOptions, "model")


@with_keywords(_LoadOptions)
def load_model(options: _LoadOptions) -> nn.Module:
    """A MODEL as a module from images in [0, 1] to scores, or to a detector's candidates.

    It normalises the images itself. The keywords are those of `sparring.audit`.
    """
    return open_model(**dict(options))
