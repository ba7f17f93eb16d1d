"""Training a patch for each area in turn, as one run that can be resumed.

The largest comes first, as it finds a good picture most easily, and each begins from the last.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from sparring.attacks.meter import Meter
from sparring.options.shared import Progress
from sparring.patches.course import Course
from sparring.patches.pixels import encoded
from sparring.patches.recipe import PatchPixels, patch_recipe
from sparring.patches.record import PatchCheck
from sparring.patches.settings import PatchSettings
from sparring.patches.victims import Victim
from sparring.patches.watching import PatchWatcher, steps_within
from sparring.report.text import percent_of_area
from sparring.threats import Patch
from sparring.training.checkpoints import Checkpoints
from sparring.training.feeding import Feed
from sparring.training.loop import Loop
from sparring.training.updating import StepOptions


class Made(NamedTuple):
    png: bytes
    checks: list[PatchCheck]  # none for a patch that was given


@dataclass(kw_only=True)
class PatchTraining:
    victims: Sequence[Victim]
    settings: PatchSettings
    feed: Feed
    meter: Meter
    notes: Mapping[str, str]  # for each PNG
    checkpoints: Checkpoints | None
    checkpoint_every: int | None
    started: float  # moves back by the time of earlier stretches
    progress: Progress
    log: Callable[[str], None]
    resumed_from: int | None = None

    def __post_init__(self) -> None:
        objective, budget = self.settings.loss, self.settings.budget
        assert objective is not None
        assert budget is not None
        self.losses = [victim.loss(objective, self.settings.confidence) for victim in self.victims]
        self.steps = steps_within(self.feed, budget // len(self.victims))

    def run(self, threats: Sequence[Patch], state: dict[str, Any] | None) -> list[Made]:
        """`state` is a checkpoint's, from within any of the areas."""
        finished: list[dict[str, Any]] = state["watcher"]["finished"] if state else []
        if state:
            self.resumed_from = len(finished) * self.steps + state["tally"]["step"]
        # An older checkpoint goes on as it began: from the smallest area up, and with no trials.
        grows_down = state is None or state["watcher"].get("grows_down", False)
        order = slice(None, None, -1 if grows_down else 1)
        for threat in threats[order][len(finished) :]:
            finished, state = [*finished, self._train(threat, finished, grows_down, state)], None
        return [
            Made(
                encoded(each["pixels"], threat.mask.cpu(), self.notes),
                [PatchCheck(**check) for check in each["checks"]],
            )
            for each, threat in zip(finished[order], threats, strict=True)
        ]

    def _train(
        self,
        threat: Patch,
        finished: list[dict[str, Any]],
        grows_down: bool,
        state: dict[str, Any] | None,
    ) -> dict[str, Any]:
        assert self.settings.learning_rate is not None
        first, area = self.victims[0], f"Area {percent_of_area(threat.area)}"
        sticker = PatchPixels(threat, first.model.preprocessing.channels)
        sticker.start_from(finished[-1]["levels"] if finished and grows_down else None)
        rate = self.settings.learning_rate
        course = Course.within(self.steps) if grows_down else Course(self.steps)
        watcher = PatchWatcher(
            victims=self.victims,
            threat=threat,
            sticker=sticker,
            feed=self.feed,
            course=course,
            meter=self.meter,
            carried={"finished": finished, "grows_down": grows_down},
            on_check=lambda check: self.log(
                f"{area}, {check.gradients:,} gradients: fooled on {check.success:,} of "
                f"{check.samples:,} training images"
            ),
        )
        own = math.ceil(self.feed.batch_size / self.feed.ranks.size)
        loop = Loop(
            recipe=patch_recipe(
                sticker, threat, self.losses, first.goal, rate, course, self.meter, first.evasion()
            ),
            feed=self.feed,
            steps=self.steps,
            step_options=StepOptions(accumulate=math.ceil(own / (self.meter.batch_size or own))),
            watcher=watcher,
            checkpoints=self.checkpoints,
            checkpoint_every=self.checkpoint_every,
            progress=partial(self.progress, area),
            started=self.started,
        )
        loop.run(state)
        self.started = loop.started
        if watcher.best is not None:  # an older checkpoint has only the latest
            sticker.start_from(watcher.best)
        checks = [check.model_dump() for check in watcher.checks]
        return {"pixels": sticker().detach().cpu(), "levels": watcher.best, "checks": checks}
