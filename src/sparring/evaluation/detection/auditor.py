"""A detector's audit of one batch, at every eps.

An image's label says whether it has objects. It is right with no attack if the detector finds one
of them or, where there are none, shows no box. It is broken once the goal is met anywhere in it.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from sparring.attacks.oracle import Meter
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.core.batch import Batch
from sparring.core.model import Model, device_of
from sparring.core.preprocessing import Classes
from sparring.evaluation.auditor import Audited, Example
from sparring.evaluation.detection.census import CLEAN, Census
from sparring.evaluation.detection.hunt import BUDGETS, FIRST_LOOK, Hunt
from sparring.evaluation.detection.letterbox import ball_for, with_padding_of
from sparring.evaluation.detection.pictures import exhibit_of
from sparring.evaluation.detection.sights import Eyes, Sight
from sparring.evaluation.efforts import EFFORTS, Effort
from sparring.evaluation.evidence import JPEG_QUALITY
from sparring.evaluation.ledger import Ledger
from sparring.report.detection_schema import Detection
from sparring.report.schema import AuditSettings, Row
from sparring.tasks.detection.goals import padded, usual_goal
from sparring.tasks.detection.matching import counted
from sparring.threats import Ball
from sparring.threats.saving import through_jpeg, to_8_bits

_CHUNK_VALUES = 2**21


class DetectorAuditor:
    """Examines the model once, then audits batch after batch. Use it within `borrowed(model)`."""

    poses = ()

    def __init__(
        self,
        model: Model,
        classes: Classes,
        settings: AuditSettings,
        meter: Meter,
        surrogate: Model | None = None,
    ) -> None:
        self.model, self.classes, self.settings = model, classes, settings
        self.goal = usual_goal(settings.goal, settings.target, len(classes))
        self.effort, self.ledger = EFFORTS[settings.effort], Ledger(meter)
        with self.ledger.stage("self-checks"):
            self.eyes = Eyes(model, meter, settings.min_score)

    @property
    def chunk_size(self) -> int:
        roomy = _CHUNK_VALUES // math.prod(self.model.preprocessing.shape)
        return max(min(max(roomy, 1), 256), self.settings.batch_size or 0)

    def audit(self, batch: Batch, effort: Effort, on_progress: Callable[[float], None]) -> Audited:
        settings, ledger = self.settings, self.ledger
        x = batch.x.to(device_of(self.model))
        with ledger.stage("clean"):
            clean = self.eyes.look(x, batch.y)
        ledger.add("clean", "tried", len(x))
        kept = [image for image, sight in enumerate(clean) if not self._is_all_target(sight)]
        ledger.add("finding", "already-the-target", len(x) - len(kept))
        if not kept:
            return Audited(counts=ledger.take())
        rows = [self._row(batch, image, clean[image]) for image in kept]
        x, clean = x[kept], [clean[image] for image in kept]
        finite = torch.tensor([sight.finite for sight in clean], device=x.device)
        right = torch.tensor([row.prediction == row.label for row in rows], device=x.device)
        ledger.add("finding", "non-finite-outputs", int((~finite).sum()))

        truth = padded([sight.truth for sight in clean]).to(x.device)
        goal = self.eyes.goal(truth, self.goal, settings.target)
        keys = randomness.keys_of(x, settings.seed)
        start = State(torch.arange(len(x), device=x.device), x, goal, keys, x)
        clean = self.eyes.against(clean, truth)
        hunt, census = Hunt(self.eyes, ledger, start, clean, finite), Census()
        for row, sight in zip(rows, clean, strict=True):
            census.add(CLEAN, row.index, sight)

        audited, doubts = Audited(), set[tuple[int, str]]()
        for place, eps in enumerate(settings.eps):
            ball = ball_for(self.model.preprocessing, settings.norm, eps)
            hunt.run(ball, FIRST_LOOK if effort.provisional else BUDGETS[settings.effort], right)
            for row, sight, before in zip(rows, hunt.sights, clean, strict=True):
                census.add(str(place), row.index, sight, before)
            self._record(audited, hunt, ball, rows)
            doubts |= hunt.unsettled()
            on_progress((place + 1) / len(settings.eps))
        for code in (*(why for _, why in doubts), *self.eyes.survey.findings):
            ledger.add("finding", code, 1)
        ledger.add("finding", "attack-cut-short", len(rows) * hunt.cut_short)
        audited.counts, audited.boxes = ledger.take(), census.tables
        audited.counts.update(census.counts)
        return audited

    def detection(self, counts: Counter[str], boxes: dict[str, str]) -> Detection:
        """From the sums of the whole run."""
        places = [str(place) for place in range(len(self.settings.eps))]
        return Census(counts, boxes).summary(
            self.model, self.classes.names, self.eyes.min_score, self.goal, places
        )

    def _is_all_target(self, sight: Sight) -> bool:
        """Whether it finds objects, and none that could be relabelled as the target."""
        found = sight.truth[sight.matching.found, 4].tolist()
        return self.goal == "relabel" and set(found) == {self.settings.target}

    def _row(self, batch: Batch, image: int, sight: Sight) -> Row:
        objects, found = int(counted(sight.truth).sum()), int(sight.matching.found.sum())
        answer = int(found > 0 if objects else sight.matching.false.any())
        return Row(
            index=batch.index[image],
            eps=0,
            label=int(objects > 0),
            status="misclassified" if sight.finite else "inconclusive",
            image=batch.names[image],
            label_name="objects" if objects else "no objects",
            prediction=answer if sight.finite else None,
            digest=batch.digests[image],
            objects=objects,
            found=found,
        )

    def _record(self, audited: Audited, hunt: Hunt, ball: Ball, rows: Sequence[Row]) -> None:
        x, points = hunt.start.x, hunt.points.clone()
        distances = ball.distance(x, points).tolist()
        rounded = self._try_saving(hunt, ball)
        for image, row in enumerate(rows):
            before, after = hunt.clean[image], hunt.sights[image]
            row = replace(row, eps=ball.eps, lost=int(after.harm_since(before).lost.sum()))
            if attack := hunt.broken_by[image]:
                row = replace(row, status="broken", attack=attack, distance=distances[image])
                shown = partial(
                    exhibit_of, before, after, self.classes.names, row, x[image], points[image]
                )
                example = Example(len(audited.rows), points[image], rounded[image], shown)
                audited.examples.append(example)
            elif row.prediction == row.label:
                row = replace(row, status="inconclusive" if hunt.doubts[image] else "robust")
            audited.rows.append(row)

    def _try_saving(self, hunt: Hunt, ball: Ball) -> dict[int, Tensor | None]:
        """For each broken image, its example at 8 bits, if that is allowed and still works."""
        if not (broken := [image for image, name in enumerate(hunt.broken_by) if name]):
            return {}
        x, truth = hunt.start.x[broken], hunt.goal.label[broken]
        rounded = to_8_bits(ball, x, hunt.points[broken])

        def works(points: Tensor) -> Tensor:
            pairs = zip(broken, self.eyes.look(points, truth), strict=True)
            return torch.tensor([hunt.meets_goal(*pair) > 0 for pair in pairs], device=x.device)

        with self.ledger.stage("saving"):
            holds = works(rounded) & ball.contains(x, rounded)
            jpeg = with_padding_of(x, through_jpeg(rounded, JPEG_QUALITY), self.model.preprocessing)
            self.ledger.add("jpeg", repr(ball.eps), int(works(jpeg).sum()))
        self.ledger.add("8bit", repr(ball.eps), int(holds.sum()))
        self.ledger.add("saving", "tried", len(broken))
        return {image: rounded[row] if holds[row] else None for row, image in enumerate(broken)}
