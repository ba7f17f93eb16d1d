"""Tables that list pictures and their labels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from sparring.core.errors import InputError
from sparring.data.boxes.table import find_box_columns, open_box_table
from sparring.data.image_folders import FileSource
from sparring.data.labels.columns import find_column, find_label_column
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import Labels
from sparring.data.source import Source
from sparring.data.splits import Split, open_rows
from sparring.data.tables import label_columns
from sparring.data.tables.header import PictureTable, read_picture_table
from sparring.data.tables.image_paths import PictureFinder


def open_manifest(
    path: Path, split: Split, options: LabelOptions, classes: Sequence[str] = ()
) -> Source:
    table = read_picture_table(path, PictureFinder(path.parent), options)
    return open_table(table, split, options, classes)


def open_table(
    table: PictureTable, split: Split, options: LabelOptions, classes: Sequence[str] = ()
) -> Source:
    """Labels are read from all rows, so every split has the same kind and classes.

    `classes` are those of a training split elsewhere, which the labels may be some of.
    """
    given = label_columns.given_columns(table, options.label_column)
    boxes = find_box_columns(table, but=given)
    is_boxed = boxes is not None and not given and find_label_column(table.header) is not None
    arrays = cells = None
    if not options.no_labels and options.arrays and not is_boxed:
        places = given or label_columns.array_columns(table, options.kind)
        arrays = label_columns.label_rows(table, places, options.kind) if places else None
    elif not options.no_labels:
        places = given or label_columns.class_columns(table, boxes.places if boxes else ())
        cells = label_columns.class_cells(table, places, options.kind) if places else None

    def open_part(rows: Sequence[int]) -> Source:
        firsts = {table.files[row]: row for row in reversed(rows)}
        if options.no_labels or (arrays and arrays.absent == 0):  # a line for each of its labels
            rows = sorted(firsts.values())
        if options.no_labels or arrays:
            return _listed(table.rows(rows), arrays and arrays.taken(rows))
        as_boxes = partial(open_box_table, table, rows, boxes, cells, classes) if boxes else None
        gaps = [row for row in rows if not (cells and cells[row])]
        # With one box on each image, a classifier takes its class and a detector the box.
        if as_boxes and (gaps or len(firsts) < len(rows)):
            return as_boxes()
        if cells is None or len(gaps) == len(rows):
            source = _listed(table.rows(rows), None)
            if len(table.header) > 1 + bool(source.read_clients):
                message = f"{table.path} has no column of labels with values in it."
                source.notes.append(("labels-not-used", message))
            return source
        if gaps:
            raise InputError(
                f"{table.place(gaps[0])} has no label. Fill it in or delete the line. If an image "
                "may have none, give --task multilabel."
            )
        filled = [cell or cells[rows[0]] for cell in cells]  # another split may have gaps
        labels = label_columns.class_labels(table, places, filled, classes)
        for row in rows:
            if labels.codes[row] != labels.codes[first := firsts[table.files[row]]]:
                raise InputError(
                    f"{table.place(row)} gives '{table.files[row]}' another class than line "
                    f"{table.lines[first]} does. Give each image one class, or --task multilabel. "
                    "If the rows are boxes, name their columns xmin, ymin, xmax and ymax."
                )
        source = _listed(table.rows(rows), labels.taken(rows))
        source.as_boxes = as_boxes
        return source

    place = find_column(table.header, ("split",))
    splits = [""] * len(table.files) if place is None else table.columns[place]
    return open_rows(table.path, splits, open_part, split, labelled=not options.no_labels)


def _listed(table: PictureTable, labels: Labels | None) -> Source:
    source = FileSource(str(table.path), table.root, table.files, labels)
    source.has_columns, source.columns = True, table.readers()
    if repeats := len(table.files) - len(set(table.files)):
        message = (
            f"Rows of {table.path} that repeat an earlier image: {repeats:,}. Each row counts."
        )
        source.notes.append(("repeated-images", message))
    return source
