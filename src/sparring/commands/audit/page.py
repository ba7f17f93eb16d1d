"""Choosing what an audit's page shows. The layout and the prose are in `page.html`."""

from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from sparring.commands.audit.proof_wording import brackets, smoothing_statement
from sparring.commands.audit.record import Audit
from sparring.commands.audit.wording import attacked_results, audit_headline, is_cut_short
from sparring.report.charts import Curve, accuracy_chart
from sparring.report.intervals import interval
from sparring.report.rendering import render
from sparring.report.schema import ClassTally, GalleryItem
from sparring.report.wording import explain_eps

CLASSES_SHOWN = 10
FEWEST_TO_RANK = 5  # images in a class; below this its figure is mostly chance


@dataclass(frozen=True)
class WeakestClasses:
    eps: float
    shown: list[tuple[ClassTally, int]]  # each with its images standing at `eps`
    ranked: int  # classes with enough images to rank; if 0, `shown` are some of the `fallen`
    fallen: int  # classes with no image standing


def audit_page(audit: Audit, gallery: Sequence[GalleryItem]) -> str:
    results = attacked_results(audit)
    eps = results[0].eps if results else audit.smallest and audit.smallest.median
    model, norm = audit.model, audit.settings.norm
    return render(
        "commands/audit/page.html",
        audit=audit,
        brackets=brackets,
        smoothing_statement=smoothing_statement,
        headline=audit_headline(audit),
        eps_meaning=eps and explain_eps(eps, norm, channels=model.channels, size=model.size),
        norm=norm,
        measure="accuracy" if audit.data.labelled else "agreement",
        results=results,
        cut_short=is_cut_short(audit),
        chart=_chart(audit),
        weakest=weakest_classes(audit),
        gallery=gallery,
    )


def weakest_classes(audit: Audit) -> WeakestClasses | None:
    """The classes that are most surely weak, at the eps that best tells classes apart."""
    tallies = [tally for tally in audit.classes if tally.samples]
    if len(tallies) < 2 or not audit.clean:
        return None
    if not attacked_results(audit) and not audit.data.labelled:
        return None  # every class agrees with itself
    position = min(
        range(len(audit.results)),
        key=lambda at: (
            audit.results[at].eps == 0,
            abs(audit.results[at].robust - audit.clean / 2),
        ),
        default=0,
    )
    result = audit.results[position] if audit.results else None
    if result and result.inconclusive > result.broken:
        return None  # it would show where the search stopped, not where the model is weak

    def standing(tally: ClassTally) -> int:
        return tally.robust[position] if result else tally.clean

    def weakness(tally: ClassTally) -> tuple[float, float]:
        # By the top of the interval: 0 of 50 is weaker than 0 of 5.
        _, high = interval(standing(tally), tally.samples) or (0.0, 1.0)
        return high, tally.clean / tally.samples

    rankable = [tally for tally in tallies if tally.samples >= FEWEST_TO_RANK]
    fallen = [tally for tally in tallies if standing(tally) == 0]
    ranked = len(rankable) if len(rankable) > 1 else 0
    chosen = sorted(rankable if ranked else fallen, key=weakness)[:CLASSES_SHOWN]
    chosen.sort(key=lambda tally: (standing(tally) / tally.samples, weakness(tally)[1]))
    return WeakestClasses(
        eps=result.eps if result else 0.0,
        shown=[(tally, standing(tally)) for tally in chosen],
        ranked=ranked,
        fallen=len(fallen),
    )


def _chart(audit: Audit) -> Markup | None:
    results = attacked_results(audit)
    steps = audit.smallest.curve if audit.smallest else []
    if not audit.clean or not (results or steps):
        return None
    curve = Curve(
        eps=[0.0, *(result.eps for result in results)],
        counts=[audit.clean, *(result.robust for result in results)],
        inconclusive=[0, *(result.inconclusive for result in results)],
        total=audit.samples,
        colour="#1f63c6",
        steps=steps,
        proved=[each.proved for each in brackets(audit)],
    )
    return accuracy_chart([curve], audit.settings.norm)
