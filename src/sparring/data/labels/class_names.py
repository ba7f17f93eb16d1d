"""A model's class names, from the lists and tables in which people keep them."""

import ast
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from sparring.core.errors import InputError, first_line
from sparring.core.preprocessing import Classes
from sparring.core.text import read_text
from sparring.data.labels.parsing import as_index, tidied
from sparring.data.tables.rows import COMMENTS, DELIMITERS, HEADER_ROWS, find_column, read_rows

_NAME_COLUMNS = ("name", "classname", "labelname", "displayname", "class", "label", "category")
_INDEX_COLUMNS = ("index", "idx", "classindex", "id", "classid", "labelid", "label", "class", "")
_LIST_KEYS = ("id2label", "classes", "class_names", "names", "labels", "label2id", "class_to_idx")
_LONGEST_NAME = 500

_Entry = tuple[int | None, str]  # a class's index, where the file gives one, and its text


def read_class_names(path: Path, *, fewest: int = 2) -> Classes:
    """Classes in the order of the model's outputs. The package's docstring lists the forms."""
    text = read_text(path).replace("\xa0", " ").strip()
    structured = path.suffix.lower() == ".json" or re.match(r"\{|\[\s*[\"'\[{]", text)
    entries = _from_structure(_parse(text, path), path) if structured else _from_table(text, path)
    if entries is None:
        entries = _from_lines(text)
    texts = _in_order(entries, path)
    if len(texts) < fewest or not all(texts):
        many = "two" if fewest > 1 else "one"
        raise InputError(
            f"{path} must name {many} or more classes, none blank. Give a name a line."
        )
    names, aliases = zip(*map(_name_and_aliases, texts), strict=True)
    return Classes(names, aliases if any(aliases) else ())


def listed_names(value: object, path: Path) -> tuple[str, ...]:
    """The names in a flat list, or in a dict by index, that was read from `path`."""
    items = value.values() if isinstance(value, dict) else value
    if not isinstance(items, Iterable) or not all(isinstance(it, str) and it for it in items):
        raise _not_names(path)
    if any(len(item) > _LONGEST_NAME for item in items):  # YAML can repeat one at no cost
        raise InputError(f"{path} has a name of over {_LONGEST_NAME} characters. Shorten it.")
    return tuple(map(tidied, _in_order(_from_structure(value, path), path)))


def _parse(text: str, path: Path) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as json_error:
        try:
            return ast.literal_eval(text)  # what printing a Python list or dict gives
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            raise InputError(
                f"{path} is not valid JSON ({first_line(json_error)}). "
                "Mend it, or give a text file with a name a line."
            ) from json_error


def _from_structure(value: object, path: Path) -> list[_Entry]:
    if isinstance(value, list | tuple):
        return [_from_item(item, path) for item in value]
    if isinstance(value, dict):
        for key in _LIST_KEYS:
            if isinstance(value.get(key), list | dict):
                return _from_structure(value[key], path)
        if all(as_index(str(key)) is not None for key in value):
            return [(as_index(str(key)), _from_item(item, path)[1]) for key, item in value.items()]
        if all(as_index(str(item)) is not None for item in value.values()):
            return [(as_index(str(item)), str(key).strip()) for key, item in value.items()]
        if all(re.fullmatch(r"n[0-9]{8}", str(key)) for key in value):
            return [(None, f"{key} {item}") for key, item in value.items()]
    raise _not_names(path)


def _from_item(item: object, path: Path) -> _Entry:
    if isinstance(item, str | int):
        return None, str(item).strip()
    if isinstance(item, list | tuple) and all(isinstance(part, str) for part in item):
        return None, ", ".join(item)  # synonyms, or Keras' ["n01440764", "tench"]
    if isinstance(item, dict):
        cells = [str(cell) for cell in item.values()]
        if columns := _columns([str(key) for key in item]):
            index, name = columns
            return None if index is None else as_index(cells[index]), cells[name].strip()
    raise _not_names(path)


def _not_names(path: Path) -> InputError:
    return InputError(
        f'{path} holds no class names. Give a list, ["cat", "dog"], or a dict, '
        '{"0": "cat", "1": "dog"}.'
    )


