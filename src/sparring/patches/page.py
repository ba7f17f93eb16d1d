"""A patch run's finding and its page. The layout is in `page.html`."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

from markupsafe import Markup

from sparring.patches.groups import group_tables, worst_group
from sparring.patches.record import ENOUGH, Patching, PatchResult
from sparring.report.charts import Series, bar_chart, progress_chart, share_at, value_at
from sparring.report.drawing import BLUE, GREEN, GREY, RED, SLATE, Scale
from sparring.report.tables import Cell, Table, share_cells
from sparring.report.text import counted, percent, percent_of_area, short_name
from sparring.report.wording import input_and_cost

_COLOURS = (RED, BLUE, GREEN, "#7a4fb5", "#b87400", SLATE)  # from the largest area down
_SMALL = {"small": (4.4, 2.6)}


def headline(run: Patching) -> str:
    return f"{_finding(run)} {worst_group(run)}".rstrip()


def _finding(run: Patching) -> str:
    result = run.results[-1]
    if not result.samples:
        return "No test image could be counted, so nothing was measured."
    share = f"{percent(result.success, result.samples)} of"
    effect = f"fools the model on {share} {counted(result.samples, 'image')} that it gets right"
    if aim := run.presentation.aim(run.target_name):
        effect = f"can {aim} in {share} {counted(result.samples, 'image')}"
    elif run.target_name is not None:
        images = counted(result.samples, "image")
        effect = f'makes the model say "{short_name(run.target_name)}" for {share} {images}'
    doubt = " It has not converged, so a better one may exist." * (result.converged is False)
    if not doubt and not result.failure and result.got_through < ENOUGH * result.samples:
        doubt = " A better patch may exist."  # a level curve may still be a poor local optimum
    if result.undetected is not None:
        unseen = percent(result.undetected, result.samples)
        doubt = f" It also gets past the alarm on {unseen} of the images.{doubt}"
    finding = (
        f"A patch over {percent_of_area(result.area)} of the image {effect}, against "
        f"{percent(result.control, result.samples)} for a random patch.{doubt}"
    )
    if run.on_name is not None and (objects := run.detection):
        whole = f'each "{short_name(run.on_name)}"'
        finding = (
            f"With a patch over {percent_of_area(result.area)} of {whole}, the detector finds "
            f"{objects.attacked[-1].found:,} of them, against {objects.control[-1].found:,} with a "
            f"random patch and {objects.clean.found:,} with none.{doubt}"
        )
    if not (failed := [percent_of_area(each.area) for each in run.results if each.failure]):
        return finding
    where = f" at {' and '.join(failed)} of the {run.settings.whole}" * (len(run.results) > 1)
    subject = "search" if run.data else "patch"
    verdict = f"The {subject} failed{where}, which does not show that the model is robust."
    return f"{verdict} {finding}" if result.failure else f"{finding} {verdict}"


def failure_notes(
    results: Sequence[PatchResult], names: Sequence[str], whole: str
) -> list[tuple[str, str]]:
    """A warning for each area and each of the named models against which the patch failed."""
    notes = []
    for result in results:
        subject, mend = "search", "Try a larger --budget or --area, or another --loss or --seed."
        if result.converged is None:
            subject, mend = "saved patch", "Drop --patch to train one against it."
        for name, score in zip(names, (result, *result.others), strict=True):
            if score.failure:
                against = f" against {short_name(name)}" * (len(names) > 1)
                message = (
                    f"The {subject} failed{against}: over {percent_of_area(result.area)} of the "
                    f"{whole}, the patch {score.failure}. That does not show that the model is "
                    f"robust. {mend}"
                )
                notes.append(("search-failed", message))
    return notes


def values(run: Patching) -> dict[str, object]:
    results = run.results
    colours = dict(zip((each.area for each in reversed(results)), cycle(_COLOURS)))
    bars = [
        Series([share_at(each.area, each.success, each.samples) for each in results], RED),
        Series([share_at(each.area, each.control, each.samples) for each in results], GREY),
    ]
    labels = [percent_of_area(each.area) for each in results]
    label = "The share of images fooled by the patch and by a random one, against its area"
    return {
        "area_chart": bar_chart(
            bars, labels, f"The patch's share of the {run.settings.whole}", label
        ),
        "area_key": {"The patch": RED, "A random patch, in the same places": GREY},
        "successes": _successes(run),
        "alarms": _alarms(run),
        "groups": list(group_tables(run)),
        "training_charts": _training_charts(results, colours),
        "colours": colours,
    }


def summary(run: Patching) -> Iterator[Table | str]:
    task, views = run.presentation, run.views()
    yield from (_successes(run), task.table(views), task.damage(views), _alarms(run))
    yield from group_tables(run)
    yield from input_and_cost(run.model, run.cost)
    yield "Success is a lower bound: a better patch can only fool more."


def _successes(run: Patching) -> Table:
    table = Table("Area and model" if run.others else "Area")
    for result in run.results:
        for model, own in zip((run.model, *run.others), (result, *result.others), strict=True):
            cells = share_cells(own.success, own.samples, "Fooled")
            cells["Random patch"] = percent(own.control, own.samples)
            if run.target is not None and run.presentation.has_classes:
                cells["No patch"] = percent(own.unpatched, own.samples)
            if run.data:
                word = "Failed" if own.failure else "Yes" if result.converged else "No"
                cells["Converged"] = Cell(word, "doubt" * (word != "Yes"))
            name = short_name(model.name) * bool(run.others)
            table.add(Cell(percent_of_area(result.area), note=name), cells)
    return table


def _alarms(run: Patching) -> Table:
    table = Table("Area")
    for each in run.results if run.alarm else ():
        shares = {"Fooled": each.success, "Detected": each.detected or 0}
        cells = {name: percent(count, each.samples) for name, count in shares.items()}
        unseen = share_cells(each.got_through, each.samples, "Fooled but undetected")
        table.add(percent_of_area(each.area), cells | unseen)
    return table


def _training_charts(
    results: Sequence[PatchResult], colours: Mapping[float, str]
) -> dict[str, Markup]:
    """By heading. The lead goes on moving where the share is stuck at none or all."""
    shares, leads = [], []
    for result in results:
        checks = [each for each in result.checks if each.samples and not each.trial]
        colour = colours[result.area]
        shares.append(
            Series([value_at(c.gradients, c.success / c.samples) for c in checks], colour)
        )
        leads.append(Series([value_at(c.gradients, c.lead) for c in checks], colour))
    if not any(series.points for series in shares):
        return {}
    charts: dict[str, tuple[list[Series], Scale]] = {
        "Share fooled": (shares, "share"),
        "Mean lead of the wrong answer": (leads, "free"),
    }
    return {
        title: progress_chart(
            series, "Image gradients", f"{title} in training", scale, sizes=_SMALL
        )
        for title, (series, scale) in charts.items()
    }
