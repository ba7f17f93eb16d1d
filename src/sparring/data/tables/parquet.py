"""Parquet files as Hugging Face's `datasets` writes them.

An image is a struct of `bytes` and `path`. Class names are in the schema's metadata.
"""

import bisect
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparring.core.errors import InputError, damaged_file, first_line, import_extra
from sparring.data.arrays.on_disk import ByteStore, reading
from sparring.data.image_files import PictureSource
from sparring.data.labels.columns import choose_labels, find_column, given_name
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import Labels, labels_from
from sparring.data.limits import MAX_ARRAY_BYTES, check_bytes, check_rows
from sparring.data.source import DamagedImageError, Source
from sparring.data.splits import Split, by_split, open_rows, open_split

_IMAGE_COLUMNS = ("image", "img", "images", "jpg", "png")
_LABEL_COLUMNS = ("label", "labels", "finelabel", "class", "target")
_ROWS_AT_ONCE = 16


def open_parquet_folder(
    folder: Path, files: Sequence[str], split: Split, options: LabelOptions
) -> Source:
    """`files` are the Parquet files under `folder`, relative to it."""

    def open_shards(paths: list[Path]) -> Source:
        if len(parents := sorted({path.parent for path in paths})) > 1:
            raise InputError(
                f"{folder} holds several sets of Parquet files. Name a folder, as {parents[0]}."
            )
        return open_parquet(paths, split, options)

    return open_split(by_split(folder, files).items(), open_shards, split)


def open_parquet(paths: Sequence[Path], split: Split, options: LabelOptions) -> Source:
    shards = _Shards(paths, options)
    values = shards.read_column(shards.label) if shards.label else [None] * len(shards)
    names = shards.names.get(shards.label or "", ())

    def open_part(rows: Sequence[int]) -> Source:
        return _ParquetSource(
            shards, rows, _labels(values, rows, names, shards.name, options.arrays)
        )

    place = find_column(shards.columns, ("split",))
    every = range(len(shards))
    cells = [""] * len(shards) if place is None else shards.named(shards.columns[place], every)
    return open_rows(shards.name, cells, open_part, split, labelled=not options.no_labels)


class _ParquetSource(PictureSource):
    has_columns = True

    def __init__(self, shards: "_Shards", rows: Sequence[int], labels: Labels | None) -> None:
        super().__init__(shards.name, len(rows), labels)
        self._shards, self._rows = shards, rows
        self.columns = {column: partial(shards.named, column, rows) for column in shards.columns}

    def locate(self, position: int) -> Path | bytes:
        return self._shards.locate(self._rows[position])

    def image_name(self, position: int) -> str:
        return self._shards.image_name(self._rows[position])


