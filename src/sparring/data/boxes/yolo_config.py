"""YOLO's data.yaml: the classes' names, and where each split's pictures lie."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import yaml

from sparring.core.errors import InputError
from sparring.data.boxes.folders import (
    BOX_FOLDERS,
    PICTURE_FOLDERS,
    Part,
    from_root,
    pair_up,
    subfolder,
)
from sparring.data.image_files import is_picture
from sparring.data.labels.class_names import listed_names
from sparring.data.labels.parsing import as_index
from sparring.data.limits import MAX_CLASSES, MAX_YAML_BYTES
from sparring.data.paths import exists, list_folder
from sparring.data.splits import SPLIT_NAMES
from sparring.data.text_files import contains, read_lines, read_small_text

YAML_SUFFIXES = (".yaml", ".yml")
_DEEPEST = 20
_NOTHING = ("", "~", "null", "None")


@dataclass(frozen=True)
class Config:
    names: tuple[str, ...] = ()
    count: int = 0  # of the classes, where they have no names
    keypoints: bool = False  # whether they follow each box
    parts: Sequence[Part] = ()  # with paths from the file's folder
    missing: Mapping[str, str] = field(default_factory=dict)  # by split, a path that leads nowhere


def find_config(folder: Path) -> Path | None:
    names = list_folder(folder, YAML_SUFFIXES)[1]
    files = [folder / name for name in sorted(names, key=lambda name: not name.startswith("data"))]
    return next((file for file in files if contains(file, "names") or contains(file, "nc:")), None)


def read_config(file: Path) -> Config:
    settings = _parse(file)
    given, home = settings.get("names"), settings.get("path", "")
    names = listed_names(given, file) if given else ()
    count = as_index(nc) if isinstance(nc := settings.get("nc"), str) and not names else 0
    parts = []
    missing: dict[str, str] = {}
    for split in SPLIT_NAMES:
        entries = listed if isinstance(listed := settings.get(split, []), list) else [listed]
        if not isinstance(home, str) or not all(isinstance(entry, str) for entry in entries):
            raise InputError(f"'path' or '{split}' in {file} is not a path. Give it as text.")
        pairs: dict[str, str | None] = {}
        orphans = []
        for entry in dict.fromkeys(entries):
            if entry not in _NOTHING:
                found, left = _pairs_at(_resolve(entry, home, file.parent), file.parent)
                pairs |= found
                orphans += left
                missing |= {} if found else {split: entry}
        parts += [Part(split, pairs, orphans)] if pairs else []
    return Config(names, min(count or 0, MAX_CLASSES), "kpt_shape" in settings, parts, missing)


def _parse(file: Path) -> dict[str, Any]:
    text = read_small_text(file, MAX_YAML_BYTES)
    # What an editor or a copy from a web page leaves, and YAML does not allow.
    text = re.sub(r"(?m)^```", "#", text.replace("\t", "  ").replace("\xa0", " "))
    steps = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", text))
    if max(accumulate(steps), default=0) > _DEEPEST:  # PyYAML's time grows with the depth
        raise InputError(f"{file} has brackets more than {_DEEPEST} deep. Close them.")
    try:
        # This loader builds only text, lists and dicts, so a class called 'no' stays one. It
        # shares an alias's value without copying or merging it, and nothing here unfolds one.
        settings = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1} ({getattr(error, 'problem', '')})" if mark else ""
        raise InputError(f"{file} is not valid YAML{where}. Mend it.") from error
    if not isinstance(settings, dict):
        raise InputError(f"{file} is not YOLO's data.yaml. Give it 'train', 'val' and 'names'.")
    return {key.lower(): value for key, value in settings.items()}


def _resolve(entry: str, home: str, folder: Path) -> Path | None:
    """Such paths are often from another machine, and Roboflow's start one folder too high."""
    path, start = Path(entry.replace("\\", "/")), Path(home.replace("\\", "/"))
    parts = (start / path).parts[-8:]
    tails = [Path(*parts[cut:]) for cut in range(1, len(parts))]
    # 'images' alone could be any split's.
    tails = [tail for tail in tails if str(tail).lower() not in (*PICTURE_FOLDERS, "..")]
    first = tails[:1] if parts[:1] == ("..",) and not home else []
    candidates = (folder / each for each in (*first, start / path, path, *tails))
    return next(filter(exists, (*candidates, (start / path).absolute())), None)


def _pairs_at(path: Path | None, root: Path) -> tuple[dict[str, str | None], list[str]]:
    if path is None:
        return {}, []
    if path.is_dir():
        pictures = subfolder(path, PICTURE_FOLDERS) or path
        labels = _labels_folder(pictures) or subfolder(path, BOX_FOLDERS) or pictures
        return pair_up(root, pictures, labels, ".txt")
    pairs = {}
    for _, line in read_lines(path):
        if is_picture(line):
            picture = _resolve(line, "", path.parent) or _resolve(line, "", root) or root / line
            label = (_labels_folder(picture.parent) or picture.parent) / f"{picture.stem}.txt"
            file = from_root(label, root).as_posix() if exists(label) else None
            pairs[from_root(picture, root).as_posix()] = file
    return pairs, []


def _labels_folder(pictures: Path) -> Path | None:
    """As YOLO finds it: the last 'images' in the path becomes 'labels'."""
    parts = pictures.parts
    for place in reversed(range(len(parts))):
        if parts[place].lower() in PICTURE_FOLDERS:
            options = (
                Path(*parts[:place], name, *parts[place + 1 :]) for name in ("labels", "Labels")
            )
            return next(filter(exists, options), None)
    return None
