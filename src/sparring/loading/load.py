"""`load_model`: open a model, try it, and settle what its configuration and the options say."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError, Note
from sparring.core.factories import HUBS
from sparring.core.model import Model, device_of
from sparring.core.preprocessing import BACKGROUND, Classes, Preprocessing
from sparring.core.traffic import Traffic
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.detectors.heads import Decoded
from sparring.loading.detectors.recognising import find_head
from sparring.loading.devices import choose_device
from sparring.loading.flat_order import check_flat_order
from sparring.loading.formats import open_named
from sparring.loading.graphs.conversion import convert
from sparring.loading.graphs.fixed_batch import InGroups
from sparring.loading.hubs.hf_encoders import ImageTower
from sparring.loading.logits_or_probabilities import Reading, reading_of_scores
from sparring.loading.modules import open_object
from sparring.loading.options import LoadOptions, Shape
from sparring.loading.partial_outputs import FromListing, FromMasks, Listed
from sparring.loading.quantised.torch_modules import with_twin
from sparring.loading.saved.folder import resolve_saved_weights
from sparring.loading.served.service import Remote
from sparring.loading.trial_runs import Probe, find_shape
from sparring.loading.wrappers import BlueFirst, Interleaved
from sparring.nets import Detector
from sparring.tasks.built_in import inferred, task_named
from sparring.tasks.task import BuiltIn, Task, Trial

_FINAL_BOXES = (
    "final-boxes",
    "The detector returns only the boxes that its NMS keeps, so only queries can attack it. For "
    "gradients, give it without NMS.",
)
_ONLY_CLASSES = "The model returns only classes, which have no gradient. Return its scores."


def load_model(
    model: str | Path | nn.Module,
    *,
    weights: str | Path | None = None,
    device: str | None = None,
    **given: Any,
) -> Model:
    """A `Model` from a MODEL string, a path or a module. The caller's module is never changed.

    `given` are fields of `LoadOptions`.
    `mean`, `std`, `size`, `channels`, `fit` and `classes` override the model's own configuration.
    `data_shape` (C, H, W) and `data_classes` size a built-in network; for a model that has no
    configuration, `data_shape` is the first shape tried. `seed` sets any weights that are drawn.
    `data_sizes` gives every image's height and width, for a model that takes each at its own.
    """
    is_named = isinstance(model, str | Path)
    options = LoadOptions(
        weights=None if weights is None else Path(weights).expanduser(),
        device=choose_device(device) if is_named or device is not None else None,
        **given,
    )
    if isinstance(options.task, BuiltIn):
        options = options.replaced(task=options.task.name)
    elif not (options.task is None or isinstance(options.task, Task)):
        options = options.replaced(task=task_named(options.task).name)
    if (
        isinstance(model, Model)
        and not options.change_the_model
        and options.device in (None, device_of(model))
        and (not model.other_tasks or options.data_labels in (None, model.task.labels))
    ):
        return model

    with (
        redirect_stdout(sys.stderr),
        warnings.catch_warnings(action="ignore"),
        torch.inference_mode(False),  # or new weights could never be differentiated
        kept_random_state(options.seed),
    ):
        if isinstance(model, Model) and options.task is None and not model.other_tasks:
            own = model.task
            options = options.replaced(task=own.name if isinstance(own, BuiltIn) else own)
        options, saved = resolve_saved_weights(options)
        if isinstance(model, str | Path):
            name, opened = str(model), open_named(str(model), options)
        else:
            name = model.name if isinstance(model, Model) else type(model).__name__
            opened = open_object(model, options)
        if saved is not None and options.weights:  # as trained; the network may differ
            stated = replace(saved.configuration(options.weights.parent), probabilities=None)
            stated = replace(stated, task=opened.configuration.task or stated.task)
            opened = replace(opened, configuration=stated)
        # A Model's configuration is Sparring's own reading of it, and so shows nothing.
        is_ours = saved is not None or opened.configuration.probabilities is not None
        opened = with_twin(opened)
        settled = _settle(opened, name, options, is_ours=is_ours and not isinstance(model, Model))
    if isinstance(model, Model):
        settled.trained_on = model.trained_on if weights is None else frozenset()
        settled.eight_bit |= model.eight_bit
        settled.revision = model.revision if weights is None else None
    elif saved is None and not (is_named and name.startswith(HUBS) and weights is None):
        is_stated = (
            options.size is not None
            or opened.in_torch
            or opened.configuration.probabilities is not None
        )
        has_own = opened.configuration.preprocessing is not None and not opened.sized_from_data
        settled.presumed_size = has_own and not is_stated and options.channels is None
    return settled


def _settle(opened: Opened, name: str, options: LoadOptions, *, is_ours: bool) -> Model:
    stated = opened.configuration
    mean, std = _normalisation(stated, options)
    layout = opened.layout
    remote = next((part for part in opened.module.modules() if isinstance(part, Remote)), None)
    if options.rate is not None:
        if remote is None:
            raise InputError(f"--rate is for a service, and {name} runs here. Drop it.")
        remote.limit_rate(options.rate)
    eight_bit = remote.eight_bit if remote else bool(layout and layout.dtype == torch.uint8)
    if eight_bit and (mean is not None or std is not None):
        raise InputError("This model takes bytes and normalises them. Drop --mean and --std.")

    _refuse_foreign_options(opened, name, options)
    own = options.task if isinstance(options.task, Task) else None
    named = None if own else options.task or stated.task
    probe = Probe(mean, std, own)
    if own is None:
        _add_readers(probe, named, stated, options)
    listed = opened.module if isinstance(opened.module, Listed) else None  # a Model, opened again

    def fits(output: Tensor) -> object:
        return own or inferred(Trial(output, probe.dense), named, None)

    fit = find_shape(opened, options, probe, fits)
    notes = list(stated.notes)
    converted = opened.converted
    if opened.quantised == "dynamic":  # or an image's answer would depend on its neighbours
        fit = replace(fit, module=InGroups(fit.module, 1))
    if probe.head is not None and probe.head.final:
        notes.append(_FINAL_BOXES)
    elif opened.in_torch is not None and not probe.listing:
        device = options.device or device_of(opened.module)
        converted, conversion_notes = convert(opened, fit, probe, device)
        notes += conversion_notes
    network = fit.module if converted is None else converted
    reading = Reading(bool(stated.probabilities))
    is_scored = not (own or probe.dense) and (named is None or task_named(named).scored)
    listing = probe.listing or (listed and listed.reading)
    if listing:
        reading, named = Reading(False), listing.task
    elif is_scored and stated.probabilities is None:
        reading = reading_of_scores(network, fit, probe)
    elif is_scored and stated.probabilities and ((fit.output - 0.5).abs() > 0.51).any():
        raise InputError(
            f"{name} is said to give probabilities, but does not. Mend its model.json."
        )
    has_names = any(each is not None and each.named for each in (options.classes, stated.classes))
    trial = Trial(fit.output, probe.dense, reading.sigmoids, has_names or is_ours)
    tasks = [] if own else inferred(trial, named, options.data_labels)
    if is_scored := is_scored and tasks[0].scored:
        notes += reading.notes
    is_flat = layout is not None and layout.order == "flat" and fit.shape[0] > 1
    if is_flat and options.flat_order is None:
        notes += check_flat_order(network, fit.shape, probe, is_remote=remote is not None)
    elif options.flat_order and not is_flat:
        raise InputError("--flat-order is for a flat colour input of unknown order. Drop it.")

    preprocessing = _preprocessing(stated.preprocessing, fit.shape)
    if (own or not trial.is_flat) and preprocessing.fit is None:  # a crop would cut labels off
        preprocessing = replace(preprocessing, resize=preprocessing.size)
        whole = "stretch" if isinstance(network, Detector) else probe.dense and probe.dense.fit
        preprocessing = preprocessing.fitted_by(whole) if whole else preprocessing
    if options.fit is not None:
        preprocessing = preprocessing.fitted_by(options.fit)
    count = tasks[0].class_count(trial) if tasks else fit.output.shape[1]
    if listing:
        stated, count = replace(stated, classes=listing.classes), len(listing.classes)
    names = None if named == "embed" else stated.classes
    classes, class_notes = _classes(options.classes, names, count)
    has_shape_option = (options.size, options.channels, options.fit) != (None, None, None)
    if options.bgr and fit.shape[0] != 3:
        raise InputError("--bgr is for a model with three channels. Drop it.")

    def adapted(module: nn.Module) -> nn.Module:
        module = Interleaved(module) if options.flat_order == "hwc" else module
        module = module if probe.head is None else Decoded(module, probe.head)
        module = module if probe.listing is None else Listed(module, probe.listing)
        return BlueFirst(module) if options.bgr and not isinstance(module, BlueFirst) else module

    gives_classes = bool(listing or probe.flags)
    model = Model(
        adapted(network),
        name=name,
        preprocessing=preprocessing,
        classes=classes,
        mean=_per_channel("--mean", mean, fit.shape[0]),
        std=_per_channel("--std", std, fit.shape[0]),
        probabilities=reading.probabilities and is_scored,
        original=None if converted is None else adapted(fit.module),
        digest=opened.digest,
        configured=has_shape_option or not (stated.preprocessing is None or opened.sized_from_data),
        probe_passes=probe.passes,
        notes=tuple(dict.fromkeys((*notes, *class_notes))),
        untrainable=stated.untrainable or (_ONLY_CLASSES if gives_classes else None),
        partial=gives_classes or bool(probe.head and probe.head.final),
        dense=probe.dense,
        task=own or tasks[0],
        other_tasks=tuple(task.name for task in tasks[1:]),
        trained_on=stated.trained_on,
        revision=opened.revision,
        eight_bit=eight_bit,
        remote=remote is not None,
        traffic=remote.traffic if remote else Traffic(),
        quantised=bool(opened.quantised) and converted is not None,
    )
    model.training = False  # `eval()` would reach into the caller's module
    return model


def _refuse_foreign_options(opened: Opened, name: str, options: LoadOptions) -> None:
    stated, task = opened.configuration, options.task
    is_zero_shot = isinstance(opened.module, ImageTower) and opened.module.classes is not None
    if options.prompt is not None and not is_zero_shot:
        raise InputError("--prompt is for a CLIP-like model with --classes. Drop it.")
    if stated.task == "embed" and isinstance(task, str) and task != "embed":
        raise InputError(
            f"{name} is an encoder, with no head for --task {task}. Drop that; or for a "
            "CLIP-like model, name its classes with --classes."
        )
    if stated.own_task is not None and task is None:
        raise InputError(
            f"{name} was trained for the task '{stated.own_task}'. Pass that as `task`."
        )
    if (options.head or options.decode) and (task or stated.task) not in (None, "detect"):
        raise InputError(
            "--head and --decode are for a detector. Drop them, or give --task detect."
        )


def _add_readers(probe: Probe, task: Any, stated: Configuration, options: LoadOptions) -> None:
    """One for each form of output that the task, if it is named, may have."""
    known = options.classes or stated.classes
    if task in (None, "detect"):
        probe.find_head = partial(find_head, stated, options)
    if task in (None, "segment"):
        probe.read_masks = lambda: FromMasks(known or options.read_classes())
    if task in (None, "classify"):
        probe.read_listing = lambda first: FromListing(first, known, options.read_classes)


def _normalisation(
    stated: Configuration, options: LoadOptions
) -> tuple[Sequence[float] | None, Sequence[float] | None]:
    """The mean and std to apply before the module."""
    if not stated.normalises:
        mean = stated.mean if options.mean is None else options.mean
        return mean, stated.std if options.std is None else options.std
    channels = stated.preprocessing.channels if stated.preprocessing else 1
    scales = {"--mean": (options.mean, stated.mean), "--std": (options.std, stated.std)}
    for flag, (given, own) in scales.items():
        values = _per_channel(flag, given, channels)
        if values and not (own and torch.allclose(torch.tensor(values), torch.tensor(own))):
            raise InputError(f"This model's normalisation is fixed inside it. Drop {flag}.")
    return None, None


def _preprocessing(stated: Preprocessing | None, shape: Shape) -> Preprocessing:
    channels, size = shape[0], shape[1:]
    if stated is None:
        return Preprocessing(channels, size)
    # At another size, the crop keeps its share of the resized image.
    resize = stated.resize
    if size != stated.size and isinstance(resize, int):
        resize = max(size) * resize // min(stated.size) if size[0] == size[1] else None
    elif size != stated.size and isinstance(resize, tuple):
        resize = (size[0] * resize[0] // stated.size[0], size[1] * resize[1] // stated.size[1])
    return replace(stated, channels=channels, size=size, resize=resize)


def _per_channel(flag: str, values: Sequence[float] | None, channels: int) -> list[float] | None:
    if values is None:
        return None
    if len(values) not in (1, channels):
        raise InputError(
            f"The {flag[2:]} has {len(values)} values, but the model takes {channels} "
            f"channel{'s' * (channels > 1)}. Give {flag} one value, or one for each channel."
        )
    return [float(value) for value in values] * (channels // len(values))


def _classes(
    given: Classes | None, stated: Classes | None, count: int
) -> tuple[Classes, list[Note]]:
    if stated is not None and count == 1 and stated.names[0] == f"not {stated.names[-1]}":
        stated = Classes(stated.names[1:])  # a detector's one class, and not one logit's two
    if given is not None:
        if stated is not None and stated.names[0] == BACKGROUND and len(given) == count - 1:
            given = Classes((BACKGROUND, *given.names))
        if len(given) != count:
            raise InputError(
                f"--classes names {len(given)} classes, but the model has {count}. "
                "List every class, in the order of the model's outputs."
            )
        return given, []
    if stated is None or len(stated) == count:
        return stated or Classes.numbered(count), []
    message = (
        f"The model's configuration names {len(stated)} classes, but it returns {count} scores, "
        "so its classes are numbered instead. Name them with --classes."
    )
    return Classes.numbered(count), [("class-names-unused", message)]
