"""The run folder's files, every stored field, and a policy's keys, from the records."""

import dataclasses
import inspect
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from scripts.reference.markdown import comments, details, in_code, sentence, table
from scripts.reference.schema import KINDS
from sparring.commands.compare.record import PairedRow
from sparring.commands.predict.record import Answer
from sparring.loading.saved.model_json import Description
from sparring.options.declaring import Options
from sparring.patches.record import PatchRow
from sparring.report import names
from sparring.report.policy import Rule
from sparring.report.record import Of, Per
from sparring.report.schema import Row
from sparring.tasks.detection.record import Box

_PLAIN = {int: "integer", float: "number", str: "text", bool: "boolean", NoneType: "null"}


def blocks():
    yield from ("# Reports and run folders", "## Files")
    files = [(f"`{vars(names)[name]}`", _note(text)) for name, text in comments(names).items()]
    yield table(("File", "What it holds"), files)
    yield details("report.folder")
    yield "No report holds an absolute path. " + details("report.paths")
    yield from ("## CSV files", details("report.rows"))
    for row in (Row, PairedRow, Answer, Box, PatchRow):
        yield from _record(row, [])
    yield "## report.json"
    yield "Counts are integers. [The JSON Schema](../report.schema.json) covers every `kind`."
    yield table(("`kind`", "Record"), [(f"`{k}`", _type(each, [])) for k, each in KINDS.items()])
    met = list(dict.fromkeys(KINDS.values()))
    for record in met:  # which grows by those that each one holds
        yield from _record(record, met)
    yield "## model.json"
    for record in (met := [Description]):
        yield from _record(record, met)


def policies():
    yield from ("# Policy rules", "These are the keys of a `[[rule]]`.")
    yield _fields(Rule, []).replace(" or null", "")  # a key is left out instead
    yield details("report.judging")


def _record(record, met):
    yield f"### {_title(record, met)}"
    # A dataclass makes one up from its signature.
    if record.__doc__ and not record.__doc__.startswith(f"{record.__name__}("):
        yield inspect.cleandoc(record.__doc__)
    if issubclass(record, Options):
        yield f"It stores these [options](commands.md): {in_code(record.offered())}."
    yield _fields(record, met)


def _title(record, met):
    """Its name, after that of its package if an earlier record has taken it."""
    first = next((each for each in met if each.__name__ == record.__name__), record)
    return record.__module__.split(".")[1].title() * (first is not record) + record.__name__


def _fields(record, met):
    if issubclass(record, BaseModel):
        skipped = record.offered() if issubclass(record, Options) else ()
        hints = {n: it.annotation for n, it in record.model_fields.items() if n not in skipped}
    else:
        known = get_type_hints(record)
        hints = {field.name: known[field.name] for field in dataclasses.fields(record)}
    notes = comments(record)
    rows = [
        (f"`{name}`", _type(hint, met), _note(notes.get(name) or _rules(record, name)))
        for name, hint in hints.items()
    ]
    return table(("Field", "Type", "Notes"), rows) if rows else ""


def _note(comment):
    text = comment.replace("None", "null")
    return sentence(text[:1].upper() + text[1:])


def _rules(record, name):
    """What the rules by which a field's counts are checked say of it."""
    rules = record.model_fields[name].metadata if issubclass(record, BaseModel) else ()
    each = any(isinstance(rule, Per) and rule.name == "levels" for rule in rules)
    wholes = [rule.name for rule in rules if isinstance(rule, Of)]
    return ", ".join([*["for each eps or area"] * each, *(f"out of `{it}`" for it in wholes)])


def _type(hint, met):
    """In words. The records that it names are added to `met`."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _type(parts[0], met)
    if origin is Literal:
        return in_code(parts)
    if origin in (Union, UnionType):
        return " or ".join(_type(part, met) for part in parts)
    if origin is dict:
        return f"{_type(parts[1], met)} by name"
    if origin in (list, tuple):
        inner = [_type(part, met) for part in parts if part is not ...]
        return f"list of {inner[0]}" if len(inner) == 1 else f"({', '.join(inner)})"
    if inspect.isclass(hint) and (issubclass(hint, BaseModel) or dataclasses.is_dataclass(hint)):
        met += [hint] * (hint not in met)
        return f"[{_title(hint, met)}](#{_title(hint, met).lower()})"
    return _PLAIN.get(hint, "any")
