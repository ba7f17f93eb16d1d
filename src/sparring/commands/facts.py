"""What every report says of its model, its data and its making."""

import importlib.metadata
import platform
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from torch import Tensor

import sparring
from sparring.core.errors import Note
from sparring.core.model import Model
from sparring.data import Images
from sparring.data.images import damage_notes
from sparring.report.schema import DataFacts, Finding, ModelFacts
from sparring.report.text import counted, percent

_PACKAGES = ("torch", "numpy", "timm", "transformers", "torchvision", "onnxruntime", "onnx2pytorch")


def model_facts(model: Model) -> ModelFacts:
    # A converted graph keeps its weights as buffers.
    weights: list[Tensor] = [*model.network.parameters()] or [*model.network.buffers()]
    shape = model.preprocessing
    return ModelFacts(
        name=model.name,
        sha256=model.digest,
        parameters=sum(weight.numel() for weight in weights if weight.is_floating_point()),
        classes=len(model.classes),
        channels=shape.channels,
        size=shape.size,
        resize=shape.resize,
        interpolation=shape.interpolation,
        fit=shape.method,
        revision=model.revision,
        mean=None if model.mean is None else [round(v, 7) for v in model.mean.flatten().tolist()],
        std=None if model.std is None else [round(v, 7) for v in model.std.flatten().tolist()],
    )


def data_facts(images: Images, sha256: str, **changes: Any) -> DataFacts:
    source = images.source
    facts = {"available": len(source.positions), "skipped": len(images.skipped)} | changes
    labels = {"labelled": source.labelled, "no_labels": source.no_labels}
    return DataFacts(name=source.name, sha256=sha256, **labels, **facts)


def provenance() -> dict[str, Any]:
    """The `versions` and `created` of a report."""
    versions = {"sparring": sparring.__version__, "python": platform.python_version()}
    for package in _PACKAGES:
        if package in sys.modules:
            try:
                versions[package] = importlib.metadata.version(package)
            except importlib.metadata.PackageNotFoundError:  # installed under another name
                versions[package] = str(getattr(sys.modules[package], "__version__", "unknown"))
    return {"versions": versions, "created": datetime.now(UTC).isoformat(timespec="seconds")}


def as_findings(notes: Iterable[Note]) -> list[Finding]:
    return [Finding(code=code, message=message) for code, message in notes]


def training_notes(images: Images) -> list[Note]:
    """On images that are trained on. The test images' own notes explain the resizing and splits."""
    notes = [note for note in images.notes if note[0] not in ("resized", "other-split")]
    return notes + damage_notes(images.skipped, "Left out of training")


def input_warnings(
    model: Model, images: Images, skipped: dict[int, str], samples: int, clean: int
) -> list[Finding]:
    notes = [*accuracy_notes(model, images.source.labelled, samples, clean), *model.notes]
    # Resizing as the model's own configuration asks is no news.
    notes += [note for note in images.notes if not (note[0] == "resized" and model.configured)]
    notes += [*_aspect_notes(model, images), *damage_notes(skipped)]
    return as_findings(notes)


def _aspect_notes(model: Model, images: Images) -> list[Note]:
    fit, count = model.preprocessing.fit, images.other_proportions
    often_padded = model.task.often_padded
    subject = f"{counted(count, 'image')} of other proportions than the model's input"
    if count and fit == "letterbox" and not often_padded:
        message = f"Padding was added to {subject}. Attacks may change it too, like any pixel."
        return [("letterboxed", message)]
    if count and fit is None and often_padded:
        message = (
            f"The {model.task.noun} does not say how it is fed, and nothing showed that it "
            f"needs padding, so stretching was chosen for {subject}. To say which it gets in use, "
            "give --fit letterbox or --fit stretch."
        )
        return [("stretched", message)]
    return []


def accuracy_notes(model: Model, labelled: bool, samples: int, clean: int) -> list[Note]:
    chance = model.task.chance()
    if not labelled:
        message = (
            "The images have no labels, so the model's own predictions stand in. The figures "
            "say how easily its answer is changed, not how often it is right."
        )
        return [("no-labels", message)]
    if (
        chance is not None
        and samples >= 10
        and clean / samples <= chance + 0.1 * (1 - chance) + (chance / samples) ** 0.5
    ):
        message = (
            f"With no attack the model is right on only {percent(clean, samples)} of the images, "
            "which is near chance. If it has trained for long enough, check --mean, --std, --size "
            "and the order of the classes."
        )
        return [("near-chance", message)]
    return []
