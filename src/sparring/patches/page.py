"""A patch run's finding and its page. The layout is in `page.html`."""

import base64
from collections.abc import Mapping, Sequence

from sparring.commands.audit.detection_page import aim_in_words
from sparring.patches.charts import CONTROL, PATCH, area_chart, colours, training_charts
from sparring.patches.record import PatchExample, Patching, PatchResult
from sparring.report.rendering import render
from sparring.report.text import counted, percent, percent_of_area, short_name
from sparring.tasks.detection.record import BoxScores


def patch_headline(run: Patching) -> str:
    result = run.results[-1]
    if not result.samples:
        return "No test image could be counted, so nothing was measured."
    share = f"{percent(result.success, result.samples)} of"
    effect = f"fools the model on {share} {counted(result.samples, 'image')} that it gets right"
    if run.detection:
        aim = aim_in_words(run.detection, run.target_name)
        effect = f"can {aim} in {share} {counted(result.samples, 'image')}"
    elif run.target_name is not None:
        images = counted(result.samples, "image")
        effect = f'makes the model say "{short_name(run.target_name)}" for {share} {images}'
    doubt = " It has not converged, so a better one may exist." * (result.converged is False)
    if result.undetected is not None:
        unseen = percent(result.undetected, result.samples)
        doubt = f" It also gets past the alarm on {unseen} of the images.{doubt}"
    finding = (
        f"A patch over {percent_of_area(result.area)} of the image {effect}, against "
        f"{percent(result.control, result.samples)} for a random patch.{doubt}"
    )
    if not (failed := [percent_of_area(each.area) for each in run.results if each.failure]):
        return finding
    where = f" at {' and '.join(failed)} of the image" * (len(run.results) > 1)
    subject = "search" if run.data else "patch"
    verdict = f"The {subject} failed{where}, which does not show that the model is robust."
    return f"{verdict} {finding}" if result.failure else f"{finding} {verdict}"


def failure_notes(results: Sequence[PatchResult], names: Sequence[str]) -> list[tuple[str, str]]:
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
                    f"image, the patch {score.failure}. That does not show that the model is "
                    f"robust. {mend}"
                )
                notes.append(("search-failed", message))
    return notes


def patch_page(run: Patching, patches: Mapping[str, bytes], gallery: Sequence[PatchExample]) -> str:
    return render(
        "patches/page.html",
        run=run,
        headline=patch_headline(run),
        pictures={name: base64.b64encode(png).decode() for name, png in patches.items()},
        gallery=gallery,
        area_chart=area_chart(run.results),
        area_key={"The patch": PATCH, "A random patch, in the same places": CONTROL},
        training_charts=training_charts(run.results),
        colours=colours(run.results),
        area=percent_of_area,
        aim=run.detection and aim_in_words(run.detection, run.target_name),
        views=patched_scores(run),
    )


def patched_scores(run: Patching) -> list[tuple[str, BoxScores]]:
    """A detector's scores under each patch, and under random pixels in its place."""
    if run.detection is None:
        return []
    pairs = zip(run.results, run.detection.attacked, run.detection.control, strict=True)
    return [
        (f"{kind}, {percent_of_area(result.area)}", scores)
        for result, *both in pairs
        for kind, scores in zip(("Patch", "Random patch"), both, strict=True)
    ]
