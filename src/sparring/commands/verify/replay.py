"""Sending a report's images and saved examples through the model again."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from sparring.commands.audit.grouping import WHOLE, Key
from sparring.commands.audit.report import AuditReport
from sparring.core.batch import Batch
from sparring.core.model import device_of
from sparring.core.stats import Stats
from sparring.report.names import EXAMPLES
from sparring.report.schema import Row
from sparring.search.auditor import Auditor
from sparring.search.tallies import view
from sparring.tasks.goal import Goal
from sparring.tasks.task import measured

_TIE = 1e-4  # of the outputs' size: a lead that another batch size or device may reverse


class Replay:
    """The lists hold the positions of the images that do not bear their rows out."""

    def __init__(self, report: AuditReport, auditor: Auditor) -> None:
        self._report, self._auditor = report, auditor
        self._rows: dict[int, list[Row]] = defaultdict(list)  # each image's, by ascending eps
        for row in sorted(report.rows, key=lambda row: row.eps):
            self._rows[row.index].append(row)
        self.stats = defaultdict[Key, Stats](Stats)
        self.examples = 0
        self.unlisted: list[int] = []
        self.changed: list[int] = []
        self.answered: list[int] = []
        self.missing: list[int] = []
        self.outside: list[int] = []
        self.misjudged: list[int] = []

    def add(self, batch: Batch) -> None:
        task, x = self._auditor.task, batch.x.to(device_of(self._auditor.model))
        goal, outputs, _ = self._auditor.clean_pass(batch, x)
        counts = zip(batch.index, goal.applies().tolist(), strict=True)
        self.unlisted += [index for index, applies in counts if applies and index not in self._rows]
        if not (kept := [at for at, index in enumerate(batch.index) if index in self._rows]):
            return
        goal = goal.select(torch.tensor(kept, device=x.device))
        x, outputs, rows = x[kept], outputs[kept], [self._rows[batch.index[at]] for at in kept]
        ties, columns = _is_tie(outputs, goal), task.clean_columns(outputs, goal)
        for at, own, now, is_tie in zip(kept, rows, columns, ties, strict=True):
            self.changed += [batch.index[at]] * any(row.digest != batch.digests[at] for row in own)
            names = ["label"] if is_tie else now.keys() - {"label_name"}
            differs = any(getattr(row, name) != now[name] for row in own for name in names)
            self.answered += [batch.index[at]] * (differs or not all(map(_is_sound, own)))
        self._measure("clean", rows, outputs, goal)
        for place in range(len(self._report.results)):
            self._examples(place, rows, x, outputs, goal)

    def _examples(
        self, place: int, rows: list[list[Row]], x: Tensor, clean: Tensor, goal: Goal
    ) -> None:
        points, saved, report = x.clone(), [], self._report
        for at, row in enumerate(own[place] for own in rows):
            # One that no row names still speaks against a row that says that its image held.
            name = row.example or f"{EXAMPLES}/eps-{place}/{row.index}.npy"
            folder = report.examples_folder
            if folder and (point := _read(folder / name, x.shape[1:])) is not None:
                points[at] = point
                saved.append(at)
            elif row.example or (report.settings.save_examples and row.status == "broken"):
                self.missing.append(row.index)
        outputs = clean.clone()
        if saved:
            own = goal.select(torch.tensor(saved, device=x.device))
            inside = self._auditor.balls[place].contains(x[saved], points[saved]).tolist()
            fooled_as, outputs[saved] = self._auditor.diagnosis.judge.fooled(points[saved], own)
            verdicts = (fooled_as >= 0).tolist(), _is_tie(outputs[saved], own)
            for at, is_inside, fools, is_tie in zip(saved, inside, *verdicts, strict=True):
                row = rows[at][place]
                self.outside += [row.index] * (not is_inside)
                if row.status != "misclassified" and not is_tie:
                    self.misjudged += [row.index] * (fools != (row.status == "broken"))
            self.examples += len(saved)
        outputs = self._auditor.settled(outputs, [own[place] for own in rows])
        self._measure(place, rows, outputs, goal)

    def _measure(self, name: str | int, rows: list[list[Row]], outputs: Tensor, goal: Goal) -> None:
        for (row, *_), own in zip(rows, measured(self._auditor.task, outputs, goal), strict=True):
            for key in (WHOLE, *row.group_keys()):
                self.stats[key].add(own, view(name))


def _is_sound(row: Row) -> bool:
    """Only an image that is right with no attack can be robust, or be broken."""
    if row.prediction is None:
        return row.status == "inconclusive"
    return (row.prediction == row.label) != (row.status == "misclassified")


def _is_tie(outputs: Tensor, goal: Goal) -> list[bool]:
    """Scores that are few and far apart, such as bare answers, have no ties."""
    lead, size = goal.lead(outputs).abs(), outputs.nan_to_num(0, 0, 0).flatten(1).abs().mean(1)
    ties: list[bool] = ((lead > 0) & (lead < _TIE * size.clamp_max(10))).tolist()
    return ties


def _read(path: Path, shape: torch.Size) -> Tensor | None:
    try:
        array = np.load(path, mmap_mode="r")
        is_sound = array.shape == shape and array.dtype == np.float32
    except (OSError, ValueError, EOFError, AttributeError):
        return None
    return torch.tensor(np.array(array)) if is_sound else None
