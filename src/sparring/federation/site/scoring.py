"""A client's audit, as sums."""

import hashlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from sparring.attacks.meter import Meter
from sparring.commands.audit.grouping import Grouping, scope_of
from sparring.core.batch import Batch
from sparring.core.borrowing import borrowed, full_precision
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.stats import Stats
from sparring.data import Images, Source
from sparring.options.search import AuditSettings
from sparring.report.schema import STANDING, Row
from sparring.search.auditor import Auditor
from sparring.search.tallies import tallied, view

# From the model, N images and their labels, to N values under each name.
Metrics = Callable[[nn.Module, Tensor, Tensor], Mapping[str, Tensor]]


@dataclass
class Score:
    """One client's. `held` never leaves it."""

    counts: Stats = field(default_factory=Stats)
    sums: dict[str, float] = field(default_factory=dict)  # the loss, and each metric
    held: list[list[bool]] = field(default_factory=list)  # each image: clean, then at each eps
    hasher: Any = field(default_factory=hashlib.sha256)


class Scorer:
    def __init__(
        self,
        model: Model,
        settings: AuditSettings,
        metrics: Metrics | None,
        groupings: Mapping[Source, Grouping],
    ) -> None:
        self._groupings = groupings
        self._model, self._metrics, self._eps = model, metrics, settings.eps
        self._met: Images | None = None
        with borrowed(model), full_precision():
            self._auditor = Auditor(model, settings, Meter(settings.batch_size))

    def scores(self, clients: Sequence[tuple[Images, Sequence[int]]]) -> list[Score]:
        """No verdict depends on an image's batch, so small clients of one process share batches.

        What a shared batch cost and noticed is booked to its first client.
        """
        scores = [Score() for _ in clients]
        wanted = [(owner, each) for owner, (_, own) in enumerate(clients) for each in own]
        chunks = -(-len(wanted) // self._auditor.chunk_size)
        for number in range(chunks):
            chunk = wanted[len(wanted) * number // chunks : len(wanted) * (number + 1) // chunks]
            batches = {}
            for owner, pairs in itertools.groupby(chunk, lambda pair: pair[0]):
                positions = [position for _, position in pairs]
                if len(batch := clients[owner][0].batch(positions)):
                    batches[owner] = batch
                scores[owner].counts["skipped"] += len(positions) - len(batch)
            # Each source pads its boxes to its own length, and is its own gallery.
            for images, alike in itertools.groupby(batches, lambda owner: clients[owner][0]):
                owners = list(alike)
                with borrowed(self._model), full_precision():
                    if images is not self._met:
                        self._auditor.meet(images)
                        self._met = images
                    self._add([scores[each] for each in owners], [batches[each] for each in owners])
        return scores

    def _add(self, scores: Sequence[Score], batches: Sequence[Batch]) -> None:
        auditor, x = self._auditor, torch.cat([batch.x for batch in batches])
        labels = [batch.y for batch in batches if batch.y is not None]
        blank = ("",) * len(x)
        frames = torch.cat([batch.frames for batch in batches if batch.frames is not None])
        y = torch.cat(labels) if labels else None
        joined = Batch(x, y, tuple(range(len(x))), blank, blank, frames)
        audited = auditor.audit(joined, auditor.effort, lambda share: None)
        step = len(auditor.balls)
        marks = [row.label for row in audited.rows[::step]]
        values = self._values(x, torch.tensor(marks) if joined.y is None else joined.y)
        if audited.losses:
            values["loss"] = torch.tensor(audited.losses, dtype=torch.float64)
        scores[0].counts.add(audited.counts)

        ends = list(itertools.accumulate(map(len, batches), initial=0))
        for score, batch, start, end in zip(scores, batches, ends, ends[1:], strict=False):
            rows = audited.rows[start * step : end * step]
            for own in (tallied(rows, self._eps), *audited.stats[start:end]):
                score.counts.add(own)
            if self._met is not None and (grouping := self._groupings.get(self._met.source)):
                for at, index in enumerate(batch.index):
                    its = rows[at * step : (at + 1) * step]
                    own = tallied(its, self._eps).add(audited.stats[start + at])
                    for key in grouping.of(index, its[0].label_name).items():
                        score.counts.add(own, view(scope_of((key[0], str(key[1])))))
            score.counts["trained on"] += sum(d in self._model.trained_on for d in batch.digests)
            score.held += [
                _held(rows[at : at + step], self._eps) for at in range(0, len(rows), step)
            ]
            for name, each in values.items():
                score.sums[name] = score.sums.get(name, 0.0) + float(each[start:end].sum())
            for digest, label in zip(batch.digests, marks[start:end], strict=True):
                score.hasher.update(f"{digest},{label};".encode())

    def _values(self, x: Tensor, y: Tensor) -> dict[str, Tensor]:
        if self._metrics is None:
            return {}
        size, device = self._auditor.stage_log.meter.batch_size or len(x), device_of(self._model)
        parts = [
            measured(self._metrics, self._model, some.to(device), labels.to(device))
            for some, labels in zip(x.split(size), y.split(size), strict=True)
        ]
        return {f"metric/{name}": torch.cat([each[name] for each in parts]) for name in parts[0]}


def measured(metrics: Metrics, model: Model, x: Tensor, y: Tensor) -> dict[str, Tensor]:
    with torch.no_grad():
        found = metrics(model, x.clone(), y.clone())
    is_named = isinstance(found, Mapping) and all(isinstance(name, str) for name in found)
    if not (
        is_named and all(torch.is_tensor(v) and v.shape == y.shape[:1] for v in found.values())
    ):
        raise InputError(
            "The --metrics function must return a dict such as {'name': tensor}, with a value "
            "for each image. A mean will not do, as means of batches and of clients do not add up."
        )
    return {name: values.detach().cpu().double() for name, values in found.items()}


def _held(rows: Sequence[Row], eps: Sequence[float]) -> list[bool]:
    standing = [row.status in STANDING for row in rows[: len(eps)]]
    return [rows[0].prediction == rows[0].label, *standing]
