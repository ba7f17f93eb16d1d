"""Taking absolute paths out of a report, as they give away who ran it and where.

A path becomes relative to the working folder where that names no folder outside it. Any other
becomes its last name.
"""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

# Where a path may begin: /, ../, C:\, C:/, \\host or file:///, and not within a word or a URL.
_START = re.compile(
    r"""(?:^|(?<=[\s'"`(\[=,:]))(?:(?:file://)?/(?![/\s])|(?:\.\.[/\\])+|[A-Za-z]:[/\\]+|\\\\+)"""
    r"|^//(?=\w)"
)
_FOLDER = re.compile(r"""([^/\\\n]+)[/\\]+(?![/\\\s'"]|$)""")
_PROSE = re.compile(r"""[:.,;'"] |[\s,:='"(]$""")  # which ends a path, in what seems a folder
_HOMES = ("home", "Users")
_NOT_PATHS = ("--target", "--image-column", "--label-column")


def without_paths(text: str, *, is_prose: bool = False) -> str:
    """In prose, `/a/b` is left unless `/a` is a folder here: it may be the name of a class."""
    pieces, at = [], 0
    while start := _START.search(text, at):
        shown, end = _shortened(text, start, is_prose)
        pieces += [text[at : start.start()], shown]
        at = end
    return "".join(pieces) + text[at:]


def scrubbed_fields(record: BaseModel) -> dict[str, Any]:
    """New values for those of the record's fields that hold a path, at any depth."""
    fields = {name: _scrubbed(record, name, value) for name, value in vars(record).items()}
    return {name: value for name, value in fields.items() if value is not vars(record)[name]}


def _scrubbed(owner: BaseModel, field: str, value: Any) -> Any:
    """`value` itself, if it holds no path."""
    new = value
    if isinstance(value, str):
        new = _text(type(owner).__name__, field, value)
        return value if new == value else new
    if isinstance(value, list):
        new = [_scrubbed(owner, field, each) for each in value]
        return value if all(a is b for a, b in zip(new, value, strict=True)) else new
    if isinstance(value, BaseModel) and (changes := scrubbed_fields(value)):
        new = value.model_copy(update=changes)
    elif _START.match(getattr(value, "image", "")) if is_dataclass(value) else False:
        new = replace(value, image=without_paths(value.image))
    return new


def _text(owner: str, field: str, text: str) -> str:
    if field == "command":
        return _command(text)
    if field in ("message", "description"):
        return without_paths(text, is_prose=True)
    is_setting = owner.endswith("Settings") and field != "target_name"
    if is_setting or field in ("reason", "image") or (field == "name" and owner.endswith("Facts")):
        return without_paths(text)
    return text


def _command(line: str) -> str:
    try:
        words = shlex.split(line)
    except ValueError:
        return without_paths(line)
    pairs = zip(["", *words], words, strict=False)
    short = [word if flag in _NOT_PATHS else without_paths(word) for flag, word in pairs]
    return line if short == words else shlex.join(short)


def _shortened(text: str, start: re.Match[str], is_prose: bool) -> tuple[str, int]:
    """What stands for the folders of the path that begins at `start`, and where they end."""
    begin, end = start.start() + len("file://") * start[0].startswith("file:"), start.end()
    is_windows = "\\" in start[0] or start[0][1:2] == ":"
    is_quoted = text[begin - 1 : begin] in ("'", '"')
    folders: list[str] = []
    while folder := _FOLDER.match(text, end):
        may_have_spaces = is_windows or is_quoted or not is_prose
        seems_one = not _PROSE.search(folder[1]) and (may_have_spaces or " " not in folder[1])
        if not (seems_one or os.path.isdir(text[begin : folder.end()])):  # noqa: PTH112
            break
        folders.append(folder[1])
        end = folder.end()

    home, here = _home(), Path("/")
    with suppress(OSError):  # it may have been removed
        here = Path.cwd()
    if start[0].startswith(".."):
        is_safe = {home.name, *_HOMES}.isdisjoint(folders)
        return text[begin:end] if is_safe else "", end
    for place, shown in ((here, "."), (home, "~")):
        whole = re.compile(re.escape(str(place)) + r"""[/\\]?(?=$|['",:)]|\.?\s|\.$)""")
        if place.name and (named := whole.match(text, begin)) and named.end() > end:
            return shown, named.end()
    if is_prose and not is_windows:
        top = folders[0] if folders else None
        if top is None or not (top in _HOMES or os.path.isdir(f"/{top}")):  # noqa: PTH112
            return start[0], start.end()
    parent = Path(os.path.normpath(text[begin:end]))
    passes_home = parent.is_relative_to(home) and not here.is_relative_to(home)
    if here.name and parent.is_relative_to(here) and not passes_home:
        return "".join(f"{part}/" for part in parent.relative_to(here).parts), end
    return "../" * (here.parents.index(parent) + 1 if parent in here.parents[:-1] else 0), end


def _home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 - Path raises where there is none
