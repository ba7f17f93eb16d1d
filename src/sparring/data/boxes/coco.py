"""COCO: one JSON file for each split, which lists images, boxes and categories."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sparring.core.errors import InputError, first_line
from sparring.core.text import read_text
from sparring.data.boxes.annotations import Drawing, as_rows, open_drawings, stated_size
from sparring.data.boxes.checks import Faults
from sparring.data.boxes.folders import (
    BOX_FOLDERS,
    has_class_folders,
    split_folders,
    subfolder,
)
from sparring.data.image_folders import FileSource
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import Labels, as_index, as_number, is_true, tidied
from sparring.data.limits import check_rows
from sparring.data.masks.outlines import with_outlines
from sparring.data.paths import as_on_disk, find_root, list_folder
from sparring.data.source import Source
from sparring.data.splits import Split, open_split, split_of
from sparring.data.text_files import contains, text_after

_Category = tuple[int, str]  # its id and its name
_SHAPES = ('"bbox"', '"segmentation"')


def open_coco_folder(root: Path, split: Split, options: LabelOptions) -> Source | None:
    folders = {folder: name for name, folder in split_folders(root).items()}
    annotations = subfolder(root, BOX_FOLDERS)
    files: dict[str | None, list[Path]] = defaultdict(list)
    for folder in filter(None, (annotations, root, *folders)):
        for name in list_folder(folder, ".json")[1]:
            if any(contains(folder / name, '"images"', '"categories"', key) for key in _SHAPES):
                files[folders.get(folder) or split_of(name)].append(folder / name)
    loose = all(file.parent != annotations for found in files.values() for file in found)
    if not files or (loose and has_class_folders(root)):
        return None
    # COCO's own folder also has the boxes of people alone, in person_keypoints_*.json.
    chosen = {
        name: [file for file in found if "instances" in file.name.lower()] or found
        for name, found in files.items()
    }

    def open_one(name: str | None) -> Source:
        if len(found := chosen[name]) > 1:
            raise InputError(f"Both {found[0]} and {found[1]} hold boxes. Give one as the data.")
        others = [each[0] for other, each in chosen.items() if other not in (name, None)]
        return open_coco(found[0], options, others)

    return open_split(((name, name) for name in chosen), open_one, split)


def open_coco(file: Path, options: LabelOptions, others: Sequence[Path] = ()) -> Source:
    """`others` are the files of the other splits, whose categories count too."""
    content = _parse(file)
    own = _categories(_entries(content, "categories", file), file)
    names, ids, codes = _numbering(own, [_categories_of(other) for other in others])
    images = _entries(content, "images", file)
    check_rows(len(images), str(file))
    rows: dict[object, list[list[float]]] = {_id(image.get("id")): [] for image in images}
    if None in rows or len(rows) < len(images):
        raise InputError(f"An image in {file} has no id, or another's. Give each its own.")
    faults, entries = Faults(), _entries(content, "annotations", file)
    outlines: dict[object, list[tuple[int, object]]] = {key: [] for key in rows}
    as_masks = any(
        (outline := entry.get("segmentation"))
        and (options.kind == "masks" or (isinstance(outline, dict) and not entry.get("bbox")))
        for entry in entries
    )
    for number, entry in enumerate(entries, 1):
        place = f"Annotation {number} of {file}"
        if (code := codes.get(_id(entry.get("category_id")))) is None:
            raise InputError(f"{place} has a category_id that 'categories' lacks. Add it there.")
        if (image_id := _id(entry.get("image_id"))) in rows and as_masks:
            outlines[image_id].append((code, entry.get("segmentation")))
        elif image_id in rows:
            rows[image_id].append([*_corners(entry, place), code, is_true(entry.get("iscrowd"))])
        else:
            faults.add("boxes-without-image", f"'{file.name}'")
    edges = [edge for image in rows.values() for row in image for edge in row[:4]]
    if edges and max(edges) < 1.01 and any(edge % 1 for edge in edges):
        raise InputError(f"The boxes of {file} lie in [0, 1]. Give them in pixels, as COCO does.")
    root, pictures = _locate(file, [_file_name(image, file) for image in images])
    sizes = (stated_size(image.get("height"), image.get("width")) for image in images)
    classes = Labels(names=tuple(names), ids=tuple(ids))
    if as_masks:
        drawn = list(zip(outlines.values(), sizes, strict=True))
        source = FileSource(str(file), root, pictures, None)
        return with_outlines(source, drawn.__getitem__, classes, options)
    drawings = [
        Drawing(picture, f"'{picture}' of {file.name}", as_rows(boxes), size)
        for picture, boxes, size in zip(pictures, rows.values(), sizes, strict=True)
    ]
    return open_drawings(str(file), root, drawings, faults, classes)


def _parse(file: Path) -> dict[str, Any]:
    text = read_text(file).rstrip("\x1a")
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file} is not valid JSON ({first_line(error)}). Mend it.") from error
    if not isinstance(content, dict) or "images" not in content:
        raise InputError(
            f"{file} is not in COCO's form. Give a file with 'images', 'annotations' and "
            "'categories', or a CSV with the columns 'image' and 'label'."
        )
    return content


def _entries(content: dict[str, Any], key: str, file: Path) -> list[dict[str, Any]]:
    entries = content.get(key) or []
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(f"'{key}' in {file} is not a list of objects, as COCO has it. Mend it.")
    return entries


def _id(value: object) -> int | str | None:
    """7, 7.0 and '7' are one id."""
    if not isinstance(value, int | float | str):
        return None
    index = as_index(str(value))
    return str(value).strip() if index is None else index


def _categories(entries: Sequence[dict[str, Any]], file: Path) -> set[_Category]:
    names: dict[int, str] = {}
    for number, entry in enumerate(entries, 1):
        key, given = _id(entry.get("id")), entry.get("name")
        name = tidied(str(given)) if isinstance(given, str | int) else ""
        if not isinstance(key, int) or not name or names.setdefault(key, name) != name:
            raise InputError(
                f"Category {number} of {file} lacks a name, or a whole number of its own as its "
                "id. Give it both."
            )
    return set(names.items())


def _categories_of(file: Path) -> set[_Category]:
    """Another split's. Parsing all of COCO's training file would take gigabytes."""
    with suppress(ValueError, RecursionError):
        listed, _ = json.JSONDecoder().raw_decode(
            text_after(file, '"categories"').lstrip(": \t\r\n")
        )
        if found := _categories(_entries({"categories": listed}, "categories", file), file):
            return found
    return _categories(_entries(_parse(file), "categories", file), file)


def _numbering(
    own: set[_Category], others: Sequence[set[_Category]]
) -> tuple[list[str], list[int], dict[object, int]]:
    """The names and ids of all splits' classes, and the code of each of this split's ids."""
    union = sorted(own.union(*others))
    ids, names = [key for key, _ in union], [name for _, name in union]
    if len(union) == max(map(len, [own, *others])) or len(set(ids)) == len(set(names)) == len(ids):
        return (
            names,
            ids,
            {key: code for code, (key, name) in enumerate(union) if (key, name) in own},
        )
    # The splits were exported apart, and only their names agree.
    code_of = {name: code for code, name in enumerate(dict.fromkeys(names))}
    return list(code_of), [], {key: code_of[name] for key, name in own}


def _corners(entry: dict[str, Any], place: str) -> list[float]:
    box, outlines = entry.get("bbox"), entry.get("segmentation")
    if isinstance(box, list) and len(box) == 4 and len(values := _numbers(box)) == 4:
        left, top, width, height = values
        return [left, top, left + width, top + height]
    if not box and isinstance(outlines, list):
        points = [value for line in outlines if isinstance(line, list) for value in line]
        if len(values := _numbers(points)) == len(points) >= 4:
            return [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    raise InputError(f"{place} has no bbox of four numbers. Give [left, top, width, height].")


def _numbers(values: Sequence[object]) -> list[float]:
    return [number for value in values if (number := as_number(value)) is not None]


def _file_name(image: dict[str, Any], file: Path) -> str:
    name = image.get("file_name") or image.get("coco_url")  # LVIS gives only the address
    if not isinstance(name, str):
        raise InputError(f"The image with the id {image['id']} in {file} has no file_name. Add it.")
    return name.strip().replace("\\", "/")


def _locate(file: Path, pictures: list[str]) -> tuple[Path, list[str]]:
    """The folder that the pictures lie in, and their paths from it."""
    homes = [file.parent]
    if file.absolute().parent.name.lower() in BOX_FOLDERS:
        homes.append(file.absolute().parent.parent)
    # 'instances_val2017.json' goes with val2017/, and 'val.json' with valid/.
    words, split = [file.stem, file.stem.rpartition("_")[2]], split_of(file.name) or ""
    words += ["val", "valid", "validation"] if split.startswith("val") else [split]
    inner = [path for word in words for path in (word, f"images/{word}", f"{word}/images")]
    inner += [".", "images", "data", "JPEGImages", "Images"]
    roots = [home / path for path in inner for home in homes]
    # Labelling tools often write paths that held only on their own machine.
    for tail in (None, 2, 1):
        files = ["/".join(name.split("/")[-tail:]) for name in pictures] if tail else pictures
        if len(set(files)) == len(set(pictures)) and (root := find_root(roots, files)):
            return root, as_on_disk(root, files)
    return file.parent, as_on_disk(file.parent, pictures)
