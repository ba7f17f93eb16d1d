"""Lists of classes, as people keep them: each a name, perhaps with a number or a colour."""

import ast
import itertools
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from sparring.core.errors import InputError, first_line
from sparring.core.preprocessing import Classes
from sparring.core.text import read_text
from sparring.data.labels.columns import column_key, find_column
from sparring.data.labels.parsing import as_index, tidied
from sparring.data.text_files import COMMENTS, DELIMITERS, HEADER_ROWS, UNSEEN, read_rows

_NAME_COLUMNS = ("name", "classname", "labelname", "displayname", "class", "label", "category")
_NUMBER_COLUMNS = ("index", "idx", "classindex", "id", "classid", "labelid", "label", "class", "")
_LIST_KEYS = ("id2label", "classes", "class_names", "names", "labels", "label2id", "class_to_idx")
_LONGEST_NAME = 500
_NUMBER = r"\d{1,9}(?:\.\d+)?(?:[eE]\+\d+)?"  # as spreadsheets write whole numbers
_GAP = r"""["']?(?:\s*[,;|]\s*|\s+)["']?"""
# The last three of a run of numbers, as an index may stand before them.
_COLOUR = re.compile(
    rf"#([0-9a-fA-F]{{6}})\b|(?<![\w.])({_NUMBER}){_GAP}({_NUMBER}){_GAP}({_NUMBER})"
    rf"(?![\w.]|{_GAP}{_NUMBER}(?![\w.]))"
)
_NUMBERED = (
    re.compile(rf'"?(?P<number>{_NUMBER})"?\s*[,;:=|\t]\s*(?P<text>.+)'),
    re.compile(rf'(?P<text>.+?)\s*[,;:=|\t]\s*"?(?P<number>{_NUMBER})"?'),
)
_PUNCTUATION = " \t,;:=|()[]{}\"'"


class Entry(NamedTuple):
    text: str
    number: int | None = None
    colour: tuple[int, ...] | None = None  # red, green and blue


def read_class_names(path: Path, *, fewest: int = 2) -> Classes:
    """Classes in the order of the model's outputs."""
    texts = _in_order(read_entries(read_text(path), path, fewest), path)
    names, aliases = zip(*map(_name_and_aliases, texts), strict=True)
    return Classes(names, aliases if any(aliases) else ())


def read_entries(text: str, path: Path, fewest: int, numbers: Sequence[str] = ()) -> list[Entry]:
    """From JSON, a class a line, or a table, whose column of numbers may be one of `numbers`."""
    text = text.replace("\xa0", " ").strip()
    if path.suffix.lower() == ".json" or re.match(r"\{|\[\s*[\"'\[{]", text):
        entries = _from_structure(_parse(text, path), path)
    elif (table := _from_table(text, path, (*numbers, *_NUMBER_COLUMNS))) is not None:
        entries = table
    else:
        entries = _from_lines(text)
    if len(entries) < fewest or not all(entry.text.strip() for entry in entries):
        many = "two" if fewest > 1 else "one"
        raise InputError(
            f"{path} must name {many} or more classes, none blank. Give a name a line."
        )
    if 0 < len(bare := [entry for entry in entries if entry.number is None]) < len(entries):
        raise InputError(f"'{bare[0].text[:80]}' in {path} has no whole number. Mend or delete it.")
    return entries


def listed_names(value: object, path: Path) -> tuple[str, ...]:
    """The names in a flat list, or in a dict by index, that was read from `path`."""
    items = value.values() if isinstance(value, dict) else value
    if not isinstance(items, Iterable) or not all(isinstance(it, str) and it for it in items):
        raise _not_names(path)
    if any(len(item) > _LONGEST_NAME for item in items):  # YAML can repeat one at no cost
        raise InputError(f"{path} has a name of over {_LONGEST_NAME} characters. Shorten it.")
    return tuple(_in_order(_from_structure(value, path), path))


def numbered_by_spaces(entries: list[Entry]) -> list[Entry]:
    """As in '0 cat', if all are so. The caller knows whether '30 km/h' may be a name."""
    own = [
        Entry(_unquoted(found[2]), int(found[1]), entry.colour)
        for entry in entries
        if (found := re.fullmatch(r"([0-9]{1,9})\.?\s+(.+)", entry.text))
    ]
    return own if len(own) == len(entries) else entries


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


def _from_structure(value: object, path: Path) -> list[Entry]:
    if isinstance(value, list | tuple):
        return [_from_item(item, path) for item in value]
    if isinstance(value, dict):
        for key in _LIST_KEYS:
            if isinstance(value.get(key), list | dict):
                return _from_structure(value[key], path)
        pairs = [(str(key), item) for key, item in value.items()]
        if all(as_index(key) is not None for key, _ in pairs):
            return [_from_item(item, path)._replace(number=as_index(key)) for key, item in pairs]
        if all(as_index(str(item)) is not None for _, item in pairs):
            return [Entry(key, as_index(str(item))) for key, item in pairs]
        if all(re.fullmatch(r"n[0-9]{8}", key) for key, _ in pairs):
            return [Entry(f"{key} {item}") for key, item in pairs]
        if coloured := _with_colours([f"{key}: {item}" for key, item in pairs]):
            return coloured
    raise _not_names(path)


