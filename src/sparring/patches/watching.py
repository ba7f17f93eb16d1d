"""Following a patch's training, keeping its best pixels, and judging whether it has converged."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from sparring.attacks.meter import Meter
from sparring.core import randomness
from sparring.patches.course import Course
from sparring.patches.recipe import PatchPixels
from sparring.patches.record import ENOUGH, PatchCheck
from sparring.patches.victims import Victim
from sparring.threats import Patch
from sparring.training.feeding import Feed
from sparring.training.loop import Losses

_WATCHED = (16, 256)  # images, and between these a hundredth of the budget
_FEWEST_STEPS = 100
_STILL_RISING = 0.02  # of the lead's whole rise, in the second half of the run
_LOST = 0.25  # of its rise to the best check, by the last


def gradients_in(feed: Feed, steps: int) -> int:
    epochs, rest = divmod(steps, feed.steps_per_epoch)
    return epochs * len(feed.positions) + rest * feed.batch_size


def steps_within(feed: Feed, gradients: int) -> int:
    epochs, rest = divmod(gradients, len(feed.positions))
    return epochs * feed.steps_per_epoch + rest // feed.batch_size


def doubt_about(checks: Sequence[PatchCheck], steps: int, success: float) -> str | None:
    """Why the patch cannot count as converged; None if it can.

    A falling learning rate flattens the end of any curve, so the whole second half is asked.
    """
    if success >= ENOUGH:
        return None
    if steps < _FEWEST_STEPS:
        return f"it had under {_FEWEST_STEPS} steps"
    curve = [check.lead for check in checks if not check.trial]
    first, middle, last = curve[0], curve[len(curve) // 2], curve[-1]
    if first is None or middle is None or last is None or last <= first:
        return "training did not improve it"
    best = max(check.lead for check in checks if check.lead is not None)
    if best - last > _LOST * (best - first):
        return "it grew worse again, which a lower --learning-rate may prevent"
    return "it was still improving" if last - middle > _STILL_RISING * (last - first) else None


def is_as_good(check: PatchCheck, best: PatchCheck) -> bool:
    """By the images fooled or, where those differ by no more than chance, by the steadier lead."""
    if abs(check.success - best.success) > math.sqrt(check.samples) / 2:
        return check.success > best.success
    return best.lead is None or (check.lead is not None and check.lead >= best.lead)


@dataclass(kw_only=True)
class PatchWatcher:
    """Its state also carries what a run of several areas has finished and spent so far."""

    victims: Sequence[Victim]
    threat: Patch
    sticker: PatchPixels
    feed: Feed
    course: Course
    meter: Meter
    carried: dict[str, Any]
    on_check: Callable[[PatchCheck], None]
    checks: list[PatchCheck] = field(default_factory=list)
    best: Tensor | None = None  # on the CPU: the levels at the check that is marked as kept

    def after_step(self, step: int) -> None:
        if self.course.is_checked_after(step):
            self._look(step)
            if step <= self.course.tried:
                self.sticker.start_from(self.best if step == self.course.tried else None)

    def check(self, step: int, losses: Losses) -> bool:
        if not step:  # the others do not wait for the end of an epoch, which may never come
            self._look(step)
        return True

    def state_dict(self) -> dict[str, Any]:
        return {
            "checks": [check.model_dump() for check in self.checks],
            "best": self.best,
            **self.carried,
            "passes": self.feed.ranks.total([self.meter.forward, self.meter.backward]),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.checks = [PatchCheck(**check) for check in state["checks"]]
        self.best = state.get("best")
        if self.feed.ranks.rank == 0:
            self.meter.forward += int(state["passes"][0])
            self.meter.backward += int(state["passes"][1])

    def _look(self, step: int) -> None:
        feed, models = self.feed, len(self.victims)
        positions = torch.tensor(feed.positions)
        keys = randomness.derive(positions, feed.seed, "watched")
        count = min(max(gradients_in(feed, self.course.steps) // 100, _WATCHED[0]), _WATCHED[1])
        mine = keys.argsort()[:count][feed.ranks.rank :: feed.ranks.size]
        leads = self._leads(positions[mine], keys[mine]) if len(mine) else torch.empty(0)
        finite = leads[leads.isfinite()].cpu().double()
        sums = [len(leads), int((leads > 0).sum()), len(finite), float(finite.sum())]
        samples, success, usable, total = feed.ranks.total(sums)
        check = PatchCheck(
            gradients=gradients_in(feed, step) * models,
            samples=int(samples),
            success=int(success),
            lead=total / usable if usable else None,
            trial=0 < step <= self.course.tried,
        )
        if all(is_as_good(check, each) for each in self.checks if each.kept):
            self.checks = [each.model_copy(update={"kept": False}) for each in self.checks]
            check = check.model_copy(update={"kept": True})
            self.best = self.sticker.levels.detach().to("cpu", copy=True)
        self.checks.append(check)
        self.on_check(check)

    @torch.no_grad()
    def _leads(self, positions: Tensor, keys: Tensor) -> Tensor:
        """For each model and each image that is not of the target class."""
        pixels = self.sticker()
        x, y = (each.to(pixels.device) for each in self.feed.pool.take(positions))
        goal = self.victims[0].goal(x, y)
        threat = self.threat.over(x, goal.label)
        patched = threat.apply(x, pixels, threat.sample(keys.to(x.device)))
        counted = goal.applies()
        return torch.cat([victim.leads(patched, goal)[counted] for victim in self.victims])
