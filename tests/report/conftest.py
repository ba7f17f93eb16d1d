"""Small audits whose counts agree with their rows, built from a letter for each verdict."""

import numpy as np
import pytest

from sparring.commands.audit.record import Audit
from sparring.commands.audit.report import AuditReport
from sparring.commands.predict.record import Answer, AnswerTally
from sparring.commands.predict.report import PredictionReport
from sparring.commands.predict.settings import PredictSettings
from sparring.commands.train.report import TrainReport
from sparring.options.search import AuditSettings
from sparring.options.training import TrainSettings
from sparring.report.gallery import gallery_item
from sparring.report.schema import (
    AttackTally,
    ClassTally,
    Cost,
    DataFacts,
    Finding,
    ModelFacts,
    Result,
    Row,
)
from sparring.training.record import Check

STATUSES = {
    "m": "misclassified",
    "b": "broken",
    "r": "robust",
    "c": "certified",
    "i": "inconclusive",
}


def build_audit(
    verdicts=None, *, names=("cat", "dog"), digests=None, settings=None, data=None, **fields
):
    """`verdicts` maps each eps to a string with a letter of `STATUSES` for each image."""
    verdicts = verdicts or {4 / 255: "rrrrrrbbbm", 8 / 255: "rrbbbbbbbm"}
    settings = AuditSettings(eps=list(verdicts), **(settings or {}))
    first = next(iter(verdicts.values()))
    step = len(names)
    rows = [
        Row(
            index=index,
            eps=eps,
            label=index % step,
            status=STATUSES[letter],
            image=f"{names[index % step]}/{index}.png",
            label_name=names[index % step],
            prediction=(index + (letter == "m")) % step,
            distance=eps * 0.999 if letter == "b" else None,
            digest=digests[index] if digests else f"d{index}",
        )
        for eps, letters in verdicts.items()
        for index, letter in enumerate(letters)
    ]
    results = [
        Result(
            norm=settings.norm,
            eps=eps,
            robust=_standing(letters),
            inconclusive=letters.count("i"),
            broken=letters.count("b"),
            broken_8bit=letters.count("b") * 9 // 10,
            broken_jpeg=letters.count("b") // 2,
        )
        for eps, letters in verdicts.items()
    ]
    classes = [
        ClassTally(
            label=label,
            name=name,
            samples=len(first[label::step]),
            clean=len(first[label::step].replace("m", "")),
            robust=[_standing(letters[label::step]) for letters in verdicts.values()],
        )
        for label, name in enumerate(names[: len(first)])
    ]
    defaults = {
        "samples": len(first),
        "clean": len(first.replace("m", "")),
        "results": results,
        "cost": Cost(forward=1200, backward=900, seconds=1.5),
        "warnings": [],
        "attacks": [
            AttackTally(
                name="apgd", description="Climbs.", tried=9, broken=7, forward=1200, backward=900
            )
        ],
        "classes": classes,
        "model": ModelFacts(
            name="cnn-small",
            sha256="ab" * 32,
            parameters=1234,
            classes=step,
            channels=1,
            size=(28, 28),
            resize=None,
            interpolation="bilinear",
            mean=None,
            std=None,
        ),
        "data": DataFacts(
            **{"name": "pets", "sha256": "cd" * 32, "available": len(first), **(data or {})}
        ),
        "settings": settings,
        "command": "sparring audit cnn-small pets --eps 4/255,8/255",
        "versions": {"sparring": "0.1.0"},
        "created": "2026-01-02T03:04:05Z",
        "rows": rows,
    }
    return AuditReport(**{**defaults, **fields})


def build_gallery_item(label_name="cat", fooled_as_name="dog", *, index=6, shape=(1, 4, 4)):
    image = np.random.default_rng(0).uniform(0.1, 0.9, shape).astype(np.float32)
    return gallery_item(
        image,
        image + np.float32(8 / 255),
        index=index,
        eps=8 / 255,
        label_name=label_name,
        fooled_as_name=fooled_as_name,
    )


def _standing(letters):
    return letters.count("r") + letters.count("c")


@pytest.fixture(scope="session")
def make_audit():
    return build_audit


@pytest.fixture(scope="session")
def make_gallery_item():
    return build_gallery_item


