"""What every attack shares: its settings, and the call on a user's model and images."""

import warnings
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from sparring.attacks.arguments import as_classes, as_images, as_scorer
from sparring.attacks.driver import drive
from sparring.attacks.oracle import Meter, Oracle
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core import randomness
from sparring.core.borrowing import borrowed, full_precision
from sparring.core.errors import InputError, require_counts
from sparring.core.model import device_of
from sparring.core.rows import choose
from sparring.tasks.classification import Goal, margin, predict
from sparring.threats import Ball

Images = TypeVar("Images", Tensor, NDArray[Any])


@dataclass(frozen=True, kw_only=True)
class Attack(Stepper):
    """Frozen settings. Call it on a model and images."""

    norms: ClassVar[tuple[str, ...]] = ("linf", "l2")

    norm: str = "linf"
    steps: int = 1
    seed: int = 0
    batch_size: int | None = None  # images through the model at once; all of them by default

    def __post_init__(self) -> None:
        if self.norm not in self.norms:
            name, norms = type(self).__name__, ", ".join(self.norms)
            raise InputError(f"{name} has no norm {self.norm!r}. Choose from {norms}.")
        require_counts(steps=self.steps, batch_size=self.batch_size)

    def __call__(
        self,
        model: nn.Module,
        x: Images,
        y: Tensor | ArrayLike | None = None,
        *,
        target: Tensor | ArrayLike | None = None,
    ) -> Images:
        """The best example found for each image of `x` (N x C x H x W, in [0, 1]).

        Without `y`, the model's own predictions are the labels. With `target` (one class, or one
        for each image), only that class counts as success. The result is float32, of the same
        kind as `x` and on its device, and is not checked: `sparring.audit` gives verdicts.
        """
        if not isinstance(model, nn.Module):
            raise InputError(f"The model is a {type(model).__name__}. Pass a torch.nn.Module.")
        with borrowed(model), full_precision():
            images = as_images(x, device_of(model))
            if len(images):
                oracle = Oracle(as_scorer(model, images), Meter(self.batch_size))
                images = self._attack(oracle, images, y, target)
        if isinstance(x, np.ndarray):
            return images.cpu().numpy()
        return images.to(x.device)

    def _attack(self, oracle: Oracle, x: Tensor, y: object, target: object) -> Tensor:
        scores = oracle.scores(x)
        label = predict(scores).clamp_min(0) if y is None else as_classes(y, scores, "y")
        goal = Goal(label)
        if target is not None:
            goal = Goal(label, as_classes(target, scores, "target"), targeted=True)
        owner = torch.arange(len(x), device=x.device)
        state = State(owner, x, goal, randomness.keys_of(x, self.seed), x)
        self._warn_if_blind(oracle, state)

        point = x.clone()
        merit = torch.full((len(x),), -torch.inf, device=x.device)
        success = torch.zeros_like(merit, dtype=torch.bool)
        for number, run in enumerate(self._runs(state, scores)):
            # Later runs are for the images that still stand.
            rows = (~success).nonzero()[:, 0]
            if not len(rows):
                break
            best = drive(self, oracle, run.select(rows), stop_early=self._stops_early())
            lead = goal.select(rows).lead(best.scores)
            better = best.success | (lead > merit[rows]) | (number == 0)
            point[rows] = choose(better, best.point, point[rows])
            merit[rows] = torch.where(better, lead, merit[rows])
            success[rows] = best.success
        return point

    def _warn_if_blind(self, oracle: Oracle, state: State) -> None:
        if self.softness(0) is None:
            return
        gradient = oracle.read(state.x, state.goal, margin, 0).gradient
        if not gradient.any():
            warnings.warn(
                f"The model's gradient is zero or missing, so {type(self).__name__} may fail "
                "where examples exist. Use Square, or sparring.audit, which repairs gradients.",
                stacklevel=4,
            )

    def _runs(self, state: State, scores: Tensor) -> Iterator[State]:
        yield state

    def _stops_early(self) -> bool:
        return False


@dataclass(frozen=True)
class BoundedAttack(Attack):
    """An attack that climbs its objective within eps of each image."""

    eps: float
    _: KW_ONLY
    restarts: int = 1
    stop_early: bool = False  # return each image's first success, not its highest loss

    def __post_init__(self) -> None:
        super().__post_init__()
        require_counts(restarts=self.restarts)
        Ball(self.norm, self.eps)

    @property
    def ball(self) -> Ball:
        return Ball(self.norm, self.eps)

    def _runs(self, state: State, scores: Tensor) -> Iterator[State]:
        for restart in range(self.restarts):
            keys = randomness.derive(state.keys, type(self).__name__, restart)
            yield State(state.owner, state.x, state.goal, keys, state.point)

    def _stops_early(self) -> bool:
        return self.stop_early
