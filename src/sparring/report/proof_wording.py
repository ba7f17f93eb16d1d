"""What proofs and smoothing showed, in words for the terminal and the page."""

from sparring.report.schema import Audit, Result
from sparring.report.text import format_eps, percent


def ceiling_of(result: Result) -> int:
    """The most images that can be robust: all that no attack broke."""
    return result.robust + result.inconclusive


def bracket_lines(audit: Audit) -> list[str]:
    """For each eps at which proofs were tried, where the true figure lies."""
    measure = "accuracy" if audit.data.labelled else "agreement"
    lines = []
    for result in audit.results:
        if result.eps and result.certified is not None:
            most = min(ceiling_of(result), audit.clean)
            low, high = (percent(count, audit.samples) for count in (result.certified, most))
            span = f"between {low} (proved) and {high} (not broken)"
            if result.certified == most:
                span = f"exactly {low}: every image is decided"
            size = format_eps(result.eps, result.norm)
            lines.append(f"At {size}, robust {measure} on these images is {span}.")
    return lines


def smoothing_statement(audit: Audit) -> str:
    """Whom the certificates of smoothing are about, and how sure they are."""
    settings = audit.settings
    return (
        "These figures are for the smoothed classifier, and not for the model itself. It gives the "
        f"model's commonest answer under Gaussian noise of sigma {settings.smooth:g}. Each "
        f"certificate rests on {settings.smooth_draws:,} draws, and is wrong with a chance of at "
        f"most {settings.smooth_risk:g}."
    )
