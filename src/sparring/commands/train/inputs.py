"""Getting a model and its data ready for training: the head, the three parts, and the defaults."""

import math
from dataclasses import dataclass, replace

import numpy as np
import psutil
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.flop_counter import FlopCounterMode

from sparring.commands.inputs import open_data, read_images, suited
from sparring.commands.train.holdout import Groups
from sparring.commands.train.settings import TrainOptions
from sparring.core.borrowing import borrowed
from sparring.core.errors import InputError, Note, require
from sparring.core.model import Model, device_of
from sparring.core.preprocessing import Preprocessing
from sparring.data import Images, Source
from sparring.data.labels.to_classes import match_labels
from sparring.data.splits import are_alike
from sparring.data.training_pool import Pool
from sparring.loading import with_new_head
from sparring.nets.capsules.inspection import counting_operations
from sparring.options.shared import LARGEST_SIDE
from sparring.report.gates import LEAK
from sparring.report.text import counted
from sparring.training.feeding import Feed

_MOST_HELD_OUT = 1000  # and at most a tenth of the images
_AUDITED = (32, 1000)  # images in the final audit: the fewest and the most
_AUDIT_OPERATIONS = {"cpu": 1e11}  # for one pass over them; an audit takes some hundred
_GPU_AUDIT_OPERATIONS = 2e13
_MOST_PERTURBATIONS = 2**30  # bytes, which every checkpoint holds too
_MEMORY_PARTS = 32  # they get one, as each rank has them all, and a checkpoint copies them
_RELATIVE_RATE = 0.006  # of a typical weight
_READ_TWICE = 32  # images, to tell whether a Dataset augments them


@dataclass(frozen=True)
class Parts:
    training: list[int]  # positions in the training data
    held_out: Pool
    validation: list[int]  # positions in that
    test: Source
    notes: list[Note]


def fitted_head(
    model: Model, source: Source, *, forced: bool, seed: int, recipe: object
) -> tuple[Model, str | None, list[Note]]:
    """The model with a new head, and that head's name, if the data's classes are not its own."""
    classes, labels = source.own_classes(), source.labels(range(len(source)))
    if labels is None and (source.label_array or recipe == "fare"):  # they name no outputs
        return model, None, []
    if classes is None or labels is None:
        raise InputError(
            f"{source.name} has no labels, and training needs them. Give class folders, a CSV "
            "with a label column, an .npz with y, or masks/ beside images/."
            + " An encoder needs none with --recipe fare."
            * (model.task.labels == "identities")
        )
    try:
        used = set(
            match_labels(labels, model.classes, source.name, source.numbering).outputs.values()
        )
        # Labels 0 to 9 also fit a model of 1,000 classes, but they are not its first ten.
        differ = len(classes) < len(model.classes) and used - {-1} == set(range(len(classes)))
    except InputError:
        differ = True
    if not (differ or forced):
        return model, None, []
    if len(classes) < model.task.fewest_classes:
        raise InputError(f"{source.name} has one class. Training needs two or more.")
    old, new = len(model.classes), len(classes)
    why = f", for {old:,} classes, was replaced by a new one for the data's {new:,}"
    if old == new:
        reason = "its class names differ from the data's" if differ else "--new-head asks"
        why = f" was replaced by a new one, as {reason}"
    message = (
        f"The model's last layer{why}. The figures before training are of that untrained layer."
    )
    outputs = match_labels(labels, classes, source.name, source.numbering).outputs
    if not classes.named and 0 not in outputs.values():
        message += (
            " Class 0 has no images. Labels count from 0: if yours count from 1, give "
            "--label-shift -1."
        )
    return *with_new_head(model, classes, seed), [("new-head", message)]


def refuse_frozen_head(model: Model, head: str | None) -> None:
    if head is not None and not model.network.get_submodule(head).weight.requires_grad:
        raise InputError(
            f"--freeze covers '{head}', the new last layer, whose weights are random and would "
            "stay so. Freeze only the layers before it."
        )


