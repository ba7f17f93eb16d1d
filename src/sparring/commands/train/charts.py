"""A training run's curves as inline SVG. Networks' names stay out of them: headings are HTML."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from markupsafe import Markup

from sparring.commands.train.record import Training
from sparring.report.drawing import INK, MUTED, drawn, scale_as_shares
from sparring.report.intervals import interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CLEAN, ATTACKED, LOSS = "#0b7a5c", "#1f63c6", "#3d4759"

_LOSS_SIZES = {"small": (3.4, 2.1)}  # a loss takes a narrow column in either layout
_MOST_MARKERS = 30
_LARGEST_LOSS = 1e100  # near the end of the floats, Matplotlib's own sums overflow


def held_out_chart(training: Training) -> Markup | None:
    """Held-out accuracy at each check, with the kept one ringed."""
    if not (training.validation_samples and training.checks):
        return None
    label = "Accuracy on the held-out images, against the steps of training"
    return drawn(partial(_plot_held_out, training), label)


def loss_charts(training: Training) -> dict[str, Markup | None]:
    """A chart for each network, as their losses share no scale; None where none was finite."""
    names = dict.fromkeys(name for check in training.checks for name in check.losses)
    charts: dict[str, Markup | None] = {}
    for number, name in enumerate(names, 1):
        losses = [_drawable(check.losses.get(name)) for check in training.checks]
        plot = partial(_plot_loss, training, losses)
        label = f"The loss of network {number}, against the steps of training"
        charts[name] = None if all(map(math.isnan, losses)) else drawn(plot, label, _LOSS_SIZES)
    return charts


def _drawable(loss: float | None) -> float:
    return loss if loss is not None and abs(loss) < _LARGEST_LOSS else math.nan  # NaN is a gap


def _plot_held_out(training: Training, axes: Axes, is_wide: bool) -> None:
    scale_as_shares(axes)
    _scale_as_steps(axes, training, most=7 if is_wide else 5)
    if training.audit.detection:
        for field, colour, marker in (("ap50", CLEAN, "s"), ("ap50_attacked", ATTACKED, "o")):
            checks = [check for check in training.checks if getattr(check, field) is not None]
            scores = {check.step: getattr(check, field) for check in checks}
            _draw_line(axes, list(scores), list(scores.values()), colour, marker)
            _ring(axes, training.kept_step, scores)
        axes.yaxis.set_major_formatter("{x:g}")
        return
    total = training.validation_samples
    clean = {check.step: check.clean for check in training.checks}
    robust = {check.step: check.robust for check in training.checks if check.robust is not None}
    for counts, colour, marker in ((clean, CLEAN, "s"), (robust, ATTACKED, "o")):
        if not counts:
            continue
        steps, shares = list(counts), [count / total for count in counts.values()]
        bounds = [interval(count, total) or (0.0, 1.0) for count in counts.values()]
        lows, highs = zip(*bounds, strict=True)
        axes.fill_between(steps, lows, highs, color=colour, alpha=0.12, linewidth=0)
        _draw_line(axes, steps, shares, colour, marker)
        _ring(axes, training.kept_step, dict(zip(steps, shares, strict=True)))


def _ring(axes: Axes, step: int, values: dict[int, float]) -> None:
    if step in values:
        (ring,) = axes.plot(step, values[step], "o", ms=13, mfc="none", mec=INK, mew=1.6)
        ring.set(gid="kept", clip_on=False)


def _plot_loss(training: Training, losses: Sequence[float], axes: Axes, _: bool) -> None:
    _draw_line(axes, [check.step for check in training.checks], losses, LOSS, "o")
    if all(loss >= 0 or math.isnan(loss) for loss in losses):
        axes.set_ylim(0, 1.08 * max(loss for loss in losses if loss >= 0) or 1)
    axes.locator_params(axis="y", nbins=4)
    axes.grid(axis="y")
    _scale_as_steps(axes, training, most=5)


def _draw_line(
    axes: Axes, steps: Sequence[int], values: Sequence[float], colour: str, marker: str
) -> None:
    size = 6 if len(steps) <= _MOST_MARKERS else 0
    axes.plot(
        steps, values, color=colour, lw=2.2, marker=marker, ms=size, mec="white", clip_on=False
    )


def _scale_as_steps(axes: Axes, training: Training, *, most: int) -> None:
    from matplotlib.ticker import MaxNLocator

    reach = max(training.steps, 1)
    axes.axvline(training.kept_step, color=MUTED, linewidth=1, linestyle=(0, (2, 3)), zorder=1)
    axes.set_xlim(-0.04 * reach, 1.04 * reach)
    axes.xaxis.set_major_locator(MaxNLocator(most, steps=[1, 2, 5, 10], integer=True))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel("Steps of training")
