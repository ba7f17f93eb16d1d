"""A patch run's charts as inline SVG: success against area, and against training."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from markupsafe import Markup

from sparring.patches.record import PatchResult
from sparring.report.drawing import INK, drawn, scale_as_shares
from sparring.report.intervals import interval
from sparring.report.text import percent, percent_of_area

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PATCH, CONTROL = "#bd3520", "#8792a5"
_COLOURS = (PATCH, "#1f63c6", "#0b7a5c", "#7a4fb5", "#b87400", "#3d4759")
_SMALL = {"small": (4.4, 2.6)}


def colours(results: Sequence[PatchResult]) -> list[str]:
    """One for each result, from the largest area down."""
    return list(itertools.islice(itertools.cycle(_COLOURS), len(results)))[::-1]


def area_chart(results: Sequence[PatchResult]) -> Markup:
    label = "The share of images fooled by the patch and by a random one, against its area"
    return drawn(partial(_plot_areas, results), label)


def training_charts(results: Sequence[PatchResult]) -> dict[str, Markup]:
    """By heading. The lead goes on moving where the share is stuck at none or all."""
    if not any(check.samples for result in results for check in result.checks):
        return {}
    return {
        title: drawn(partial(_plot_training, results, leads), f"{title}, against training", _SMALL)
        for title, leads in (("Share fooled", False), ("Mean lead of the wrong answer", True))
    }


def _plot_areas(results: Sequence[PatchResult], axes: Axes, is_wide: bool) -> None:
    for place, result in enumerate(results):
        bars = ((-0.19, result.success, PATCH), (0.19, result.control, CONTROL))
        for offset, count, colour in bars:
            if bounds := interval(count, result.samples):
                axes.bar(place + offset, count / result.samples, 0.35, color=colour)
                axes.vlines(place + offset, *bounds, color=INK, linewidth=1.3)
                if len(results) <= (4 if is_wide else 2):
                    figure = percent(count, result.samples)
                    axes.text(place + offset, bounds[1] + 0.02, figure, ha="center", color=INK)
    every = -(-len(results) // (10 if is_wide else 5))
    labels = [percent_of_area(result.area) for result in results[::every]]
    axes.set_xticks(range(0, len(results), every), labels)
    spare = 0.9 if len(results) == 1 else 0.6
    axes.set_xlim(-spare, len(results) - 1 + spare)
    axes.set_xlabel("The patch's share of the image")
    scale_as_shares(axes)


def _plot_training(results: Sequence[PatchResult], leads: bool, axes: Axes, _: bool) -> None:
    from matplotlib.ticker import MaxNLocator

    for result, colour in zip(results, colours(results), strict=True):
        checks = [check for check in result.checks if check.samples and check.lead is not None]
        values = [(c.lead or 0) if leads else c.success / c.samples for c in checks]
        spent = [check.gradients for check in checks]
        axes.plot(spent, values, color=colour, lw=2, marker="o", ms=5, mec="white", clip_on=False)
    if leads:
        axes.axhline(0, color=CONTROL, linewidth=1)
        axes.grid(axis="y")
    else:
        scale_as_shares(axes)
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel("Image gradients")
