"""The Jinja environment of the pages. Every value is escaped, and made printable."""

from __future__ import annotations

import base64
import struct
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from markupsafe import Markup

from sparring.report import text, wording
from sparring.report.stages import stage_title

if TYPE_CHECKING:
    from jinja2 import Environment


def render(module: str, values: Mapping[str, object]) -> str:
    """Fill the template that has the module's name, and lies beside it."""
    path = module.removeprefix("sparring.").replace(".", "/")
    return _environment().get_template(f"{path}.html").render(values)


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
        area=text.percent_of_area,
        bounds=text.format_interval,
        counted=text.counted,
        explain_eps=wording.explain_eps,
        format_eps=text.format_eps,
        is_tiny=_is_tiny,
        norm_names=wording.NORM_NAMES,
        percent=text.percent,
        percent_of_one=text.percent_of_one,
    )
    environment.filters.update(
        base64=lambda content: base64.b64encode(content).decode(),
        duration=text.format_duration,
        points=lambda share: text.format_points(share).replace("-", "\N{MINUS SIGN}"),
        short=text.short_name,
        stage_title=stage_title,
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
