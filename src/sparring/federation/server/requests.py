"""The server's side of any request: who answered, who failed, and whether that is enough."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from pydantic import ValidationError

from sparring.core.errors import RunError, first_line
from sparring.core.payloads import Payload
from sparring.federation.record import Failure
from sparring.report.text import counted, short_name

T = TypeVar("T")

Reply = Payload | str  # or why there is none


def too_slow(timeout: float | None) -> str:
    return f"It did not answer within {timeout:g} s."


class Transport(Protocol):
    def dispatch(self, request: Payload, clients: Sequence[str]) -> Iterator[Reply]:
        """A reply for each client, in their order, whichever answers first."""


@dataclass
class Server:
    transport: Transport
    quorum: float  # the share of the clients asked that must answer
    on_failure: Callable[[Failure], None]
    failed: list[Failure] = field(default_factory=list)

    def ask(
        self,
        request: Payload,
        clients: Sequence[str],
        checked: Callable[[str, Payload], T],
        number: int | None = None,
    ) -> Iterator[tuple[str, T | None]]:
        """What `checked` makes of each reply; None for a client that failed.

        `checked` raises `ValueError` for a reply that will not do. `number` is the round's.
        """
        for client, reply in zip(clients, self.transport.dispatch(request, clients), strict=True):
            result, reason = None, reply
            if isinstance(reply, Payload):
                try:
                    result = checked(client, reply)
                except ValidationError as error:
                    reason = f"Its reply is malformed: {error.errors()[0]['msg']}."
                except ValueError as error:
                    reason = first_line(error)
            if isinstance(reason, str):
                self.fail(client, number, reason)
            yield client, result

    def fail(self, client: str, number: int | None, reason: str) -> None:
        self.failed.append(Failure(id=client, round=number, reason=reason[:500]))
        self.on_failure(self.failed[-1])

    def require_quorum(self, asked: int, number: int | None = None, fewest: int = 1) -> None:
        failures = [each for each in self.failed if each.round == number]
        require_answers(max(fewest, needed(self.quorum, asked)), asked, failures, number)


def needed(quorum: float, asked: int) -> int:
    return max(1, math.ceil(round(quorum * asked, 9)))


def require_answers(
    fewest: int, asked: int, failures: Sequence[Failure], number: int | None = None
) -> None:
    if asked - len(failures) >= fewest:
        return
    named = " ".join(f"'{short_name(each.id)}': {each.reason}" for each in failures[:5])
    more = f" And {len(failures) - 5:,} more." * (len(failures) > 5)
    when = "" if number is None else f" in round {number:,}"
    raise RunError(
        f"Only {asked - len(failures):,} of {counted(asked, 'client')} answered{when}, and the "
        f"quorum is {fewest:,}. {named}{more}"
    )
