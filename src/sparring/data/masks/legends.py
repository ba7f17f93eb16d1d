"""What the values or colours of masks stand for: the data's own table, or a well-known one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sparring.core.errors import InputError
from sparring.data.labels.class_names import numbered_by_spaces, read_entries
from sparring.data.labels.parsing import name_key, tidied
from sparring.data.paths import list_folder
from sparring.data.text_files import read_small_text

VOID = -1  # the code of a pixel with no class
COLOURED = 1 << 24  # sets a colour's key apart from a grey level

_FILE = re.compile(
    r"_?(class(es)?|labels?|id2label|colou?rs?|palette|legend)"
    r"[-_]?(names|dict|dict_seg|map|colou?rs|table)?\.(txt|csv|tsv|json)"
)
_NO_CLASS = ("void", "ignore", "ignored", "unlabelled", "unlabeled")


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
    """A list of classes, each perhaps with its value or its colour."""
    entries = read_entries(read_small_text(file, 2**20), file, 1, ("value", "pixelvalue"))
    by_colour = any(entry.colour for entry in entries)
    if entries[0].number is None:
        entries = numbered_by_spaces(entries)
    entries.sort(key=lambda entry: entry.number or 0)
    values = [place if each.number is None else each.number for place, each in enumerate(entries)]
    keys = [int(colour_keys(entry.colour)) for entry in entries if entry.colour] or values
    if min(len(set(keys)), len(set(values))) < len(entries):
        bare = next((f"'{e.text[:80]}'" for e in entries if by_colour and not e.colour), "A class")
        raise InputError(f"{bare} in {file} has no value or colour, or another's. Give it one.")
    names = [entry.text for entry in entries]
    if by_colour or entries[0].number is not None:  # less any further columns
        names = [re.split(r"[,;|\t]", name)[0].strip(" \"'") or name for name in names]
    names = list(map(tidied, names))
    if not by_colour and values[:2] == [1, 2][: len(values)]:  # 0 goes without saying
        names, keys, values = ["background", *names], [0, *keys], [0, *values]
    # Any other place in the list is one that a model has an output for.
    count = len(names) - (name_key(names[-1]) in _NO_CLASS and len(names) > 1)
    codes = {key: code if code < count else VOID for code, key in enumerate(keys)}
    is_plain = keys == list(range(count))
    ids = () if values[:count] == list(range(count)) else tuple(values[:count])
    return Legend(tuple(names[:count]), {} if is_plain else codes, by_colour, ids, str(file))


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

# The 19 that are scored, in the order of their trainIds.
_CITYSCAPES_IDS = (7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33)
CITYSCAPES = Legend(
    (
        *("road", "sidewalk", "building", "wall", "fence", "pole", "traffic light"),
        *("traffic sign", "vegetation", "terrain", "sky", "person", "rider", "car", "truck"),
        *("bus", "train", "motorcycle", "bicycle"),
    ),
    dict.fromkeys(range(34), VOID) | {key: code for code, key in enumerate(_CITYSCAPES_IDS)},
    ids=_CITYSCAPES_IDS,
    origin="Cityscapes' ids",
)
