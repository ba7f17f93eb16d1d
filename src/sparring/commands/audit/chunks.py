"""Taking one rank's images through the auditor, a chunk at a time."""

import io
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path

import numpy as np
import torch

from sparring.commands.audit.grouping import Grouping
from sparring.commands.audit.journal import Journal, Part
from sparring.core.batch import Batch
from sparring.core.files import write_atomically
from sparring.core.model import device_of
from sparring.core.pictures import as_picture
from sparring.core.stats import Stats
from sparring.data import Images
from sparring.options.shared import Progress
from sparring.report.names import EXAMPLES
from sparring.report.schema import GalleryItem
from sparring.search.auditor import Audited, Auditor
from sparring.search.efforts import GLANCE, Effort

GALLERY_SIZE, _UNBROKEN_SHOWN = 8, 2
# Of a part's counts, its cost and what its search found out about the model as a whole.
_LASTING = ("/forward", "/backward", "/masked-gradients", "/non-finite-gradients")
_CUT_SHORT = {"finding/time-limit", "finding/attack-cut-short", "finding/proofs-cut-short"}


def chunks_of(indices: Sequence[int], size: int, ranks: int, seed: int) -> list[list[int]]:
    """Even chunks, as many for each rank, in a seeded order: any first few are a fair sample."""
    shuffled = np.random.default_rng(seed % 2**64).permutation(indices)
    count = ranks * math.ceil(len(indices) / size / ranks)
    return [sorted(chunk.tolist()) for chunk in np.array_split(shuffled, count) if len(chunk)]


