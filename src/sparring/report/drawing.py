"""From Matplotlib axes to inline SVG, in the look that all the charts share."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INK, MUTED, GRID, AMBER = "#172033", "#566175", "#e4e8ef", "#e8a317"
BLUE, RED, GREEN, GREY, SLATE = "#1f63c6", "#bd3520", "#0b7a5c", "#8792a5", "#3d4759"

# A percentage, a number from 0 to 1, or any number.
Scale = Literal["share", "unit", "free"]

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


def drawn(
    plot: Callable[[Axes, bool], None],
    label: str,
    sizes: Mapping[str, tuple[float, float]] = SIZES,
) -> Markup:
    """Each layout of a chart; the style sheet shows one. `plot` is told whether it is wide."""
    import matplotlib.style
    from matplotlib.figure import Figure

    drawings = []
    for layout, size in sizes.items():
        # The salt keeps ids apart between the drawings, and the same from run to run.
        # The context sets the caller's own Matplotlib style aside, and puts it back.
        with matplotlib.style.context(["default", {**_STYLE, "svg.hashsalt": layout + label}]):
            figure = Figure(figsize=size, layout="constrained")
            plot(figure.add_subplot(), layout == "wide")
            file = io.StringIO()
            figure.savefig(file, format="svg", transparent=True)
        drawings.append(_inline(file.getvalue(), layout, label))
    return Markup("".join(drawings))


def scale_y(axes: Axes, scale: Scale) -> None:
    """Call it once all is drawn."""
    axes.grid(axis="y")
    if scale != "free":
        ticks = [0, 0.25, 0.5, 0.75, 1]
        axes.set_ylim(0, 1.02)
        axes.set_yticks(ticks, [f"{y:.0%}" if scale == "share" else f"{y:g}" for y in ticks])
        return
    axes.locator_params(axis="y", nbins=4)
    if axes.dataLim.ymin >= 0:
        axes.set_ylim(0, 1.08 * axes.dataLim.ymax if 0 < axes.dataLim.ymax < math.inf else 1)
    else:
        axes.axhline(0, color=GREY, linewidth=1)


def scale_x_as_counts(axes: Axes, title: str, most: int) -> None:
    from matplotlib.ticker import MaxNLocator

    axes.xaxis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel(title)


def _inline(svg: str, layout: str, label: str) -> str:
    """Strip a stand-alone SVG of what would clash or leak inside a page."""
    view_box = re.findall(r'viewBox="[^"]*"', svg)[0]
    body = svg[svg.index(">", svg.index("<svg")) + 1 :]
    body = re.sub(r"<(metadata|style)\b.*?</\1>", "", body, flags=re.DOTALL)
    body = body.replace("<g id=", "<g class=")
    return f'<svg class="{layout}" role="img" aria-label="{label}" {view_box}>{body}'
