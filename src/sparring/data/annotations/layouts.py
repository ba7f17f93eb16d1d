"""Where pictures lie, and the file of boxes that goes with each, in VOC's and YOLO's folders."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sparring.data.boxes import Faults
from sparring.data.folders import all_files, class_folders, list_folder
from sparring.data.paths import folded
from sparring.data.pictures import is_picture
from sparring.data.source import Source
from sparring.data.splits import SPLIT_NAMES, TRAIN_NAMES, Split, open_split, split_in

PICTURE_FOLDERS = ("images", "jpegimages", "pngimages", "image", "imgs", "img")
BOX_FOLDERS = ("annotations", "labels", "annotation", "annots", "xmls", "xml", "label")
_SAMPLE = 20  # files that are looked at to tell a form


@dataclass(frozen=True)
class Part:
    """One split, or all of the data. Paths are from the root."""

    split: str | None
    pairs: dict[str, str | None]  # each picture's file of boxes
    orphans: Sequence[str] = ()  # files of boxes with no picture

    def faults(self) -> Faults:
        faults = Faults()
        for file in self.orphans:
            faults.add("boxes-without-image", f"'{file}'")
        return faults


def split_named(name: str) -> str | None:
    """The split in a name such as 'instances_val2017'."""
    return split_in(re.sub(r"(?<=[a-z])[0-9]+\b", "", name.lower()))


def open_best(parts: Iterable[tuple[str | None, Callable[[], Source]]], split: Split) -> Source:
    """A part with no split's name counts only where no part has one."""
    parts = list(parts)
    named = [(name, opener) for name, opener in parts if name is not None]
    return open_split(named, split) if named else parts[0][1]()


def open_parts(parts: Sequence[Part], opener: Callable[[Part], Source], split: Split) -> Source:
    return open_best(((part.split, partial(opener, part)) for part in parts), split)


def subfolder(folder: Path, names: Sequence[str]) -> Path | None:
    """The first of `names` that is in `folder`, in any letter case."""
    present = {name.lower(): name for name in list_folder(folder)[0]}
    return next((folder / present[name] for name in names if name in present), None)


def split_folders(folder: Path) -> dict[str, Path]:
    return {
        split: folder / name
        for name in list_folder(folder)[0]
        if (split := name.lower().rstrip("_-0123456789")) in SPLIT_NAMES
    }


def has_class_folders(root: Path) -> bool:
    """Whether pictures lie in a folder that no form with boxes has."""
    splits = split_folders(root)
    if set(splits) & set(TRAIN_NAMES) and set(splits) - set(TRAIN_NAMES):
        return False
    usual = {*PICTURE_FOLDERS, "data", *(path.name.lower() for path in splits.values())}
    return any(name.lower() not in usual for name in class_folders(root))


def find_parts(root: Path, suffix: str, is_form: Callable[[Path], bool]) -> list[Part]:
    """None at all, unless some picture has a file with `suffix` that passes `is_form`."""
    pictures, boxes = subfolder(root, PICTURE_FOLDERS), subfolder(root, BOX_FOLDERS)
    places: dict[str | None, tuple[Path, Path]] = {}
    if pictures is not None:  # images/train
        for split, folder in split_folders(pictures).items():
            places[split] = folder, split_folders(boxes).get(split, boxes) if boxes else folder
    if not places:  # train/images
        for split, folder in split_folders(root).items():
            inner = subfolder(folder, PICTURE_FOLDERS) or folder
            shared = boxes and split_folders(boxes).get(split, boxes)
            places[split] = inner, subfolder(folder, BOX_FOLDERS) or shared or inner
    whole = pictures or root, boxes or pictures or root
    for layout in (places, {None: whole}):
        parts = [Part(split, *pair_up(root, *folders, suffix)) for split, folders in layout.items()]
        for part in parts:
            files = [file for file in part.pairs.values() if file and (root / file).stat().st_size]
            if any(is_form(root / file) for file in files[:_SAMPLE]):
                beside = any(one == other for one, other in layout.values())
                stray = beside and (len(files) < 2 or part.split) and has_class_folders(root)
                return [] if stray else [part for part in parts if part.pairs]
    return []


def pair_up(
    root: Path, pictures: Path, boxes: Path, suffix: str
) -> tuple[dict[str, str | None], list[str]]:
    """Each picture's file of boxes, by its name in any letter case, and the files left over."""

    def listed(folder: Path) -> dict[str, str]:
        # Only a folder made for the purpose is searched in depth: any other may be a class's.
        deep = folder != root and (pictures != boxes or folder.name.lower() in PICTURE_FOLDERS)
        start = from_root(folder, root)
        files = all_files(folder) if deep else list_folder(folder)[1]
        return {file: (start / file).as_posix() for file in files}

    found = {
        folded(file[: -len(suffix)]): path
        for file, path in (listed(boxes) if boxes.is_dir() else {}).items()
        if file.lower().endswith(suffix)
    }
    pairs = {
        path: found.get(folded(file.rpartition(".")[0])) or found.get(folded(file))
        for file, path in listed(pictures).items()
        if is_picture(file)
    }
    used = set(pairs.values())
    return pairs, [path for path in found.values() if path not in used]


def from_root(path: Path, root: Path) -> Path:
    return path.relative_to(root) if path.is_relative_to(root) else path.absolute()
