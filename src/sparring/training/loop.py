"""The optimiser loop."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol

import torch

from sparring.core.borrowing import deterministic_cudnn, kept_random_state, seed_generators
from sparring.core.errors import RunError
from sparring.training.checkpoints import Checkpoints
from sparring.training.feeding import Feed
from sparring.training.pipeline import Head
from sparring.training.recipe import Recipe
from sparring.training.updating import Part, StepOptions, Updater

_SAVE_EVERY = 60.0  # seconds, unless a number of steps is asked for
_HOPELESS = 100  # steps in a row that are not finite
_ECHO = 2.0  # seconds in which more signals count as one: a scheduler's, then its launcher's
_SETTLING = 2  # steps at each start that are not timed: they compile and allocate

Losses = dict[str, float | None]


class Watcher(Protocol):
    """Follows a run. Every rank has one, and they must all answer alike."""

    def after_step(self, step: int) -> None: ...

    def check(self, step: int, losses: Losses) -> bool:
        """Called at the start, after each epoch and at the end. False stops the run."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


@dataclass
class Tally:
    """Where a run stands. The step is also its place in the data, its schedule and its draws."""

    step: int = 0
    stopped: bool = False
    skipped: int = 0
    skipped_in_a_row: int = 0
    timed_images: int = 0
    timed_seconds: float = 0.0
    seconds: float = 0.0
    loss_sums: dict[str, list[float]] = field(default_factory=dict)  # since the last check: sum, n
    losses: list[Losses] = field(default_factory=list)  # the means between checks


