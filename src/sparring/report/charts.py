"""The charts of all pages, as inline SVG. Users' text never enters one: legends are HTML."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from markupsafe import Markup

from sparring.options.search import Norm
from sparring.report.drawing import (
    AMBER,
    BLUE,
    INK,
    MUTED,
    SIZES,
    Scale,
    drawn,
    scale_x_as_counts,
    scale_y,
)
from sparring.report.intervals import interval
from sparring.report.text import format_eps, percent
from sparring.report.wording import NORM_NAMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MARKERS = 30
_LARGEST = 1e100  # near the end of the floats, Matplotlib's own sums overflow


class Point(NamedTuple):
    x: float
    y: float  # NaN is a gap
    low: float  # the ends of its 95% interval; NaN where it has none
    high: float
    text: str
    doubt: float = 0.0  # the share that is inconclusive
    proved: float = math.nan


def share_at(x: float, count: int, total: int, doubt: int = 0, proved: int | None = None) -> Point:
    if not (bounds := interval(count, total)):
        return value_at(x, None)
    floor = math.nan if proved is None else proved / total
    return Point(x, count / total, *bounds, percent(count, total), doubt / total, floor)


def value_at(x: float, value: float | None, text: str = "") -> Point:
    y = value if value is not None and abs(value) < _LARGEST else math.nan
    return Point(x, y, math.nan, math.nan, text)


@dataclass(frozen=True)
class Series:
    points: Sequence[Point]  # by ascending x
    colour: str = BLUE
    marker: str = "o"
    steps: Sequence[tuple[float, float]] = ()  # a finer curve, from the smallest perturbations
    ringed: float | None = None  # the x of a point to single out


def eps_chart(series: Sequence[Series], norm: Norm, scale: Scale = "share") -> Markup:
    """Each series starts with no attack, at 0."""

    def plot(axes: Axes, is_wide: bool) -> None:
        first = series[0]
        if len(first.points) == 2 and not first.steps:
            # One eps says nothing of the shape between it and 0, so no line may suggest one.
            labels = ["0 (no attack)", format_eps(first.points[1].x, norm)]
            _draw_bars(axes, series, labels, is_wide)
        else:
            reach = max(map(_reach, series)) or 1.0
            for curve in series:
                _draw_curve(axes, curve, reach)
            ticks = _ticks(first, norm, reach, most=9 if is_wide else 5)
            axes.set_xticks(ticks, [format_eps(eps, norm) for eps in ticks])
            axes.set_xlim(-0.04 * reach, 1.04 * reach)
        axes.set_xlabel(f"Size of the change (eps, {NORM_NAMES[norm]})")
        scale_y(axes, scale)

    return drawn(plot, "How well the model holds, against the size of the change")


def bar_chart(series: Sequence[Series], labels: Sequence[str], x_title: str, label: str) -> Markup:
    """Shares, in a group for each label."""

    def plot(axes: Axes, is_wide: bool) -> None:
        _draw_bars(axes, series, labels, is_wide)
        axes.set_xlabel(x_title)
        scale_y(axes, "share")

    return drawn(plot, label)


def progress_chart(
    series: Sequence[Series],
    x_title: str,
    label: str,
    scale: Scale,
    *,
    mark: float | None = None,
    sizes: Mapping[str, tuple[float, float]] = SIZES,
) -> Markup:
    """Against a count of work, with a dotted line at `mark`."""

    def plot(axes: Axes, is_wide: bool) -> None:
        for curve in (each for each in series if each.points):
            x, y = _draw_line(axes, curve)
            if len(x) <= _MOST_MARKERS:
                _draw_markers(axes, curve)
            if curve.ringed in x:
                ring: dict[str, Any] = {"ms": 13, "mfc": "none", "mec": INK, "mew": 1.6}
                at = x.index(curve.ringed)
                axes.plot(x[at], y[at], "o", gid="kept", clip_on=False, **ring)
        scale_y(axes, scale)
        if mark is not None:
            axes.axvline(mark, color=MUTED, linewidth=1, linestyle=(0, (2, 3)), zorder=1)
        scale_x_as_counts(axes, x_title, 7 if is_wide else 5)

    return drawn(plot, label, sizes)


def _draw_bars(axes: Axes, series: Sequence[Series], labels: Sequence[str], is_wide: bool) -> None:
    pitch = min(0.45, 0.76 / len(series))
    with_figures = len(series) * len(labels) <= (8 if is_wide else 4)
    for position, curve in enumerate(series):
        for group, point in enumerate(curve.points):
            x, width = group + (position - (len(series) - 1) / 2) * pitch, 0.92 * pitch
            if math.isnan(point.y):
                continue
            axes.bar(x, point.y, width, color=curve.colour, gid="bar")
            if not math.isnan(point.proved):
                axes.bar(x, point.proved, width, color=INK, alpha=0.55, gid="proved")
            axes.vlines(x, point.low, point.high, color=INK, linewidth=1.3)
            if point.doubt:  # and no figure, which would seem to include it
                axes.bar(x, point.doubt, width, bottom=point.y, color=AMBER, alpha=0.65)
            elif with_figures:
                style: dict[str, Any] = {"ha": "center", "color": INK, "fontweight": "bold"}
                top = x, max(point.y, point.high)
                axes.annotate(point.text, top, (0, 4), textcoords="offset points", **style)
    every = -(-len(labels) // (10 if is_wide else 5))
    axes.set_xticks(range(0, len(labels), every), labels[::every])
    spare = 0.9 if len(labels) == 1 else 0.6
    axes.set_xlim(-spare, len(labels) - 1 + spare)


def _reach(curve: Series) -> float:
    """The largest eps to show. A few very sturdy images must not squeeze the rest aside."""
    tail = [eps for eps, standing in curve.steps if standing <= 0.02 * curve.points[0].y]
    last_step = curve.steps[-1][0] if curve.steps else 0.0
    return max(curve.points[-1].x, tail[0] if tail else last_step)


def _draw_curve(axes: Axes, curve: Series, reach: float) -> None:
    eps, shares, lows, highs, _, _, proved = zip(*curve.points, strict=True)
    if curve.steps:
        steps = [(0.0, shares[0]), *(step for step in curve.steps if step[0] <= reach)]
        x, y = zip(*steps, (reach, steps[-1][1]), strict=True)
        axes.step(x, y, where="post", color=curve.colour, linewidth=1.8, gid="steps")
        axes.fill_between(x, y, step="post", color=curve.colour, alpha=0.08, linewidth=0)
    else:
        _draw_line(axes, curve)
    if not math.isnan(proved[-1]):
        hollow: dict[str, Any] = {"marker": curve.marker, "ms": 5, "mfc": "white", "clip_on": False}
        floor = shares[0], *proved[1:]
        axes.plot(eps, floor, "--", color=curve.colour, lw=1.6, gid="proved", **hollow)
    for point in (each for each in curve.points if each.doubt):
        top = point.y + point.doubt
        axes.vlines(point.x, point.y, top, color=AMBER, linewidth=8, alpha=0.65, zorder=1.5)
    axes.vlines(eps, lows, highs, color=curve.colour, linewidth=1.3)
    _draw_markers(axes, curve)


def _draw_line(axes: Axes, curve: Series) -> tuple[Sequence[float], Sequence[float]]:
    x, y, lows, highs, *_ = zip(*curve.points, strict=True)
    axes.plot(x, y, color=curve.colour, linewidth=2.2, gid="line", clip_on=False)
    axes.fill_between(x, lows, highs, color=curve.colour, alpha=0.12, linewidth=0)
    return x, y


def _draw_markers(axes: Axes, curve: Series) -> None:
    x, y, *_ = zip(*curve.points, strict=True)
    axes.plot(x, y, curve.marker, ms=7, color=curve.colour, mec="white", clip_on=False, zorder=4)


def _ticks(curve: Series, norm: Norm, reach: float, *, most: int) -> list[float]:
    """The audited eps, or round numbers under a step curve, less any that would collide."""
    from matplotlib.ticker import MaxNLocator

    candidates = [point.x for point in curve.points]
    if curve.steps:
        last = candidates[-1]
        in_levels = norm == "linf" and ("/" in format_eps(last, norm) if last else reach < 0.15)
        unit = 255 if in_levels else 1
        locator = MaxNLocator(most - 1, steps=[1, 2, 5, 10], integer=unit > 1 or norm == "l0")
        candidates = [float(tick) / unit for tick in locator.tick_values(0, reach * unit)]
    ticks: list[float] = []
    for eps in reversed(candidates):
        is_clear = not ticks or ticks[-1] - eps >= reach / most
        if reach / most / 1.5 <= eps <= reach * 1.04 and is_clear:
            ticks.append(eps)
    return [0.0, *reversed(ticks)]
