"""A federated run's finding and its page. The layout is in `page.html`."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from sparring.commands.audit.proof_wording import brackets
from sparring.commands.audit.wording import audit_headline
from sparring.federation.disclosure import FLOOR
from sparring.federation.ranking import by_evidence
from sparring.federation.record import Federation, StrategyResult
from sparring.report.drawing import INK, drawn, scale_as_shares
from sparring.report.intervals import interval, paired_interval
from sparring.report.rendering import render
from sparring.report.text import counted, format_eps, format_points, percent, short_name
from sparring.report.wording import NORM_NAMES, explain_eps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BLUE, _RED = "#1f63c6", "#bd3520"
_LISTED = 25  # clients in a table of the page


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
    results = run.pooled.results
    return ["No attack", *(f"{NORM_NAMES[r.norm]} {format_eps(r.eps, r.norm)}" for r in results)]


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


def federation_headline(run: Federation) -> str:
    clients, doubt = counted(sum(len(each.names) for each in run.clients), "client"), ""
    for is_withheld, what in ((False, "failed"), (True, "withheld figures on too few images")):
        missing = {f.id for f in run.failed if f.round is None and f.is_withheld == is_withheld}
        doubt += f" Left out: {counted(len(missing), 'client')} that {what}." * bool(missing)
    if run.strategies:
        place = min(1, len(run.pooled.results))
        best = max((effects(run, each)[place] for each in run.strategies), key=lambda e: e.change)
        what, (low, high) = ("clean", "robust")[place], best.bounds
        name = f'"{short_name(best.strategy)}"'
        finding = f"the largest gain in {what} accuracy is that of {name}, with"
        if low <= 0:
            finding = f"no strategy clearly raises {what} accuracy. The best is {name}, with"
        bounds = f"95% interval {format_points(low)} to {format_points(high)}"
        return f"Over {clients}, {finding} {format_points(best.change)} points ({bounds}).{doubt}"
    pooled = audit_headline(run.pooled)
    after = f"After {counted(len(run.rounds), 'round')}, over" if run.rounds else "Over"
    worst = " No client is clearly below the rest." * (len(run.clients) > 1)
    if run.worst:
        own = next(each for each in run.clients if each.id == run.worst[0])
        share = f"{percent(own.standing, own.samples)} of {counted(own.samples, 'image')}"
        worst = f' The worst client is "{short_name(own.id)}", with {share}.'
    return f"{after} {clients}: {pooled[0].lower()}{pooled[1:]}{worst}{doubt}"


def federation_page(run: Federation) -> str:
    pooled, listed = run.pooled, by_evidence(run.clients)
    listed.sort(key=lambda each: each.id not in run.worst)
    first, model = next(iter(pooled.results), None), pooled.model
    label = "Each client's share against its number of images"
    return render(
        "federation/page.html",
        run=run,
        brackets=brackets,
        headline=federation_headline(run),
        eps_meaning=first
        and first.eps
        and explain_eps(first.eps, first.norm, channels=model.channels, size=model.size),
        attacks=attack_names(run),
        floor=FLOOR,
        listed=listed[:_LISTED],
        places={each.id: place for place, each in enumerate(run.clients)},
        effects=[effect for each in run.strategies for effect in effects(run, each)],
        paired_interval=paired_interval,
        funnel=drawn(partial(_plot_clients, run), label),
        losses=run.rounds and drawn(partial(_plot_rounds, run), "The loss in each round"),
    )


def _plot_clients(run: Federation, axes: Axes, _: bool) -> None:
    from matplotlib.ticker import MaxNLocator

    share = sum(each.standing for each in run.clients) / run.pooled.samples
    largest = 1.08 * max(each.samples for each in run.clients)
    sizes = sorted({max(1, round(largest * (step / 60) ** 2)) for step in range(61)})
    low, high = zip(*(interval(share * size, size) or (0, 1) for size in sizes), strict=True)
    axes.fill_between(sizes, low, high, color=_BLUE, alpha=0.1, linewidth=0)
    axes.axhline(share, color=INK, linewidth=1)
    for is_worst, colour in ((False, _BLUE), (True, _RED)):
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
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set_xlabel("The client's test images")
    scale_as_shares(axes)


def _plot_rounds(run: Federation, axes: Axes, _: bool) -> None:
    from matplotlib.ticker import MaxNLocator

    numbers, losses = zip(*((each.number, each.loss) for each in run.rounds), strict=True)
    axes.plot(numbers, losses, color=_BLUE, marker="o" if len(numbers) < 30 else "", ms=4)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set_xlabel("Round")
    axes.grid(axis="y")
