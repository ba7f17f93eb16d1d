"""Where pictures lie, and the file of boxes that goes with each, in VOC's and YOLO's folders."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparring.data.boxes.checks import Faults
from sparring.data.image_files import SUFFIXES
from sparring.data.image_folders import class_folders
from sparring.data.paths import all_files, folded, list_folder
from sparring.data.splits import SPLIT_NAMES, TRAIN_NAMES

PICTURE_FOLDERS = ("images", "jpegimages", "pngimages", "image", "imgs", "img")
BOX_FOLDERS = ("annotations", "labels", "annotation", "annots", "xmls", "xml", "label")
_SAMPLE = 200  # files that are looked at to tell a form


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


def subfolder(folder: Path, names: Sequence[str]) -> Path | None:
    """The first of `names` that is in `folder`, in any letter case."""
    present = {name.lower(): name for name in list_folder(folder, ())[0]}
    return next((folder / present[name] for name in names if name in present), None)


def split_folders(folder: Path) -> dict[str, Path]:
    return {
        split: folder / name
        for name in list_folder(folder, ())[0]
        if (split := name.lower().rstrip("_-0123456789")) in SPLIT_NAMES
    }


def has_class_folders(root: Path) -> bool:
    """Whether pictures lie in a folder that no form with boxes has."""
    splits = split_folders(root)
    usual = {*PICTURE_FOLDERS, "data", *(path.name.lower() for path in splits.values())}
    divided = set(splits) & set(TRAIN_NAMES) and set(splits) - set(TRAIN_NAMES)
    return any(
        name.lower() not in usual
        for folder in (splits.values() if divided else [root])
        for name in class_folders(folder)
    )


def find_parts(root: Path, suffix: str, is_form: Callable[[Path], bool]) -> list[Part]:
    """None at all, unless some picture has a file with `suffix` that passes `is_form`."""
    for layout in _layouts(root):
        if not any(_listed(root, boxes, pictures, suffix) for pictures, boxes in layout.values()):
            continue
        parts = [Part(split, *pair_up(root, *pair, suffix)) for split, pair in layout.items()]
        files = [root / file for part in parts for file in part.pairs.values() if file]
        if any(map(is_form, files[:: max(1, len(files) // _SAMPLE)])):
            beside = any(pictures == boxes for pictures, boxes in layout.values())
            if beside and (len(files) < 2 or None not in layout) and has_class_folders(root):
                return []
            # Splits that share one folder of boxes do not leave each other's over.
            used = {file for part in parts for file in part.pairs.values()}
            return [
                replace(part, orphans=[file for file in part.orphans if file not in used])
                for part in parts
                if part.pairs
            ]
    return []


def _layouts(root: Path) -> Iterator[dict[str | None, tuple[Path, Path]]]:
    """The ways in which `root` may be laid out: for each split, its pictures and its boxes."""
    pictures, boxes = subfolder(root, PICTURE_FOLDERS), subfolder(root, BOX_FOLDERS)
    by_split = split_folders(boxes) if boxes else {}
    if pictures is not None:  # images/train
        folders = split_folders(pictures).items()
        yield {split: (each, by_split.get(split, boxes or each)) for split, each in folders}
    nested: dict[str | None, tuple[Path, Path]] = {}  # train/images
    for split, folder in split_folders(root).items():
        inner = subfolder(folder, PICTURE_FOLDERS) or folder
        nested[split] = inner, subfolder(folder, BOX_FOLDERS) or by_split.get(split, boxes or inner)
    yield nested
    for folder in dict.fromkeys((boxes or pictures or root, pictures or root)):
        yield {None: (pictures or root, folder)}


def pair_up(
    root: Path, pictures: Path, boxes: Path, suffix: str
) -> tuple[dict[str, str | None], list[str]]:
    """Each picture's file of boxes, by its name in any letter case, and the files left over."""
    listed = _listed(root, boxes, pictures, suffix)
    found = {folded(file[: -len(suffix)]): path for file, path in listed.items()}
    pairs = {
        path: found.get(folded(file.rpartition(".")[0])) or found.get(folded(file))
        for file, path in _listed(root, pictures, boxes, SUFFIXES).items()
    }
    used = set(pairs.values())
    return pairs, [path for path in found.values() if path not in used]


def from_root(path: Path, root: Path) -> Path:
    return path.relative_to(root) if path.is_relative_to(root) else path.absolute()


def _listed(
    root: Path, folder: Path, other: Path, endings: str | tuple[str, ...]
) -> dict[str, str]:
    """The files of `folder`, by their path from it, and with their path from `root`."""
    # Only folders made for the purpose are searched in depth: any other may hold classes.
    deep = folder != root and (folder != other or folder.name.lower() in PICTURE_FOLDERS)
    files = all_files(folder) if deep else list_folder(folder, endings)[1]
    start = from_root(folder, root)
    return {file: (start / file).as_posix() for file in files if file.lower().endswith(endings)}
