"""The audit of one batch, at every eps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparring.attacks.meter import Meter, OutOfTime
from sparring.attacks.oracle import unchecked
from sparring.core import randomness
from sparring.core.batch import Batch
from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.core.memory import CPU_SHARE, free_memory
from sparring.core.model import Model, device_of
from sparring.core.rows import on_device
from sparring.core.stats import Stats
from sparring.data import Images
from sparring.options.search import AuditSettings
from sparring.options.shared import Progress
from sparring.proofs.tracing import Unsupported
from sparring.report.gallery import gallery_item
from sparring.report.schema import GalleryItem, Row
from sparring.search.damage import most_damaging
from sparring.search.diagnosis import diagnose
from sparring.search.efforts import EFFORTS, Effort
from sparring.search.evidence import try_saving
from sparring.search.findings import NO_PROOFS, SURROGATE
from sparring.search.problem import Found, Originals, Problem
from sparring.search.proving import Proofs, prover_for
from sparring.search.querying import attack_by_queries, most_queries
from sparring.search.smallest import Smallest
from sparring.search.smoothed import smoothed_columns
from sparring.search.stage_log import StageLog
from sparring.search.sweep import sweep
from sparring.search.tallies import view
from sparring.tasks.goal import Goal
from sparring.tasks.task import Columns, measured
from sparring.threats import Ball
from sparring.threats.corruptions import STRENGTHS, corrupted, corruption_names
from sparring.threats.letterbox import ball_for
from sparring.threats.poses import pose_grid

_SATURATED = 40  # a lead at which cross-entropy's gradient has long rounded to 0
_CHUNK_BATCHES, _QUERIED_CHUNK = 4, 32
_LOOKS = 4  # at an image besides its attack: clean, the verdict, at 8 bits and as a JPEG
# The copies of an image and of its outputs that a search may hold, and that each of its rows does.
_COPIES, _ROW_COPIES = 32, 8
_EPS_COPIES = 2  # more, for each eps
_SPARE = 4  # times what a chunk needs must be free
_GRADED_SHARE = 0.8  # of a graded task's work, for showing progress


class Example(NamedTuple):
    """The point that an image's row speaks of."""

    row: int  # within `Audited.rows`
    point: Tensor
    rounded: Tensor | None  # an 8-bit version that the judge has upheld too
    gallery_item: Callable[[], GalleryItem]  # draws it, as few are shown


@dataclass
class Audited:
    rows: list[Row] = field(default_factory=list)  # for each image, at each eps in turn
    examples: list[Example] = field(default_factory=list)
    counts: Stats = field(default_factory=Stats)  # of the search as a whole
    stats: list[Stats] = field(default_factory=list)  # the task's own, for each image
    losses: list[float] = field(default_factory=list)  # with no attack, if the task has a loss


