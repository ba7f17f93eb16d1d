"""Scoring patches on the test images, over all ranks, into rows and counts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from sparring.core import randomness
from sparring.core.batch import Batch
from sparring.core.borrowing import seed_generators
from sparring.core.stats import Stats
from sparring.data import Images
from sparring.options.shared import Progress
from sparring.parallel.ranks import Ranks
from sparring.patches.record import PatchExample, PatchRow, PatchScore, PatchStatus, PlaceMap
from sparring.patches.scoring import GRID, Scored, fooled_by_place, score, scoring_keys
from sparring.patches.victims import CleanBatch, Victim
from sparring.report.gallery import thumbnail
from sparring.tasks.task import measured, metrics_of
from sparring.threats import Patch

_EXAMPLES = 12  # over all areas
_MAPPED = (12, 96)  # images: fewer for a costly model, as each is tried at every place
_CHUNK_VALUES = 2**21
_VERSIONS = ("patch", "control")


@dataclass(kw_only=True)
class PatchEvaluation:
    """Use it within `borrowed`, which puts back the generators that it seeds."""

    victims: Sequence[Victim]
    patches: Sequence[tuple[Patch, Tensor]]  # each area's threat and pixels
    images: Images
    seed: int
    ranks: Ranks
    progress: Progress
    rides: bool = False  # on objects, which then tell more than images do
    rows: list[PatchRow] = field(default_factory=list)
    stats: Stats = field(default_factory=Stats)  # the first model's task's

    def score(self) -> None:
        """Fill `rows`, on every rank."""
        rows, stats = list[PatchRow](), Stats()
        for victim in self.victims:
            victim.meet(self.images)
        for batch in self._batches("Scoring", self.images.indices):
            for model, victim in enumerate(self.victims):
                clean = self._clean_batch(victim, batch)
                for own in () if model else measured(victim.task, clean.outputs, clean.goal):
                    stats.add(own, "clean")
                for threat, pixels in self.patches:
                    scored = score(victim, threat, pixels, clean)
                    for name, own in zip(_VERSIONS, () if model else scored.stats, strict=False):
                        stats.add(own, f"{name} {threat.area}")
                    rows += self._rows(batch, model, threat, clean, scored)
        self.rows = [PatchRow(**row) for row in self.ranks.concatenated(map(asdict, rows))]
        self.images.skipped.update(self.ranks.concatenated(self.images.skipped.items()))
        self.stats = self.ranks.summed(stats)
        self.rows.sort(key=lambda row: (row.index, row.area, row.model))

    def sections(self) -> dict[str, Any]:
        """The fields of the report that the task supplies."""
        task, areas = self.victims[0].task, [threat.area for threat, _ in self.patches]
        versions = ([self.stats.within(f"{name} {area}") for area in areas] for name in _VERSIONS)
        clean = self.stats.within("clean")
        return {
            "task": task.name,
            "metrics": metrics_of(task, clean),
            **task.sections(clean, *versions),
        }

    def metrics(self, area: float) -> dict[str, Any]:
        """The fields of one area's result that the task supplies."""
        task = self.victims[0].task
        patched, control = (metrics_of(task, self.stats.within(f"{n} {area}")) for n in _VERSIONS)
        return {"metrics": patched, "control_metrics": control}

    def counts(self, area: float, model: int) -> PatchScore:
        rows = self._counted(area, model)

        def fools(answer: int | None, row: PatchRow) -> bool:
            return answer not in (None, row.label) and self.victims[model].task.wins_by(answer)

        watched = self.victims[model].alarm is not None
        unseen = sum(row.status == "fooled" and not row.detected for row in rows)
        patched, control = (self.stats[f"{name} {area}/found"] for name in _VERSIONS)
        return PatchScore(
            found=(patched, control) if self.rides else None,
            samples=len(rows),
            success=sum(row.status == "fooled" for row in rows),
            control=sum(fools(row.control, row) for row in rows),
            unpatched=sum(fools(row.prediction, row) for row in rows),
            inconclusive=sum(row.status == "inconclusive" for row in rows),
            detected=sum(bool(row.detected) for row in rows) if watched else None,
            undetected=unseen if watched else None,
        )

    def maps(self) -> list[PlaceMap]:
        """For each area, against the first model, on a seeded sample of the images that count."""
        victim = self.victims[0]
        count = min(max(3 * victim.diagnosis.batch_size, _MAPPED[0]), _MAPPED[1])
        counts, samples = torch.zeros(len(self.patches), GRID, GRID, dtype=torch.int64), 0
        for batch in self._batches("Mapping positions", self._sample()[:count]):
            clean = self._clean_batch(victim, batch)
            samples += int(clean.counted.sum())
            counts += torch.stack([fooled_by_place(victim, *p, clean) for p in self.patches])
        samples = sum(self.ranks.gather(samples))
        summed = torch.tensor(self.ranks.gather(counts.tolist())).sum(0)
        return [PlaceMap(samples=samples, success=grid.tolist()) for grid in summed]

    def examples(self) -> list[PatchExample]:
        """A seeded sample, so that it holds failures as often as they happen."""
        batch = self.images.batch(self._sample()[: max(1, _EXAMPLES // len(self.patches))])
        examples, victim = [], self.victims[0]
        for threat, pixels in self.patches if len(batch) else ():
            clean = self._clean_batch(victim, batch)
            placed = threat.over(clean.x, clean.goal.label)
            patched = placed.apply(clean.x, pixels, placed.sample(clean.keys))
            rows = {row.index: row for row in self._counted(threat.area, 0)}
            for at, row in enumerate(map(rows.__getitem__, batch.index)):
                own = slice(at, at + 1)
                image, goal = patched[own], clean.goal.select(own).under(patched[own])
                (output,) = victim.outputs(image, goal)
                was, became = victim.task.captions(output, goal)
                examples.append(
                    PatchExample(
                        index=row.index,
                        area=row.area,
                        fooled=row.status == "fooled",
                        picture=victim.task.picture(image[0], output, goal)
                        or thumbnail(image[0].cpu().numpy()),
                        label_name=was,
                        answer_name=became,
                    )
                )
        return examples

    def _counted(self, area: float, model: int) -> list[PatchRow]:
        return [
            r for r in self.rows if (r.area, r.model) == (area, model) and r.status != "left-out"
        ]

    def _sample(self) -> list[int]:
        rows = self._counted(self.patches[0][0].area, 0)
        indices = torch.tensor([row.index for row in rows], dtype=torch.int64)
        return indices[randomness.derive(indices, self.seed, "shown").argsort()].tolist()

    def _batches(self, title: str, indices: Sequence[int]) -> Iterator[Batch]:
        mine = self.ranks.share(indices)
        size = min(max(_CHUNK_VALUES // math.prod(self.images.preprocessing.shape), 4), 256)
        for start in range(0, len(mine), size):
            self.progress(title, start, len(mine))
            seed_generators((self.seed + mine[start]) % 2**32)  # for a random model
            if len(batch := self.images.batch(mine[start : start + size])):
                yield batch

    def _clean_batch(self, victim: Victim, batch: Batch) -> CleanBatch:
        device = self.patches[0][1].device
        y = None if batch.y is None else batch.y.to(device)
        x = batch.x.to(device)
        clean = victim.clean_batch(x, y, scoring_keys(x, self.seed))
        return replace(clean, goal=clean.goal.framed(batch.frames))

    def _rows(
        self, batch: Batch, model: int, threat: Patch, clean: CleanBatch, scored: Scored
    ) -> Iterator[PatchRow]:
        labels, counted = clean.goal.expected().tolist(), clean.counted.tolist()
        fooled = clean.goal.met_by(scored.answer).tolist()
        before = clean.goal.answers(clean.outputs)
        if self.victims[model].task.graded:  # its answer with no patch says whether it counts
            before = clean.counted.long()
        answers = torch.stack([before, scored.answer, scored.control], 1).tolist()
        centres = scored.placement.centre.flatten(1).tolist()  # of several, the largest's is first
        degrees = scored.placement.degrees.tolist()
        detected = None if scored.detected is None else scored.detected.tolist()
        for row, index in enumerate(batch.index):
            prediction, patched, control = (None if each < 0 else each for each in answers[row])
            status: PatchStatus = "fooled" if fooled[row] else "held"
            if patched is None:
                status = "inconclusive" if counted[row] else "left-out"
            yield PatchRow(
                index=index,
                area=threat.area,
                model=model,
                label=labels[row],
                status=status,
                image=batch.names[row],
                label_name=self.victims[model].task.answer_name(labels[row]),
                prediction=prediction,
                patched=patched,
                control=control,
                across=round(centres[row][0] / threat.size[1], 4),
                down=round(centres[row][1] / threat.size[0], 4),
                degrees=round(degrees[row], 2),
                detected=detected[row] if detected and counted[row] else None,
            )
