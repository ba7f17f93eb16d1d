"""The audit of one batch, at every eps."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sparring.attacks.oracle import Meter, OutOfTime
from sparring.core import randomness
from sparring.core.batch import Batch
from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.preprocessing import Classes
from sparring.evaluation.efforts import EFFORTS, Effort
from sparring.evaluation.evidence import try_saving
from sparring.evaluation.findings import NO_PROOFS, SURROGATE
from sparring.evaluation.ledger import Ledger
from sparring.evaluation.proving import Proofs, prover_for
from sparring.evaluation.race import Entrants
from sparring.evaluation.smallest import Smallest
from sparring.evaluation.smoothed import smoothed_columns
from sparring.evaluation.survey import survey
from sparring.evaluation.sweep import Found, sweep
from sparring.proofs.tracing import Unsupported
from sparring.report import exhibit
from sparring.report.schema import AuditSettings, Exhibit, Row
from sparring.tasks.classification import Goal
from sparring.threats import Ball
from sparring.threats.corruptions import CORRUPTIONS
from sparring.threats.poses import pose_grid

_SATURATED = 40  # a lead at which cross-entropy's gradient has long rounded to 0
_CHUNK_VALUES = 2**21  # of the images in the search at once, unless that is fewer than 16

# An image's columns at one eps and, if it is broken, its example as found and at 8 bits.
_Verdict = tuple[dict[str, Any], tuple[Tensor, Tensor | None] | None]


class Example(NamedTuple):
    row: int  # within `Audited.rows`
    point: Tensor
    rounded: Tensor | None  # an 8-bit version that the judge has upheld too
    exhibit: Callable[[], Exhibit]  # draws it, as few are shown


@dataclass
class Audited:
    rows: list[Row] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    boxes: dict[str, str] = field(default_factory=dict)  # a detector's; see `Census.tables`


class Auditor:
    """Examines the model once, then audits batch after batch. Use it within `borrowed(model)`."""

    def __init__(
        self,
        model: Model,
        classes: Classes,
        settings: AuditSettings,
        meter: Meter,
        surrogate: Model | None = None,
    ) -> None:
        self.model, self.classes, self.settings = model, classes, settings
        self.effort = EFFORTS[settings.effort]
        self.balls = [Ball(settings.norm, eps) for eps in settings.eps]
        self.poses = pose_grid(settings.rotate, settings.shift, *self.effort.pose_grid)
        self.ledger = Ledger(meter)
        with self.ledger.stage("self-checks"), kept_random_state(settings.seed % 2**32):
            self.survey = survey(model, meter, surrogate)
        if settings.minimal and not self.survey.has_gradients:
            raise InputError("--minimal needs gradients, and this model has none. Use --eps alone.")
        self._prover, self._unprovable = None, ""
        try:
            self._prover = prover_for(model, self.survey, self.ledger) if settings.certify else None
        except Unsupported as reason:
            self._unprovable = str(reason)

    @property
    def chunk_size(self) -> int:
        """How many images to audit together: enough to fill batches, few enough to save often."""
        shape = self.model.preprocessing
        roomy = _CHUNK_VALUES // (shape.channels * math.prod(shape.size))
        chunk = max(16, min(2 * self.survey.batch_size, roomy) // self.effort.slowness)
        return max(chunk, self.settings.batch_size or 0)

    def audit(self, batch: Batch, effort: Effort, on_progress: Callable[[float], None]) -> Audited:
        """`on_progress` is told the share of the batch's work that is done."""
        x = batch.x.to(device_of(self.model))
        keys = randomness.keys_of(x, self.settings.seed)
        with kept_random_state(int(keys[0]) % 2**32):  # for a random model
            audited = self._audit(batch, x, keys, effort, on_progress)
        for code in self.survey.findings:  # with every batch, as any may be the only one kept
            self.ledger.add("finding", code, 1)
        audited.counts = self.ledger.take()
        if any(route.name == "transfer" for route in self.survey.routes):
            audited.counts[SURROGATE] = 1
        if self._unprovable:
            audited.counts[NO_PROOFS + self._unprovable] = 1
        return audited

    def detection(self, counts: Counter[str], boxes: dict[str, str]) -> None:
        """A classifier's report has no such section."""

    def _audit(
        self,
        batch: Batch,
        x: Tensor,
        keys: Tensor,
        effort: Effort,
        on_progress: Callable[[float], None],
    ) -> Audited:
        ledger, target = self.ledger, self.settings.target
        with ledger.stage("clean"):
            scores, prediction = self.survey.judge.classify(x)
        ledger.add("clean", "tried", len(x))
        label = prediction.clamp_min(0) if batch.y is None else batch.y.to(x.device)
        goal = Goal(label) if target is None else Goal(label, torch.full_like(label, target), True)
        kept = torch.ones_like(label, dtype=torch.bool) if target is None else label != target
        ledger.add("finding", "already-the-target", int((~kept).sum()))
        ledger.add("finding", "non-finite-outputs", int((kept & (prediction < 0)).sum()))
        if self.settings.corruptions and kept.any():
            self._corrupt(x[kept], label[kept], keys[kept])
        smoothed = smoothed_columns(x, keys, self.survey.judge.oracle, self.settings, ledger)

        correct = (kept & (prediction == label)).nonzero()[:, 0]
        entrants = self._entrants(Entrants(x, goal, keys, scores).select(correct))
        proofs = None
        if self._prover is not None and len(entrants):
            proofs = Proofs(self._prover, entrants, scores[correct], effort, ledger)
        found, notes = self._attack(entrants, proofs, effort, on_progress)

        audited, places = Audited(), {image: place for place, image in enumerate(correct.tolist())}
        judged = [self._judged(entrants, *pair) for pair in zip(self.balls, found, strict=True)]
        labels, predictions = label.tolist(), prediction.tolist()
        for image in kept.nonzero()[:, 0].tolist():
            row = Row(
                index=batch.index[image],
                eps=0,
                label=labels[image],
                status="misclassified" if predictions[image] >= 0 else "inconclusive",
                image=batch.names[image],
                label_name=self.classes.names[labels[image]],
                prediction=predictions[image] if predictions[image] >= 0 else None,
                digest=batch.digests[image],
                **smoothed[image],
            )
            for ball, verdicts in zip(self.balls, judged, strict=True):
                if (place := places.get(image)) is None:
                    audited.rows.append(replace(row, eps=ball.eps))
                    continue
                fields, points = verdicts[place]
                attacked = replace(row, eps=ball.eps, **fields, **notes[place])
                if points:
                    shown = partial(self._exhibit, attacked, x[image], points[0])
                    audited.examples.append(Example(len(audited.rows), *points, shown))
                audited.rows.append(attacked)
        return audited

    def _exhibit(self, row: Row, image: Tensor, point: Tensor) -> Exhibit:
        return exhibit(
            image.cpu().numpy(),
            point.cpu().numpy(),
            index=row.index,
            eps=row.eps,
            label_name=row.label_name,
            fooled_as_name=self.classes.names[row.fooled_as or 0],
        )

    def _entrants(self, entrants: Entrants) -> Entrants:
        lead = -Goal(entrants.goal.label).lead(entrants.scores)
        self.ledger.add("finding", "saturated-outputs", int((lead > _SATURATED).sum()))
        if not (self.survey.rescaled and len(entrants)):
            return entrants
        with self.ledger.stage("clean"):
            return replace(entrants, scores=self.survey.queries.scores(entrants.x))

    def _attack(
        self,
        entrants: Entrants,
        proofs: Proofs | None,
        effort: Effort,
        on_progress: Callable[[float], None],
    ) -> tuple[list[Found], list[dict[str, Any]]]:
        """What was found at each eps, and each image's columns that are the same at every eps."""
        notes: list[dict[str, Any]] = [{} for _ in range(len(entrants))]
        smallest = Smallest(entrants, self.settings.norm)
        if self.settings.minimal and len(entrants):
            try:
                with self.ledger.stage("smallest"):
                    smallest.search(effort, self.survey)
            except OutOfTime:
                self.ledger.add("unfinished", "smallest", 1)
            self.ledger.add("smallest", "tried", len(entrants))
        found = sweep(
            entrants, self.balls, smallest, proofs, effort, self.survey, self.ledger, on_progress
        )
        if self.settings.minimal:
            for note, distance in zip(notes, smallest.distance.tolist(), strict=True):
                note["smallest"] = distance if distance < math.inf else None
        for image, pose in self._fooling_poses(entrants).items():
            notes[image]["pose"] = pose
        return found, notes

    def _judged(self, entrants: Entrants, ball: Ball, found: Found) -> list[_Verdict]:
        judged: list[_Verdict] = [
            ({"status": "certified" if proved else "inconclusive" if doubt else "robust"}, None)
            for proved, doubt in zip(found.proved.tolist(), found.doubts, strict=True)
        ]
        if not len(broken := (found.fooled_as >= 0).nonzero()[:, 0]):
            return judged
        victims, points = entrants.select(broken), found.examples[broken]
        with self.ledger.stage("saving"):
            saved = try_saving(victims, ball, points, found.fooled_as[broken], self.survey)
        self.ledger.add("saving", "tried", len(broken))
        self.ledger.add("8bit", repr(ball.eps), int(saved.holds_8bit.sum()))
        self.ledger.add("jpeg", repr(ball.eps), int(saved.holds_jpeg.sum()))
        distances = ball.distance(victims.x, points).tolist()
        for place, image in enumerate(broken.tolist()):
            fields = {
                "status": "broken",
                "fooled_as": int(found.fooled_as[image]),
                "attack": found.broken_by[image],
                "distance": distances[place],
            }
            rounded = saved.rounded[place] if saved.holds_8bit[place] else None
            judged[image] = fields, (points[place], rounded)
        return judged

    def _fooling_poses(self, entrants: Entrants) -> dict[int, str]:
        fooling: dict[int, str] = {}
        standing = torch.arange(len(entrants), device=entrants.x.device)
        with self.ledger.stage("poses"):
            for pose in self.poses:
                if not len(standing) or self._gives_up("poses"):
                    break
                # Any answer but the label counts: a NaN is no more robust here than elsewhere.
                _, prediction = self.survey.judge.classify(pose.apply(entrants.x[standing]))
                fell = entrants.goal.select(standing).met_by(prediction) | (prediction < 0)
                fooling |= dict.fromkeys(standing[fell].tolist(), str(pose))
                standing = standing[~fell]
        self.ledger.add("poses", "tried", len(entrants) if self.poses else 0)
        self.ledger.add("poses", "broken", len(fooling))
        return fooling

    def _gives_up(self, measure: str) -> bool:
        """Whether the time is up, in which case the measure is booked as unfinished."""
        late = time.monotonic() > self.ledger.meter.deadline
        self.ledger.add("unfinished", measure, int(late))
        return late

    def _corrupt(self, x: Tensor, label: Tensor, keys: Tensor) -> None:
        self.ledger.add("corruptions", "tried", len(x))
        with self.ledger.stage("corruptions"):
            for name, corruption in CORRUPTIONS.items():
                for strength, level in enumerate(corruption.levels):
                    if self._gives_up("corruptions"):
                        return
                    _, prediction = self.survey.judge.classify(corruption.apply(x, keys, level))
                    self.ledger.add(
                        f"correct {name}", str(strength), int((prediction == label).sum())
                    )