@pytest.fixture(scope="session")
def hostile_names():
    return (
        "<script>document.title='ran'</script>",
        '"><img src=x onerror=alert(1)>',
        "=1+1",
        "$x$ {{ 7 * 7 }}",
        "bell\x07\x1b[2J\x00\r\n\u202e\udcff",
        "W" * 300,
    )


@pytest.fixture(scope="session")
def hostile_audit(hostile_names):
    """An audit with hostile text in every place that takes text."""
    text = "".join(hostile_names)
    plain = build_audit()
    return build_audit(
        {4 / 255: "rrrbbim" * 6, 8 / 255: "rbbbbim" * 6},
        names=hostile_names,
        settings={"target": 0, "target_name": text, "surrogate": text},
        data={"name": text, "skipped": 2},
        model=plain.model.model_copy(update={"name": text}),
        attacks=[plain.attacks[0].model_copy(update={"name": text, "description": text})],
        warnings=[Finding(code=text, message=text)],
        command=text,
        versions={"sparring": text},
        gallery=[build_gallery_item(name, text) for name in hostile_names],
    )


def build_training(before=None, after=None, *, settings=None, **fields):
    """`before` and `after` are verdicts, as `build_audit` takes them."""
    audit = fields.pop("audit", None) or build_audit(after or {0.1: "rrrrrrbbmm" * 10})
    given = {"recipe": "pgd", "eps": 0.1, "steps": 300, "batch_size": 64, "learning_rate": 0.003}
    figures = [(0, 20, 0, None), (100, 140, 90, 1.4), (200, 160, 130, 1.1), (300, 165, 125, 0.9)]
    defaults = {
        "steps": 300,
        "resumed_from_step": None,
        "images_per_second": 1234.5,
        "seconds": 21.0,
        "skipped_steps": 0,
        "kept_step": 200,
        "training_samples": 6400,
        "validation_samples": 200,
        "checks": [
            Check(step=step, clean=clean, robust=robust, losses={"model": loss})
            for step, clean, robust, loss in figures
        ],
        "before": build_audit(before or {0.1: "rbbbbbbbbm" * 10}),
        "audit": audit,
        "warnings": [],
        "data": DataFacts(name="pets", sha256="ef" * 32, available=6600),
        "settings": TrainSettings(
            **{**given, "augment": ["flip", "shift"], "freeze": [], **(settings or {})}
        ),
        "command": "sparring train cnn-small pets --recipe pgd --eps 0.1 --steps 300",
        "rows": audit.rows,
        "gallery": audit.gallery,
    }
    return TrainReport(**{**defaults, **fields})


def build_prediction(audit):
    """The answers that an audit saw with no attack."""
    names = {tally.label: tally.name for tally in audit.classes}
    rows = [
        Answer(
            index=row.index,
            image=row.image,
            label=row.label,
            label_name=row.label_name,
            prediction=row.prediction,
            prediction_name=names[row.prediction],
            confidence=0.75,
        )
        for row in audit.rows[: audit.samples]
    ]
    classes = [
        AnswerTally(
            predicted=sum(row.prediction == tally.label for row in rows),
            **tally.model_dump(exclude={"robust"}),
        )
        for tally in audit.classes
    ]
    shared = ("samples", "clean", "warnings", "model", "data", "versions", "created")
    return PredictionReport(
        **{name: getattr(audit, name) for name in shared},
        unanswered=0,
        classes=classes,
        seconds=0.5,
        settings=PredictSettings(),
        command=None,
        rows=rows,
    )


@pytest.fixture(scope="session")
def hostile_prediction(hostile_audit):
    return build_prediction(hostile_audit)


@pytest.fixture(scope="session")
def make_training():
    return build_training


@pytest.fixture(scope="session")
def hostile_training(hostile_audit, hostile_names):
    text = "".join(hostile_names)
    losses = dict(zip(hostile_names, [1.0, -3.0, None, 0.0, 1e30, 1e-9], strict=True))
    return build_training(
        audit=hostile_audit,
        settings={"recipe": text, "freeze": list(hostile_names), "device": text},
        checks=[Check(step=step, clean=9, robust=4, losses=losses) for step in (100, 200)],
        warnings=[Finding(code="collapse", message=text)],
        data=hostile_audit.data,
        command=text,
    ).model_copy(update={"before": Audit(**hostile_audit.model_dump())})
