"""Folders of pictures: one folder a class, or all of them side by side with no labels."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from sparring.data.image_files import PictureSource, is_picture
from sparring.data.labels.parsing import Labels, labels_from_text
from sparring.data.paths import list_folder, walk
from sparring.data.source import DamagedImageError, Source

_SIZE_SAMPLE = 16  # files whose headers are read to find the commonest size
_IMAGE_FOLDER = re.compile(
    r"(?<![a-z])(jpeg|png|train|test|val)?(images?|imgs?)(?![a-z])|^(part|batch)[-_ ]?[0-9]+$"
)


class FileSource(PictureSource):
    """Picture files, given by their paths from `root`."""

    def __init__(self, name: str, root: Path, files: Sequence[str], labels: Labels | None) -> None:
        super().__init__(name, len(files), labels)
        self._root = root.absolute()
        self._files = files

    def locate(self, position: int) -> Path:
        return self._root / self._files[position]

    def image_name(self, position: int) -> str:
        return self._files[position]

    def _typical(self) -> Sequence[int]:
        by_size: dict[tuple[int, int], list[int]] = {}
        for position in range(0, len(self), max(1, len(self) // _SIZE_SAMPLE)):
            with suppress(DamagedImageError):
                by_size.setdefault(self.size(position), []).append(position)
        return max(by_size.values(), key=len, default=[])


def open_pictures(folder: Path, files: Sequence[str], other_classes: Iterable[str] = ()) -> Source:
    """`files` are all those under `folder`. `other_classes` are the training split's."""
    pictures = [file for file in files if is_picture(file)]
    in_classes = [file for file in pictures if "/" in file]
    loose = len(pictures) - len(in_classes)
    if loose > len(in_classes):
        source = FileSource(str(folder), folder, pictures[:loose], None)
        if in_classes:
            message = (
                f"Most images lie directly in {folder}, so it was read as a folder without labels, "
                f"and the {len(in_classes):,} in its subfolders were left out."
            )
            source.notes.append(("images-left-out", message))
        if tables := [file for file in files if file.lower().endswith((".csv", ".tsv", ".json"))]:
            message = f"If {folder / tables[0]} holds the labels, give that file as the data."
            source.notes.append(("labels-not-used", message))
        return source
    filled = {file.partition("/")[0] for file in files}
    empty = [name for name in list_folder(folder)[0] if name not in filled]
    names = [file.partition("/")[0] for file in in_classes]
    labels = labels_from_text(names, also=[*empty, *other_classes])
    source = FileSource(str(folder), folder, in_classes, labels)
    if loose:
        message = f"Images outside the class folders were left out: {loose:,}, as '{pictures[0]}'."
        source.notes.append(("images-left-out", message))
    return source


def holds_images(name: str) -> bool:
    """Whether a folder's name says only that it holds images, and so is no class's."""
    return _IMAGE_FOLDER.search(name.lower()) is not None


def class_folders(folder: Path) -> list[str]:
    """The folders in `folder` that hold a picture."""
    names = list_folder(folder)[0]
    return [name for name in names if any(map(is_picture, walk(folder / name)))]
