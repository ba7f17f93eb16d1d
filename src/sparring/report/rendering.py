"""The Jinja environment of the pages. Every value is escaped, and made printable."""

from __future__ import annotations

import base64
import struct
from functools import cache
from typing import TYPE_CHECKING

from markupsafe import Markup

from sparring.report import text, wording
from sparring.report.intervals import interval

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: object) -> str:
    """`template` is a path within the package."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("sparring", ""),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_finalize,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        counted=text.counted,
        format_eps=text.format_eps,
        interval=interval,
        is_tiny=_is_tiny,
        norm_names=wording.NORM_NAMES,
        percent=text.percent,
        percent_of_one=text.percent_of_one,
    )
    environment.filters.update(
        duration=_duration,
        points=lambda share: text.format_points(share).replace("-", "\N{MINUS SIGN}"),
        precision=text.format_precision,
        short=text.short_name,
        thousands="{:,}".format,
    )
    return environment


def _finalize(value: object) -> object:
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return text.printable(str(value)) if is_plain_text else value


def _is_tiny(png: str) -> bool:
    """Whether a base64 PNG will be so enlarged that smoothing would blur it."""
    try:
        width, height = struct.unpack(">II", base64.b64decode(png[:32])[16:24])
    except (ValueError, struct.error):
        return False
    return bool(max(width, height) <= 96)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} seconds"
    return f"{seconds / 60:.1f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
