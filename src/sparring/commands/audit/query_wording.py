"""What an audit by queries alone found: the share broken against the queries spent."""

from markupsafe import Markup

from sparring.commands.audit.record import Audit
from sparring.report.charts import Series, progress_chart, share_at
from sparring.report.drawing import BLUE, MUTED
from sparring.report.schema import Result
from sparring.report.tables import Table
from sparring.report.text import counted, percent
from sparring.report.wording import allowance, attack_name

MEANING = (
    "An unbroken image shows only that this attack found no way with this many queries. It does "
    "not show that there is none: more queries, a similar model or the model's own weights may "
    "break it. So it counts as inconclusive, and never as robust."
)


def queried_results(audit: Audit) -> list[Result]:
    return [result for result in audit.results if result.eps and result.broken_within]


def query_clause(audit: Audit) -> str:
    """The headline's start, or nothing if the audit had gradients."""
    for result in queried_results(audit):
        queries, broken = (result.broken_within or [])[-1]
        left = audit.clean - broken
        which = "that the model gets right" if audit.data.labelled else "with no labels"
        only = audit.presentation.restriction(audit.settings.target_name)
        return (
            f"with {counted(queries, 'query', 'queries')} for each image, an attacker who may "
            f"{allowance(result.eps, result.norm)}{only} breaks {percent(broken, audit.clean)} of "
            f"the {counted(audit.clean, 'image')} {which}"
            + f" (the other {left:,} {'are' if left > 1 else 'is'} inconclusive)"
            * bool(left)
        )
    return ""


def query_table(audit: Audit) -> Table:
    table = Table("Queries for each image", "Images broken, against the queries spent", MEANING)
    results = queried_results(audit)
    for steps in zip(*(result.broken_within or () for result in results), strict=True):
        cells = {
            f"Broken at {attack_name(result.eps, result.norm)}": (
                f"{broken:,} of {audit.clean:,} ({percent(broken, audit.clean)})"
            )
            for result, (_, broken) in zip(results, steps, strict=True)
        }
        table.add(f"{steps[0][0]:,}", cells)
    return table


def query_chart(audit: Audit) -> Markup | None:
    """At the smallest eps, and at the largest in grey."""
    results = queried_results(audit)
    series = [
        Series([share_at(*step, audit.clean) for step in result.broken_within or ()], colour)
        for result, colour in zip(results[:1] + results[1:][-1:], (BLUE, MUTED), strict=False)
    ]
    label = "The share of images broken, against the queries spent on each"
    return progress_chart(series, "Queries for each image", label, "share") if series else None
