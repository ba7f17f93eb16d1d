"""The task of switching each of many labels on or off. An aim is one label to flip."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core.errors import InputError, require
from sparring.core.model import Model
from sparring.core.outputs import SQUEEZE, as_odds, unwrap
from sparring.core.stats import Stats
from sparring.options.shared import Aim
from sparring.tasks.goal import HARMED, NO_ANSWER, Goal
from sparring.tasks.presentation import INFORMEDNESS, informedness
from sparring.tasks.task import BuiltIn, Columns, Task, Trial, one_each

_COUNTS = ("hit", "false", "missed", "lost", "gained", "unknown")  # of each label
_TIE = 1e-12  # a label exactly at its threshold is off


@dataclass(frozen=True, kw_only=True)
class FlagGoal(Goal):
    """`label` is N x labels: 1, 0, or NaN where it is unknown."""

    cuts: Tensor  # the output above which each label is on
    exact_cuts: Tensor  # the same on a model's logits, from before a sigmoid of its own
    in_play: Tensor  # known, and right with no attack

    scouts_all = True

    def margins(self, outputs: Tensor) -> Tensor:
        above = outputs - self.cuts
        return torch.where(self.label == 1, _TIE - above, above).where(self.in_play, -math.inf)

    def loss(self, outputs: Tensor) -> Tensor:
        """Binary cross-entropy about the thresholds."""
        return F.softplus(self.margins(outputs)).sum(1)

    def marks(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """An image with no label right has nothing to lose."""
        label, answers = super().marks(outputs)
        is_lost = ~(self.margins(outputs) <= 0).logical_and(self.in_play).any(1)
        return label, answers.masked_fill(is_lost & (answers != NO_ANSWER), HARMED)

    def applies(self) -> Tensor:
        return ~self.label.isnan().all(1)

    def open_to_patch(self, outputs: Tensor) -> Tensor:
        return torch.eq(*self.marks(outputs))

    def linear(self) -> Self:
        return replace(self, cuts=self.exact_cuts)


@dataclass(frozen=True)
class MultiLabel(BuiltIn):
    names: Sequence[str]
    probabilities: bool = False
    thresholds: Sequence[float] = (0.5,)

    name, noun, labels = "multilabel", "multi-label model", "flags"
    returns = "N x labels logits, or their sigmoids"
    refused = Task.refused_but(
        "threshold", "certify", "rotate", "shift", "resize", "new_head", "augment"
    )
    augment = None

    @classmethod
    def fits(cls, trial: Trial) -> bool:
        return trial.is_flat and not trial.softmax

    @classmethod
    def is_shown(cls, trial: Trial) -> bool:
        return trial.sigmoids and trial.has_classes

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.classes.names, model.probabilities)

    def read(self, returned: object, x: Tensor) -> Tensor:
        outputs = unwrap(returned, len(x)).float()
        return as_odds(outputs) if self.probabilities else outputs

    def aimed(self, aim: Aim) -> Self:
        thresholds = aim.threshold or [0.5]
        require(min(thresholds) > 0, "--threshold", min(thresholds), "a probability above 0")
        return replace(self, thresholds=tuple(thresholds))

    def goal(self, labels: Tensor | None, outputs: Tensor | None = None) -> FlagGoal:
        """Without labels, the model's own stand in."""
        like = labels if outputs is None else outputs
        assert like is not None
        shares = one_each("--threshold", self.thresholds, like.shape[1])
        squeezed = shares * (1 - 2 * SQUEEZE) + SQUEEZE if self.probabilities else shares
        cuts, exact = (each.logit().to(like).expand(like.shape) for each in (squeezed, shares))
        labels = (like > cuts).float() if labels is None else labels
        if labels.shape != like.shape:
            raise InputError(f"Give each image {like.shape[1]} labels, as the model has.")
        in_play = ~labels.isnan() if outputs is None else labels == (outputs > cuts)
        return FlagGoal(labels, cuts=cuts, exact_cuts=exact, in_play=in_play)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        known = ~labels.isnan()
        each = F.binary_cross_entropy_with_logits(outputs, labels.nan_to_num(), reduction="none")
        return (each * known).sum(1) / known.sum(1).clamp_min(1)

    def stats(self, outputs: Tensor, goal: Goal) -> list[dict[str, float]]:
        assert isinstance(goal, FlagGoal)
        on, wanted, unwanted = outputs > goal.cuts, goal.label == 1, goal.label == 0
        false, missed = on & unwanted, ~on & wanted
        known, hit, wrong = wanted | unwanted, on & wanted, false | missed
        kinds = hit, false, missed, missed & goal.in_play, false & goal.in_play, ~known
        exact = ~wrong.any(1) & known.any(1)
        exact = exact.float().masked_fill(outputs.isnan().any(1), math.nan)
        # The search left a broken image at its first flip, so any of its labels may yet go.
        is_broken = (wrong & goal.in_play).any(1, keepdim=True)
        kept, at_risk = hit & ~is_broken, wrong | (is_broken & known)
        sums = zip(exact.tolist(), kept.sum(1).tolist(), at_risk.sum(1).tolist(), strict=True)
        rows = [dict(zip(("exact", "kept", "at_risk"), each, strict=True)) for each in sums]
        for kind, row, label in torch.stack(kinds).nonzero().tolist():
            rows[row][f"{_COUNTS[kind]}/{label}"] = 1
        return rows

    def metrics(self, stats: Stats) -> dict[str, float]:
        """F1 pools all labels. Its macro form is the mean over those that occur or are given."""
        hit, false, missed = (stats.within(kind) for kind in _COUNTS[:3])
        wrong = false + missed
        each = [_f1(hit[label], wrong[label]) for label in sorted({*hit, *wrong})]
        return {
            "exact": stats["exact"] / stats["images"],
            "f1": _f1(sum(hit.values()), sum(wrong.values())),
            "macro_f1": sum(each) / len(each) if each else 1.0,
            "least_f1": _f1(stats["kept"], stats["at_risk"]),
        }

    def merit(self, stats: Stats) -> float | None:
        """One answer for every image never flips, and may have a good F1."""
        return self.details(stats)[INFORMEDNESS] if stats["images"] else None

    def details(self, stats: Stats) -> dict[str, float]:
        """Where no label is both on and off in the data, F1 stands in for the informedness."""
        hit, false, missed = (stats.within(kind) for kind in _COUNTS[:3])
        figures = {name: stats[name] for name in sorted(stats) if name.startswith(_COUNTS[:-1])}
        figures[INFORMEDNESS] = _f1(sum(hit.values()), sum((false + missed).values()))
        return figures | informedness(
            (hit[label], on, false[label], stats["images"] - on - stats[f"unknown/{label}"])
            for label, on in sorted((hit + missed).items())
        )

    def facts(self) -> dict[str, Any]:
        return {"names": list(self.names), "thresholds": list(self.thresholds)}

    def attacked_columns(self, outputs: Tensor, goal: Goal) -> list[Columns]:
        return [{"flipped": flips or None} for flips in self._flips(outputs, goal)]

    def predicted_columns(self, outputs: Tensor, goal: Goal, labelled: bool) -> list[Columns]:
        """An image is right where all its known labels are."""
        assert isinstance(goal, FlagGoal)
        rows = super().predicted_columns(outputs, goal, labelled)
        is_wrong = (~goal.in_play & ~goal.label.isnan()).any(1).tolist()
        given, wanted = self._listed(outputs > goal.cuts), self._listed(goal.label == 1)
        for row, wrong, answer, truth in zip(rows, is_wrong, given, wanted, strict=True):
            if row["prediction"] is not None:
                row |= {"prediction": HARMED if wrong else row["prediction"]}
                row |= {"prediction_name": answer, "label_name": truth * labelled}
        return rows

    def captions(self, output: Tensor, goal: Goal) -> tuple[str, str]:
        (was,), (flips,) = self._listed(goal.label == 1), self._flips(output[None], goal)
        return was.replace("|", ", ") or "no label", flips.replace("|", ", ") or "the same"

    def _listed(self, flags: Tensor) -> list[str]:
        rows = (zip(self.names, row, strict=True) for row in flags.tolist())
        return ["|".join(name for name, is_on in row if is_on) for row in rows]

    def _flips(self, outputs: Tensor, goal: Goal) -> list[str]:
        """Such as "cat off|dog on"."""
        flips: list[list[str]] = [[] for _ in outputs]
        wanted = (goal.label == 1).tolist()
        for row, label in (goal.margins(outputs) > 0).nonzero().tolist():
            flips[row].append(f"{self.names[label]} {'off' if wanted[row][label] else 'on'}")
        return ["|".join(each) for each in flips]


def _f1(hit: float, wrong: float) -> float:
    return 2 * hit / (2 * hit + wrong) if hit or wrong else 1.0