def with_margins(model: Model, source: Source, resize: int | None) -> tuple[Model, Preprocessing]:
    """The model that crops as `--resize` asks, and how to read the images that it trains on."""
    if resize is None:
        return model, model.preprocessing
    if (fit := model.preprocessing.fit) not in (None, "crop"):
        raise InputError(f"--resize crops images, but the fit is {fit}. Give --fit crop.")
    size = model.preprocessing.size
    larger = f"a side above the model's {size[0]} x {size[1]}, or a smaller --size"
    require(max(size) < resize <= LARGEST_SIDE, "--resize", resize, larger)
    if tuple(source.shape[1:]) == size:  # such images are never resized, so tests would differ
        raise InputError(
            f"The images are {size[0]} x {size[1]}, as the model takes them, so --resize has "
            "nothing to crop. Give a smaller --size, or use --augment shift."
        )
    cropping = replace(model.preprocessing, resize=resize)
    uncropped = replace(cropping, size=(resize, resize))
    return model.replaced(preprocessing=cropping, configured=True), uncropped


def own_validation(
    model: Model, options: TrainOptions, source: Source, test: Source, groups: Groups | None
) -> Images | None:
    """--val-data, or else DATA's validation split, unless that is trained or tested on."""
    is_named = options.val_data is not None
    given = options.replaced(data=options.val_data, labels=None) if is_named else options
    found = open_data(given, "val")
    is_apart = not (are_alike(found, source) or are_alike(found, test))
    if is_named and not (is_apart and found.labelled):
        fault = "has no labels" if is_apart else "is the training or the test data"
        raise InputError(f"--val-data {fault}. Name other images with labels, or drop it.")
    if not (is_apart and found.labelled):
        return None
    if groups and not groups.admit_validation(found, test, is_named):
        return None
    limit = min(len(found.positions), _MOST_HELD_OUT)
    return read_images(model, suited(found, model, needs_labels=True), options, limit)