@dataclass(kw_only=True)
class Loop:
    recipe: Recipe
    feed: Feed
    steps: int
    step_options: StepOptions = field(default_factory=StepOptions)
    span: tuple[float, float] = (0.0, 1.0)  # the part of a longer run that these steps are
    watcher: Watcher | None = None
    check_every: int = 1  # epochs
    head: Head | None = None  # of a pipeline, through which the batches then come
    checkpoints: Checkpoints | None = None
    checkpoint_every: int | None = None
    progress: Callable[[int, int], None] = lambda done, total: None
    started: float = field(default_factory=time.monotonic)

    def run(
        self, state: dict[str, Any] | None = None, on_start: Callable[[], None] = lambda: None
    ) -> Tally:
        """Train from a checkpoint's `state`, or from the start once the recipe has proved sound."""
        self._tally = Tally(**state["tally"]) if state else Tally()
        self.started -= self._tally.seconds
        with self.updating() as self._updater:
            if state:
                self._updater.load_state_dict(state["updater"])
                if self.watcher:
                    self.watcher.load_state_dict(state["watcher"])
                if self.head and "pipeline" in state:
                    self.head.load_state_dict(state["pipeline"])
                if self.feed.perturbations:  # popped, so that they are not in memory twice
                    self.feed.perturbations.levels = state.pop("perturbations")
            else:
                on_start()
                self._tally.stopped = bool(self.watcher and not self.watcher.check(0, {}))
                self._save()
            with deferred_interrupts(self.checkpoints is not None) as interrupted:
                self._train(interrupted)
        return self._tally

    def run_on(self, updater: Updater) -> Tally:
        """Only the steps, for a caller that keeps one updater open over many short runs."""
        self._tally, self._updater = Tally(), updater
        with self._own_state():
            self._train(threading.Event())
        return self._tally

    def opened(self) -> Updater:
        """The recipe, tried and ready."""
        updater = Updater(self.recipe, self.step_options, self.feed.ranks)
        with self._own_state(), ExitStack() as on_failure:
            on_failure.callback(updater.close)
            parts = self.feed.parts(0, 0.5, self.step_options.accumulate, updater.device)
            updater.open(parts[0].step)
            on_failure.pop_all()
        return updater

    @contextmanager
    def updating(self) -> Iterator[Updater]:
        with self._own_state(), closing(self.opened()) as updater:
            yield updater

    @contextmanager
    def _own_state(self) -> Iterator[None]:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            kept_random_state(self._seed(-1)),
            deterministic_cudnn(),
        ):
            yield

    def _train(self, interrupted: threading.Event) -> None:
        tally, first, saved_at = self._tally, self._tally.step, time.monotonic()
        stop = save = 0.0  # either stays set while a pipeline drains
        while tally.step < self.steps and not tally.stopped:
            began = time.monotonic()
            losses = self._take_step(draining=bool(stop or save))
            # One message settles all that the ranks must agree on.
            late = self.checkpoint_every is None and began - saved_at > _SAVE_EVERY
            signalled = interrupted.is_set() or bool(self.head and self.head.interrupted)
            stop, save, *sums = self.feed.ranks.total([signalled, late, *losses.values()])
            for name, loss in zip(losses, sums, strict=True):
                total, count = tally.loss_sums.get(name, (0.0, 0))
                tally.loss_sums[name] = [total + loss, count + 1]
            if tally.step - first > _SETTLING or tally.step == self.steps:
                tally.timed_images += self.feed.size_of(tally.step - 1)
                tally.timed_seconds += time.monotonic() - began

            self.progress(tally.step, self.steps)
            if (
                tally.step % (self.check_every * self.feed.steps_per_epoch) == 0
                or tally.step == self.steps
            ):
                self._check()
            due = self.checkpoint_every is not None and tally.step % self.checkpoint_every == 0
            if self.head and self.head.pending and not tally.stopped:
                continue
            if stop or save or due or tally.stopped or tally.step == self.steps:
                self._save()
                save, saved_at = 0, time.monotonic()
            if stop:
                self.feed.ranks.total([0])  # the others must not leave before the save is done
                raise KeyboardInterrupt
        self.feed.pool.forget()

    def _take_step(self, draining: bool) -> dict[str, float]:
        tally = self._tally
        with self._arriving(tally.step, draining) as parts:
            losses, finite = self._updater.update(parts, parts[0].step.done)
            self.feed.keep_perturbations(tally.step)
            tally.step += 1
            if self.watcher:
                self.watcher.after_step(tally.step)
        tally.skipped += not finite
        tally.skipped_in_a_row = 0 if finite else tally.skipped_in_a_row + 1
        if tally.skipped_in_a_row >= _HOPELESS:
            raise RunError(f"The last {_HOPELESS} steps were not finite. Lower the learning rate.")
        return losses

    def _arriving(self, step: int, draining: bool) -> AbstractContextManager[list[Part]]:
        if self.head is None:
            return nullcontext(self._fetched(step))
        # No batch is begun that would be on its way at the next checkpoint.
        every = self.checkpoint_every or self.steps
        until = step + 1 if draining else min(self.steps, (step // every + 1) * every)
        return self.head.parts(step, until, self._fetched, self._updater)

    def _fetched(self, step: int) -> list[Part]:
        seed_generators(self._seed(step))
        done = self.span[0] + (self.span[1] - self.span[0]) * (step + 0.5) / self.steps
        return self.feed.parts(step, done, self.step_options.accumulate, self._updater.device)

    def _check(self) -> None:
        tally = self._tally
        losses: Losses = dict.fromkeys(self.recipe.networks)
        losses |= {name: total / count for name, (total, count) in tally.loss_sums.items()}
        tally.losses.append(losses)
        tally.loss_sums = {}
        tally.stopped = bool(self.watcher and not self.watcher.check(tally.step, losses))

    def _save(self) -> None:
        self._tally.seconds = time.monotonic() - self.started
        if self.checkpoints is not None:
            watched = self.watcher.state_dict() if self.watcher else {}
            trained = self._updater.state_dict()
            state: dict[str, Any] = {
                "tally": asdict(self._tally),
                "updater": trained,
                "watcher": watched,
            }
            if self.head:
                state["pipeline"] = self.head.state_dict()
            if self.feed.perturbations:
                state["perturbations"] = self.feed.perturbations.levels
            self.checkpoints.save(state)

    def _seed(self, step: int) -> int:
        """For draws that follow no image, such as those of a Dataset's own augmentation."""
        earlier = self.feed.first_epoch * self.feed.steps_per_epoch
        return hash((self.feed.seed, self.feed.ranks.rank, earlier + step)) % 2**32


@contextmanager
def deferred_interrupts(wanted: bool) -> Iterator[threading.Event]:
    """Ctrl-C, or a scheduler's SIGTERM, waits for the step's end. A later one does not."""
    interrupted = threading.Event()
    first: float | None = None

    def note(number: int, frame: object) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            interrupted.set()
        elif time.monotonic() - first > _ECHO:
            raise KeyboardInterrupt

    may = wanted and threading.current_thread() is threading.main_thread()
    before = {each: signal.signal(each, note) for each in (signal.SIGINT, signal.SIGTERM) if may}
    try:
        yield interrupted
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
    if interrupted.is_set():  # during the last step, which has been saved
        raise KeyboardInterrupt
