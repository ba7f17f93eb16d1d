"""A federated run's finding and its page. The layout is in `page.html`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from sparring.commands.audit import page as audit_page
from sparring.commands.audit.groups import group_tables, worst_group
from sparring.commands.audit.proof_wording import brackets
from sparring.commands.audit.wording import audit_headline
from sparring.federation.disclosure import FLOOR
from sparring.federation.ranking import by_evidence
from sparring.federation.record import ClientResult, Federation, Privacy, StrategyResult
from sparring.report.charts import Series, progress_chart, value_at
from sparring.report.drawing import BLUE, INK, RED, drawn, scale_x_as_counts, scale_y
from sparring.report.intervals import interval, paired_interval
from sparring.report.tables import Cell, Table, share_cells
from sparring.report.text import counted, format_points, percent, short_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ON_PAGE, _IN_TERMINAL = 25, 5  # clients


@dataclass(frozen=True)
class Effect:
    """One strategy against the baseline, with no attack or at one eps, over all clients."""

    strategy: str
    attack: str
    held: int
    samples: int
    gained: int
    lost: int
    winners: int  # clients
    losers: int

    @property
    def change(self) -> float:
        return (self.gained - self.lost) / self.samples

    @property
    def bounds(self) -> tuple[float, float]:
        return paired_interval(self.gained, self.lost, self.samples)


def attack_names(run: Federation) -> list[str]:
    return [view.title for view in run.pooled.every_view()]


def effects(run: Federation, strategy: StrategyResult) -> list[Effect]:
    own = strategy.clients
    return [
        Effect(
            strategy=strategy.name,
            attack=attack,
            held=sum(each.held[place] for each in own),
            samples=sum(each.samples for each in own),
            gained=sum(each.gained[place] for each in own),
            lost=sum(each.lost[place] for each in own),
            winners=sum(each.gained[place] > each.lost[place] for each in own),
            losers=sum(each.gained[place] < each.lost[place] for each in own),
        )
        for place, attack in enumerate(attack_names(run))
    ]


def headline(run: Federation) -> str:
    clients, doubt = counted(sum(len(each.names) for each in run.clients), "client"), ""
    for is_withheld, what in ((False, "failed"), (True, "withheld figures on too few images")):
        missing = {f.id for f in run.failed if f.round is None and f.is_withheld == is_withheld}
        doubt += f" Left out: {counted(len(missing), 'client')} that {what}." * bool(missing)
    if run.strategies:
        place = min(1, len(run.pooled.results))
        best = max((effects(run, each)[place] for each in run.strategies), key=lambda e: e.change)
        what, (low, high) = (
            f"{('clean', 'robust')[place]} {run.pooled.presentation.rate}",
            best.bounds,
        )
        name = f'"{short_name(best.strategy)}"'
        finding = f"the largest gain in {what} is that of {name}, with"
        if low <= 0:
            finding = f"no strategy clearly raises {what}. The best is {name}, with"
        bounds = f"95% interval {format_points(low)} to {format_points(high)}"
        return f"Over {clients}, {finding} {format_points(best.change)} points ({bounds}).{doubt}"
    pooled = audit_headline(run.pooled)
    after = f"After {counted(len(run.rounds), 'round')}, over" if run.rounds else "Over"
    worst = " No client is clearly below the rest." * (len(run.clients) > 1)
    if run.worst:
        own = next(each for each in run.clients if each.id == run.worst[0])
        share = f"{percent(own.standing, own.samples)} of {counted(own.samples, 'image')}"
        worst = f' The worst client is "{short_name(own.id)}", with {share}.'
    worst = f"{worst} {worst_group(run.pooled)}".rstrip()
    private = f" The weights are private to {_budget(run.privacy)}." if run.privacy else ""
    return f"{after} {clients}: {pooled[0].lower()}{pooled[1:]}{worst}{doubt}{private}"


def _budget(privacy: Privacy) -> str:
    return f"epsilon {math.ceil(100 * privacy.epsilon) / 100:g}, delta {privacy.delta:g}"


def values(run: Federation) -> dict[str, object]:
    label = "Each client's share against its number of images"
    losses = [Series([value_at(each.number, each.loss) for each in run.rounds])]
    return {
        "groups": list(group_tables(run.pooled)),
        "attacks": attack_names(run),
        "proofs": brackets(run.pooled),
        "floor": FLOOR,
        "listed": _weakest(run, _ON_PAGE),
        "places": {each.id: place for place, each in enumerate(run.clients)},
        "effects": _effects_table(run),
        "paired_interval": paired_interval,
        "funnel": drawn(partial(_plot_clients, run), label),
        "losses": any(each.loss is not None for each in run.rounds)
        and progress_chart(losses, "Round", "The loss in each round", "free"),
        "budget": run.privacy and _budget(run.privacy),
    }


def summary(run: Federation) -> Iterator[Table | str]:
    if run.strategies:
        yield _effects_table(run)
        yield "The last two columns count clients. The figures below are the baseline's."
    elif run.worst or len(run.clients) <= _IN_TERMINAL:  # or it would list bad luck
        table = Table("Weakest clients")
        for own in _weakest(run, _IN_TERMINAL):
            cells = share_cells(own.standing, own.samples, attack_names(run)[:2][-1])
            cells["Clearly below"] = "yes" if own.id in run.worst else "no"
            table.add(short_name(own.id, 24), cells)
        yield table
    means = {"loss": run.loss, **run.metrics}
    shown = [f"{short_name(k, 24)} {mean:.4g}" for k, mean in means.items() if mean is not None]
    if shown:
        yield f"Pooled: {', '.join(shown)}"
    yield from audit_page.summary(run.pooled)


def _weakest(run: Federation, most: int) -> list[ClientResult]:
    return sorted(by_evidence(run.clients), key=lambda each: each.id not in run.worst)[:most]


def _effects_table(run: Federation) -> Table:
    table = Table("Strategy")
    for each in (effect for own in run.strategies for effect in effects(run, own)):
        low, high = each.bounds
        tone = "good" if low > 0 else "bad" if high < 0 else "unclear"
        cells: dict[str, Cell | str] = {
            "Attack": each.attack,
            "Right": percent(each.held, each.samples),
            "Change": Cell(format_points(each.change), tone),
            "95% interval": f"{format_points(low)} to {format_points(high)}",
            "Gain": f"{each.winners:,}",
            "Lose": f"{each.losers:,}",
        }
        table.add(short_name(each.strategy), cells)
    return table


def _plot_clients(run: Federation, axes: Axes, _: bool) -> None:
    share = sum(each.standing for each in run.clients) / run.pooled.samples
    largest = 1.08 * max(each.samples for each in run.clients)
    sizes = sorted({max(1, round(largest * (step / 60) ** 2)) for step in range(61)})
    low, high = zip(*(interval(share * size, size) or (0, 1) for size in sizes), strict=True)
    axes.fill_between(sizes, low, high, color=BLUE, alpha=0.1, linewidth=0)
    axes.axhline(share, color=INK, linewidth=1)
    for is_worst, colour in ((False, BLUE), (True, RED)):
        # Many clients share a point, and would only make the page heavy.
        points = {
            (each.samples, round(each.standing / each.samples, 3))
            for each in run.clients
            if (each.id in run.worst) == is_worst
        }
        if points:
            x, y = zip(*sorted(points), strict=True)
            alpha = 0.55 if len(points) > 20 and not is_worst else 1
            axes.plot(x, y, "o", color=colour, ms=5, mew=0, alpha=alpha, clip_on=False)
    names: dict[tuple[int, float], list[str]] = {}
    for each in run.clients:
        if each.id in run.worst[:3] or len(run.clients) <= 6:
            place = (each.samples, each.standing / each.samples)
            names.setdefault(place, []).append(short_name(each.id, 16))
    for place, sharing in names.items():
        style: dict[str, Any] = {"color": INK, "parse_math": False}
        label = short_name(", ".join(sharing), 36)
        style["ha"] = "right" if len(sharing) > 1 and place[0] > largest / 2 else "center"
        axes.annotate(label, place, (0, 6), textcoords="offset points", **style)
    axes.set_xlim(0, largest)
    scale_x_as_counts(axes, "The client's test images", 6)
    scale_y(axes, "share")
