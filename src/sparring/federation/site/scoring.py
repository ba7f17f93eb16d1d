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
from sparring.report.schema import STANDING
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
                    own = [scores[each] for each in owners], [batches[each] for each in owners]
                    self._add(*own, images.source)
        return scores

    def _add(self, scores: Sequence[Score], batches: Sequence[Batch], source: Source) -> None:
        auditor, x = self._auditor, torch.cat([batch.x for batch in batches])
        labels = [batch.y for batch in batches if batch.y is not None]
        blank = ("",) * len(x)
        frames = torch.cat([batch.frames for batch in batches if batch.frames is not None])
        y = torch.cat(labels) if labels else None
        joined = Batch(x, y, tuple(range(len(x))), blank, blank, frames)
        audited = auditor.audit(joined, auditor.effort, lambda share: None)
        scores[0].counts.add(audited.counts)
        step = len(auditor.balls)
        each_image = [audited.rows[at : at + step] for at in range(0, len(audited.rows), step)]
        kept = [rows[0].index for rows in each_image]  # less any that has nothing to be scored on
        if not kept:
            return
        marks = torch.tensor([rows[0].label for rows in each_image]) if y is None else y[kept]
        values = self._values(x[kept], marks) | ({"loss": audited.losses} if audited.losses else {})
        grouping = self._groupings.get(source)
        owners = [
            (score, index, digest)
            for score, batch in zip(scores, batches, strict=True)
            for index, digest in zip(batch.index, batch.digests, strict=True)
        ]
        for place, rows in enumerate(each_image):
            first, (score, index, digest) = rows[0], owners[kept[place]]
            own = tallied(rows, self._eps).add(audited.stats[place])
            score.counts.add(own)
            for column, value in grouping.of(index, first.label_name).items() if grouping else ():
                score.counts.add(own, view(scope_of((column, str(value)))))
            score.counts["trained on"] += digest in self._model.trained_on
            standing = [row.status in STANDING for row in rows[: len(self._eps)]]
            score.held.append([first.prediction == first.label, *standing])
            for name, each in values.items():
                score.sums[name] = score.sums.get(name, 0.0) + each[place]
            score.hasher.update(f"{digest},{first.label};".encode())

    def _values(self, x: Tensor, y: Tensor) -> dict[str, list[float]]:
        if self._metrics is None:
            return {}
        size, device = self._auditor.stage_log.meter.batch_size or len(x), device_of(self._model)
        parts = [
            measured(self._metrics, self._model, some.to(device), labels.to(device))
            for some, labels in zip(x.split(size), y.split(size), strict=True)
        ]
        return {f"metric/{k}": torch.cat([each[k] for each in parts]).tolist() for k in parts[0]}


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
