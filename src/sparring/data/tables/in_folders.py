"""A folder's labels are in the one table that names its images."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from sparring.core.errors import InputError
from sparring.core.text import NotTextError
from sparring.data.image_files import is_picture
from sparring.data.image_folders import FileSource
from sparring.data.labels.columns import find_column, find_label_column, words_in
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import UnknownLabelsError, name_key
from sparring.data.paths import exists, list_folder
from sparring.data.source import Source
from sparring.data.splits import Split, open_split, split_of
from sparring.data.tables.header import (
    IMAGE_COLUMNS,
    NoPicturesError,
    PictureTable,
    read_picture_table,
)
from sparring.data.tables.image_paths import TABLE_FOLDERS, PictureFinder
from sparring.data.tables.manifest import open_table
from sparring.data.text_files import TABLE_SUFFIXES, contains

SHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
# A model's answers, or stand-ins for them, have the form of labels.
_ANSWERS = {"submission", "submissions", "pred", "preds", "prediction", "predictions", "predicted"}


def tables_in(folder: Path) -> list[Path]:
    """The files in `folder`, and in its folders of annotations, that may be tables of labels."""
    homes = [folder / name for name in list_folder(folder)[0] if name.lower() in TABLE_FOLDERS]
    return [
        home / name
        for home in (folder, *homes)
        for name in list_folder(home, TABLE_SUFFIXES)[1]
        if not _ANSWERS & set(words_in(name))
    ]


def open_given_table(
    folder: Path, pictures: Sequence[str], split: Split, options: LabelOptions
) -> Source:
    """The images of `folder` that the table `options.labels` names."""
    path, images = Path(options.labels or ""), _Images(folder, pictures)
    failure = InputError(f"{path} names no image of {folder}. Check that they belong together.")
    for home in (path.parent, folder):
        try:
            if table := images.part_of(read_picture_table(path, PictureFinder(home), options)):
                return images.with_rest_noted(table, open_table(table, split, options))
        except NoPicturesError:
            continue
        except InputError:
            if home == folder:
                raise
    raise failure


def open_by_tables(
    folder: Path,
    pictures: Sequence[str],
    tables: Sequence[Path],
    split: Split,
    options: LabelOptions,
    classes: Sequence[str],
) -> Source | None:
    """None if none of `tables` has labels for any of `pictures`, all those in `folder`."""
    if not tables:
        return None
    images, finders = _Images(folder, pictures), cache(PictureFinder)
    stems = {Path(picture).stem for picture in pictures}
    by_split: dict[str | None, list[PictureTable]] = {}
    strays = []
    for path in tables:
        if path.suffix.lower() == ".txt" and path.stem in stems:  # one picture's caption
            continue
        try:
            whole = read_picture_table(path, finders(path.parent), options)
        except (NoPicturesError, NotTextError):
            continue
        except InputError:
            if options.no_labels:
                continue
            raise
        if (table := images.part_of(whole)) and not images.is_class_list(table):
            by_split.setdefault(split_of(path.stem), []).append(table)
        elif not table and path.parent == folder and _has_labels(whole):
            strays.append(path)

    def open_one(tables: Sequence[PictureTable]) -> Source:
        table, source = _the_labelled_one(tables, split, options, classes)
        return source if len(by_split) > 1 else images.with_rest_noted(table, source)

    if not any(by_split):
        if None in by_split and (source := open_one(by_split[None])).labelled:
            return source
        if strays and not options.no_labels:
            raise InputError(
                f"{strays[0]} has labels, but names no image of {folder}. Mend its names, or give "
                "--no-labels."
            )
        return source if None in by_split and options.image_column is not None else None
    source = open_split(by_split.items(), open_one, split, labelled=not options.no_labels)
    if not source.labelled and None in by_split and (other := open_one(by_split[None])).labelled:
        raise InputError(
            f"{source.name} lists images without labels, and {other.name} has labels. Give one of "
            "them as the data."
        )
    return source


def refuse_other_classes(folder: Path, pictures: Sequence[str], split: Split) -> None:
    """For class folders: stop at a table whose classes cut across them, as across sites."""
    try:
        source = open_by_tables(folder, pictures, tables_in(folder), split, LabelOptions(), ())
    except InputError:  # a stray file
        return
    if not isinstance(source, FileSource) or source.has_boxes or not source.labelled:
        return
    homes = {picture.partition("/")[0] for picture in pictures}
    names = getattr(source.labels(source.positions), "names", ())
    if set(map(name_key, names)) & set(map(name_key, homes)):
        return
    depth = len(folder.resolve().parts)
    real = cache(Path.resolve)
    counts: dict[tuple[str, ...], Counter[int]] = defaultdict(Counter)
    for position in source.positions:
        home = real(source.locate(position).parent).parts[: depth + 1]
        counts[home][source.label_code(position)] += 1
    if sum(max(each.values()) for each in counts.values()) < 0.9 * len(source):
        raise InputError(
            f"The folders in {folder} and the table {source.name} give its images different "
            "classes. Give the table as the data, or move it away."
        )


def refuse_unread_labels(folder: Path, pictures: Sequence[str]) -> None:
    """For a folder with no labels that can be read: stop at those in a form that cannot."""
    stems = {Path(picture).stem for picture in pictures}
    first = Path(pictures[0]).name
    for name in list_folder(folder, (".json", ".jsonl", *SHEET_SUFFIXES))[1]:
        path = folder / name
        if path.stem not in stems and (
            contains(path, f'{first}"') or path.suffix.lower() in SHEET_SUFFIXES
        ):
            raise UnknownLabelsError(
                f"{path} may hold the labels of {folder}, in a form that is not read. Save them as "
                "a CSV with the columns 'image' and 'label', or give --no-labels."
            )


class _Images:
    """The pictures in one folder, of which a table may name some, or more."""

    def __init__(self, folder: Path, pictures: Sequence[str]) -> None:
        self._folder = folder
        self._real = cache(os.path.realpath)
        self._paths = set(self._resolved(folder, pictures))

    def part_of(self, table: PictureTable) -> PictureTable | None:
        """Missing files stay, to be reported, unless the table covers other folders too."""
        paths = self._paths_of(table)
        inside = [row for row, path in enumerate(paths) if path in self._paths]
        if not inside:
            return None
        others = any(path not in self._paths and exists(Path(path)) for path in paths)
        return table.rows(inside) if others else table

    def is_class_list(self, table: PictureTable) -> bool:
        """'0,cat' and '1,dog' name pictures too, where those are numbered, but only a few."""
        return (
            all(map(str.isdigit, table.columns[table.image]))
            and find_column([table.header[table.image]], IMAGE_COLUMNS) is None
            and split_of(table.path.stem) is None
            and all(len(set(cells)) == len(cells) for cells in table.columns)
            and 2 * len(table.files) <= len(self._paths)
        )

    def with_rest_noted(self, table: PictureTable, source: Source) -> Source:
        if rest := self._paths - set(self._paths_of(table)):
            message = (
                f"Images of {self._folder} that {table.path.name} does not name were left "
                f"out: {len(rest):,}, as '{Path(min(rest)).name}'."
            )
            source.notes.append(("images-left-out", message))
        return source

    def _paths_of(self, table: PictureTable) -> list[str]:
        return self._resolved(table.root, table.files)

    def _resolved(self, root: Path, files: Sequence[str]) -> list[str]:
        """Folders may be reached through links, but a picture that is a link keeps its place."""
        parts = (file.replace("\0", "").rpartition("/") for file in files)
        return [f"{self._real(root / (head + slash))}/{name}" for head, slash, name in parts]


def _has_labels(table: PictureTable) -> bool:
    if table.headed:
        return find_label_column(table.header) is not None
    return len(table.header) > 1 and all(map(is_picture, table.columns[table.image]))


def _the_labelled_one(
    tables: Sequence[PictureTable], split: Split, options: LabelOptions, classes: Sequence[str]
) -> tuple[PictureTable, Source]:
    """Several tables may have labels if they agree. One with unknown columns gives way to them."""
    opened, unknown = [], []
    for table in tables:
        try:
            opened.append((table, open_table(table, split, options, classes)))
        except UnknownLabelsError as error:
            unknown.append(error)
    labelled = [pair for pair in opened if pair[1].labelled]
    if unknown and not labelled:
        raise unknown[0]
    for table, source in labelled[1:]:
        if _content(table, source) != _content(*labelled[0]):
            raise InputError(
                f"Both {labelled[0][1].name} and {source.name} have labels for the images, and "
                "they differ. Give one of them as the data."
            )
    return (labelled or opened)[0]


def _content(table: PictureTable, source: Source) -> object:
    labels, root = source.labels(source.positions), table.root.resolve()
    assert labels is not None
    if labels.rows is not None:
        return labels.names, table.files, labels.rows.tobytes()
    return labels.names, {
        root / source.image_name(position): (
            source.boxes(position).tobytes() if source.has_boxes else source.label_code(position)
        )
        for position in source.positions
    }
