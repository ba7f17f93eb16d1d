"""The transport between real sites: a Payload in each of Flower's messages."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt

from sparring.core.errors import InputError, RunError, first_line
from sparring.core.payloads import Payload
from sparring.federation.clients.outline import Outline
from sparring.federation.server.requests import Reply, too_slow
from sparring.report.record import Record

_FAILED = "sparring-failed"  # the record that a site sends in place of its reply
_POLL = 0.25  # seconds
_FIRST_NOTICE = 10.0  # seconds, of waiting for sites to connect; then at twice that, and so on
_TURNED_AWAY = (
    "Flower turns away a node whose key is not registered, or whose clock is 5 s ahead of the "
    "SuperLink's or 5 minutes behind. The SuperLink's log names any such clock."
)


class Greeting(Record):
    """All that a site says of itself before any work."""

    name: str = Field(min_length=1, max_length=200)
    training: NonNegativeInt  # images
    test: NonNegativeInt
    outlines: list[Outline] = Field(min_length=1)
    notes: list[str]  # only their codes, as a message may name a file


class Refusal(Record):
    """In its place, from a site that will not take part."""

    name: str = Field(min_length=1, max_length=200)
    reason: str = Field(max_length=500)


def packed(payload: Payload) -> Any:
    from flwr.app import Array, ArrayRecord, RecordDict

    content = Array(np.frombuffer(payload.to_bytes(), np.uint8))
    return RecordDict({"sparring": ArrayRecord({"parcel": content})})


def refusal(reason: str) -> Any:
    from flwr.app import ConfigRecord, RecordDict

    return RecordDict({_FAILED: ConfigRecord({"reason": reason})})


def unpacked(message: Any) -> Payload:
    return Payload.from_bytes(message.content["sparring"]["parcel"].numpy().tobytes())


class Sites:
    """The SuperNodes of a run. It stands in DATA's place."""

    def __init__(self, grid: Any, expected: int) -> None:
        self.site_count, self.name = expected, f"sites:{expected}"
        self.timeout = 3600.0
        self.shared: dict[str, Any] = {}  # facts that go with every request
        self._grid = grid
        self.nodes: dict[str, int] = {}

    def greet(
        self, say: Callable[[str], None] = lambda line: None
    ) -> tuple[list[Greeting], dict[str, str]]:
        """The sites that take part, and why each of the others does not."""
        nodes = self._connected(say)
        absent = {
            f"site {n + 1} of {self.site_count}": f"It did not connect within {self.timeout:g} s."
            for n in range(len(nodes), self.site_count)
        }
        greetings = []
        hello = Payload(self.shared | {"task": "greet"})
        for node, reply in zip(nodes, self._ask(dict.fromkeys(nodes, hello)), strict=True):
            try:
                if isinstance(reply, str):
                    raise ValueError(reply)
                is_refusal = "reason" in reply.facts
                greeting = Refusal(**reply.facts) if is_refusal else Greeting(**reply.facts)
            except ValueError as error:
                absent[f"node {node}"] = first_line(error)
                continue
            if self.nodes.setdefault(greeting.name, node) != node:
                raise InputError(f"Two sites are named '{greeting.name}'. Give each its own name.")
            if isinstance(greeting, Refusal):
                absent[greeting.name] = greeting.reason
            else:
                greetings.append(greeting)
        if not greetings:
            reasons = " ".join(f"{name}: {reason}" for name, reason in absent.items())
            raise RunError(f"No site can take part. {reasons}")
        return greetings, absent

    def addressed(self, request: Payload, client: str) -> Payload:
        facts = self.shared | request.facts
        if accepted := facts.get("accepted"):  # no site learns of another
            facts["accepted"] = {client: accepted.get(client)}
        return Payload(facts, request.tensors)

    def dispatch(self, request: Payload, clients: Sequence[str]) -> Iterator[Reply]:
        return self._ask({self.nodes[name]: self.addressed(request, name) for name in clients})

    def _connected(self, say: Callable[[str], None]) -> list[int]:
        began, notice = time.monotonic(), min(_FIRST_NOTICE, self.timeout)
        while len(nodes := sorted(_from_link(self._grid.get_node_ids))) < self.site_count:
            if (waited := time.monotonic() - began) >= notice:
                so_far = f"{len(nodes):,} of {self.site_count:,}"
                say(f"Only {so_far} sites connected yet. {_TURNED_AWAY}")
                notice *= 2
            if waited > self.timeout:
                break
            time.sleep(_POLL)
        return nodes

    def _ask(self, requests: Mapping[int, Payload]) -> Iterator[Reply]:
        from flwr.app import Message

        replies = self.exchange(Message(packed(each), n, "query") for n, each in requests.items())
        return (_read(replies.pop(node)) for node in requests)

    def exchange(self, messages: Iterable[Any]) -> dict[int, Any]:
        """By node: its reply as Flower's message, or why there is none."""
        replies: dict[int, Any] = {}
        waiting: dict[str, int] = {}
        deadline = time.monotonic() + self.timeout
        for message in messages:
            node = message.metadata.dst_node_id
            message.metadata.ttl = self.timeout + 1  # or a site that was away takes up a past round
            try:
                (sent,) = filter(None, self._grid.push_messages([message]))
                waiting[sent], replies[node] = node, too_slow(self.timeout)
            except Exception:
                replies[node] = "It could not be reached."
        while waiting and time.monotonic() < deadline:
            time.sleep(_POLL)
            for reply in _from_link(self._grid.pull_messages, list(waiting)):
                replies[waiting.pop(reply.metadata.reply_to_message_id)] = _failure(reply) or reply
        return replies


def _from_link(ask: Callable[..., Iterable[Any]], *arguments: object) -> list[Any]:
    try:
        return list(ask(*arguments))
    except Exception as error:
        raise RunError(
            f"The SuperLink stopped answering ({type(error).__name__}: {first_line(error)}). "
            "Check its log, and write the app again with --resume."
        ) from error


def _failure(message: Any) -> str | None:
    if message.has_error():
        return f"Flower reports: {message.error.reason}"
    failed = message.content.config_records.get(_FAILED)
    return failed and str(failed.get("reason"))


def _read(reply: Any) -> Reply:
    try:
        return reply if isinstance(reply, str) else unpacked(reply)
    except Exception:
        return "Its reply cannot be read."
