"""A detector's findings in words, and its audit's page. The layout is in `templates/`."""

from collections.abc import Sequence

from sparring.commands.audit.record import Audit
from sparring.commands.audit.wording import attacked_results, doubts_about
from sparring.report.rendering import render
from sparring.report.schema import GalleryItem
from sparring.report.text import counted, format_eps, format_precision, percent, short_name
from sparring.report.wording import allowance, explain_eps
from sparring.tasks.detection.record import BoxScores, Detection

_AIMS = {
    "any": "make it lose an object",
    "vanish": "make an object vanish",
    "relabel": "change an object's class",
    "move": "move an object's box",
    "appear": "make a false box appear",
}


def aim_in_words(detection: Detection, target_name: str | None) -> str:
    """Completes "the attacker tries to ..."."""
    aim = _AIMS[detection.goal or "any"]
    joint = "to" if detection.goal == "relabel" else "as"
    return aim if target_name is None else f'{aim} {joint} "{short_name(target_name)}"'


def attacked_scores(audit: Audit) -> list[tuple[str, BoxScores]]:
    """Each eps above 0, as it is written, with the detector's scores there."""
    assert audit.detection is not None
    pairs = zip(audit.results, audit.detection.attacked, strict=True)
    return [(format_eps(each.eps, each.norm), scores) for each, scores in pairs if each.eps]


def under_attack(audit: Audit) -> str:
    """Follows the figure with no attack; empty if there was no attack."""
    assert audit.detection is not None
    pairs = zip(audit.results, audit.detection.attacked, strict=True)
    result, scores = next(((each, own) for each, own in pairs if each.eps), (None, None))
    if result is None or scores is None:
        return ""
    may = allowance(result.eps, result.norm)
    if audit.detection.goal not in (None, "any"):
        may += f" and only tries to {aim_in_words(audit.detection, audit.settings.target_name)}"
    return f", and {format_precision(scores.ap50)} when an attacker may {may}"


def with_doubts(audit: Audit, sentence: str, subject: str = "This audit") -> str:
    if doubts := doubts_about(audit):
        return f"{subject} is incomplete ({'; '.join(doubts)}): {sentence}."
    return f"{sentence[0].upper()}{sentence[1:]}."


def detection_headline(audit: Audit) -> str:
    assert audit.detection is not None
    images, clean = counted(audit.samples, "image"), audit.detection.clean
    if not audit.detection.objects:
        held = percent(min(each.robust for each in audit.results), audit.samples)
        return with_doubts(audit, f"there are no objects in {images}; {held} stayed free of boxes")
    against = "" if audit.data.labelled else ", against its own boxes,"
    sentence = f"on {images} the detector's AP50{against} is {format_precision(clean.ap50)}"
    sentence += under_attack(audit)
    # AP ranks boxes, so it does not notice when all of them sink below the threshold together.
    for _, scores in attacked_scores(audit)[:1]:
        sentence += f"; the objects that it finds go from {clean.found:,} to {scores.found:,}"
    if audit.detection.goal != "any" and (results := attacked_results(audit)):
        sentence += f", and the attack succeeds in {counted(results[0].broken, 'image')}"
    return with_doubts(audit, sentence)


def detection_page(audit: Audit, gallery: Sequence[GalleryItem]) -> str:
    assert audit.detection is not None
    model, norm = audit.model, audit.settings.norm
    results = [each for each in audit.results if each.eps]
    eps = results[0].eps if results else 0
    return render(
        "commands/audit/detection.html",
        audit=audit,
        detection=audit.detection,
        headline=detection_headline(audit),
        eps_meaning=eps and explain_eps(eps, norm, channels=model.channels, size=model.size),
        norm=norm,
        results=results,
        views=[(f"Eps {name}", scores) for name, scores in attacked_scores(audit)],
        aim=aim_in_words(audit.detection, audit.settings.target_name),
        gallery=gallery,
    )
