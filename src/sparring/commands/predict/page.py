"""A prediction's finding, its page and its tables. The layout is in `page.html`."""

import heapq
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from sparring.commands.predict.record import Answer, Prediction
from sparring.report.tables import Table
from sparring.report.text import counted, percent, percent_of_one, short_name

if TYPE_CHECKING:
    from sparring.commands.predict.report import PredictionReport

_CLASSES_ON_PAGE, _CLASSES_IN_TERMINAL, _IMAGES_SHOWN = 20, 10, 10


def headline(run: Prediction) -> str:
    task, images = run.presentation, counted(run.samples, "image")
    if run.unanswered == run.samples:
        return f"The model gave no answer for any of {images}."
    silent = f", and gives no answer for {run.unanswered:,}" if run.unanswered else ""
    found = task.found()
    if lead := task.lead(run.metrics):
        score = f"the {task.noun}'s {lead.title} is {lead.text(run.metrics)} on {images}"
        return f"With no attack, {score}{found and f', in which it finds {found}'}{silent}."
    if found:
        return f"The {task.noun} finds {found} in {images}{silent}."
    if run.clean is not None:
        share = percent(run.clean, run.samples)
        return f"With no attack, the model gets {share} of {images} right{silent}."
    images = counted(run.samples, "unlabelled image")
    if not task.has_classes:
        return f"The model was run on {images}{silent}."
    top = max(run.classes, key=lambda tally: tally.predicted)
    return (
        f"Of {images}, the model takes {percent(top.predicted, run.samples)} "
        f'for "{short_name(top.name)}", its commonest answer{silent}.'
    )


def values(run: "PredictionReport") -> dict[str, object]:
    return {
        "metrics": _metrics(run),
        "answers": _answers(run, _CLASSES_ON_PAGE),
        "notable": _notable(run, run.rows),
    }


def summary(run: Prediction) -> Iterator[Table | str]:
    yield from (_metrics(run), _answers(run, _CLASSES_IN_TERMINAL))


def _metrics(run: Prediction) -> Table:
    return run.presentation.table(run.views()) if run.data.labelled else Table()


def _answers(run: Prediction, most: int) -> Table:
    table, rest = Table("Answer"), run.answered
    tallies = run.classes if run.presentation.has_classes else []
    for tally in heapq.nlargest(most, tallies, key=lambda tally: tally.predicted):
        cells = {"Images": f"{tally.predicted:,}", "Share": percent(tally.predicted, run.samples)}
        if tally.samples is not None:
            cells["Labelled"] = f"{tally.samples:,}"
            cells["Accuracy"] = percent(tally.clean or 0, tally.samples)
        table.add(short_name(tally.name, 80), cells, ("robust", tally.predicted / run.samples))
        rest -= tally.predicted
    if table and rest:
        table.add("All others", {"Images": f"{rest:,}", "Share": percent(rest, run.samples)})
    return table


def _notable(run: Prediction, rows: Sequence[Answer]) -> Table:
    labelled = run.clean is not None
    table = Table(
        "Image",
        "Its most confident mistakes" if labelled else "Its least confident answers",
        "Confidence is the model's own score for its answer, not the chance that it is right.",
        wraps=True,
    )
    doubtful = (row for row in rows if row.prediction is not None and not row.is_right)
    choose = heapq.nlargest if labelled else heapq.nsmallest
    count = _IMAGES_SHOWN * run.presentation.has_classes
    for row in choose(count, doubtful, key=lambda row: row.confidence or 0):
        cells = {"Label": short_name(row.label_name)} if labelled else {}
        cells["Answer"] = short_name(row.prediction_name)
        cells["Confidence"] = percent_of_one(row.confidence or 0)
        table.add(short_name(row.image, 64) or f"Image {row.index}", cells)
    return table
