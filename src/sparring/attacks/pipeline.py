"""Any attack, with its steps spread over devices."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from sparring.attacks.arguments import as_images, as_scorer, like, require_module
from sparring.attacks.base import Attack, Images
from sparring.attacks.call import AttackCall
from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.core.borrowing import full_precision, kept_random_state
from sparring.core.copies import private_copy
from sparring.core.errors import InputError
from sparring.core.modes import set_mode
from sparring.parallel.runner import Runner, Stage, usable_device

_OPENING = 1  # readings that `AttackCall.begin` is worth, less the last one's missing backward pass


class Pipeline:
    """Gives each device a copy of the model and a block of the attack's steps.

    The examples are those of `attack(model, x, y)`. Only a `stream` keeps all the devices busy.
    Restarts count as further steps, and early stopping leaves the later stages with less to do.
    """

    def __init__(self, model: nn.Module, devices: Sequence[str | torch.device]) -> None:
        require_module(model)
        if isinstance(devices, str) or not (isinstance(devices, Sequence) and devices):
            raise InputError(f"devices is {devices!r}. Give a list, such as ['cuda:0', 'cuda:1'].")
        self._model, self._devices = model, [usable_device(device) for device in devices]
        self._copies: list[nn.Module] = []  # for the stream that is under way
        self._runner: Runner | None = None

    def __call__(
        self,
        attack: Attack,
        x: Images,
        y: Tensor | ArrayLike | None = None,
        *,
        target: Tensor | ArrayLike | None = None,
    ) -> Images:
        """One batch in, and its examples out."""
        examples: list[Images] = list(self.stream(attack, [(x, y, target)]))
        return examples[0]

    def stream(self, attack: Attack, batches: Iterable[Any]) -> Iterator[Any]:
        """The examples of each batch, in order. A batch is `x`, `(x, y)` or `(x, y, target)`.

        The model is copied as the stream starts.
        """
        if not isinstance(attack, Attack):
            raise InputError(f"The attack is {attack!r}. Pass one with settings, such as PGD(0.1).")
        if self._copies:
            raise InputError("This Pipeline is in the middle of a stream. Finish or close that.")
        runner = self._runner = self._runner or self._built()
        with torch.inference_mode(False):
            self._copies = [_frozen_copy(self._model, device) for device in self._devices]
        try:
            for batch in batches:
                yield from _tick(runner, {"job": _Job(attack, batch), "call": None})
            while not runner.is_finished():
                yield from _tick(runner, None)
        finally:
            if not runner.is_finished():  # given up half way
                self.close()
            self._copies = []

    def close(self) -> None:
        """End the threads. Another call starts them again."""
        if self._runner is not None:
            self._runner.close()
        self._runner = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _built(self) -> Runner:
        """The attack travels with the batch, so the same stages serve for every attack."""
        names = ("job", "call")
        return Runner(
            [
                Stage(partial(self._block, number), names, names, device)
                for number, device in enumerate(self._devices)
            ]
        )

    def _block(self, number: int, job: "_Job", call: AttackCall | None) -> dict[str, Any]:
        images = as_images(job.x, self._devices[0]) if call is None else call.start.x
        if len(images):
            oracle = Oracle(as_scorer(self._copies[number], images), Meter(job.attack.batch_size))
            call = call or AttackCall.begin(job.attack, oracle, images, job.y, job.target)
            first, last = (
                max(0, round((call.readings + _OPENING) * end / len(self._devices)) - _OPENING)
                for end in (number, number + 1)
            )
            call.advance(oracle, last - first)
        return {"job": job, "call": call}


class _Job:
    """A batch as the caller gave it. It is no dataclass, so the runner leaves it where it is."""

    def __init__(self, attack: Attack, batch: Any) -> None:
        parts = tuple(batch) if isinstance(batch, tuple | list) else (batch,)
        if not 1 <= len(parts) <= 3:
            raise InputError(f"A batch has {len(parts)} parts. Give x, (x, y) or (x, y, target).")
        self.attack = attack
        self.x: Any = parts[0]
        self.y, self.target = (*parts[1:], None, None)[:2]


def _tick(runner: Runner, batch: dict[str, Any] | None) -> list[Any]:
    with torch.enable_grad(), kept_random_state(), full_precision():
        outputs = runner.run(batch)
    if not outputs:
        return []
    x, call = outputs["job"].x, outputs["call"]
    return [like(x, call.point if call else as_images(x, torch.device("cpu")))]


def _frozen_copy(model: nn.Module, device: torch.device) -> nn.Module:
    copy = private_copy(model).to(device).requires_grad_(False)
    set_mode(copy, False)
    return copy