def divided(
    model: Model,
    pool: Pool,
    test: Source,
    is_named: bool,
    seed: int,
    held_out: Pool | None = None,
    groups: Groups | None = None,
) -> Parts:
    """Hold out images to choose the weights by, and others to audit if there is no test data.

    `is_named` says that the user gave `test` as --test-data. `held_out` are the data's own.
    """
    source = pool.images.source
    shuffled = np.random.default_rng(seed % 2**64).permutation(pool.positions).tolist()
    # What an earlier training has seen comes last, so that it is neither held out nor tested.
    seen = pool.images.known(model.trained_on, shuffled)
    shuffled.sort(key=seen.__contains__)
    size = min(len(shuffled) // 10, _MOST_HELD_OUT)
    alike = are_alike(test, source)
    cuts_test = alike and not is_named
    if cuts_test and not size:
        raise InputError(
            f"{counted(len(shuffled), 'image')} leave none to test on. Name others with "
            "--test-data."
        )
    wanted = ["test"] * cuts_test + ["held-out"] * (held_out is None)
    if groups:
        if not cuts_test:
            groups.admit_test(test)
        if model.trained_on and len(shuffled) < len(source.positions):  # beyond a --limit too
            whole = Images.for_model(model, source, skip_damaged=True)
            seen = whole.known(model.trained_on, whole.indices)
        cut = groups.cut(wanted, size, seed, seen)
    else:
        cut = {part: shuffled[n * size : (n + 1) * size] for n, part in enumerate(wanted[::-1])}
        cut["training"] = shuffled[len(wanted) * size :]
    if held_out is None:  # a group may be far larger than the checks can afford
        own = set(cut["held-out"])
        validation = sorted([each for each in shuffled if each in own][:_MOST_HELD_OUT])
    else:
        validation = held_out.positions
    notes = []
    if alike and is_named:
        message = "The test data is the training data, so the audit's figures are too good."
        notes = [(LEAK, message)]
    elif alike:
        test, size = source.only(cut["test"]), len(cut["test"])
        message = (
            f"The data has no test split, so this run kept {counted(size, 'image')} out of "
            "training for the audit, which `audit --test-part-of` finds again. To train on all, "
            "name others with --test-data."
        )
        if all(code != "untrained-model" for code, _ in model.notes):
            message += (
                " If the starting model was trained on this data, it may have seen the audit's "
                "images, and the figures are then too good."
            )
        notes = [("test-data-held-out", message)]
    return Parts(sorted(cut["training"]), held_out or pool, validation, test, notes)


def knows_something(model: Model, pool: Pool) -> bool:
    """Whether it has been trained already."""
    chance = model.task.chance()
    if chance is None:  # no answer is right by chance, so its origin says what it knows
        return all(code != "untrained-model" for code, _ in model.notes)
    positions = torch.tensor(pool.positions[:: max(1, len(pool.positions) // 128)])
    right = 0
    with borrowed(model), torch.no_grad():
        for some in positions.split(16):
            x, y = pool.take(some)
            right += int((model(x.to(device_of(model))).argmax(1).cpu() == y).sum())
    return right / len(positions) > chance + 0.4 * (1 - chance)


def has_statistics(model: Model) -> bool:
    """Whether it has BatchNorm layers, and all have seen images."""
    norms = [part for part in model.modules() if isinstance(part, _BatchNorm)]
    variances = [each.running_var for each in norms if each.running_var is not None]
    return bool(variances) and all((each != 1).any() for each in variances)


def obstacle_to_warm_start(feed: Feed) -> str | None:
    """Why the images' perturbations cannot be kept from one epoch to the next, on some rank."""
    size = len(feed.positions) * math.prod(feed.pool.images.preprocessing.shape)
    # Not the free memory, or the same command would train differently from one day to the next.
    room = min(_MOST_PERTURBATIONS, psutil.virtual_memory().total // _MEMORY_PARTS)
    some, obstacle = torch.tensor(feed.positions[:_READ_TWICE]), ""
    if size > room:
        obstacle = f"they would take {size / 1e6:,.0f} MB, and there is room for {room / 1e6:,.0f}"
    elif not torch.equal(feed.pool.take(some)[0], feed.pool.take(some)[0]):
        obstacle = "the Dataset changes its images each time; use --augment in its place"
    return next(filter(None, feed.ranks.gather(obstacle)), None)


def rate_by_size(model: Model, *, knows: bool) -> float:
    """Smaller for a large network, and for one that already `knows` something worth keeping."""
    weights = sum(weight.numel() for weight in model.parameters())
    rate = 8e-3 * min(1, math.sqrt(250_000 / weights))
    return float(f"{rate / (5 if knows else 1):.2g}")


def rate_by_scale(model: Model) -> float:
    """For a network with BatchNorm, which hides the scale of the weights before it.

    Some are trained to ten times the usual scale, and the usual rate would hardly move them.
    """
    scales = [each.square().mean().sqrt() for each in model.parameters() if each.ndim == 4]
    norms = sum(isinstance(part, nn.BatchNorm2d) for part in model.modules())
    if not scales or 2 * norms < len(scales):
        return 0.0
    return float(f"{_RELATIVE_RATE * torch.stack(scales).detach().median():.2g}")


def affordable_images(model: Model) -> int:
    """How many images the final audit takes: fewer for a costly model."""
    device = device_of(model)
    x = torch.zeros(1, *model.preprocessing.shape, device=device)
    counter = FlopCounterMode(display=False)
    with borrowed(model), counter, counting_operations(model) as routed:
        model(x)
    budget = _AUDIT_OPERATIONS.get(device.type, _GPU_AUDIT_OPERATIONS)
    return int(np.clip(budget / max(1, counter.get_total_flops() + sum(routed)), *_AUDITED))
