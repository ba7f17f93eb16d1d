"""Federated training, a round at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from pydantic import Field, FiniteFloat
from torch import Tensor

from sparring.core.errors import RunError
from sparring.core.payloads import Payload
from sparring.federation.flower.masking import masked_sum
from sparring.federation.flower.transport import Sites
from sparring.federation.record import Failure, Round
from sparring.federation.server.aggregation import Aggregator
from sparring.federation.server.privacy import Mechanism, clipped
from sparring.federation.server.requests import Server, needed
from sparring.federation.settings import FEWEST_MASKED, RoundSettings
from sparring.report.record import Record


class _Update(Record):
    samples: int = Field(gt=0, lt=2**40)
    loss: FiniteFloat


def sampled(clients: Sequence[str], count: int, *seed: int) -> list[str]:
    """In their own order."""
    draws = np.random.default_rng([each % 2**64 for each in seed])
    places = draws.choice(len(clients), min(count, len(clients)), replace=False)
    return [clients[place] for place in sorted(places)]


@dataclass(kw_only=True)
class Rounds:
    server: Server
    aggregator: Aggregator
    settings: RoundSettings
    clients: Sequence[str]
    facts: dict[str, Any]  # of every request
    has_personal_layers: bool
    mechanism: Mechanism | None
    history: list[Round] = field(default_factory=list)
    accepted: dict[str, int] = field(default_factory=dict)  # each client's last round
    hid_failures: bool = False  # who failed, and when, would show who was in a private round

    def run(self, after_round: Callable[[Round], None]) -> None:
        """If it raises, the aggregator still has the weights of the last good round.

        `after_round` must save the state before anything shows the new weights. A private round
        that is repeated after a kill then costs nothing, as its first outcome was never seen.
        """
        for number in range(len(self.history) + 1, self.settings.rounds + 1):
            if self.mechanism is None:
                self.history.append(self._plain(number))
                after_round(self.history[-1])
                continue
            cohort = self.mechanism.cohort(self.clients)
            total = self._clipped_sum(number, cohort, self.mechanism.privacy.clip)
            self.aggregator.move(self.mechanism.mean(total))
            self.hid_failures |= bool(self.server.failed)
            self.history.append(Round(number=number, clients=None, samples=None, loss=None))
            after_round(self.history[-1])
            # Only now, as to draw a cohort again for its failures would bias the sampling.
            if cohort:
                self.server.require_quorum(len(cohort), number)
            self.server.failed.clear()

    def state_dict(self) -> dict[str, Any]:
        failed = [] if self.mechanism else self.server.failed
        return {
            "aggregator": self.aggregator.state_dict(),
            "history": [each.model_dump() for each in self.history],
            "accepted": self.accepted,
            "failed": [each.model_dump() for each in failed if each.round],
            "hid_failures": self.hid_failures,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.aggregator.load_state_dict(state["aggregator"])
        self.history = [Round(**each) for each in state["history"]]
        self.accepted, self.hid_failures = dict(state["accepted"]), state.get("hid_failures", False)
        self.server.failed += [Failure(**each) for each in state["failed"]]

    def _plain(self, number: int) -> Round:
        """A round with no noise."""
        cohort = sampled(self.clients, self.settings.cohort, self.settings.local.seed, number)
        samples, loss = None, None
        if self.settings.secure_aggregation:
            total, used = self._masked_sum(number, cohort, None)
            self.aggregator.move(total / len(used))
        else:
            replies = self.server.ask(self._request(number, cohort), cohort, self._add, number)
            updates = {client: update for client, update in replies if update is not None}
            self.server.require_quorum(len(cohort), number)
            self.aggregator.apply()
            used, whole = list(updates), sum(update.samples for update in updates.values())
            samples, loss = whole, sum(u.loss * (u.samples / whole) for u in updates.values())
        if self.has_personal_layers:
            self.accepted |= dict.fromkeys(used, number)
        return Round(number=number, clients=len(used), samples=samples, loss=loss)

    def _request(self, number: int, cohort: Sequence[str]) -> Payload:
        accepted = {client: self.accepted[client] for client in cohort if client in self.accepted}
        facts = self.facts | {"task": "train", "round": number, "accepted": accepted}
        return Payload(facts, self.aggregator.weights)

    def _add(self, client: str, reply: Payload) -> _Update:
        update = _Update.model_validate(reply.facts)
        self.aggregator.add(reply.tensors, update.samples)
        return update

    def _clipped_sum(self, number: int, cohort: Sequence[str], clip: float) -> Tensor:
        if self.settings.secure_aggregation:
            return self._masked_sum(number, cohort, clip)[0]
        start = self.aggregator.checked(self.aggregator.shared).double()
        total = torch.zeros_like(start)

        def add(client: str, reply: Payload) -> None:
            total.add_(clipped(self.aggregator.checked(reply.tensors) - start, clip))

        list(self.server.ask(self._request(number, cohort), cohort, add, number))
        return total

    def _masked_sum(
        self, number: int, cohort: Sequence[str], clip: float | None
    ) -> tuple[Tensor, list[str]]:
        """And the sites that are in it."""
        server, request = self.server, self._request(number, cohort)
        assert isinstance(server.transport, Sites)
        fewest = max(FEWEST_MASKED, needed(server.quorum, len(cohort)))
        names = list(self.aggregator.shared)
        total, lost = masked_sum(server.transport, request, cohort, names, clip, fewest)
        for client, reason in lost.items():
            server.fail(client, number, reason)
        if total is None:
            server.require_quorum(len(cohort), number, FEWEST_MASKED)
            raise RunError(f"Too few sites stayed to the end of round {number:,} to unmask it.")
        return total, [client for client in cohort if client not in lost]
