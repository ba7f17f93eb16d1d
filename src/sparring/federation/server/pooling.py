"""Clients' sums, checked and added up. Nothing is averaged before the end."""

import hashlib
import math
import re
from typing import Any

from pydantic import Field, FiniteFloat, NonNegativeInt

from sparring.core.payloads import Payload
from sparring.core.stats import Stats
from sparring.federation.record import ClientResult, Outcome
from sparring.report.record import Record
from sparring.search.tallies import view

_OF_EVERY_AUDIT = re.compile(r"^finding/|/(forward|backward)$")


class _Score(Record):
    counts: dict[str, int | FiniteFloat]
    sums: dict[str, float]
    sha256: str = Field(max_length=64)


class _Outcome(_Score):
    gained: list[NonNegativeInt]
    lost: list[NonNegativeInt]


class _Reply(_Score):
    outcomes: list[_Outcome] = Field(default_factory=list)


class Pooling:
    """It keeps a few numbers for each client, and one set of counts for them all."""

    def __init__(self, levels: int, strategies: int = 0) -> None:
        self._levels, self._strategies = levels, strategies
        self.counts = Stats()
        self.clients: list[ClientResult] = []
        self.outcomes: list[list[Outcome]] = []  # for each client, each strategy's
        self.sha256 = ""

    def add(self, client: str, payload: Payload) -> ClientResult:
        """A reply that will not do raises `ValueError`, and leaves no trace."""
        reply = _Reply.model_validate(payload.facts)
        own = ClientResult(**self._fields(client, reply))
        outcomes = [
            Outcome(**self._fields(client, each), gained=each.gained, lost=each.lost)
            for each in reply.outcomes
        ]
        if len(outcomes) != self._strategies or not all(each.follows(own) for each in outcomes):
            raise ValueError("Its counts contradict each other.")
        self.outcomes.append(outcomes)
        self.counts.add(reply.counts)
        for each in reply.outcomes:  # their cost, and what their self-checks noticed
            self.counts.add({k: v for k, v in each.counts.items() if _OF_EVERY_AUDIT.search(k)})
        chained = f"{self.sha256},{client!a},{reply.sha256!a}"
        self.sha256 = hashlib.sha256(chained.encode()).hexdigest()
        self.clients.append(own)  # last, for `is_whole`
        return own

    @property
    def is_whole(self) -> bool:
        """False if an interrupt fell within `add`, and so it must not be saved."""
        return len(self.clients) == len(self.outcomes)

    def drop_proofs(self) -> None:
        """For a run that tried none, which only the pooled counts show."""
        blank = {"certified": None}
        self.clients = [each.model_copy(update=blank) for each in self.clients]
        self.outcomes = [[each.model_copy(update=blank) for each in own] for own in self.outcomes]

    def state_dict(self) -> dict[str, Any]:
        return {
            "counts": dict(self.counts),
            "clients": [each.model_dump() for each in self.clients],
            "outcomes": [[each.model_dump() for each in own] for own in self.outcomes],
            "sha256": self.sha256,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.counts, self.sha256 = Stats(state["counts"]), state["sha256"]
        self.clients = [ClientResult(**each) for each in state["clients"]]
        self.outcomes = [[Outcome(**each) for each in own] for own in state["outcomes"]]

    def _fields(self, client: str, score: _Score) -> dict[str, Any]:
        counts = Stats(score.counts)
        samples, clean = counts["samples"], counts["clean"]
        robust, broken, unsettled, proved = (
            [counts[f"{status}/{place}"] for place in range(self._levels)]
            for status in ("robust", "broken", "inconclusive", "certified")
        )
        own = (count for name, count in counts.items() if not name.startswith(view("")))
        if not all(isinstance(count, int) and count >= 0 for count in own):
            raise ValueError("Its counts are not whole numbers from 0.")
        if not samples:
            raise ValueError("None of its images can be read and scored.")
        if clean > samples or not all(
            sure <= held and held + fell <= min(clean, samples - rest)
            for held, fell, rest, sure in zip(robust, broken, unsettled, proved, strict=True)
        ):
            raise ValueError("Its counts contradict each other.")
        if counts["unanswered"] == samples:
            raise ValueError("The model's outputs there are not finite.")
        means = {k: v / samples if math.isfinite(v) else None for k, v in score.sums.items()}
        return {
            "id": client,
            "samples": samples,
            "clean": clean,
            "robust": robust[0] if robust else None,
            "robust_by_eps": robust,
            "inconclusive": unsettled,
            "certified": proved,
            "loss": means.pop("loss", None),
            "metrics": {name.removeprefix("metric/"): mean for name, mean in means.items()},
        }