def _from_item(item: object, path: Path) -> Entry:
    if isinstance(item, str | int):
        return Entry(str(item))
    if isinstance(item, list | tuple) and all(isinstance(part, str) for part in item):
        return Entry(", ".join(item))  # synonyms, or Keras' ["n01440764", "tench"]
    if isinstance(item, dict) and _is_header(header := list(map(str, item))):
        return _from_rows(header, [list(map(str, item.values()))], _NUMBER_COLUMNS)[0]
    raise _not_names(path)


def _not_names(path: Path) -> InputError:
    return InputError(
        f'{path} holds no class names. Give a list, ["cat", "dog"], or a dict, '
        '{"0": "cat", "1": "dog"}.'
    )


def _is_header(row: Sequence[str]) -> bool:
    return find_column(row, _NAME_COLUMNS) is not None and not any(map(str.isdigit, row))


def _from_table(text: str, path: Path, numbers: Sequence[str]) -> list[Entry] | None:
    """None if `text` has no header."""
    tables = []
    for delimiter in DELIMITERS:
        rows = [row for _, row in read_rows(text, delimiter, path)]
        if header := next(filter(_is_header, rows[:HEADER_ROWS]), None):
            tables.append((header, rows[: rows.index(header)], rows[rows.index(header) :]))
    if not tables:
        return None
    header, above, rows = max(tables, key=lambda table: len(table[0]))
    rows = [row + [""] * (len(header) - len(row)) for row in rows if row != header]
    # Beside the name, a lone column that counts from 0 numbers the classes, whatever it is called.
    lone = [
        column_key(name)
        for name, *cells in zip(header, *rows, strict=False)
        if len(header) == 2 and "0" in cells and len(set(cells)) == len(cells)
    ]
    entries = _from_rows(header, rows, (*numbers, *lone))
    if any(entry.number is not None or entry.colour for entry in entries):
        return entries
    # With nothing else to tell them apart, a header looks like a class that is called 'label'.
    only_titles_above = all(re.search(r"[ :=]", row[0]) for row in above)
    if only_titles_above and path.suffix.lower() in (".csv", ".tsv"):
        return entries if len(header) > 1 else [Entry(", ".join(row)) for row in rows]
    return None


def _from_rows(header: list[str], rows: list[list[str]], numbers: Sequence[str]) -> list[Entry]:
    """`numbers` are the names that the column of numbers may have."""
    name = find_column(header, _NAME_COLUMNS) or 0
    number = find_column(header[:name] + header[name + 1 :], numbers)
    number = None if number is None else number + (number >= name)
    keys = list(map(column_key, header))
    step = -1 if "bgr" in keys or "bgr" in "".join(key[:1] for key in keys) else 1
    entries = []
    for row in rows:
        rest = ",".join(cell for place, cell in enumerate(row) if place not in (name, number))
        colour, index = _coloured(rest).colour, None if number is None else as_index(row[number])
        entries.append(Entry(row[name], index, colour and colour[::step]))
    return entries


def _from_lines(text: str) -> list[Entry]:
    # Long runs of blanks would make the patterns take quadratic time.
    text = re.sub(r"[^\S\r\n]{40,}", lambda run: "\t" if "\t" in run[0] else " ", text)
    lines = [line.strip(" \t,;" + UNSEEN) for line in text.splitlines()]
    lines = [line for line in lines if line and not line.startswith(COMMENTS)]
    bare = re.split(r"\s*[,;\t]\s*", lines[0]) if len(lines) == 1 else lines
    entries = _with_colours(lines) or list(map(Entry, bare))
    is_lone = len(entries) == 1 and not entries[0].colour
    for pattern in _NUMBERED:
        own = [
            Entry(_unquoted(found["text"]), as_index(found["number"]), entry.colour)
            if (found := pattern.fullmatch(entry.text))
            else entry
            for entry in entries
        ]
        if sum(entry.number is not None for entry in own) > len(own) // 2 and not is_lone:
            return list(itertools.dropwhile(lambda entry: entry.number is None, own))
    spaced = numbered_by_spaces(entries)
    if {entry.number for entry in spaced} == set(range(len(entries))):
        return spaced
    return [entry._replace(text=_unquoted(entry.text)) for entry in entries]


def _with_colours(lines: list[str]) -> list[Entry]:
    """Empty unless most have a name and a colour. Any title above those is dropped."""
    entries = list(map(_coloured, lines))
    count = sum(bool(entry.colour and re.search(r"[^\W\d]", entry.text)) for entry in entries)

    def is_title(entry: Entry) -> bool:  # unlike a row with a faulty colour
        return not entry.colour and len(re.findall(r"\b\d{1,3}\b", entry.text)) < 2

    return list(itertools.dropwhile(is_title, entries)) if 2 * count > len(lines) else []


def _coloured(line: str) -> Entry:
    """With its colour taken out of it, if it has one."""
    if found := _COLOUR.search(line[:_LONGEST_NAME]):
        given = bytes.fromhex(found[1]) if found[1] else map(as_index, found.groups()[1:])
        if len(colour := tuple(each for each in given if each is not None and each < 256)) == 3:
            rest = (
                each.strip(_PUNCTUATION) for each in (line[: found.start()], line[found.end() :])
            )
            return Entry(",".join(filter(None, rest)), None, colour)
    return Entry(line)


def _unquoted(text: str) -> str:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        return text[1:-1].replace('""', '"').strip()
    return text


def _in_order(entries: list[Entry], path: Path) -> list[str]:
    by_index = {each.number: tidied(each.text) for each in entries if each.number is not None}
    if not by_index:
        return [tidied(entry.text) for entry in entries]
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