class Auditor:
    """Examines the model once, then audits batch after batch. Use it within `borrowed(model)`."""

    def __init__(
        self, model: Model, settings: AuditSettings, meter: Meter, surrogate: Model | None = None
    ) -> None:
        self.model, self.settings, self.effort = model, settings, EFFORTS[settings.effort]
        self.task = model.task.aimed(settings)
        sizes = settings.eps or [0.0]  # to have rows
        self.balls = [ball_for(model.preprocessing, settings.norm, eps) for eps in sizes]
        self.poses = pose_grid(settings.rotate, settings.shift, *self.effort.pose_grid)
        self.stage_log = StageLog(meter)
        asynchronous = meter.batch_size is not None or device_of(model).type != "cpu"
        with self.stage_log.stage("self-checks"), kept_random_state(settings.seed % 2**32):
            self.diagnosis = diagnose(model, meter, surrogate, metered=bool(settings.queries))
        # Padding a call would waste queries.
        meter.asynchronous = asynchronous and bool(self.diagnosis.routes)
        self.queries = most_queries(settings, self.task)  # that the attack may send for an image
        self._allowance = math.inf  # for all that is done with an image, at every eps
        values = math.prod(model.preprocessing.shape) + self.diagnosis.output_values
        self._image_bytes = 4 * values * (_COPIES + _EPS_COPIES * len(sizes))
        if device_of(model).type == "cpu":
            meter.most_rows = max(meter.batch_size or 1, CPU_SHARE // (4 * values * _ROW_COPIES))
        if settings.minimal and not self.diagnosis.has_gradients:
            raise InputError("--minimal needs gradients, and this model has none. Use --eps alone.")
        self._prover, self.unprovable = None, ""
        try:
            if settings.certify:
                self._prover = prover_for(model, self.diagnosis, self.stage_log)
        except Unsupported as reason:
            self.unprovable = str(reason)

    @property
    def chunk_size(self) -> int:
        """How many images to audit together: enough to fill batches, few enough to save often."""
        wanted = max(16, _CHUNK_BATCHES * self.diagnosis.batch_size // self.effort.slowness)
        if self.settings.queries or self.model.only_answers_queries:  # a stop loses one chunk's
            wanted = max(_QUERIED_CHUNK, self.settings.batch_size or 0)
        device = device_of(self.model)
        room = free_memory(device) // _SPARE
        if device.type == "cpu":
            room = min(room, max(CPU_SHARE, (self.settings.batch_size or 0) * self._image_bytes))
        return max(1, min(wanted, room // self._image_bytes))

    def ration(self, images: int, trials: int) -> int:
        """Keep an audit by queries within `--queries`, and return the most that it may send in all.

        `trials` are the queries that belong to no image. The images share them.
        """
        settings, attacks = self.settings, images * max(1, sum(map(bool, self.settings.eps)))
        spoilt = STRENGTHS * len(corruption_names(settings.imagenet_c)) * settings.corruptions
        others = (_LOOKS + len(self.poses) + spoilt) * self.diagnosis.judge.most_draws
        others += 2 * (settings.smooth_draws or 0)
        if settings.queries is None:
            return trials + attacks * (others + self.queries)
        others += math.ceil(trials / attacks)
        if settings.queries <= others:
            raise InputError(
                f"--queries {settings.queries} leaves none for the attack, as trial runs, checks "
                f"and any gallery may take {others} for each image. Raise it."
            )
        self.queries = settings.queries - others
        self._allowance = (attacks * settings.queries - trials) / images
        return attacks * settings.queries

    def meet(self, images: Images, progress: Progress | None = None) -> None:
        """Before auditing any of these, as a task may judge each against their whole source."""
        judge, device = self.diagnosis.judge, device_of(self.model)
        with self.stage_log.stage("clean"), kept_random_state(self.settings.seed % 2**32):
            batches = images.every(of_source=True, progress=progress)
            self.task = self.task.among(batches, lambda x: judge.oracle.scores(x.to(device)))

    def audit(self, batch: Batch, effort: Effort, on_progress: Callable[[float], None]) -> Audited:
        """`on_progress` is told the share of the batch's work that is done."""
        x = batch.x.to(device_of(self.model))
        keys = randomness.keys_of(x, self.settings.seed)
        traffic, looks = self.model.traffic, 2 * (_LOOKS + len(self.poses))
        reserve = looks * self.diagnosis.judge.most_draws * (len(x) + traffic.fixed_rows - 1)
        with (
            kept_random_state(int(keys[0]) % 2**32),  # for a random model
            traffic.capped(len(x) * self._allowance, reserve),
        ):
            audited = self._audit_checked(lambda: self._audit(batch, x, keys, effort, on_progress))
        for code in self.diagnosis.findings:  # with every batch, as any may be the only one kept
            self.stage_log.add("finding", code, 1)
        self.stage_log.add("wasted", "forward", traffic.wasted)
        audited.counts, traffic.wasted = self.stage_log.take(), 0
        if surrogate := self.diagnosis.surrogate:
            own = surrogate.meter
            passes = {"surrogate/forward": own.forward, "surrogate/backward": own.backward}
            audited.counts.add({SURROGATE: 1, **passes})
            own.forward = own.backward = 0
        if self.unprovable:
            audited.counts[NO_PROOFS + self.unprovable] = 1
        return audited

    def clean_pass(self, batch: Batch, x: Tensor) -> tuple[Goal, Tensor, Tensor]:
        """As `Judge.clean`. `x` holds the batch's images, on the model's device."""
        with self.stage_log.stage("clean"):
            labels = None if batch.y is None else batch.y.to(x.device)
            goal, outputs, mean = self.diagnosis.judge.clean(self.task, x, labels)
        self.stage_log.add("clean", "tried", len(x))
        return goal.framed(batch.frames), outputs, mean

    def settled(self, outputs: Tensor, rows: Sequence[Row]) -> Tensor:
        """To measure an attack by. A classifier's accuracy is its share of robust images.

        Any other metric is taken at the points that were found, and no rule passes on it while an
        image is inconclusive.
        """
        if self.task.chance() is not None:
            outputs[[row.status == "inconclusive" for row in rows]] = math.nan
        return outputs

    def _audit_checked(self, audit: Callable[[], Audited]) -> Audited:
        """Where reads are dear, look for broken gradients last, and start again if need be."""
        meter, diagnosis = self.stage_log.meter, self.diagnosis
        routes = [*diagnosis.routes, *(diagnosis.untuned.routes if diagnosis.untuned else ())]
        every = [each for route in routes for each in (route.oracle, route.coarse) if each]
        oracles = [each for each in every if not each.met_bad_gradient]
        if not (meter.asynchronous and oracles):
            return audit()
        before = Stats(self.stage_log.counts)
        with unchecked(oracles, device_of(self.model)):
            audited = audit()
        if not any(oracle.met_bad_gradient for oracle in oracles):
            return audited
        self.stage_log.keep_only_passes_since(before)
        return audit()

    def _audit(
        self,
        batch: Batch,
        x: Tensor,
        keys: Tensor,
        effort: Effort,
        on_progress: Callable[[float], None],
    ) -> Audited:
        stage_log, task, judge = self.stage_log, self.task, self.diagnosis.judge
        goal, outputs, mean = self.clean_pass(batch, x)
        kept = goal.applies().nonzero()[:, 0]
        stage_log.add("finding", "already-the-target", len(x) - len(kept))
        if not len(kept):
            return Audited()
        images = Originals(x, goal, keys, mean, outputs).select(kept)
        label, prediction = images.goal.marks(images.judged)
        stage_log.add("finding", "non-finite-outputs", int((prediction < 0).sum()))

        audited = Audited(stats=[Stats() for _ in kept])
        self._measure(audited, "clean", images.judged, images.goal)
        if (losses := task.loss(images.judged, images.goal.label)) is not None:
            audited.losses = losses.tolist()
        spent = (0.5 if self.settings.eps else 1) * self.settings.imagenet_c  # of the progress
        if self.settings.corruptions:
            self._corrupt(audited, images, lambda done: on_progress(spent * done))
        smoothed = smoothed_columns(images.x, images.keys, judge.oracle, self.settings, stage_log)
        clean = [
            Row(
                index=batch.index[image],
                eps=0,
                status="inconclusive" if own["prediction"] is None else "misclassified",
                image=batch.names[image],
                digest=batch.digests[image],
                **own,
                **more,
            )
            for image, own, more in zip(
                kept.tolist(), task.clean_columns(images.judged, images.goal), smoothed, strict=True
            )
        ]

        # A graded task has more to lose on an image that is wrong already.
        right = label == prediction
        attacked = (prediction >= 0 if task.graded else right).nonzero()[:, 0]
        originals = self._as_searched(images.select(attacked))
        is_right = right[attacked].cpu().numpy()
        problem = Problem(originals, is_right, self.balls, effort, self.diagnosis, stage_log)
        results, notes = self._attack(problem, lambda done: on_progress(spent + (1 - spent) * done))
        audited.rows = [replace(row, eps=ball.eps) for row in clean for ball in self.balls]
        for place, found in enumerate(results):
            outputs = images.judged.index_copy(0, attacked, found.outputs)
            numbers = (attacked * len(self.balls) + place).tolist()
            self._record(audited, numbers, originals, self.balls[place], found, notes)
            outputs = self.settled(outputs, audited.rows[place :: len(results)])
            self._measure(audited, place, outputs, images.goal)
        return audited

    def _measure(self, audited: Audited, name: str | int, outputs: Tensor, goal: Goal) -> None:
        for stats, own in zip(audited.stats, measured(self.task, outputs, goal), strict=True):
            stats.add(own, view(name))

    def _as_searched(self, originals: Originals) -> Originals:
        if self.task.chance() is not None and self.diagnosis.routes:
            lead = -originals.goal.aimed(None).lead(originals.scores)
            self.stage_log.add("finding", "saturated-outputs", int((lead > _SATURATED).sum()))
        if not (self.diagnosis.rescaled and len(originals)):
            return originals
        with self.stage_log.stage("clean"):
            return replace(originals, scores=self.diagnosis.queries.scores(originals.x))

    def _attack(
        self, problem: Problem, on_progress: Callable[[float], None]
    ) -> tuple[list[Found], list[Columns]]:
        """What was found at each eps, and each image's columns that are the same at every eps."""
        originals, _, balls, effort, diagnosis, stage_log = problem
        notes: list[Columns] = [{} for _ in range(len(originals))]
        if not len(originals):
            return [Found.nothing(originals) for _ in balls], notes
        share = _GRADED_SHARE * self.task.graded

        def advance(begun: float, part: float, done: float) -> None:
            if diagnosis.has_gradients:  # or else nearly all the time goes to the queries
                on_progress(begun + part * done)

        if self.task.graded:
            results = most_damaging(problem, partial(advance, 0, share))
        else:
            results = [Found.nothing(originals) for _ in balls]
        proofs = Proofs(self._prover, originals, effort, stage_log) if self._prover else None
        smallest = Smallest(originals, self.settings.norm)
        if self.settings.minimal:
            try:
                with stage_log.stage("smallest"):
                    smallest.search(effort, diagnosis)
            except OutOfTime:
                stage_log.add("unfinished", "smallest", 1)
            stage_log.add("smallest", "tried", len(originals))
        sweep(problem, results, smallest, proofs, partial(advance, share, 1 - share))
        if not (diagnosis.has_gradients or effort.provisional):
            attack_by_queries(problem, results, self.queries, on_progress, graded=self.task.graded)
        if self.settings.minimal:
            for note, distance in zip(notes, smallest.distance.tolist(), strict=True):
                note["smallest"] = distance if distance < math.inf else None
        for image, pose in self._fooling_poses(originals).items():
            notes[image]["pose"] = pose
        return results, notes

    def _record(
        self,
        audited: Audited,
        numbers: list[int],
        originals: Originals,
        ball: Ball,
        found: Found,
        notes: list[Columns],
    ) -> None:
        """Write one ball's verdicts into the rows of these numbers, one for each original."""
        if not numbers:
            return
        rounded = self._saved(originals, ball, found)
        distances = ball.distance(originals.x, found.examples).tolist()
        columns = self.task.attacked_columns(found.outputs, originals.goal)
        for image, number in enumerate(numbers):
            row, own = audited.rows[number], dict(columns[image])
            if found.queries[image] >= 0 and not self.diagnosis.routes:
                own["queries"] = int(found.queries[image])
            if image in rounded:
                own |= {"attack": found.broken_by[image], "distance": distances[image]}
                own |= notes[image] | {"status": "broken"}
            elif row.prediction == row.label:
                standing = "inconclusive" if found.doubts[image] else "robust"
                own |= notes[image] | {"status": "certified" if found.proved[image] else standing}
            audited.rows[number] = row = replace(row, **own)
            if image in rounded or self.task.graded:
                shown = partial(self._gallery_item, row, originals, found, image)
                point = found.examples[image]
                audited.examples.append(Example(number, point, rounded.get(image), shown))

    def _saved(self, originals: Originals, ball: Ball, found: Found) -> dict[int, Tensor | None]:
        """For each broken image, its example at 8 bits, if that is allowed and still works."""
        if not len(broken := np.flatnonzero(found.fooled_as >= 0)):
            return {}
        points, answers = found.examples[broken], on_device(found.fooled_as[broken], originals.x)
        with self.stage_log.stage("saving"):
            saved = try_saving(originals.select(broken), ball, points, answers, self.diagnosis)
        self.stage_log.add("saving", "tried", len(broken))
        self.stage_log.add("8bit", repr(ball.eps), int(saved.holds_8bit.sum()))
        self.stage_log.add("jpeg", repr(ball.eps), int(saved.holds_jpeg.sum()))
        pairs = zip(broken.tolist(), saved.rounded, saved.holds_8bit.tolist(), strict=True)
        return {image: rounded if holds else None for image, rounded, holds in pairs}

    def _gallery_item(
        self, row: Row, originals: Originals, found: Found, image: int
    ) -> GalleryItem:
        task, x, point = self.task, originals.x[image], found.examples[image]
        goal = originals.goal.select(slice(image, image + 1))
        was, became = task.captions(found.outputs[image], goal)
        plain = gallery_item(
            *(task.as_shown(each, goal).cpu().numpy() for each in (x, point)),
            index=row.index,
            eps=row.eps,
            label_name=was,
            fooled_as_name=became,
        )
        original = task.picture(x, originals.judged[image], goal) or plain.original
        result = task.picture(point, found.outputs[image], goal) or plain.result
        panels = task.panels(originals.judged[image], found.outputs[image], goal)
        return plain.model_copy(update={"original": original, "result": result, "panels": panels})

    def _fooling_poses(self, originals: Originals) -> dict[int, str]:
        fooling: dict[int, str] = {}
        standing = torch.arange(len(originals), device=originals.x.device)
        with self.stage_log.stage("poses"):
            for pose in self.poses:
                if not len(standing) or self._gives_up("poses"):
                    break
                goal = originals.goal.select(standing)
                answers = goal.answers(
                    self.diagnosis.judge.outputs(pose.apply(originals.x[standing]), goal)
                )
                fell = goal.met_by(answers) | (answers < 0)  # a NaN is not robust here either
                fooling |= dict.fromkeys(standing[fell].tolist(), str(pose))
                standing = standing[~fell]
        self.stage_log.add("poses", "tried", len(originals) if self.poses else 0)
        self.stage_log.add("poses", "broken", len(fooling))
        return fooling

    def _gives_up(self, measure: str) -> bool:
        """Whether the time is up, in which case the measure is booked as unfinished."""
        late = self.stage_log.meter.is_late
        self.stage_log.add("unfinished", measure, int(late))
        return late

    def _corrupt(
        self, audited: Audited, images: Originals, on_progress: Callable[[float], None]
    ) -> None:
        x, imagenet_c = images.x, self.settings.imagenet_c
        reach = self.balls[0].within_reach(x, torch.full_like(x, math.nan)).isnan()
        cases = list(product(corruption_names(imagenet_c), range(STRENGTHS)))
        self.stage_log.add("corruptions", "tried", len(images))
        with self.stage_log.stage("corruptions"):
            for done, (name, place) in enumerate(cases, 1):
                if self._gives_up("corruptions"):
                    return
                damaged = corrupted(x, images.keys, reach, name, place, imagenet_c)
                outputs = self.diagnosis.judge.outputs(damaged, images.goal)
                right = torch.eq(*images.goal.marks(outputs)).tolist()
                for stats, own in zip(audited.stats, right, strict=True):
                    stats.add({f"correct {name}/{place}": int(own)})
                self._measure(audited, f"{name} {place}", outputs, images.goal)
                on_progress(done / len(cases))
