"""Finding the pictures that a table names: by path or by id, with or without a suffix."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path

from sparring.core.errors import InputError
from sparring.data.image_files import is_picture
from sparring.data.paths import as_on_disk, exists, folded, walk
from sparring.data.splits import is_of_split, split_of

# Folders of tables, whose pictures lie beside them.
TABLE_FOLDERS = ("annotations", "annotation", "labels", "meta", "metadata", "splits", "csv")
_DEEPEST = 5  # levels of folders that are searched
_SAMPLE = 50  # rows that choose the folder from which paths start

_Index = dict[str, list[str]]  # files by their folded names, with and without a suffix


class PictureFinder:
    """For the tables in the folder `home`. No folder is listed more than twice."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._top = (
            home.absolute().parent if home.absolute().name.lower() in TABLE_FOLDERS else home
        )
        self._listing = cache(_listing)
        self._by_ending = cache(self._index_endings)

    def finds(self, table: Path, cell: str) -> bool:
        return any(self._at(root, cell) for root in self._roots(table)) or bool(self._below(cell))

    def locate(self, table: Path, cells: Sequence[str]) -> tuple[Path, list[str]]:
        """A folder, and each cell's path from it. A cell that names no picture stays as it is."""
        sample = cells[:: max(1, len(cells) // _SAMPLE)]
        hits = {
            root: sum(bool(self._at(root, cell)) or _is_file(root / cell) for cell in sample)
            for root in self._roots(table)
        }
        root = max(hits, key=hits.__getitem__)
        if hits[root]:
            found = [self._at(root, cell) for cell in cells]
        else:
            found = [self._below(cell) for cell in cells]
            root = self._top if any(found) else self._home
            if any(len(files) > 1 for files in found) and (split := split_of(table.stem)):
                # Ids often start again in each split's folder.
                of_split = cache(lambda folder: is_of_split(folder, split))
                found = [
                    [file for file in files[:_SAMPLE] if of_split(posixpath.dirname(file))]
                    or files * (len(files) > 1)
                    for files in found
                ]
        for cell, files in zip(cells, found, strict=True):
            if len(files) > 1:
                raise InputError(
                    f"'{cell}' in {table} could be {root / files[0]} or {root / files[1]}. Write "
                    "whole paths in it, or give the images' folder and the table as --labels."
                )
        return root, [files[0] if files else cell for cell, files in zip(cells, found, strict=True)]

    def _roots(self, table: Path) -> tuple[Path, ...]:
        return self._home, self._home / table.stem, self._home / "images", Path()

    def _at(self, root: Path, cell: str) -> list[str]:
        if is_picture(cell) and exists(root / cell):
            return [cell]
        folder, slash, name = cell.rpartition("/")
        spelled, index = self._listing(root, folder + slash)
        return [posixpath.join(spelled, file) for file in _look_up(index, folded(name))]

    def _below(self, cell: str) -> list[str]:
        """The pictures anywhere near the table whose paths end in `cell`."""
        ending = folded(cell).removeprefix("./")
        parts = ending.count("/") + 1
        return _look_up(self._by_ending(parts), ending) if parts <= _DEEPEST else []

    def _index_endings(self, parts: int) -> _Index:
        return _index([("/".join(file.split("/")[-parts:]), file) for file in self._pictures])

    @cached_property
    def _pictures(self) -> list[str]:
        return _pictures_in(self._top, _DEEPEST)


def _is_file(path: Path) -> bool:
    return "\0" not in str(path) and exists(path) and path.is_file()


def _listing(root: Path, folder: str) -> tuple[str, _Index]:
    """`folder` as the disk spells it, and its pictures."""
    spelled = as_on_disk(root, [folder])[0]
    return spelled, _index([(name, name) for name in _pictures_in(root / spelled, 1)])


def _index(named: Sequence[tuple[str, str]]) -> _Index:
    whole, stems = defaultdict(list), defaultdict(list)
    for name, file in named:
        whole[folded(name)].append(file)
        stems[folded(name.rpartition(".")[0])].append(file)
    return stems | whole


def _look_up(index: _Index, name: str) -> list[str]:
    return index.get(name) or index.get(name.removesuffix(".0"), [])  # pandas writes 7 as 7.0


def _pictures_in(folder: Path, levels: int) -> list[str]:
    return list(filter(is_picture, walk(folder, levels, lenient=True)))
