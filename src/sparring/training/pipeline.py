"""Adversarial training with the attack's steps spread over ranks.

Rank 0 runs the ordinary loop. It sends each batch round the ring a few steps early, with the
weights of that moment. Ranks 1, 2, ... each take a block of the attack, and rank 0 the last.

The blocks follow the stages' latest times, so a slower device gets fewer steps. The ring is drained
before each checkpoint, which so holds no batch on its way. Ctrl-C drains it at a step of its own,
and that changes the staleness of a few batches. `trades` takes its attack's reference scores in
evaluation mode, and with `--accumulate` all parts are attacked before any moves BatchNorm.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from sparring.core.nested import mapped
from sparring.core.payloads import Payload, prefixed
from sparring.parallel.ring import Ring
from sparring.training.attacking import AttackedStep, Attacker
from sparring.training.balance import divided, ends_for, guessed_costs, measured_costs
from sparring.training.recipe import Step
from sparring.training.updating import Part, Updater

_SETTLING = 1  # batches at each start that are not timed: they compile and allocate
_MEASURED = 16  # the latest batches, by whose times the steps are divided: a device's speed wanders


def under_way(stages: int) -> int:
    """Batches in the pipeline. Without a spare one, every stage waits for each tick's slowest."""
    return stages + 1


def stage_name(rank: int) -> str:
    return f"Attack stage {rank} (rank {rank})" if rank else "The training stage (rank 0)"


@dataclass
class StageTimes:
    """What the pipeline has done, over every stretch of a run. Lists are in the batch's order."""

    shares: list[float]
    timed: int = 0  # batches
    seconds: float = 0.0  # of the clock
    busy: list[float] = field(default_factory=list)
    batches: int = 0
    staleness: int = 0  # summed over the batches
    stalest: int = 0


class Head:
    """The training stage's end of the pipeline, which hands the loop batches that are attacked."""

    def __init__(
        self,
        ring: Ring,
        attacker: Attacker,
        steps: int,
        stages: int,
        sync_every: int,
        shares: Sequence[float] | None,
    ) -> None:
        self._ring, self._attacker, self._sync_every = ring, attacker, sync_every
        first = list(shares or divided(steps, guessed_costs(stages)))
        self.totals = StageTimes(first, busy=[0.0] * stages)
        self._steps, self._balances = steps, shares is None
        self.interrupted = False  # a signal reached another stage
        self._sent: deque[list[Part]] = deque()
        self._version = 0  # the step at which weights were last sent
        self._seen = 0
        self._times: deque[list[Sequence[float]]] = deque(maxlen=_MEASURED)

    @property
    def pending(self) -> int:
        return len(self._sent)

    @contextmanager
    def parts(
        self, step: int, until: int, fetch: Callable[[int], list[Part]], updater: Updater
    ) -> Iterator[list[Part]]:
        """This step's parts, for the update. Later steps are begun too, but none from `until`."""
        ring, began = self._ring, time.perf_counter()
        ring.busy, was_empty = True, not self._sent
        stale = was_empty or step - self._version >= self._sync_every
        until = min(until, step + under_way(len(self.totals.shares)))
        for later in range(step + self.pending, until):
            self._send(later, fetch(later), step if stale else None)
            stale = False
        sent = time.perf_counter()
        payload = ring.receive()
        waited = time.perf_counter() - sent

        own, facts = self._sent.popleft(), payload.facts
        self.interrupted |= facts["interrupted"]
        steps = [_resumed(part.step, payload, n) for n, part in enumerate(own)]
        steps, attacking = _advanced(self._attacker, updater, steps, facts["ends"][-1])
        yield [Part(each, part.share) for each, part in zip(steps, own, strict=True)]

        seconds = _clock(updater.device) - began
        ring.busy = False
        own_times = (seconds - waited, attacking, self._steps - facts["taken"])
        self._note(step - facts["version"], [*facts["times"], own_times], seconds)

    def finish(self, finished: bool) -> None:
        """Batches that are still on their way, as after an early stop, are dropped."""
        self._ring.busy = False
        self._ring.send(Payload({"finished": finished}))

    def state_dict(self) -> dict[str, Any]:
        return asdict(self.totals)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Of a stretch with another division, only the staleness still counts."""
        shares = state["shares"]
        is_alike = len(shares) == len(self.totals.shares) and (
            self._balances or shares == self.totals.shares
        )
        for name in vars(self.totals) if is_alike else ("batches", "staleness", "stalest"):
            setattr(self.totals, name, state[name])

    def _send(self, batch: int, parts: list[Part], version: int | None) -> None:
        tensors = {} if version is None else prefixed("weights", self._attacker.model.state_dict())
        self._version = self._version if version is None else version
        for number, (step, _) in enumerate(parts):
            tensors |= prefixed(f"batch {number}", vars(step))
        facts = {
            "parts": len(parts),
            "done": parts[0].step.done,
            "version": self._version,
            "ends": ends_for(batch, self.totals.shares),
            "taken": 0,
            "times": [],
            "interrupted": False,
        }
        self._ring.send(Payload(facts, tensors))
        self._sent.append(parts)

    def _note(self, lag: int, times: list[Sequence[float]], seconds: float) -> None:
        """`times` are each stage's, as `measured_costs` takes them."""
        totals = self.totals
        totals.batches, self._seen = totals.batches + 1, self._seen + 1
        totals.staleness, totals.stalest = totals.staleness + lag, max(totals.stalest, lag)
        if self._seen <= _SETTLING:
            return
        totals.timed, totals.seconds = totals.timed + 1, totals.seconds + seconds
        totals.busy = [total + own[0] for total, own in zip(totals.busy, times, strict=True)]
        if self._balances:
            self._times.append(times)
            totals.shares = divided(self._steps, measured_costs(self._times))


