"""The task of choosing one class for each image. An aim is a rival class."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.outputs import as_scores, unwrap
from sparring.core.stats import Stats
from sparring.options.shared import Aim
from sparring.tasks.goal import NO_ANSWER, Goal, Objective, loss, margin
from sparring.tasks.task import BuiltIn, Columns, Summary, Trial


@dataclass(frozen=True, kw_only=True)
class ClassGoal(Goal):
    """`label` is the class to leave."""

    targeted: bool = False  # if so only the aim will do; if not, any class but the label
    reference: Tensor | None = None  # N x classes: the scores that `divergence` moves away from

    def lead(self, outputs: Tensor) -> Tensor:
        if self.targeted and self.aim is not None:
            return _of(outputs, self.aim) - _without(outputs, self.aim).amax(1)
        return _without(outputs, self.label).amax(1) - _of(outputs, self.label)

    def margins(self, outputs: Tensor) -> Tensor:
        if self.targeted and self.aim is not None:
            others = torch.full_like(outputs, -math.inf)
            return others.scatter(1, self.aim[:, None], self.lead(outputs)[:, None])
        return _without(outputs, self.label) - _of(outputs, self.label)[:, None]

    def margin(self, outputs: Tensor) -> Tensor:
        """The rival's score less the label's (Carlini and Wagner, arXiv 1608.04644)."""
        if self.aim is None or self.targeted:
            return self.lead(outputs)
        return _of(outputs, self.aim) - _of(outputs, self.label)

    def loss(self, outputs: Tensor) -> Tensor:
        """The log-odds against the label, or for the rival.

        Cross-entropy is softplus of the log-odds, so the two rank points alike and their gradients
        point the same way. Only cross-entropy's gradient rounds to 0 at a large margin.
        """
        if self.aim is None:
            return _without(outputs, self.label).logsumexp(1) - _of(outputs, self.label)
        return _of(outputs, self.aim) - _without(outputs, self.aim).logsumexp(1)

    def answers(self, outputs: Tensor) -> Tensor:
        return predict(outputs)

    def met_by(self, answers: Tensor) -> Tensor:
        if self.targeted and self.aim is not None:
            return answers == self.aim
        return (answers != self.label) & (answers >= 0)

    def expected(self) -> Tensor:
        return self.label

    def applies(self) -> Tensor:
        return self.label != self.aim if self.aim is not None else super().applies()

    def open_to_patch(self, outputs: Tensor) -> Tensor:
        return self.applies() if self.targeted else super().open_to_patch(outputs)

    def linear(self) -> Self:
        return replace(self, aim=None, targeted=False)

    def towards(self, answers: Tensor) -> Self:
        return self.aimed(answers)


@dataclass(frozen=True)
class Classification(BuiltIn):
    names: Sequence[str]
    target: int | None = None
    probabilities: bool = False

    name, noun, labels = "classify", "classifier", "classes"
    returns, implied = "N x classes logits, or their softmax", True
    refused = ("goal", "min_score", "save_pictures", "tolerance", "threshold")
    refused_recipes = ("locator",)
    augment = None
    fewest_classes = 2

    @classmethod
    def fits(cls, trial: Trial) -> bool:
        return trial.is_flat and not trial.sigmoids

    @classmethod
    def is_shown(cls, trial: Trial) -> bool:
        return trial.has_classes or trial.softmax

    @classmethod
    def class_count(cls, trial: Trial) -> int:
        return max(trial.output.shape[1], 2)

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.classes.names, probabilities=model.probabilities)

    def read(self, returned: object, x: Tensor) -> Tensor:
        return as_scores(unwrap(returned, len(x)), probabilities=self.probabilities)

    def aimed(self, aim: Aim) -> Self:
        return replace(self, target=aim.target)

    def goal(self, labels: Tensor | None, outputs: Tensor | None = None) -> ClassGoal:
        if labels is None:
            assert outputs is not None
            labels = predict(outputs).clamp_min(0)
        if self.target is None:
            return ClassGoal(labels)
        return ClassGoal(labels, torch.full_like(labels, self.target), targeted=True)

    def stats(self, outputs: Tensor, goal: Goal) -> list[dict[str, float]]:
        return [{"right": int(right)} for right in (predict(outputs) == goal.label).tolist()]

    def metrics(self, stats: Stats) -> dict[str, float]:
        return {"accuracy": stats["right"] / stats["images"]}

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(outputs, labels, reduction="none")

    def summaries(self) -> Sequence[Summary]:
        return ()

    def chance(self) -> float:
        return 1 / len(self.names)

    def named_answers(self, outputs: Tensor, goal: Goal) -> list[tuple[int, int]]:
        return list(zip(goal.label.tolist(), predict(outputs).tolist(), strict=True))

    def wins_by(self, answer: int | None) -> bool:
        return self.target in (None, answer)

    def answer_name(self, answer: int) -> str:
        return self.names[answer] if answer < len(self.names) else str(answer)  # not in the data

    def attacked_columns(self, outputs: Tensor, goal: Goal) -> list[Columns]:
        answers = predict(outputs)
        pairs = zip(answers.tolist(), goal.met_by(answers).tolist(), strict=True)
        return [{"fooled_as": answer if met else None} for answer, met in pairs]

    def predicted_columns(self, outputs: Tensor, goal: Goal, labelled: bool) -> list[Columns]:
        rows = super().predicted_columns(outputs, goal, labelled)
        for row, confidence in zip(rows, outputs.softmax(1).amax(1).tolist(), strict=True):
            if row["prediction"] is not None:
                row["confidence"] = round(confidence, 7)  # float32 has no more digits
        return rows


def predict(scores: Tensor) -> Tensor:
    """The class of highest score, or -1 where the scores say nothing.

    argmax alone would pick a NaN. A score of -inf is a class ruled out, and is fine.
    """
    return scores.argmax(1).masked_fill(~scores.amax(1).isfinite(), NO_ANSWER)


def rivals(scores: Tensor, label: Tensor, count: int) -> Tensor:
    """N x count: the classes other than the label, by falling score."""
    others = _without(scores.nan_to_num(), label)
    return others.argsort(dim=1, descending=True, stable=True)[:, : min(count, scores.shape[1] - 1)]


def dlr(scores: Tensor, goal: Goal) -> Tensor:
    """The margin over the spread of the top scores (Croce and Hein, arXiv 2003.01690).

    With too few classes for a spread that differs from the margin, it is the margin.
    """
    if scores.shape[1] < (3 if goal.aim is None else 4):
        return margin(scores, goal)
    top = scores.topk(3 if goal.aim is None else 4, dim=1).values
    return margin(scores, goal) / (top[:, 0] - top[:, 2:].mean(1)).clamp_min(1e-12)


def divergence(scores: Tensor, goal: Goal) -> Tensor:
    """Kullback and Leibler's, from the distribution of the goal's reference scores."""
    assert isinstance(goal, ClassGoal)
    assert goal.reference is not None
    expected = goal.reference.log_softmax(1)
    drift = (expected.exp() * (expected - scores.log_softmax(1))).sum(1, keepdim=True)
    return drift.flatten(1).mean(1)  # over the pixels, where the scores are maps


def objective_named(name: str) -> Objective:
    objectives = {"ce": loss, "dlr": dlr, "margin": margin}
    if name not in objectives:
        raise InputError(f"Unknown loss {name!r}. Choose from {', '.join(objectives)}.")
    return objectives[name]


def _of(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.gather(1, classes[:, None])[:, 0]


def _without(scores: Tensor, classes: Tensor) -> Tensor:
    return scores.scatter(1, classes[:, None], -math.inf)
