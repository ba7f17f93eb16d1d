"""What every attack shares: its settings, and the call on a user's model and images."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, TypeVar

from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from sparring.attacks.arguments import as_images, as_scorer, like, require_module
from sparring.attacks.call import AttackCall
from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.attacks.stepper import Stepper
from sparring.core import randomness
from sparring.core.borrowing import borrowed, full_precision
from sparring.core.errors import InputError, require_counts
from sparring.core.model import device_of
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
        require_module(model)
        with borrowed(model), full_precision():
            images = as_images(x, device_of(model))
            if len(images):
                oracle = Oracle(as_scorer(model, images), Meter(self.batch_size))
                call = AttackCall.begin(self, oracle, images, y, target)
                call.advance(oracle)
                images = call.point
        examples: Images = like(x, images)
        return examples

    def runs(self, state: State, scores: Tensor) -> Iterator[State]:
        yield state

    def stops_early(self) -> bool:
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

    def runs(self, state: State, scores: Tensor) -> Iterator[State]:
        for restart in range(self.restarts):
            keys = randomness.derive(state.keys, type(self).__name__, restart)
            yield State(state.owner, state.x, state.goal, keys, state.point)

    def stops_early(self) -> bool:
        return self.stop_early
