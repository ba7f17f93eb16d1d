"""The task of giving numbers: one, several or a map. An aim is one value, too high or too low."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.outputs import unwrap
from sparring.core.stats import Stats
from sparring.options.shared import Aim
from sparring.tasks.goal import Goal
from sparring.tasks.task import BuiltIn, Columns, Task, Trial, one_each

_SPELLED = 64  # values or channels, beyond which only their totals are kept


@dataclass(frozen=True, kw_only=True)
class ValueGoal(Goal):
    """`label` is NaN where it is unknown."""

    tolerance: Tensor  # N x values; for maps, N x channels x 1
    unit: Tensor  # of the margins, so that values of unlike sizes compete evenly

    scouts_all = True
    climbs, is_distance = (0.25, 0.2), True

    def errors(self, outputs: Tensor) -> Tensor:
        """N x values x places, and 0 where the label is unknown."""
        label = self._arranged(self.label)
        return (self._arranged(outputs) - label.nan_to_num()).masked_fill(label.isnan(), 0)

    @property
    def known(self) -> Tensor:
        return ~self._arranged(self.label).isnan()

    def margins(self, outputs: Tensor) -> Tensor:
        errors = self.errors(outputs)
        both = (torch.stack([errors, -errors]) - self.tolerance) / self.unit
        return both.masked_fill(~self.known, -math.inf).movedim(0, 1).flatten(1)

    def loss(self, outputs: Tensor) -> Tensor:
        """The mean error plus its root mean square, as the report has both."""
        errors = (self.errors(outputs) / self.unit).flatten(1)
        count = self.known.flatten(1).sum(1).clamp_min(1)
        root: Tensor = errors.norm(dim=1) / count.sqrt()
        return errors.abs().sum(1) / count + root

    def damage(self, outputs: Tensor) -> Tensor:
        return self.loss(outputs)

    def applies(self) -> Tensor:
        return self.known.flatten(1).any(1)

    def linear(self) -> Self:
        return replace(self, unit=torch.ones_like(self.unit))

    def _arranged(self, values: Tensor) -> Tensor:
        return values.reshape(len(values), self.tolerance.shape[1], -1)


@dataclass(frozen=True)
class Regression(BuiltIn):
    names: Sequence[str]  # of the values, or of a map's channels
    tolerance: Sequence[float] = ()

    name, noun, labels = "regress", "regression model", "values"
    returns, scored = "N x values, or a map", False
    graded = True
    refused = Task.refused_but("tolerance", "certify", "new_head")

    @classmethod
    def fits(cls, trial: Trial) -> bool:
        return trial.dense is None

    @classmethod
    def class_count(cls, trial: Trial) -> int:
        return 1 if trial.output.ndim == 3 else trial.output.shape[1]

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.classes.names)

    def read(self, returned: object, x: Tensor) -> Tensor:
        return unwrap(returned, len(x), maps=True).float()

    def aimed(self, aim: Aim) -> Self:
        return replace(self, tolerance=tuple(aim.tolerance or ()))

    def refuse_foreign(self, **given: object) -> None:
        super().refuse_foreign(**given)
        if given.keys() & {"eps", "area"} and given.get("tolerance") is None:
            raise InputError(
                "The task is regress, which needs --tolerance: the error that a value may have, in "
                "its own units. If the labels are classes, give --task classify."
            )

    def goal(self, labels: Tensor | None, outputs: Tensor | None = None) -> ValueGoal:
        """Without labels, the model's own values stand in."""
        if labels is None:
            assert outputs is not None
            labels = outputs.detach().nan_to_num(0, 0, 0)
        if outputs is not None:
            _require_alike(outputs, labels)
        tolerance = one_each("--tolerance", self.tolerance or [math.inf], len(self.names))
        tolerance = tolerance.to(labels).expand(len(labels), -1)[..., None]
        unit = tolerance.where((tolerance > 0) & tolerance.isfinite(), 1)
        return ValueGoal(labels, tolerance=tolerance, unit=unit)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The mean squared error, in tolerances."""
        goal = self.goal(labels, outputs)
        squares = (goal.errors(outputs) / goal.unit).square().flatten(1)
        return squares.sum(1) / goal.known.flatten(1).sum(1).clamp_min(1)

    def stats(self, outputs: Tensor, goal: Goal) -> list[dict[str, float]]:
        assert isinstance(goal, ValueGoal)
        errors = goal.errors(outputs)
        over = errors.abs() > goal.tolerance
        parts = {
            "count": goal.known,
            "error": errors.abs(),
            "square": errors.square(),
            "over": over,
        }
        rows: list[dict[str, float]] = [{} for _ in outputs]
        for name, part in parts.items():
            for row, sums in zip(rows, part.sum(2).tolist(), strict=True):
                row[name] = math.fsum(sums)
                if 1 < len(sums) <= _SPELLED:
                    row |= {f"{name}/{place}": each for place, each in enumerate(sums)}
        return rows

    def metrics(self, stats: Stats) -> dict[str, float]:
        """Over all known values."""
        if not (count := stats["count"]):
            return {}
        metrics = {"mae": stats["error"] / count, "rmse": math.sqrt(stats["square"] / count)}
        return metrics | ({"within": 1 - stats["over"] / count} if self.tolerance else {})

    def merit(self, stats: Stats) -> float | None:
        return -math.sqrt(stats["square"] / stats["count"]) if stats["count"] else None

    def details(self, stats: Stats) -> dict[str, float]:
        """Each value's mean error."""
        counts = sorted(stats.within("count").items())
        return {place: float(f"{stats[f'error/{place}'] / n:.6g}") for place, n in counts}

    def facts(self) -> dict[str, Any]:
        return {"names": list(self.names[:_SPELLED]), "tolerance": list(self.tolerance)}

    def attacked_columns(self, outputs: Tensor, goal: Goal) -> list[Columns]:
        return [
            {"error": float(f"{answer - label:.5g}")}
            for _, label, answer in self._worst(outputs, goal)
        ]

    def predicted_columns(self, outputs: Tensor, goal: Goal, labelled: bool) -> list[Columns]:
        """An image is right within the tolerance, and neither right nor wrong without one."""
        rows = super().predicted_columns(outputs, goal, labelled and bool(self.tolerance))
        for row, answer, label in zip(rows, outputs, goal.label, strict=True):
            row["prediction_name"] = "" if row["prediction"] is None else self._spelled(answer)
            row["label_name"] = self._spelled(label) * labelled
        return rows

    def captions(self, output: Tensor, goal: Goal) -> tuple[str, str]:
        ((name, label, answer),) = self._worst(output[None], goal)
        return f"{name} {label:.4g}".strip(), f"{answer:.4g}"

    def _worst(self, outputs: Tensor, goal: Goal) -> list[tuple[str, float, float]]:
        """For each image, the value that is furthest off: its name, label and answer."""
        assert isinstance(goal, ValueGoal)
        errors = goal.errors(outputs)
        places = (errors.abs() / goal.unit).where(goal.known, -1).flatten(1).argmax(1, keepdim=True)
        names = [self.names[each] for each in (places[:, 0] // errors.shape[2]).tolist()]
        pairs = (each.flatten(1).gather(1, places)[:, 0].tolist() for each in (goal.label, outputs))
        return list(zip(("" if name.isdigit() else name for name in names), *pairs, strict=True))

    def _spelled(self, values: Tensor) -> str:
        """Such as "age=31.5|height=170". A map gives its means."""
        means = values.reshape(len(self.names), -1).nanmean(1).tolist()
        return "|".join(f"{name}={each:.7g}" for name, each in zip(self.names, means, strict=True))


def _require_alike(outputs: Tensor, labels: Tensor) -> None:
    own, given = ([n for n in each.shape[1:] if n > 1] or [1] for each in (outputs, labels))
    if own != given:
        raise InputError(
            f"The model returns {' x '.join(map(str, own))} values for an image, and its label has "
            f"{' x '.join(map(str, given))}. Give labels of the same shape."
        )
