"""YOLO: a text file for each picture, with a class and shares of its sides on each line."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from sparring.core.errors import InputError
from sparring.data.boxes.annotations import Drawing, as_rows, open_drawings
from sparring.data.boxes.folders import Part, find_parts
from sparring.data.boxes.yolo_config import Config, find_config, read_config
from sparring.data.image_folders import FileSource
from sparring.data.labels.class_names import read_class_names
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import Labels, as_index, as_number
from sparring.data.limits import MAX_CLASSES, check_boxes
from sparring.data.masks.outlines import Outlines, with_outlines
from sparring.data.paths import list_folder
from sparring.data.source import Source
from sparring.data.splits import TRAIN_NAMES, Split, open_split
from sparring.data.text_files import read_lines

_NAME_FILES = ("classes.txt", ".names", "_darknet.labels", "labels.txt")
_FORM = "Write a class's number, then the centre's x and y, the width and the height"

_Object = tuple[list[float], list[float]]  # its row, as in `Source.boxes`, and any polygon


def open_yolo_folder(root: Path, split: Split, options: LabelOptions) -> Source | None:
    parts = find_parts(root, ".txt", _has_boxes)
    config = Config()
    if (file := find_config(root)) is not None:
        try:
            config = read_config(file)
        except InputError:
            if parts:
                raise
    elif parts and (file := find_config(root.absolute().parent)) is not None:  # one split's folder
        config = replace(read_config(file), parts=(), missing={})
    if not any(any(part.pairs.values()) for part in config.parts):
        config = replace(config, parts=parts, missing={})
    return _open(str(root), root, config, split, options) if config.parts else None


def open_yolo(file: Path, split: Split, options: LabelOptions) -> Source:
    config = read_config(file)
    if not config.parts:
        config = replace(config, parts=find_parts(file.parent, ".txt", _has_boxes), missing={})
    if not config.parts:
        raise InputError(
            f"{file} leads to no images. Give folders that exist as its 'train' and 'val'."
        )
    return _open(str(file), file.parent, config, split, options)


def _open(name: str, root: Path, config: Config, split: Split, options: LabelOptions) -> Source:
    names = config.names or _names_nearby(root, config.parts)
    home, count = root.absolute(), len(names) or config.count or MAX_CLASSES

    def objects(file: str | None, start: Path = root) -> list[_Object]:
        return _read(start / file, count, keypoints=config.keypoints) if file else []

    rows_of = cache(lambda file: as_rows([row for row, _ in objects(file)]))
    width = config.count
    if not names and not width:  # only all the splits together tell how many classes there are
        every = (file for part in config.parts for file in part.pairs.values())
        width = 1 + max(int(rows_of(file)[:, 4].max(initial=0)) for file in every)

    def open_part(part: Part) -> Source:
        source, files = FileSource(name, root, list(part.pairs), None), list(part.pairs.values())

        def outlines(position: int) -> Outlines:
            sides = source.size(position)[::-1]
            return [
                (int(row[4]), [share * sides[at % 2] for at, share in enumerate(polygon)])
                for row, polygon in objects(files[position], home)
            ], None

        if options.kind == "masks" and any(own for file in files for _, own in objects(file)):
            return with_outlines(source, outlines, Labels(names=names), options)
        drawings = [
            Drawing(picture, f"'{file or picture}'", rows_of(file), relative=True)
            for picture, file in part.pairs.items()
        ]
        faults = replace(part, orphans=[f for f in part.orphans if _has_boxes(root / f)]).faults()
        return open_drawings(name, root, drawings, faults, Labels(names=names, width=width))

    source = open_split(((part.split, part) for part in config.parts), open_part, split)
    for key, entry in config.missing.items():
        if (key in TRAIN_NAMES) == (split == "train"):
            message = f"No images were found at '{entry}', which {name} gives as '{key}'."
            source.notes.append(("images-left-out", message))
    return source


def _names_nearby(root: Path, parts: Sequence[Part]) -> tuple[str, ...]:
    firsts = (next(filter(None, part.pairs.values()), None) for part in parts)
    homes = [(root / file).parent for file in firsts if file]
    for folder in (root, *homes, *(home.absolute().parent for home in homes)):
        for ending in _NAME_FILES:
            for file in list_folder(folder, ending)[1]:
                if ending == ".names" or file.lower() == ending:
                    return read_class_names(folder / file, fewest=1).names
    return ()


def _has_boxes(file: Path) -> bool:
    """Whether a text file starts as YOLO's do, unlike a caption or a list."""
    try:
        return any(_as_row(cells) for _, (_, cells) in zip(range(3), _cells(file), strict=False))
    except InputError:
        return False


def _cells(file: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in read_lines(file):
        # A comma divides cells, unless something else does: then it is a decimal comma.
        cells = re.split(
            r"[\s;]+", re.sub(r'"|,(?=\s|$)', " ", line.partition("#")[0]).strip(" \t;")
        )
        cells = cells[0].rstrip(",").split(",") if len(cells) == 1 else cells
        if any(cells):
            yield number, cells


def _as_row(cells: Sequence[str]) -> tuple[int, list[float]] | None:
    code = as_index(cells[0])
    values = [value for cell in cells[1:] if (value := as_number(cell)) is not None]
    return (code, values) if code is not None and len(values) == len(cells) - 1 >= 4 else None


def _read(file: Path, count: int, *, keypoints: bool) -> list[_Object]:
    rows: list[_Object] = []
    for number, cells in _cells(file):
        place = f"Line {number} of {file}"
        if (row := _as_row(cells)) is None:
            raise InputError(f"{place} is not a box. {_FORM}.")
        code, values = row
        if len(values) <= 5 or keypoints:  # a fifth value is a prediction's confidence
            x, y, width, height = values[:4]
            corners, values = [x - width / 2, y - height / 2, x + width / 2, y + height / 2], []
        elif len(values) % 2 == 0:
            corners = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
        else:
            raise InputError(
                f"{place} has {len(values)} coordinates, neither a box nor a polygon. "
                "If they include keypoints, give kpt_shape in data.yaml."
            )
        if max(corners[2] - corners[0], corners[3] - corners[1]) > 2:
            raise InputError(f"{place} seems to be in pixels. {_FORM} as shares of the image.")
        if code >= count:
            raise InputError(
                f"{place} has the class {code}, but the classes run from 0 to {count - 1:,}. "
                "Mend the line, or add the class to the names."
            )
        rows.append(([*corners, code, 0], values))
        check_boxes(len(rows), str(file))
    return rows
