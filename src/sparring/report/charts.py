"""Accuracy against eps as inline SVG. Users' text never enters a chart: legends are HTML."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from sparring.report.intervals import interval
from sparring.report.schema import Norm
from sparring.report.text import format_eps
from sparring.report.wording import NORM_NAMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MUTED, GRID, AMBER = "#566175", "#e4e8ef", "#e8a317"

# Inches. A chart is drawn once for each layout, so that its text is legible in both.
SIZES = {"wide": (6.3, 3.7), "narrow": (3.4, 2.9)}

_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "font.size": 9.5,
    "axes.edgecolor": "#aab3c2",
    "axes.labelcolor": MUTED,
    "axes.labelpad": 8,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "grid.color": GRID,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "ytick.major.size": 0,
    "ytick.major.pad": 7,
}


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


def accuracy_chart(curves: Sequence[Curve], norm: Norm) -> Markup:
    """Both layouts of the chart; the page's style sheet shows one."""
    import matplotlib.style
    from matplotlib.figure import Figure

    drawings = []
    for layout, size in SIZES.items():
        # The salt keeps ids apart between the drawings, and the same from run to run.
        # The context sets the caller's own Matplotlib style aside, and puts it back.
        with matplotlib.style.context(["default", {**_STYLE, "svg.hashsalt": layout}]):
            figure = Figure(figsize=size, layout="constrained")
            axes = figure.add_subplot()
            reach = max(_reach(curve) for curve in curves) or 1.0
            for curve in curves:
                _draw(axes, curve, reach)
            _label(axes, curves[0], norm, reach, most_ticks=9 if layout == "wide" else 5)
            file = io.StringIO()
            figure.savefig(file, format="svg", transparent=True)
        drawings.append(_inline(file.getvalue(), layout))
    return Markup("".join(drawings))


def _reach(curve: Curve) -> float:
    """The largest eps to show. A few very sturdy images must not squeeze the rest aside."""
    tail = [eps for eps, standing in curve.steps if standing <= 0.02 * curve.counts[0]]
    last_step = curve.steps[-1][0] if curve.steps else 0.0
    return max(curve.eps[-1], tail[0] if tail else last_step)


def _draw(axes: Axes, curve: Curve, reach: float) -> None:
    shares = [count / curve.total for count in curve.counts]
    bounds = [interval(count, curve.total) or (0.0, 1.0) for count in curve.counts]
    lows, highs = zip(*bounds, strict=True)
    if curve.steps:
        steps = [(0.0, curve.counts[0]), *(step for step in curve.steps if step[0] <= reach)]
        x = [*(eps for eps, _ in steps), reach]
        y = [standing / curve.total for _, standing in [*steps, steps[-1]]]
        axes.step(x, y, where="post", color=curve.colour, linewidth=1.8, gid="steps")
        axes.fill_between(x, y, step="post", color=curve.colour, alpha=0.08, linewidth=0)
    elif len(curve.eps) > 2:  # one eps says nothing of the shape between it and 0
        axes.plot(curve.eps, shares, color=curve.colour, linewidth=2.2, gid="line")
        axes.fill_between(curve.eps, lows, highs, color=curve.colour, alpha=0.12, linewidth=0)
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


def _label(axes: Axes, curve: Curve, norm: Norm, reach: float, *, most_ticks: int) -> None:
    from matplotlib.ticker import MaxNLocator

    candidates = list(curve.eps)
    if curve.steps:
        in_levels = norm == "linf" and (
            "/" in format_eps(curve.eps[-1], norm) or (not curve.eps[-1] and reach < 0.15)
        )
        unit = 255 if in_levels else 1
        locator = MaxNLocator(most_ticks - 1, steps=[1, 2, 5, 10], integer=unit > 1 or norm == "l0")
        candidates = [float(tick) / unit for tick in locator.tick_values(0, reach * unit)]
    ticks: list[float] = []
    for eps in reversed(candidates):
        is_clear = not ticks or ticks[-1] - eps >= reach / most_ticks
        if reach / most_ticks / 1.5 <= eps <= reach * 1.04 and is_clear:
            ticks.append(eps)
    ticks.append(0.0)

    margin = 0.3 if len(curve.eps) == 2 and not curve.steps else 0.04
    axes.set_xlim(-margin * reach, (1 + margin) * reach)
    axes.set_xticks(ticks, [format_eps(eps, norm) for eps in ticks])
    axes.set_xlabel(f"Size of the change (eps, {NORM_NAMES[norm]})")
    axes.set_ylim(0, 1.02)
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0%", "25%", "50%", "75%", "100%"])
    axes.grid(axis="y")


def _inline(svg: str, layout: str) -> str:
    """Strip a stand-alone SVG of what would clash or leak inside a page."""
    view_box = re.findall(r'viewBox="[^"]*"', svg)[0]
    body = svg[svg.index(">", svg.index("<svg")) + 1 :]
    body = re.sub(r"<(metadata|style)\b.*?</\1>", "", body, flags=re.DOTALL)
    body = body.replace("<g id=", "<g class=")
    label = "The share of images that hold, against the size of the change"
    return f'<svg class="{layout}" role="img" aria-label="{label}" {view_box}>{body}'