@dataclass
class Auditing:
    auditor: Auditor
    images: Images
    journal: Journal | None
    examples_folder: Path | None
    gallery_room: int  # items still wanted
    progress: Progress
    clock: float  # when the time that no part has counted yet began
    is_resumed: bool = False
    grouping: Grouping | None = None
    parts: list[Part] = field(default_factory=list)
    finished: bool = True

    def run(self, chunks: Sequence[list[int]]) -> None:
        meter = self.auditor.stage_log.meter
        if self.is_resumed and meter.deadline < math.inf:
            # Or a time limit that is shorter than a chunk would never let the audit end.
            with meter.without_deadline():
                self.parts += self._pass(chunks[:1], self.auditor.effort, "Auditing")
            chunks = chunks[1:]
            if meter.is_late:
                self.finished = not chunks
                return
        self._run_in_time(chunks)

    def _run_in_time(self, chunks: Sequence[list[int]]) -> None:
        settings, meter = self.auditor.settings, self.auditor.stage_log.meter
        measures = (settings.minimal, settings.corruptions, settings.smooth, self.auditor.poses)
        glances: dict[int, Part] = {}
        may_glance = self.auditor.diagnosis.routes and not any(measures)
        if settings.time_limit is not None and may_glance and len(chunks) > 1:
            glances = dict(enumerate(self._pass(chunks, GLANCE, "First look")))
        chunks = [chunk for at, chunk in enumerate(chunks) if not _is_final(glances.get(at))]
        self.parts += [part for part in glances.values() if _is_final(part)]
        unsettled = [part for part in glances.values() if not _is_final(part)]

        late = bool(glances) and meter.is_late
        full = [] if late else self._pass(chunks, self.auditor.effort, "Auditing")
        for at, part in enumerate(full):
            candidates = [part, *unsettled[at : at + 1]]
            if not _is_final(part):  # cut short, and perhaps before it got as far as the glance
                candidates.sort(key=_broken, reverse=True)
            self.parts += [candidates[0], *(_leftovers(p, p.gallery) for p in candidates[1:])]
        self.parts += unsettled[len(full) :]
        self.finished = len(full) == len(chunks) and all(map(_is_final, full))

    def _pass(self, chunks: Sequence[list[int]], effort: Effort, title: str) -> list[Part]:
        """Audit chunks until the time is up; the first in any case, so that there is an answer."""
        parts: list[Part] = []
        total, done = sum(map(len, chunks)), 0
        batches = self.images.batches(chunks, ahead=self._has_spare_core())
        for chunk in chunks:
            if parts and self.auditor.stage_log.meter.is_late:
                break

            def report(share: float, done: int = done, size: int = len(chunk)) -> None:
                self.progress(title, done + share * size, total)

            report(0)
            parts.append(_folded(self._audit(chunk, next(batches), effort, report), parts))
            report(1)
            done += len(chunk)
        batches.close()
        return parts

    def _has_spare_core(self) -> bool:
        return torch.get_num_threads() > 1 or device_of(self.auditor.model).type != "cpu"

    def _audit(
        self, chunk: list[int], batch: Batch, effort: Effort, report: Callable[[float], None]
    ) -> Part:
        audited = self.auditor.audit(batch, effort, report) if len(batch) else Audited()
        if self.examples_folder is not None:
            self._save_examples(audited, self.examples_folder)
        gallery = self._gallery(audited)
        if self.grouping is not None:
            audited.rows = list(map(self.grouping.marked, audited.rows))
            audited.counts.add(self.grouping.counts(audited, len(self.auditor.settings.eps)))
        started, self.clock = self.clock, time.monotonic()
        part = Part(
            indices=chunk,
            rows=audited.rows,
            counts=reduce(Stats.add, audited.stats, audited.counts),
            gallery=gallery,
            skipped={index: self.images.skipped[index] for index in set(chunk) - set(batch.index)},
            seconds=(self.clock - started) / self.auditor.settings.ranks,
        )
        if self.journal is not None and _is_final(part):
            self.journal.add(part)
        return part

    def _save_examples(self, audited: Audited, folder: Path) -> None:
        for example in audited.examples:
            row = audited.rows[example.row]
            place = example.row % len(self.auditor.balls)
            name = f"{EXAMPLES}/eps-{place}/{row.index}.npy"
            array = io.BytesIO()
            np.save(array, example.point.cpu().numpy())
            write_atomically(folder / name, array.getvalue())
            picture = (folder / name).with_suffix(".png")
            if example.rounded is not None and len(example.rounded) in (1, 3):
                file = io.BytesIO()
                as_picture(example.rounded).save(file, "PNG")
                write_atomically(picture, file.getvalue())
            else:
                picture.unlink(missing_ok=True)  # from an attempt that was cut short
            audited.rows[example.row] = replace(row, example=name)

    def _gallery(self, audited: Audited) -> list[GalleryItem]:
        """The examples at the smallest eps, each of another image, and of many classes.

        A graded task's images are harmed even if none breaks, so then some show the largest eps.
        """
        if self.gallery_room <= 0:
            return []
        seen: set[int] = set()
        repeats: Counter[int] = Counter()
        ranked = []
        for example in sorted(audited.examples, key=lambda each: audited.rows[each.row].eps):
            row = audited.rows[example.row]
            if row.index not in seen and row.status == "broken":
                ranked.append((repeats[row.label], example))
                seen.add(row.index)
                repeats[row.label] += 1
        ranked.sort(key=lambda entry: entry[0])
        shown = [example for _, example in ranked]
        if not shown and self.gallery_room == GALLERY_SIZE and (eps := self.auditor.balls[-1].eps):
            rows = ((audited.rows[each.row], each) for each in audited.examples)
            shown = [each for row, each in rows if row.eps == eps and row.status != "misclassified"]
            del shown[_UNBROKEN_SHOWN:]
        gallery = [example.gallery_item() for example in shown[: self.gallery_room]]
        self.gallery_room -= len(gallery)
        return gallery


def _folded(part: Part, earlier: list[Part]) -> Part:
    """Final parts keep their counts and rows in the first, as each may have a confusion matrix."""
    if not _is_final(part) or (first := next(filter(_is_final, earlier), None)) is None:
        return part
    first.counts.update(Stats(first.counts).add(part.counts))
    first.rows.extend(part.rows)
    return part.model_copy(update={"counts": {}, "rows": []})


def _is_final(part: Part | None) -> bool:
    return part is not None and _CUT_SHORT.isdisjoint(part.counts) and _is_measured(part)


def _is_measured(part: Part) -> bool:
    """Whether there was time for its smallest perturbations, poses, corruptions and smoothing."""
    return not any(name.startswith("unfinished/") for name in part.counts)


def evenly_measured(parts: list[Part]) -> list[Part]:
    """Leave out the images that time cut off halfway through a measure, unless there are no others.

    A half-searched image would pass for one that held.
    """
    if not any(part.rows and _is_measured(part) for part in parts):
        return parts
    return [part if _is_measured(part) else _leftovers(part, gallery=[]) for part in parts]


def _broken(part: Part) -> int:
    return sum(row.status == "broken" for row in part.rows)


def _leftovers(part: Part, gallery: list[GalleryItem]) -> Part:
    """What stays true of a part whose verdicts are dropped."""
    counts = {name: count for name, count in part.counts.items() if name.endswith(_LASTING)}
    return Part(counts=counts, gallery=gallery, seconds=part.seconds)
