"""What proofs and smoothing showed, in words for the terminal and the page."""

from typing import NamedTuple

from sparring.commands.audit.record import Audit
from sparring.report.tables import Table, share_cells
from sparring.report.text import format_eps, percent


class Bracket(NamedTuple):
    """The images that are right with no attack, at one eps."""

    eps: float
    proved: int
    undecided: int
    broken: int
    inconclusive: int  # of `undecided`


def brackets(audit: Audit) -> list[Bracket]:
    """For each eps at which proofs were tried."""
    return [
        Bracket(
            eps=result.eps,
            proved=result.certified,
            undecided=audit.clean - result.broken - result.certified,
            broken=result.broken,
            inconclusive=audit.clean - result.broken - result.robust,
        )
        for result in audit.results
        if result.eps and result.certified is not None
    ]


def bracket_lines(audit: Audit) -> list[str]:
    """Where the true figure lies, as far as attacks and proofs can say."""
    measure = audit.presentation.measure
    lines = []
    for each in brackets(audit):
        low, high = (percent(each.proved + more, audit.samples) for more in (0, each.undecided))
        span = f"exactly {low}: every image is decided"
        if each.undecided:
            span = f"between {low} (proved) and {high} (not broken): {each.undecided:,} undecided"
        size = format_eps(each.eps, audit.settings.norm)
        lines.append(f"At {size}, robust {measure} on these images is {span}.")
    return lines


def proof_clause(audit: Audit) -> str:
    """Ends a headline, with the smallest eps. It is empty if no proofs were tried."""
    if (found := brackets(audit)) and (found[0].proved or found[0].undecided):
        where = f" at {format_eps(found[0].eps, audit.settings.norm)}" * (len(found) > 1)
        if not found[0].proved:
            return f"; none could be proved to hold{where}"
        return f"; {percent(found[0].proved, audit.samples)} are proved to hold{where}"
    if not (audit.smoothed and audit.smoothed.radii):
        return ""
    share = percent(audit.smoothed.certified[0], audit.samples)
    radius = format_eps(audit.smoothed.radii[0], "l2")
    return f"; a smoothed version is certified on {share} within an L2 distance of {radius}"


def smoothing_table(audit: Audit) -> Table:
    """Its lead says whom the certificates are about, and how sure they are."""
    if not (smoothed := audit.smoothed):
        return Table()
    settings = audit.settings
    table = Table(
        "Smoothed classifier",
        "Certificates for the smoothed classifier",
        "These figures are for the smoothed classifier, and not for the model itself. It gives the "
        f"model's commonest answer under Gaussian noise of sigma {settings.smooth:g}. Each "
        f"certificate rests on {settings.smooth_draws:,} draws, and is wrong with a chance of at "
        f"most {settings.smooth_risk:g}. These draws can show no radius over "
        f"{smoothed.largest_radius:.3g}.",
    )
    lines = [("Abstains", smoothed.abstained, "inconclusive"), ("Right", smoothed.correct, "clean")]
    for radius, count in zip(smoothed.radii, smoothed.certified, strict=True):
        lines.append((f"Certified at L2 {format_eps(radius, 'l2')}", count, "proved"))
    for title, count, style in lines:
        table.add(title, share_cells(count, audit.samples), (style, count / (audit.samples or 1)))
    return table
