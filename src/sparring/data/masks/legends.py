"""What the values or colours of masks stand for: the data's own table, or a well-known one."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sparring.core.errors import InputError
from sparring.data.boxes.text_files import read_box_text
from sparring.data.labels.class_names import read_class_names
from sparring.data.labels.parsing import name_key, tidied
from sparring.data.paths import list_folder

VOID = -1  # the code of a pixel with no class
COLOURED = 1 << 24  # sets a colour's key apart from a grey level

_FILE = re.compile(
    r"_?(class(es)?|labels?|id2label|colou?rs?|palette|legend)"
    r"[-_]?(names|dict|dict_seg|map|colou?rs|table)?\.(txt|csv|tsv|json)"
)
_GAP = r"""["']?(?:\s*[,;|]\s*|\s+)["']?"""
# The last three of a run of numbers, as an index may stand before them.
_COLOUR = re.compile(
    rf"#([0-9a-fA-F]{{6}})\b|(?<![\w.])(\d{{1,3}}){_GAP}(\d{{1,3}}){_GAP}(\d{{1,3}})"
    rf"(?![\w.]|{_GAP}\d+(?![\w.]))"
)
# A value that stands before a name or after it. 'class 1' is a name.
_VALUES = (r"^(\d{1,5})[ \"']*[,;:=|\t]", r"[,;:=|\t][ \"']*(\d{1,5})$", r"^(\d{1,5})\s")
_FLOAT = re.compile(r"\b\d+\.\d+(?:[eE]\+\d+)?\b")  # as spreadsheets write whole numbers
_HEADINGS = {"name", "names", "class", "classes", "label", "id", "index", "value", "rgb", "hex"}
_NO_CLASS = ("void", "ignore", "ignored", "unlabelled", "unlabeled")
_PUNCTUATION = " \t,;:=|()[]{}\"'\ufeff\u200b\x1a"


@dataclass(frozen=True)
class Legend:
    names: tuple[str, ...] = ()
    codes: Mapping[int, int] = field(default_factory=dict)  # by key; none where a value is its code
    by_colour: bool = False  # whether the keys are colours, and not stored values
    ids: tuple[int, ...] = ()  # as in `Labels`
    origin: str = ""  # for messages
    is_binary: bool = False
    is_final: bool = False  # whether it holds whatever the masks' values are


def colour_keys(rgb: Any) -> Any:
    """One number for each colour along the last axis. A grey's is its level."""
    red, green, blue = np.moveaxis(np.asarray(rgb, np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, COLOURED | red << 16 | green << 8 | blue)


def in_words(key: int) -> str:
    if key < COLOURED:
        return f"the value {key}"
    return f"the colour {key >> 16 & 255},{key >> 8 & 255},{key & 255}"


def find_legend(folders: Sequence[Path]) -> Legend:
    """The first table in these folders, though one with colours goes before a list of names."""
    files = [
        folder / name
        for folder in folders
        for name in list_folder(folder, (".txt", ".csv", ".tsv", ".json"))[1]
        if _FILE.fullmatch(name.lower())
    ]
    return max(map(read_legend, files), key=lambda each: bool(each.codes), default=Legend())


def read_legend(file: Path) -> Legend:
    """A class a line, with its name and perhaps its value or its colour, in any order."""
    lines, is_bgr = _lines(read_box_text(file, 2**20)), False
    for place, line in reversed(list(enumerate(lines[:4]))):  # a header, and any title above it
        words = re.findall(r"[^\W_]+", line.lower())
        if len(words) > 1 and _HEADINGS & set(words) and not re.search(r"\d", line):
            lines, is_bgr = lines[place + 1 :], "bgr" in "".join(word[0] for word in words)
            is_bgr |= "bgr" in words
            break
    rows = [_row(line, is_bgr) for line in lines]
    by_colour = any(colour is not None for _, _, colour in rows)
    if not (rows and all(name and (by_colour or value is not None) for name, value, _ in rows)):
        rows = [(name, None, None) for name in read_class_names(file, fewest=1).names]
    if all(value is not None for _, value, _ in rows):
        rows.sort(key=lambda row: row[1] or 0)
    values = [place if value is None else value for place, (_, value, _) in enumerate(rows)]
    keys = [colour for _, _, colour in rows if colour is not None] if by_colour else values
    if len(set(keys)) < len(rows) or len(set(values)) < len(rows):
        raise InputError(f"A class in {file} has no value or colour, or another's. Give it one.")
    names = [name for name, _, _ in rows]
    if not by_colour and values[:2] == [1, 2][: len(values)]:  # 0 goes without saying
        names, keys, values = ["background", *names], [0, *keys], [0, *values]
    # Any other place in the list is one that a model has an output for.
    count = len(names) - (name_key(names[-1]) in _NO_CLASS and len(names) > 1)
    codes = {key: code if code < count else VOID for code, key in enumerate(keys)}
    is_plain = keys == list(range(count))
    ids = () if values[:count] == list(range(count)) else tuple(values[:count])
    return Legend(tuple(names[:count]), {} if is_plain else codes, by_colour, ids, str(file))


def _lines(text: str) -> list[str]:
    """Empty for JSON that is not a flat table, which may yet be a list of names."""
    if re.match(r"(?s)(.*\n)?\s*(\{|\[\s*[\"'{])", text[:1000]):
        with suppress(ValueError, RecursionError, TypeError):
            if isinstance(entries := json.loads(text), dict):
                is_flat = all(map(_is_flat, entries.values()))
                return [f"{key}: {value}" for key, value in entries.items() if is_flat]
            fields = ("id", "name", "color", "colour")
            return [
                ": ".join(str(own[k]) for k in fields if k in own) for own in map(dict, entries)
            ]
        return []
    lines = (line.strip(_PUNCTUATION) for line in text.replace("\xa0", " ").splitlines())
    is_comment = re.compile(r"```|//|#(?![0-9a-fA-F]{6}\b)").match
    return [line for line in lines if line and not is_comment(line)]


def _is_flat(value: object) -> bool:
    return isinstance(value, str | int) or (
        isinstance(value, list)
        and len(value) == 3
        and all(isinstance(each, int | float) for each in value)
    )


def _row(line: str, is_bgr: bool) -> tuple[str, int | None, int | None]:
    """The name, the value and the colour's key."""
    line, colour = _FLOAT.sub(lambda own: f"{float(own[0]):g}", line[:600]), None
    if found := _COLOUR.search(line):
        rgb = list(bytes.fromhex(found[1]) if found[1] else map(int, found.groups()[1:]))
        colour = int(colour_keys(rgb[::-1] if is_bgr else rgb)) if max(rgb) < 256 else None
        line = f"{line[: found.start()].rstrip(_PUNCTUATION)},{line[found.end() :]}"
    line = line.strip(_PUNCTUATION)
    found = next(filter(None, (re.search(pattern, line) for pattern in _VALUES)), None)
    name = line[: found.start()] + line[found.end() :] if found else line
    name = re.split(r"[,;|\t]", name.strip(_PUNCTUATION))[0]  # less any further columns
    return tidied(name.strip(_PUNCTUATION)), int(found[1]) if found else None, colour


def _voc_colours() -> dict[int, int]:
    """Each of an index's bits goes to the next channel, from that channel's top bit down."""
    indices = np.array([*range(21), 255])[:, None]
    rgb = sum((indices >> (3 * bit + np.arange(3)) & 1) << (7 - bit) for bit in range(3))
    return dict(zip(colour_keys(rgb).tolist(), [*range(21), VOID], strict=True))


VOC = Legend(
    (
        *("background", "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat"),
        *("chair", "cow", "diningtable", "dog", "horse", "motorbike", "person", "pottedplant"),
        *("sheep", "sofa", "train", "tvmonitor"),
    ),
    _voc_colours(),
    by_colour=True,
    origin="Pascal VOC's classes",
)

# The 19 that are scored, in the order of their trainIds, each with its id.
_CITYSCAPES = {
    "road": 7,
    "sidewalk": 8,
    "building": 11,
    "wall": 12,
    "fence": 13,
    "pole": 17,
    "traffic light": 19,
    "traffic sign": 20,
    "vegetation": 21,
    "terrain": 22,
    "sky": 23,
    "person": 24,
    "rider": 25,
    "car": 26,
    "truck": 27,
    "bus": 28,
    "train": 31,
    "motorcycle": 32,
    "bicycle": 33,
}
CITYSCAPES = Legend(
    tuple(_CITYSCAPES),
    dict.fromkeys(range(34), VOID) | {key: code for code, key in enumerate(_CITYSCAPES.values())},
    ids=tuple(_CITYSCAPES.values()),
    origin="Cityscapes' ids",
)