class _Shards:
    """A row group can only be read from its start, so each is unpacked once, when first needed."""

    def __init__(self, paths: Sequence[Path], options: LabelOptions) -> None:
        self.name = str(paths[0]) if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
        self._paths = paths
        self._groups: list[tuple[Path, int]] = []
        self._starts = [0]  # each row group's first position, and then the end
        with _opened(paths[0]) as file:
            self._column, self.label, _ = layout = _find_columns(
                file.schema_arrow, paths[0], options
            )
            self.columns = [name for name in file.schema_arrow.names if name != self._column]
            self.names = _class_names(file.schema_arrow)
        for path in paths:
            with _opened(path) as file:
                if _find_columns(file.schema_arrow, path, options) != layout:
                    raise InputError(
                        f"{path} and {paths[0]} differ in their columns or classes. Name one file."
                    )
                self._add_groups(path, file.metadata)
        self._store = ByteStore()
        self._spans = np.full((len(self), 2), -1, np.int64)  # offset and size in the store
        self._files: dict[int, str] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def read_column(self, column: str) -> list[Any]:
        values = []
        for path in self._paths:
            with _opened(path) as file:
                if column not in file.schema_arrow.names:
                    raise InputError(f"{path} lacks the column '{column}'. Name one file.")
                values += file.read([column], use_threads=False).column(0).to_pylist()
        return values

    def named(self, column: str, rows: Sequence[int]) -> list[object]:
        """The column's values, by their names where it has any."""
        values, names = self.read_column(column), self.names.get(column, ())
        own = (values[row] for row in rows)
        return [names[each] if each in range(len(names)) else each for each in own]

    def locate(self, position: int) -> Path | bytes:
        path = self._unpack_group_of(position)
        offset, size = self._spans[position].tolist()
        if size:
            return self._store.read(offset, size)
        if position in self._files:  # written without embedding the files
            return path.parent / self._files[position]
        raise DamagedImageError("is empty")

    def image_name(self, position: int) -> str:
        self._unpack_group_of(position)
        return self._files.get(position, "")

    def _add_groups(self, path: Path, metadata: Any) -> None:
        size = 0
        for group in range(metadata.num_row_groups):
            self._groups.append((path, group))
            self._starts.append(self._starts[-1] + metadata.row_group(group).num_rows)
            size += metadata.row_group(group).total_byte_size
        check_bytes(size, MAX_ARRAY_BYTES, str(path))
        if self._starts[-1]:
            check_rows(self._starts[-1], str(path))

    def _unpack_group_of(self, position: int) -> Path:
        number = bisect.bisect_right(self._starts, position) - 1
        path, group = self._groups[number]
        if self._spans[position, 0] >= 0:
            return path
        with _opened(path) as file:
            batches = file.iter_batches(_ROWS_AT_ONCE, [group], [self._column], use_threads=False)
            cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
            rows = range(self._starts[number], self._starts[number + 1])
            for row, cell in zip(rows, cells, strict=True):
                content = (cell.get("bytes") if isinstance(cell, dict) else cell) or b""
                self._spans[row] = self._store.append(content), len(content)
                if isinstance(cell, dict) and cell.get("path"):
                    self._files[row] = cell["path"]
        return path


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    arrow = import_extra("pyarrow", extra="parquet", needed_for="Reading Parquet")
    parquet = import_extra("pyarrow.parquet", extra="parquet", needed_for="Reading Parquet")
    try:
        # With no buffer size, or with pre-buffering, Arrow reads a whole column of a row group.
        with reading(path), parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except arrow.ArrowException as error:
        raise damaged_file(path, first_line(error)) from error


def _find_columns(
    schema: Any, path: Path, options: LabelOptions
) -> tuple[str, str | None, tuple[str, ...]]:
    """The column of images, the column of labels and the class names."""
    pictures = [field.name for field in schema if _holds_pictures(field.type)]
    place = 0 if len(pictures) == 1 else find_column(pictures, _IMAGE_COLUMNS)
    image = None if place is None else pictures[place]
    if options.image_column is not None:
        image = given_name(schema.names, options.image_column, "--image-column", path)
    if image is None or image not in pictures:
        raise InputError(
            f"{path} has no column '{image or 'image'}' of picture files, only {schema.names}. "
            "Name one with --image-column, or write it with Hugging Face's feature Image()."
        )
    class_names = _class_names(schema)
    only = class_names if len(class_names) == 1 else ()
    label = choose_labels(schema.names, pictures, options, path, [*_LABEL_COLUMNS, *only])
    return image, label, class_names.get(label or "", ())


def _holds_pictures(kind: Any) -> bool:
    if str(kind).startswith("struct"):
        return any(field.name == "bytes" and _holds_pictures(field.type) for field in kind)
    return str(kind) in ("binary", "large_binary", "binary_view")


def _class_names(schema: Any) -> dict[str, tuple[str, ...]]:
    """By column. A file from another writer has none."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: tuple(map(str, feature["names"]))
            for column, outer in features.items()
            for feature in [outer.get("feature", outer) if isinstance(outer, dict) else outer[0]]
            if isinstance(feature, dict) and "names" in feature and column in schema.names
        }
    except (KeyError, TypeError, AttributeError):
        return {}


def _labels(
    values: list[Any], rows: Sequence[int], names: tuple[str, ...], name: str, arrays: bool
) -> Labels | None:
    """Those of `rows`, with the classes of all the rows."""
    known = {row for row, value in enumerate(values) if value is not None and value != -1}
    if known.isdisjoint(rows):  # as in a benchmark's hidden test split
        return None
    if not arrays and (withheld := set(rows) - known):
        raise InputError(f"Row {min(withheld)} of {name} has no label. Fill it in or drop the row.")
    order = [*rows, *sorted(known - set(rows))]
    own = [np.nan if values[row] is None else values[row] for row in order]
    return labels_from(own, name, arrays=arrays, names=names).taken(range(len(rows)))
