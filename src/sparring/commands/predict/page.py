"""A prediction's finding and its page. The layout is in `page.html`."""

import heapq
from collections.abc import Sequence

from sparring.commands.predict.record import Answer, AnswerTally, Drawn, Prediction
from sparring.report.rendering import render
from sparring.report.text import counted, format_precision, percent, short_name

CLASSES_SHOWN = 20
IMAGES_SHOWN = 10


def commonest_answers(prediction: Prediction, most: int) -> list[AnswerTally]:
    tallies = [] if prediction.detection else prediction.classes
    return heapq.nlargest(most, tallies, key=lambda tally: tally.predicted)


def prediction_headline(prediction: Prediction) -> str:
    total, unanswered = prediction.samples, prediction.unanswered
    if unanswered == total:
        return f"The model gave no answer for any of {counted(total, 'image')}."
    silent = f", and gives no answer for {unanswered:,}" if unanswered else ""
    if detection := prediction.detection:
        images, found = counted(total, "image"), detection.clean.found
        if not prediction.data.labelled:
            return f"The detector finds {counted(found, 'object')} in {images}{silent}."
        return (
            f"With no attack, the detector's AP50 is {format_precision(detection.clean.ap50)} on "
            f"{images}, in which it finds {found:,} of {counted(detection.objects, 'object')}"
            f"{silent}."
        )
    if prediction.clean is not None:
        share = percent(prediction.clean, total)
        return f"With no attack, the model gets {share} of {counted(total, 'image')} right{silent}."
    (top,) = commonest_answers(prediction, 1)
    return (
        f"Of {counted(total, 'unlabelled image')}, the model takes {percent(top.predicted, total)} "
        f'for "{short_name(top.name)}", its commonest answer{silent}.'
    )


def prediction_page(
    prediction: Prediction, rows: Sequence[Answer], gallery: Sequence[Drawn]
) -> str:
    answered = [row for row in rows if row.prediction is not None and not prediction.detection]
    if prediction.clean is None:
        notable = heapq.nsmallest(IMAGES_SHOWN, answered, key=_confidence)
    else:
        mistakes = (row for row in answered if not row.is_right)
        notable = heapq.nlargest(IMAGES_SHOWN, mistakes, key=_confidence)
    return render(
        "commands/predict/page.html",
        prediction=prediction,
        headline=prediction_headline(prediction),
        tallies=commonest_answers(prediction, CLASSES_SHOWN),
        notable=notable,
        gallery=gallery,
    )


def _confidence(row: Answer) -> float:
    return row.confidence or 0.0
