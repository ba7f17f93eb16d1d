"""The task of placing each image on a sphere, near the others of its identity.

With identities it is retrieval, and an aim is a stranger's image to come nearest to. Without them
the one aim is to drift from the clean embedding.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core.batch import Batch
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.outputs import unwrap
from sparring.core.stats import Stats
from sparring.options.shared import Aim
from sparring.tasks.goal import NO_ANSWER, Goal
from sparring.tasks.task import BuiltIn, Columns, Task, Trial

_THRESHOLD = 0.8
_RIVALS = 32  # the nearest images that are each an aim; all the others together are one more
_NEVER = -2.0  # below any cosine
_WIDEST_SPELLED = 8192  # numbers that a cell of a CSV file has room for
_TEMPERATURE = 0.1  # of the training loss


class Gallery(NamedTuple):
    vectors: Tensor  # G x width, of length 1
    identities: Tensor
    positions: Tensor  # in the data


class _ByLead(Goal):
    """Only the nearest aim matters."""

    def loss(self, outputs: Tensor) -> Tensor:
        return self.lead(outputs)

    def damage(self, outputs: Tensor) -> Tensor:
        return self.lead(outputs)


@dataclass(frozen=True, kw_only=True)
class DriftGoal(_ByLead):
    """`label` is the clean embedding, of length 1."""

    threshold: float = _THRESHOLD

    climbs, is_distance = (0.35, 0.25), True

    def margins(self, outputs: Tensor) -> Tensor:
        """In chords, which unlike cosines grow evenly with a small change."""
        # The nudge gives a slope at the clean image itself, where the cosine has none.
        nudge = 1e-7 * self.label.roll(1, 1)
        chord = (F.normalize(outputs) - self.label + nudge).norm(dim=1, keepdim=True)
        return chord - math.sqrt(2 - 2 * self.threshold)  # type: ignore[no-any-return]


@dataclass(frozen=True, kw_only=True)
class RetrievalGoal(_ByLead):
    """`label` is N x 2: an identity, and the image's position in the data."""

    gallery: Gallery | None = None  # in training, the rest of the batch
    origin: Tensor | None = None  # the clean embeddings
    rivals: Tensor | None = None  # N x aims: places in the gallery
    target: int | None = None  # the only identity that will do

    climbs = (0.2,)

    def cosines(self, outputs: Tensor) -> tuple[Tensor, Tensor, Gallery]:
        """N x G each: the cosines, and which images the attacker wants to come nearest."""
        gallery = self.gallery or _gallery_of(outputs.detach(), self.label)
        identity, position = self.label[:, :1], self.label[:, 1:]
        cosines = F.normalize(outputs) @ gallery.vectors.T
        is_wanted = (
            gallery.identities != identity
            if self.target is None
            else (gallery.identities == self.target).expand_as(cosines)
        )
        return cosines.masked_fill(gallery.positions == position, _NEVER), is_wanted, gallery

    def margins(self, outputs: Tensor) -> Tensor:
        cosines, is_wanted, _ = self.cosines(outputs)
        to_beat = cosines.masked_fill(is_wanted, _NEVER).amax(1, keepdim=True)
        margins = (cosines - to_beat).masked_fill(~is_wanted, -math.inf)
        if self.rivals is None:
            return margins
        rest = margins.scatter(1, self.rivals, -math.inf).amax(1, keepdim=True)
        return torch.cat([margins.gather(1, self.rivals), rest], 1)

    def marks(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Its identity, and its nearest neighbour's. A tie goes to its own."""
        cosines, is_other, gallery = replace(self, target=None).cosines(outputs)
        own = self.label[:, 0].long()
        other, place = cosines.masked_fill(~is_other, 2 * _NEVER).max(1)
        is_lost = other > cosines.masked_fill(is_other, _NEVER).amax(1)
        nearest = torch.where(is_lost, gallery.identities[place].long(), own)
        return own, nearest.masked_fill(~outputs.isfinite().all(1), NO_ANSWER)

    def applies(self) -> Tensor:
        return self.label[:, 0] != (NO_ANSWER if self.target is None else self.target)


@dataclass(frozen=True)
class Embedding(BuiltIn):
    names: Sequence[str]  # of the identities
    threshold: float | None = None
    target: int | None = None
    gallery: Gallery | None = None

    name, noun, labels = "embed", "model that embeds", "identities"
    returns, scored = "N x width, with a width of 2 or more", False
    graded = has_gallery = True
    refused = (*Task.refused_but("threshold", "target", "rotate", "shift", "augment"), "classes")
    batch_size = 64

    @classmethod
    def fits(cls, trial: Trial) -> bool:
        return trial.is_flat and trial.output.shape[1] > 1

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.classes.names)

    def read(self, returned: object, x: Tensor) -> Tensor:
        return unwrap(returned, len(x)).float()

    def aimed(self, aim: Aim) -> Self:
        threshold = aim.single("threshold", _THRESHOLD) if aim.threshold else None
        return replace(self, threshold=threshold, target=aim.target)

    def among(self, batches: Iterable[Batch], outputs_of: Callable[[Tensor], Tensor]) -> Self:
        """With the clean embeddings of all these images as its gallery."""
        outputs, labels = [], []
        for batch in batches:
            if batch.y is None:
                break
            outputs.append(outputs_of(batch.x))
            labels.append(batch.y)
        if not labels:
            if self.target is not None:
                raise InputError("--target names an identity, and the data has none. Drop it.")
            return self
        if self.threshold is not None:
            raise InputError(
                "With identities an image is judged by its nearest neighbour, and --threshold "
                "means nothing. Drop it, or measure drift with --no-labels."
            )
        every, y = torch.cat(outputs), torch.cat(labels)
        if not 1 < len(y[:, 0].unique()) < len(y):
            raise InputError(
                "Retrieval needs two or more identities, and one with several images. Give more, "
                "or measure drift with --no-labels."
            )
        is_sound = every.isfinite().all(1)
        return replace(self, gallery=_gallery_of(every[is_sound], y.to(every)[is_sound]))

    def goal(self, labels: Tensor | None, outputs: Tensor | None = None) -> Goal:
        origin = None if outputs is None else F.normalize(outputs.detach())
        if labels is None or labels.ndim == 1:  # training marks a missing label with -1
            if origin is None:
                raise InputError(
                    "This needs identities for labels. Without them, use --recipe fare."
                )
            threshold = _THRESHOLD if self.threshold is None else self.threshold
            return DriftGoal(origin, threshold=threshold)
        goal = RetrievalGoal(labels, gallery=self.gallery, origin=origin, target=self.target)
        if outputs is None or self.gallery is None:
            return goal
        margins = goal.margins(outputs)
        return replace(goal, rivals=margins.topk(min(_RIVALS, margins.shape[1])).indices)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor | None:
        """Supervised contrastive (Khosla et al., arXiv 2004.11362), so only in training."""
        if not outputs.requires_grad:
            return None
        vectors = F.normalize(outputs)
        is_other = labels[:, 1:] != labels[:, 1]
        is_mate = is_other & (labels[:, :1] == labels[:, 0])
        odds = (vectors @ vectors.T).masked_fill(~is_other, _NEVER) / _TEMPERATURE
        return -(odds.log_softmax(1) * is_mate).sum(1) / is_mate.sum(1).clamp_min(1)

    def stats(self, outputs: Tensor, goal: Goal) -> list[dict[str, float]]:
        columns = {"cosine": _cosines(outputs, goal)}
        if isinstance(goal, RetrievalGoal):
            own, nearest = goal.marks(outputs)
            alone = goal.cosines(outputs)[2].identities.eq(own[:, None]).sum(1) < 2
            columns |= {"queries": own >= 0, "found": own == nearest, "alone": alone}
            if self.target is not None:
                columns["taken"] = nearest == self.target
        rows = torch.stack([each.float() for each in columns.values()], 1).tolist()
        return [dict(zip(columns, row, strict=True)) for row in rows]

    def metrics(self, stats: Stats) -> dict[str, float]:
        sums = {"cosine": stats["cosine"]}
        if stats["queries"]:
            sums["recall_at_1"] = stats["found"]
            if self.target is not None:
                sums["impersonated"] = stats["taken"]
        return {name: min(total / stats["images"], 1.0) for name, total in sums.items()}

    def merit(self, stats: Stats) -> float | None:
        """Without identities the last weights are kept, as one embedding for all never drifts."""
        return float(stats["found"] / stats["queries"]) if stats["queries"] else 0.0

    def details(self, stats: Stats) -> dict[str, float]:
        return {"alone": stats["alone"]}

    def facts(self) -> dict[str, Any]:
        return {"threshold": _THRESHOLD if self.threshold is None else self.threshold}

    def mark_name(self, mark: int) -> str:
        if self.gallery is None:
            return self.answer_name(mark)
        return self.names[mark] if mark < len(self.names) else str(mark)

    def attacked_columns(self, outputs: Tensor, goal: Goal) -> list[Columns]:
        rows: list[Columns] = [
            {"cosine": round(each, 6)} for each in _cosines(outputs, goal).tolist()
        ]
        if isinstance(goal, RetrievalGoal):
            met, nearest = goal.met_by(goal.answers(outputs)), goal.marks(outputs)[1]
            for row, is_met, identity in zip(rows, met.tolist(), nearest.tolist(), strict=True):
                row["fooled_as"] = identity if is_met else None
        return rows

    def predicted_columns(self, outputs: Tensor, goal: Goal, labelled: bool) -> list[Columns]:
        """The nearest neighbour's identity; or with none to name, the embedding as JSON."""
        rows = super().predicted_columns(outputs, goal, labelled)
        if not labelled and outputs.shape[1] <= _WIDEST_SPELLED:
            for row, vector in zip(rows, outputs.tolist(), strict=True):
                if row["prediction"] is not None:
                    row["prediction_name"] = f"[{','.join(f'{each:.7g}' for each in vector)}]"
        return rows

    def captions(self, output: Tensor, goal: Goal) -> tuple[str, str]:
        if not isinstance(goal, RetrievalGoal):
            return "its embedding", f"a cosine of {float(_cosines(output[None], goal)):.2f}"
        own, nearest = map(int, goal.marks(output[None]))
        return self.mark_name(own), "nothing" if nearest < 0 else self.mark_name(nearest)


def _gallery_of(outputs: Tensor, labels: Tensor) -> Gallery:
    return Gallery(F.normalize(outputs), labels[:, 0], labels[:, 1])


def _cosines(outputs: Tensor, goal: Goal) -> Tensor:
    """To the clean embeddings."""
    origin = goal.origin if isinstance(goal, RetrievalGoal) else goal.label
    assert origin is not None
    return (F.normalize(outputs) * origin).sum(1)