def serve(
    ring: Ring, rank: int, attacker: Attacker, updater: Updater, interrupted: threading.Event
) -> bool:
    """An attack stage's whole life. It returns whether the training finished."""
    own = attacker.model.state_dict()
    while True:
        payload = ring.receive()
        began, facts = time.perf_counter(), payload.facts
        if "finished" in facts:
            ring.send(payload)
            return bool(facts["finished"])
        for name, weight in payload.under("weights").items():
            own[name].copy_(weight)
        steps: list[Step] = []
        for number in range(facts["parts"]):
            batch = mapped(lambda each: each.to(updater.device), payload.under(f"batch {number}"))
            step = Step(**batch, done=facts["done"])
            steps.append(_resumed(step, payload, number) if facts["taken"] else step)
        until = facts["ends"][rank - 1]
        advanced, attacking = _advanced(attacker, updater, steps, until)

        is_last = rank == len(facts["ends"]) - 1
        tensors = {} if is_last else dict(payload.tensors)  # rank 0 has the batch and the weights
        for number, each in enumerate(advanced):
            tensors |= {f"point/{number}": each.point, **prefixed(f"memory {number}", each.memory)}
        facts["times"].append((time.perf_counter() - began, attacking, until - facts["taken"]))
        facts["interrupted"] |= interrupted.is_set()
        ring.send(Payload(facts | {"taken": until}, tensors))


def _resumed(step: Step, payload: Payload, number: int) -> AttackedStep:
    state = {
        "point": payload.tensors[f"point/{number}"],
        "memory": payload.under(f"memory {number}"),
    }
    state = mapped(lambda each: each.to(step.x.device), state)
    return AttackedStep(**vars(step), **state, taken=payload.facts["taken"])


def _advanced(
    attacker: Attacker, updater: Updater, steps: Sequence[Step], until: int
) -> tuple[list[AttackedStep], float]:
    began = _clock(updater.device)
    with updater.autocast():
        advanced = [attacker.advanced(step, until) for step in steps]
    return advanced, _clock(updater.device) - began


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
