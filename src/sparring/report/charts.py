"""Accuracy against eps as inline SVG. Users' text never enters a chart: legends are HTML."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from sparring.report.drawing import AMBER, INK, drawn, scale_as_shares
from sparring.report.intervals import interval
from sparring.report.schema import Norm
from sparring.report.text import format_eps, percent
from sparring.report.wording import NORM_NAMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Curve:
    """One run: counts out of `total` at ascending eps, from the clean count at 0."""

    eps: Sequence[float]
    counts: Sequence[int]
    inconclusive: Sequence[int]
    total: int
    colour: str
    marker: str = "o"
    steps: Sequence[tuple[float, int]] = ()  # from the smallest perturbations
    proved: Sequence[int] = ()  # at each eps after 0, if proofs were tried

    def shares(self) -> tuple[list[float], list[float], list[float]]:
        """The counts as shares, with the low and the high ends of their intervals."""
        bounds = [interval(count, self.total) or (0.0, 1.0) for count in self.counts]
        shares = [count / self.total for count in self.counts]
        return shares, [low for low, _ in bounds], [high for _, high in bounds]


def accuracy_chart(curves: Sequence[Curve], norm: Norm) -> Markup:
    label = "The share of images that hold, against the size of the change"
    return drawn(lambda axes, is_wide: _plot(axes, curves, norm, is_wide=is_wide), label)


def _plot(axes: Axes, curves: Sequence[Curve], norm: Norm, *, is_wide: bool) -> None:
    if len(curves[0].eps) == 2 and not curves[0].steps:
        # One eps says nothing of the shape between it and 0, so no line may suggest one.
        _draw_bars(axes, curves, with_figures=is_wide and len(curves) <= 3)
        axes.set_xticks([0, 1], ["0 (no attack)", format_eps(curves[0].eps[1], norm)])
        axes.set_xlim(-0.6, 1.6)
    else:
        reach = max(_reach(curve) for curve in curves) or 1.0
        for curve in curves:
            _draw_curve(axes, curve, reach)
        ticks = _ticks(curves[0], norm, reach, most=9 if is_wide else 5)
        axes.set_xticks(ticks, [format_eps(eps, norm) for eps in ticks])
        axes.set_xlim(-0.04 * reach, 1.04 * reach)
    axes.set_xlabel(f"Size of the change (eps, {NORM_NAMES[norm]})")
    scale_as_shares(axes)


def _draw_bars(axes: Axes, curves: Sequence[Curve], *, with_figures: bool) -> None:
    pitch = min(0.45, 0.76 / len(curves))
    for position, curve in enumerate(curves):
        x = [group + (position - (len(curves) - 1) / 2) * pitch for group in (0, 1)]
        shares, lows, highs = curve.shares()
        unsettled = [count / curve.total for count in curve.inconclusive]
        axes.bar(x, shares, 0.92 * pitch, color=curve.colour, gid="bar")
        for count in curve.proved:
            axes.bar(x[1], count / curve.total, 0.92 * pitch, color=INK, alpha=0.55, gid="proved")
        axes.bar(x, unsettled, 0.92 * pitch, bottom=shares, color=AMBER, alpha=0.65)
        axes.vlines(x, lows, highs, color=INK, linewidth=1.3)
        for at, count, high, doubt in zip(x, curve.counts, highs, unsettled, strict=True):
            if with_figures and not doubt:  # over an amber bar, it would seem to include it
                figure = percent(count, curve.total)
                axes.text(at, high + 0.02, figure, ha="center", color=INK, fontweight="bold")


def _reach(curve: Curve) -> float:
    """The largest eps to show. A few very sturdy images must not squeeze the rest aside."""
    tail = [eps for eps, standing in curve.steps if standing <= 0.02 * curve.counts[0]]
    last_step = curve.steps[-1][0] if curve.steps else 0.0
    return max(curve.eps[-1], tail[0] if tail else last_step)


def _draw_curve(axes: Axes, curve: Curve, reach: float) -> None:
    shares, lows, highs = curve.shares()
    if curve.steps:
        steps = [(0.0, curve.counts[0]), *(step for step in curve.steps if step[0] <= reach)]
        x = [*(eps for eps, _ in steps), reach]
        y = [standing / curve.total for _, standing in [*steps, steps[-1]]]
        axes.step(x, y, where="post", color=curve.colour, linewidth=1.8, gid="steps")
        axes.fill_between(x, y, step="post", color=curve.colour, alpha=0.08, linewidth=0)
    else:
        axes.plot(curve.eps, shares, color=curve.colour, linewidth=2.2, gid="line")
        axes.fill_between(curve.eps, lows, highs, color=curve.colour, alpha=0.12, linewidth=0)
    if curve.proved:
        floor = [count / curve.total for count in (curve.counts[0], *curve.proved)]
        hollow: dict[str, Any] = {"marker": curve.marker, "ms": 5, "mfc": "white", "clip_on": False}
        axes.plot(curve.eps, floor, "--", color=curve.colour, lw=1.6, gid="proved", **hollow)
    for eps, share, unsettled in zip(curve.eps, shares, curve.inconclusive, strict=True):
        if unsettled:
            top = share + unsettled / curve.total
            axes.vlines(eps, share, top, color=AMBER, linewidth=8, alpha=0.65, zorder=1.5)
    axes.vlines(curve.eps, lows, highs, color=curve.colour, linewidth=1.3)
    axes.plot(
        curve.eps,
        shares,
        linestyle="none",
        marker=curve.marker,
        markersize=7,
        color=curve.colour,
        markeredgecolor="white",
        clip_on=False,
        zorder=4,
    )


def _ticks(curve: Curve, norm: Norm, reach: float, *, most: int) -> list[float]:
    """The audited eps, or round numbers under a step curve, less any that would collide."""
    from matplotlib.ticker import MaxNLocator

    candidates = list(curve.eps)
    if curve.steps:
        in_levels = norm == "linf" and (
            "/" in format_eps(curve.eps[-1], norm) or (not curve.eps[-1] and reach < 0.15)
        )
        unit = 255 if in_levels else 1
        locator = MaxNLocator(most - 1, steps=[1, 2, 5, 10], integer=unit > 1 or norm == "l0")
        candidates = [float(tick) / unit for tick in locator.tick_values(0, reach * unit)]
    ticks: list[float] = []
    for eps in reversed(candidates):
        is_clear = not ticks or ticks[-1] - eps >= reach / most
        if reach / most / 1.5 <= eps <= reach * 1.04 and is_clear:
            ticks.append(eps)
    return [0.0, *reversed(ticks)]
