"""A federated run, with its model if it trained one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from sparring.commands.audit.figures import audit_figures
from sparring.federation import page
from sparring.federation.record import ClientResult, Federation, Outcome
from sparring.report.base import ModelReport
from sparring.report.intervals import interval
from sparring.report.judging import Figure
from sparring.report.names import CLIENTS
from sparring.report.rows import format_table
from sparring.report.schema import ClassTally, Group, Verdicts

_COLUMNS = ("id", "strategy", "eps", "samples", "clean", "robust", "inconclusive")


class FederationReport(Federation, ModelReport):
    """The fields of `report.json`. After training, `trained_model` is as in `TrainReport`."""

    record_type = Federation
    page: ClassVar = page

    def figures(self) -> Iterator[Figure]:
        """Of the pooled images, of each client and of each class."""
        pooled = self.pooled
        groups = [
            self._group("client", own.id, own, own.robust_by_eps, own.inconclusive, own.certified)
            for own in self.clients
        ]
        for tally in pooled.classes if pooled.presentation.has_classes else ():
            doubted = [min(each.inconclusive, tally.samples) for each in pooled.results]
            groups.append(self._group("class", tally.name, tally, tally.robust, doubted, None))
        shared = {own.id for own in self.clients if own.members}
        absent = "a client was not audited" * bool(self.failed)
        for figure in audit_figures(pooled, groups):
            yield replace(
                figure, obstacle=absent or figure.obstacle or self._hidden(figure, shared)
            )

    def _hidden(self, figure: Figure, shared: set[str]) -> str:
        """Why a client or a class that misses the limit may have no figure of its own."""
        each, pooled = figure.under.get("each"), self.pooled
        if each == "class" and self.settings.limit and len(pooled.classes) < pooled.model.classes:
            return "the sample may have missed a class. Audit all the images"
        if each != "client":
            return ""
        if any(warning.code == "clients-not-audited" for warning in self.warnings):
            return "a client had no image to be audited on. Audit all the images"
        is_mixed = figure.group in shared and figure.value not in (0, 1)
        return "its clients have too few images for figures of their own" * is_mixed

    def _group(
        self,
        column: str,
        value: str,
        own: ClientResult | ClassTally,
        robust: list[int],
        doubted: list[int],
        proved: list[int] | None,
    ) -> Group:
        """Any image that was not read, or was trained on, may be one of its own."""
        results = [
            Verdicts(
                norm=result.norm,
                eps=result.eps,
                robust=robust[at],
                inconclusive=doubted[at],
                broken=max(0, own.clean - robust[at] - doubted[at] * (column == "client")),
                certified=proved[at] if proved else None,
            )
            for at, result in enumerate(self.pooled.results)
        ]
        doubts = self.pooled.data.model_dump(include={"skipped", "trained_on"})
        counts = {"samples": own.samples, "clean": own.clean, "results": results}
        return Group(column=column, value=value, **counts, **doubts)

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
