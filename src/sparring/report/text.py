"""Numbers and users' names as text, the same in the terminal and on the page."""

import math
import re
from decimal import Decimal

from sparring.report.intervals import interval

# Control characters, halves of surrogate pairs, and marks that reorder the text around them.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    r"""`text` with what could disturb a terminal or a page spelt out, as in `\x1b`."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def short_name(name: str, limit: int = 48) -> str:
    """A name that fits in a sentence. Both ends stay, as paths differ at the end."""
    name = printable(name)
    if len(name) <= limit:
        return name
    return f"{name[: limit // 2 - 3]}...{name[-(limit // 2) :]}"


def share_of(count: float | None, total: int) -> float | None:
    return count / total if total and count is not None else None


def percent(count: int, total: int) -> str:
    """A share to one decimal, or to more where it would pass for none or all."""
    if total == 0:
        return "n/a"
    if count in (0, total):
        return "100%" if count else "0%"
    return percent_of_one(count / total)


def percent_of_one(share: float) -> str:
    """`percent` for a share that is not a ratio of counts, such as the end of an interval."""
    if share in (0, 1):
        return "100%" if share else "0%"
    decimals = 1
    while round(100 * share, decimals) in (0, 100) and decimals < 12:
        decimals += 1
    return f"{100 * share:.{decimals}f}%"


def percent_of_area(area: float) -> str:
    """A share that the user chose, with no more digits than it has: 0.025 is "2.5%"."""
    return f"{100 * area:.4g}%"


def format_interval(count: int, total: int) -> str:
    return " to ".join(map(percent_of_one, interval(count, total) or ())) or "n/a"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.{int(seconds < 10)}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_points(difference: float) -> str:
    """A difference of shares in percentage points, with its sign: 0.125 is "+12.5"."""
    if difference == 0:
        return "0"
    return ("+" if difference > 0 else "-") + percent_of_one(abs(difference)).removesuffix("%")


def format_eps(eps: float, norm: str) -> str:
    """An eps as people write it: "8/255" or "0.5/255" for Linf, else a short decimal."""
    if not math.isfinite(eps):
        return str(eps)
    # 0.2 is also 51/255, but whoever audits at 0.1, 0.2 and 0.3 did not mean that.
    is_short = math.isclose(eps, round(eps, 3), rel_tol=1e-6)
    levels = round(eps * 255 * 20) / 20  # quarters and tenths
    if norm == "linf" and not is_short and math.isclose(eps * 255, levels, rel_tol=1e-6):
        return f"{levels:g}/255"
    return f"{eps:.0f}" if eps >= 1000 else format(Decimal(f"{eps:.4g}"), "f")


def capitalised(text: str) -> str:
    """To begin a sentence. A first word with capitals of its own, such as mIoU, stays as it is."""
    first = text.partition(" ")[0]
    return text if first != first.lower() else text[:1].upper() + text[1:]


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """A count with its noun: "1 image", "1,200 images"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
