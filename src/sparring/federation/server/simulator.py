"""The transport within one job: clients take turns on this machine's cores, or on the ranks."""

import itertools
import time
from collections.abc import Iterator, Sequence

import torch

from sparring.core.model import device_of
from sparring.core.payloads import Payload
from sparring.federation.server.requests import Reply, too_slow
from sparring.federation.server.workers import Workers, attempt, can_fork
from sparring.federation.site.answering import Site, shares_batches
from sparring.parallel.ranks import Ranks

_GROUP = 2048  # images, of small clients that are audited together
_WAVE = 8  # clients of each rank, between two exchanges of weights


class Simulator:
    def __init__(
        self, site: Site, ranks: Ranks, workers: int | None, timeout: float | None
    ) -> None:
        self._site, self._ranks, self._timeout = site, ranks, timeout
        everyone = dict.fromkeys([*site.population.training, *site.population.test])
        # A client stays with its rank, whose disk has its personal layers.
        self._rank_of = {client: place % ranks.size for place, client in enumerate(everyone)}
        count = min(workers or torch.get_num_threads(), len(everyone))
        forks = (count > 1 or timeout is not None) and can_fork(device_of(site.model))
        self._workers = Workers(site, count, timeout) if forks else None
        self._width = count if forks else 1

    def dispatch(self, request: Payload, clients: Sequence[str]) -> Iterator[Reply]:
        ranks = self._ranks
        if ranks.size == 1:
            yield from self._own(request, clients)
            return
        wave = ranks.size * self._width * (_WAVE * 16 if shares_batches(request) else _WAVE)
        for start in range(0, len(clients), wave):
            some = clients[start : start + wave]
            mine = iter([*self._own(request, [c for c in some if self._rank_of[c] == ranks.rank])])
            for client in some:
                content = b""
                if self._rank_of[client] == ranks.rank:
                    reply = next(mine)
                    sent = Payload({"failed": reply}) if isinstance(reply, str) else reply
                    content = sent.to_bytes()
                payload = Payload.from_bytes(ranks.from_rank(self._rank_of[client], content))
                yield payload.facts.get("failed", payload)

    def close(self) -> None:
        if self._workers is not None:
            self._workers.close()

    def _own(self, request: Payload, clients: Sequence[str]) -> Iterator[Reply]:
        groups = self._groups(request, clients)
        for group, replies in zip(groups, self._answers(request, groups), strict=True):
            if isinstance(replies, str) and len(group) > 1:  # to learn whose fault it was
                singly = (self._own(request, [client]) for client in group)
                yield from itertools.chain.from_iterable(singly)
            else:
                yield from [replies] if isinstance(replies, str) else replies

    def _answers(self, request: Payload, groups: list[list[str]]) -> Iterator[list[Payload] | str]:
        if self._workers is not None:
            yield from self._workers.map(request, groups)
            return
        for group in groups:  # nothing can stop a slow client here, but it counts as one
            began, replies = time.monotonic(), attempt(self._site, request, group)
            late = self._timeout is not None and time.monotonic() - began > self._timeout
            yield too_slow(self._timeout) if late else replies

    def _groups(self, request: Payload, clients: Sequence[str]) -> list[list[str]]:
        if not shares_batches(request) or self._timeout is not None:
            return [[client] for client in clients]
        sizes = [len(self._site.population.test[client].positions) for client in clients]
        count = self._width * -(-sum(sizes) // (_GROUP * self._width))  # as many for each worker
        groups: dict[int, list[str]] = {}
        for client, before in zip(clients, itertools.accumulate([0, *sizes]), strict=False):
            groups.setdefault(before * count // sum(sizes), []).append(client)
        return list(groups.values())
