"""What an audit's page and the terminal show. The layout and the prose are in `page.html`."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from sparring.commands.audit.figures import figures_of
from sparring.commands.audit.groups import group_tables, worst_group
from sparring.commands.audit.proof_wording import bracket_lines, brackets, smoothing_table
from sparring.commands.audit.query_wording import query_chart, query_table
from sparring.commands.audit.record import Audit
from sparring.commands.audit.scope import tested, untested
from sparring.commands.audit.wording import attacked_results, audit_headline, is_cut_short
from sparring.report.charts import Series, eps_chart, share_at
from sparring.report.intervals import interval
from sparring.report.judging import MEAN
from sparring.report.schema import ClassTally
from sparring.report.stages import stage_title
from sparring.report.tables import Table, share_cells
from sparring.report.text import capitalised, format_eps
from sparring.report.wording import attack_name, input_and_cost
from sparring.tasks.presentation import View

UPPER_BOUND = "Attacks give an upper bound: a stronger one can only find more."
CLASSES_SHOWN = 10
FEWEST_TO_RANK = 5  # images in a class; below this its figure is mostly chance


def headline(audit: Audit) -> str:
    return f"{audit_headline(audit)} {worst_group(audit)}".rstrip()


@dataclass(frozen=True)
class WeakestClasses:
    eps: float
    shown: list[tuple[ClassTally, int]]  # each with its images standing at `eps`
    ranked: int  # classes with enough images to rank; if 0, `shown` are some of the `fallen`
    fallen: int  # classes with no image standing


def values(audit: Audit) -> dict[str, object]:
    results = attacked_results(audit)
    return {
        "eps": results[0].eps if results else audit.smallest and audit.smallest.median,
        "results": results,
        "proofs": brackets(audit),
        "smoothing": smoothing_table(audit),
        "mean": _mean_under_corruptions(audit),
        "corrupted": _corruption_metrics(audit),
        "cut_short": is_cut_short(audit),
        "chart": _chart(audit),
        "tested": list(tested(audit)),
        "untested": list(untested(audit)),
        "groups": list(group_tables(audit)),
        "queried": query_table(audit),
        "query_chart": query_chart(audit),
        "weakest": weakest_classes(audit),
    }


def summary(audit: Audit) -> Iterator[Table | str]:
    task, table, smoothing = audit.presentation, Table(), smoothing_table(audit)
    if queried := query_table(audit):
        yield from (queried, queried.lead)
    yield from (task.table(audit.views()), task.damage(audit.views()), _corruption_metrics(audit))

    def add(title: str, count: int, **more: str) -> None:
        measure = task.measure.capitalize()
        table.add(title, share_cells(count, audit.samples, share=measure) | more)

    add("No attack", audit.clean)
    for each in attacked_results(audit):
        add(attack_name(each.eps, each.norm), each.robust, Inconclusive=f"{each.inconclusive:,}")
        if each.certified is not None:
            add("  of which proved", each.certified)
    if audit.pose:
        add("Worst pose", audit.pose.robust)
    for tally in audit.corruptions or ():
        add(f"Strongest {tally.name.replace('_', ' ')}", tally.correct[-1])
    yield from (table, task.rule)
    yield _mean_under_corruptions(audit)
    yield from group_tables(audit)
    if audit.smallest and audit.smallest.median is not None:
        median = format_eps(audit.smallest.median, audit.settings.norm)
        yield f"Median smallest perturbation: {median}"
    yield from (smoothing, smoothing.lead)
    if wins := [f"{stage_title(a.name).lower()} {a.broken:,}" for a in audit.attacks if a.broken]:
        yield f"Broken by: {', '.join(wins)}"
    yield from input_and_cost(audit.model, audit.cost)
    if audit.results or audit.smallest or audit.pose:
        yield from bracket_lines(audit) or [UPPER_BOUND]


def _mean_under_corruptions(audit: Audit) -> str:
    figures = figures_of(audit.as_group(), audit.presentation)
    means = [each for each in figures if each.under.get("corruption") == MEAN]
    return " ".join(
        f"{capitalised(each.title)}: {each.text(each.value)}."
        for each in means
        if each.value is not None
    )


def _corruption_metrics(audit: Audit) -> Table:
    tallies = audit.corruptions or ()
    views = [View(f"Strongest {each.name}", own) for each in tallies for own in each.metrics[-1:]]
    return audit.presentation.table(views, own=False)


def weakest_classes(audit: Audit) -> WeakestClasses | None:
    """The classes that are most surely weak, at the eps that best tells classes apart."""
    tallies = [tally for tally in audit.classes if tally.samples]
    if len(tallies) < 2 or not (audit.clean and audit.presentation.has_classes):
        return None
    if not attacked_results(audit) and not audit.data.labelled:
        return None  # every class agrees with itself
    gaps = [(each.eps == 0, abs(each.robust - audit.clean / 2)) for each in audit.results]
    position = gaps.index(min(gaps)) if gaps else 0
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
    results, total, norm = attacked_results(audit), audit.samples, audit.settings.norm
    if results and (lead := audit.presentation.lead(audit.metrics)):
        points = [lead.point(view.size, view.metrics) for view in audit.views()]
        return eps_chart([Series(points)], norm, lead.scale)
    steps = audit.smallest.curve if audit.smallest else []
    if not audit.clean or not (results or steps):
        return None
    points = [share_at(0.0, audit.clean, total)]
    points += [share_at(r.eps, r.robust, total, r.inconclusive, r.certified) for r in results]
    return eps_chart([Series(points, steps=[(eps, count / total) for eps, count in steps])], norm)