def _columns(header: Sequence[str]) -> tuple[int | None, int] | None:
    """The places of the index, if there is one, and of the name."""
    name = find_column(header, _NAME_COLUMNS)
    if name is None:
        return None
    others = ["name" if place == name else cell for place, cell in enumerate(header)]
    return find_column(others, _INDEX_COLUMNS), name


def _from_table(text: str, path: Path) -> list[_Entry] | None:
    """None if `text` has no header."""
    tables = []
    for delimiter in DELIMITERS:
        rows = [row for _, row in read_rows(text, delimiter, path)]
        for place, header in enumerate(rows[:HEADER_ROWS]):
            if columns := _columns(header):
                tables.append((header, columns, rows[:place], rows[place + 1 :]))
                break
    if not tables:
        return None
    header, (index, name), above, rows = max(tables, key=lambda table: len(table[0]))
    rows = [row + [""] * (len(header) - len(row)) for row in rows if row != header]
    if index is not None and rows and as_index(rows[0][index]) is not None:
        if unnumbered := [row for row in rows if as_index(row[index]) is None]:
            raise InputError(
                f"The row {unnumbered[0]!s:.200} of {path} has no index. Mend or delete it."
            )
        return [(as_index(row[index]), row[name]) for row in rows]
    # With no indices to tell them apart, a header looks like a class that is called 'label'.
    only_titles_above = all(re.search(r"[ :=]", row[0]) for row in above)
    if only_titles_above and path.suffix.lower() in (".csv", ".tsv"):
        return [(None, row[name] if len(header) > 1 else ", ".join(row)) for row in rows]
    return None


def _from_lines(text: str) -> list[_Entry]:
    # Long runs of blanks would make the patterns below take quadratic time.
    text = re.sub(r"[^\S\r\n]{40,}", lambda run: "\t" if "\t" in run[0] else " ", text)
    lines = [line.strip(" \t,;\ufeff\u200b\x1a") for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith(COMMENTS)]
    if len(lines) == 1:
        lines = re.split(r"\s*[,;\t]\s*", lines[0])
    for pattern in (
        r'"?(?P<index>[0-9]{1,9})"?\s*[,;:=|\t]\s*(?P<name>.+)',
        r'(?P<name>.+?)\s*[,;:=|\t]\s*"?(?P<index>[0-9]{1,9})"?',
    ):
        matches = [re.fullmatch(pattern, line) for line in lines]
        rows = list(itertools.dropwhile(lambda match: match is None, matches))  # below any title
        if len(rows) > max(1, len(lines) // 2) and all(rows):
            return [(int(row["index"]), _unquoted(row["name"])) for row in rows if row]
    # '0 cat' is an index and a name, but '30 km/h' is a name.
    matches = [re.fullmatch(r"([0-9]{1,9})\.?\s+(.+)", line) for line in lines]
    entries = [(int(match[1]), _unquoted(match[2])) for match in matches if match]
    if sorted(index for index, _ in entries) == list(range(len(lines))):
        return list(entries)
    return [(None, _unquoted(line)) for line in lines]


def _unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1].replace('""', '"').strip()
    return text


def _in_order(entries: list[_Entry], path: Path) -> list[str]:
    by_index = {index: text for index, text in entries if index is not None}
    if not by_index:
        return [text for _, text in entries]
    if missing := [index for index in range(len(entries)) if index not in by_index]:
        raise InputError(
            f"{path} has {len(entries)} classes, but none with the index {missing[0]}. "
            f"Number them from 0 to {len(entries) - 1}, as the model's outputs are."
        )
    return [by_index[index] for index in range(len(entries))]


def _name_and_aliases(text: str) -> tuple[str, tuple[str, ...]]:
    """'n01440764 tench, Tinca tinca' is shown as 'tench'. Any other text is kept whole."""
    match = re.fullmatch(r"(n[0-9]{8})[\s,;:]+(.+)", text)
    if match is None:
        return text, ()
    name, *synonyms = (part.strip() for part in _unquoted(match[2]).split(","))
    return name, (match[1], *synonyms)
