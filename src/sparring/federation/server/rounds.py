"""Federated training, a round at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import Field, FiniteFloat

from sparring.core.payloads import Payload
from sparring.federation.record import Failure, Round
from sparring.federation.server.aggregation import Aggregator
from sparring.federation.server.requests import Server
from sparring.federation.settings import RoundSettings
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
    history: list[Round] = field(default_factory=list)
    accepted: dict[str, int] = field(default_factory=dict)  # each client's last round

    def run(self, after_round: Callable[[Round], None]) -> None:
        """If it raises, the aggregator still has the weights of the last good round."""
        for number in range(len(self.history) + 1, self.settings.rounds + 1):
            self.history.append(self._take(number))
            after_round(self.history[-1])

    def state_dict(self) -> dict[str, Any]:
        return {
            "aggregator": self.aggregator.state_dict(),
            "history": [each.model_dump() for each in self.history],
            "accepted": self.accepted,
            "failed": [each.model_dump() for each in self.server.failed if each.round],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.aggregator.load_state_dict(state["aggregator"])
        self.history = [Round(**each) for each in state["history"]]
        self.accepted = dict(state["accepted"])
        self.server.failed += [Failure(**each) for each in state["failed"]]

    def _take(self, number: int) -> Round:
        cohort = sampled(self.clients, self.settings.cohort, self.settings.local.seed, number)
        accepted = {client: self.accepted[client] for client in cohort if client in self.accepted}
        facts = self.facts | {"task": "train", "round": number, "accepted": accepted}
        replies = self.server.ask(
            Payload(facts, self.aggregator.weights), cohort, self._add, number
        )
        updates = {client: update for client, update in replies if update is not None}
        self.server.require_quorum(len(cohort), number)
        self.aggregator.apply()
        if self.has_personal_layers:
            self.accepted |= dict.fromkeys(updates, number)
        samples = sum(update.samples for update in updates.values())
        loss = sum(update.loss * (update.samples / samples) for update in updates.values())
        return Round(number=number, clients=len(updates), samples=samples, loss=loss)

    def _add(self, client: str, reply: Payload) -> _Update:
        update = _Update.model_validate(reply.facts)
        self.aggregator.add(reply.tensors, update.samples)
        return update
