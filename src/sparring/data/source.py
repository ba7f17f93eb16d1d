"""What every form of data looks like once it is open."""

import copy
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError, Note
from sparring.core.preprocessing import Classes
from sparring.data.boxes.checks import Boxes
from sparring.data.labels.columns import CLIENT_COLUMNS, find_column
from sparring.data.labels.options import AS_GIVEN
from sparring.data.labels.parsing import Labels
from sparring.data.limits import check_rows
from sparring.data.pixels import Pixels, as_array, channels_first

if TYPE_CHECKING:
    from sparring.data.masks.coding import Masks

_WIDTH = 128  # of an embedding, where a network is built for identities


class DamagedImageError(InputError):
    """One image cannot be read. The message says why; the caller knows which."""


class Source(ABC):
    """Images as they are stored, each at a fixed position, and their labels."""

    # Whether the images are picture files, as opposed to arrays prepared for a model.
    encoded = False
    has_boxes = False  # as its labels, in place of a class for each image
    has_columns = False  # that the user can name
    no_labels = False  # whether the user has said that there are none
    numbering = AS_GIVEN
    label_array: Callable[[int], NDArray[np.float32]] | None = None  # in place of a class
    masks: "Masks | None" = None  # in place of a class
    array_kind = "arrays"  # what those are
    identities: Classes | None = None  # their names, where the labels are of that kind
    reopen: "Callable[[str], Source] | None" = None  # the same data, with labels of this kind

    def __init__(self, name: str, count: int, labels: Labels | None) -> None:
        check_rows(count, name)
        self.name = name
        self.notes: list[Note] = []
        self.labelled = False
        self.positions: Sequence[int] = range(count)  # of the images that may be used
        # Each reads a value for every position. See `data.columns`.
        self.columns: Mapping[str, Callable[[], object]] = {}
        # The data for a detector, where each image has one box whose class is its label.
        self.as_boxes: Callable[[], Source] | None = None
        self._count = count
        self._labels: Labels | None = None
        self._boxes: Sequence[Boxes] | None = None
        if labels is not None:
            self.set_labels(labels)

    def __len__(self) -> int:
        return self._count

    @property
    def label_kind(self) -> str:
        """As `Task.labels` names it."""
        if self.masks:
            return "masks"
        return "boxes" if self.has_boxes else self.array_kind if self.label_array else "classes"

    @property
    def read_clients(self) -> Callable[[], object] | None:
        """Reads who holds each image, if the data says."""
        place = find_column(list(self.columns), CLIENT_COLUMNS)
        return None if place is None else list(self.columns.values())[place]

    def only(self, positions: Sequence[int]) -> "Source":
        """A part of the source, in which each image keeps its position."""
        part = copy.copy(self)
        part.positions, part.notes, part.reopen = sorted(positions), [], None
        return part

    def without_labels(self, why: str | None = None) -> "Source":
        bare = copy.copy(self)
        bare.labelled, bare._labels, bare.has_boxes, bare._boxes = False, None, False, None
        bare.as_boxes = bare.label_array = bare.masks = bare.reopen = bare.identities = None
        bare.notes = [*self.notes, *([("labels-not-used", why)] if why else [])]
        return bare

    def with_arrays(
        self, kind: str, read: Callable[[int], NDArray[np.float32]], columns: Labels | None = None
    ) -> "Source":
        """`columns` say what each entry of an array is, by which it meets the model's classes."""
        own = self.without_labels()
        own.labelled, own.array_kind, own.label_array, own._labels = True, kind, read, columns
        return own

    def set_labels(self, labels: Labels) -> "Source":
        if labels.count != len(self):
            raise InputError(
                f"{self.name} has {len(self):,} images but {labels.count:,} labels. "
                "Give one label for each image."
            )
        self.labelled, self._labels = True, labels if len(labels.codes) else None
        if (rows := labels.rows) is not None:
            self.label_array = lambda position: np.atleast_1d(rows[position]).astype(np.float32)
        return self

    def set_boxes(
        self, boxes: Sequence[Boxes], classes: Labels, notes: Sequence[Note] = ()
    ) -> None:
        """`boxes` are each image's. Of `classes`, all counts but the codes."""
        labels = replace(classes, codes=np.concatenate(boxes)[:, 4].astype(np.int64))
        self.labelled, self._labels, self.has_boxes, self._boxes = True, labels, True, boxes
        self.notes += notes

    @abstractmethod
    def read(self, position: int) -> Pixels:
        """One image. The result may share memory with the caller's data."""

    def stored_bytes(self, position: int) -> bytes:
        """Bytes that change whenever the image does, as cheaply as they can be had."""
        pixels = self.read(position)
        return f"{pixels.shape}{pixels.dtype}".encode() + pixels.tobytes()

    def size(self, position: int) -> tuple[int, int]:
        """The height and width that `read` gives, as cheaply as they can be had."""
        _, height, width = self.read(position).shape
        return height, width

    def image_name(self, position: int) -> str:
        """The image's file, relative to the source; empty where it has none."""
        return ""

    def labels(self, positions: Sequence[int]) -> Labels | None:
        """The labels of at least `positions`, and of all images where those cost nothing more.

        With boxes, there is a code for each box, and with masks one for each value.
        """
        return self.masks.labels(positions) if self.masks else self._labels

    def label_code(self, position: int) -> int:
        assert self._labels is not None
        return int(self._labels.codes[position])

    def boxes(self, position: int) -> Boxes:
        """K x 6: left, top, right, bottom in the pixels of `read`, class code, and ignored."""
        assert self._boxes is not None
        return self._boxes[position].copy()

    def most_boxes(self, positions: Sequence[int]) -> int:
        """A number of boxes that no image at `positions` exceeds."""
        assert self._boxes is not None
        return max(map(len, self._boxes))

    def own_classes(self) -> Classes | None:
        """The classes that the data itself implies; None if it has no labels."""
        if self.masks:
            return self.masks.classes()
        labels = self.labels(range(len(self)))
        if self.label_array and labels is None:  # a map's are its channels
            row = self.label_array(0)
            return Classes.numbered(_WIDTH if self.identities else 1 if row.ndim == 2 else len(row))
        if labels is None:
            return None
        classes = labels.classes(fewest=2 if self.label_kind == "classes" else 1)
        if self.numbering == AS_GIVEN:
            return classes
        return Classes.numbered(max(len(classes) + self.numbering.shift, 1))

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """Channels, height and width of a typical image, or else of the first readable one."""
        for position in itertools.chain(self._typical(), range(len(self))):
            try:
                channels, height, width = self.read(position).shape
            except DamagedImageError as error:
                reason = str(error)
            else:
                return channels, height, width
        raise InputError(
            f"No image can be read: {self.describe(len(self) - 1)} {reason}. "
            "Check the paths and the files."
        )

    def _typical(self) -> Sequence[int]:
        """Some images of the commonest size, where that is cheap to tell."""
        return ()

    def describe(self, position: int) -> str:
        """How a message refers to an image."""
        name = self.image_name(position)
        return f"'{name[-300:]}' in {self.name}" if name else f"image {position} of {self.name}"


class ArraySource(Source):
    """`read_row` gives each row of an array of the shape `shape`."""

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        read_row: Callable[[int], object],
        labels: Labels | None,
    ) -> None:
        if not shape:
            raise InputError(f"{name} holds a single value. Give images as N x C x H x W.")
        super().__init__(name, shape[0], labels)
        # A view of a single byte, so that the layout is checked before any row is read.
        stand_in = np.broadcast_to(np.uint8(0), shape[1:])
        channels, height, width = channels_first(stand_in, name).shape
        self.shape = channels, height, width
        self._read_row = read_row

    def read(self, position: int) -> Pixels:
        return channels_first(as_array(self._read_row(position)), self.name)
