"""A federated run, with its model if it trained one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from sparring.federation import page
from sparring.federation.record import ClientResult, Federation, Outcome
from sparring.report.base import ModelReport
from sparring.report.intervals import interval
from sparring.report.names import CLIENTS
from sparring.report.rows import format_table

_COLUMNS = ("id", "strategy", "eps", "samples", "clean", "robust", "inconclusive")


class FederationReport(Federation, ModelReport):
    """The fields of `report.json`. After training, `trained_model` is as in `TrainReport`."""

    record_type = Federation
    page: ClassVar = page

    def _products(self) -> tuple[str, ...]:
        return super()._products() if self.training else ()

    def evidence_in(self, folder: Path) -> dict[str, Any]:
        return self._model_in(folder) if self.training else {}

    def _evidence_files(self) -> dict[str, bytes | str | None]:
        """A row for each client, strategy and eps."""
        columns = [*_COLUMNS, *["certified"] * bool(self.clients[0].certified)]
        columns += ["low", "high", "gained", "lost", "loss", *(f"metric:{m}" for m in self.metrics)]
        named: list[tuple[str, Sequence[ClientResult]]] = [("", self.clients)]
        named += [(each.name, each.clients) for each in self.strategies]
        lines = [
            line
            for place in range(len(self.clients))
            for name, clients in named
            for line in self._lines(name, clients[place])
        ]
        return {CLIENTS: format_table(columns, lines)}

    def _lines(self, strategy: str, own: ClientResult) -> list[list[object]]:
        lines: list[list[object]] = []
        for place, result in enumerate(self.pooled.results or [None]):
            level = place + (result is not None)
            bounds = [round(end, 4) for end in interval(own.held[level], own.samples) or ()]
            attacked = [own.held[level], own.inconclusive[place]] if result else [None, None]
            proved = (own.certified or [])[place : place + 1]
            changes = (
                [own.gained[level], own.lost[level]] if isinstance(own, Outcome) else [None] * 2
            )
            means = [own.loss, *map(own.metrics.get, self.metrics)]
            start = [own.id, strategy, result and result.eps, own.samples, own.clean]
            lines.append([*start, *attacked, *proved, *bounds, *changes, *means])
        return lines
