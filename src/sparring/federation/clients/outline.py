"""What the server may know of clients' data: one image's shape, and the classes that occur."""

from collections.abc import Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes
from sparring.data import LabelOptions, Source
from sparring.data.labels.parsing import Labels, labels_from_text
from sparring.data.limits import MAX_CLASSES
from sparring.data.masks.coding import Masks, Stored
from sparring.data.masks.legends import Legend
from sparring.data.source import ArraySource
from sparring.options.shared import LARGEST_SIDE
from sparring.report.record import Record

_Side = Annotated[int, Field(ge=1, le=16 * LARGEST_SIDE)]
_Code = Annotated[int, Field(ge=0, le=MAX_CLASSES)]


class Outline(Record):
    shape: tuple[_Side, _Side, _Side]
    used: list[_Code] | None  # None with no labels; the rest is as in `Labels`
    names: tuple[str, ...] = ()
    numbered: bool = True
    width: _Code = 0
    ids: tuple[_Code, ...] = ()
    kind: str = "classes"  # of the labels
    row: tuple[_Side, ...] = (1,)  # the shape of an image's values or flags

    @classmethod
    def of(cls, source: Source) -> "Outline":
        if (labels := source.labels(range(len(source)))) is None:
            row = np.shape(source.label_array(source.positions[0])) if source.label_array else ()
            return cls(shape=source.shape, used=None, kind=source.label_kind, row=row or (1,))
        own = {name: getattr(labels, name) for name in ("names", "numbered", "width", "ids")}
        used = np.unique(labels.codes).tolist()
        return cls(shape=source.shape, used=used, kind=source.label_kind, **own)


def stand_in(name: str, outlines: Sequence[Outline]) -> Source:
    """A blank image for each class of any client, by which a model is sized and its classes met."""
    first, labels = outlines[0], None
    if len({(each.used is None, each.kind) for each in outlines}) > 1:
        raise InputError(f"Only some clients of {name} have labels. Give all the same kind.")
    if first.used is not None and all(each.names == first.names for each in outlines):
        used = sorted({code for each in outlines for code in each.used or ()})
        width = max(each.width for each in outlines)
        labels = Labels(np.array(used, np.int64), first.names, first.numbered, width, first.ids)
    elif first.used is not None:
        texts = {
            each.names[code] if each.names else str(code)
            for each in outlines
            for code in each.used or ()
        }
        labels = labels_from_text(sorted(texts), (name for each in outlines for name in each.names))
    blank = np.broadcast_to(np.uint8(0), first.shape)
    rows = 1 if labels is None else len(labels.codes)
    source = ArraySource(name, (rows, 1, 8, 8), lambda _: blank, labels)
    source.shape, source.has_boxes = first.shape, first.kind == "boxes"
    if first.kind not in ("classes", "boxes"):
        source.array_kind = first.kind
        row = np.broadcast_to(np.float32(0), first.row)
        source.labelled, source.label_array = True, lambda _: row
    if first.kind == "identities":  # so that a built-in network gets an embedding's width
        source.identities = Classes.numbered(1)
    if first.kind == "masks" and labels is not None:
        legend, codes = Legend(labels.names, ids=labels.ids, is_final=True), labels.codes
        Masks(
            source, lambda row: Stored(np.full(first.shape[1:], codes[row])), LabelOptions(), legend
        )
    return source
