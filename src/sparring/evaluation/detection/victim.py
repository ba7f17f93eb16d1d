"""A detector that a patch is trained against or scored on.

Any sticker hides what lies under it, so only the objects that it leaves in view count as lost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.oracle import Meter
from sparring.boxes import geometry
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.padding import padding_of
from sparring.evaluation.alarm import Alarm
from sparring.evaluation.detection.census import CLEAN, Census
from sparring.evaluation.detection.pictures import for_page, found_in_words, in_words
from sparring.evaluation.detection.sights import Eyes, Sight
from sparring.evaluation.victims import Shown, Subjects
from sparring.parallel.ranks import Ranks
from sparring.report.detection_schema import Detection
from sparring.report.patch_schema import PatchRow, PatchSettings
from sparring.tasks.classification import Goal
from sparring.tasks.detection.goals import BoxGoal, padded, usual_goal
from sparring.training.patching import Loss

_HIDDEN = 0.1  # the share of an object's box that a patch may cover
_HARMED, _UNHARMED = 0, 1  # the answers


@dataclass(frozen=True, kw_only=True)
class SceneGoal(BoxGoal):
    """With the clean images, and what the detector sees in them."""

    x: Tensor
    clean: tuple[Sight, ...]

    def select(self, rows: Tensor | slice) -> "SceneGoal":
        numbers = torch.arange(len(self.x), device=self.x.device)[rows].tolist()
        clean = tuple(self.clean[number] for number in numbers)
        return replace(
            self, label=self.label[rows], chosen=self.chosen[rows], x=self.x[rows], clean=clean
        )

    def met_by(self, prediction: Tensor) -> Tensor:
        return prediction == _HARMED


class DetectorVictim:
    """As `Victim`. An answer says whether the goal was met anywhere in the image."""

    alarm: Alarm | None = None
    aim: int | None = None  # its answers are not classes

    def __init__(
        self,
        model: Model,
        meter: Meter,
        settings: PatchSettings,
        target: int | None,
        names: Sequence[str],
    ) -> None:
        self.model, self.target, self._names = model, target, names
        self._goal = usual_goal(settings.goal, target, len(names))
        self.eyes, self.census = Eyes(model, meter, settings.min_score), Census()
        self.survey = self.eyes.survey

    def name_of(self, answer: int) -> str:
        return "harmed" if answer == _HARMED else "unharmed"

    def goal(self, x: Tensor, y: Tensor | None) -> SceneGoal:
        shape = self.model.preprocessing
        if shape.fit == "letterbox" and padding_of(x, shape).any():
            raise InputError(
                "These images are padded to the detector's proportions, and a patch could fall on "
                "the padding. Give --fit stretch, or a --size with the images' proportions."
            )
        clean = self.eyes.look(x, y if y is not None and y.ndim == 3 else None)
        truth = padded([sight.truth for sight in clean]).to(x.device)
        goal = self.eyes.goal(truth, self._goal, self.target)
        goal = replace(goal, false_boxes=0)  # they would all be on the patch, and harm nothing
        return SceneGoal(**vars(goal), x=x, clean=tuple(self.eyes.against(clean, truth)))

    def subjects(self, x: Tensor, y: Tensor | None, keys: Tensor) -> Subjects:
        goal = self.goal(x, y)
        usable = [
            s.finite and (self._goal == "appear" or s.matching.found.any()) for s in goal.clean
        ]
        counted = torch.tensor(usable, device=x.device)
        return Subjects(x, keys, goal, torch.full_like(keys, _UNHARMED), counted.long(), counted)

    def answers(self, x: Tensor, goal: Goal) -> Tensor:
        assert isinstance(goal, SceneGoal)
        return self._answers(x, goal, self.eyes.look(x, goal.label))

    def leads(self, x: Tensor, goal: Goal) -> Tensor:
        """Above 0 where the goal is met."""
        assert isinstance(goal, SceneGoal)
        dense = self.eyes.judge.scores(x)
        met = goal.met_by(self._answers(x, goal, self.eyes.read(dense, goal.label)))
        lead = goal.lead(dense)
        return torch.where(met, 1 / (1 - lead), lead)

    def loss(self, objective: str, confidence: float | None = None) -> Loss:
        if not self.eyes.routes:
            raise InputError(
                f"No gradient reaches the image through {self.model.name}, so no patch can be "
                "trained against it. Train one on a similar model, and score it here with --patch."
            )

        def loss(x: Tensor, goal: Goal, done: float) -> Tensor:
            assert isinstance(goal, SceneGoal)
            in_view = goal.chosen & ~_hidden(x.detach(), goal)
            chosen = torch.where(in_view.any(1, keepdim=True), in_view, goal.chosen)
            return -replace(goal, chosen=chosen).lead(self.eyes.routes[0].model(x)).mean()

        return loss

    def evasion(self) -> None:
        return None

    def note(
        self, indices: Sequence[int], goal: Goal, area: float, patched: Tensor, noisy: Tensor
    ) -> None:
        """Count the boxes on each version of a batch, for average precision."""
        assert isinstance(goal, SceneGoal)
        for index, before in zip(indices, goal.clean, strict=True):
            if f"{CLEAN}/{index}" not in self.census.tables:
                self.census.add(CLEAN, index, before)
        for view, x in ((f"patch {area}", patched), (f"control {area}", noisy)):
            sights, hidden = self.eyes.look(x, goal.label), _hidden(x, goal).cpu()
            for row, index in enumerate(indices):
                self.census.add(view, index, sights[row], goal.clean[row], hidden[row])

    def detection(self, areas: Sequence[float], ranks: Ranks) -> Detection:
        views = ([f"{kind} {area}" for area in areas] for kind in ("patch", "control"))
        return self.census.gathered(ranks).summary(
            self.model, self._names, self.eyes.min_score, self._goal, *views
        )

    def shown(self, x: Tensor, goal: Goal, row: PatchRow) -> Shown:
        assert isinstance(goal, SceneGoal)
        (sight,), (before,) = self.eyes.look(x, goal.label), goal.clean
        harm = sight.harm_since(before).only(~_hidden(x, goal)[0].cpu())
        return Shown(for_page(x[0], sight, self._names), found_in_words(before), in_words(harm))

    def _answers(self, x: Tensor, goal: SceneGoal, sights: list[Sight]) -> Tensor:
        answers = []
        for sight, before, hidden in zip(sights, goal.clean, _hidden(x, goal).cpu(), strict=True):
            met = sight.harm_since(before, self.target).only(~hidden).towards(self._goal)
            answers.append((_HARMED if met else _UNHARMED) if sight.finite else -1)
        return torch.tensor(answers, dtype=torch.int64, device=x.device)


def _hidden(patched: Tensor, goal: SceneGoal) -> Tensor:
    """N x objects: whether the patch lies on each, by a table of summed areas."""
    changed = (patched != goal.x).any(1)
    sums = F.pad(changed.cumsum(1).cumsum(2), (1, 0, 1, 0))
    rows = torch.arange(len(sums), device=sums.device)[:, None]
    left, top, right, bottom = goal.label[..., :4].round().long().unbind(2)
    under = sums[rows, bottom, right] - sums[rows, top, right]
    under += sums[rows, top, left] - sums[rows, bottom, left]
    return under > _HIDDEN * geometry.area(goal.label)
