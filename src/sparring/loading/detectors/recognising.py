"""Which head an output has: by its shape and values, and by what the file and the user say."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import Tensor

from sparring.core.dense import fields_of
from sparring.core.errors import InputError
from sparring.core.factories import find_function
from sparring.loading.configuration import Configuration
from sparring.loading.detectors import heads
from sparring.loading.detectors.heads import RULES, Head, LayoutError
from sparring.loading.options import LoadOptions

_LARGEST_SHARE = 2  # of the image, in a box's numbers; beyond it they are pixels
_SLACK = 1e-3  # by which a runtime's sigmoid may leave [0, 1]
_LAYOUTS = (
    "yolov5 is N x candidates x (5 + classes), yolov8 N x (4 + classes) x candidates, and end2end "
    "and rtdetr N x candidates x 6"
)


def find_head(
    stated: Configuration, options: LoadOptions, output: object, x: Tensor
) -> Head | None:
    """None where the output is no detector's, or is the dict of candidates already."""
    if (decode := options.decode) is not None:
        return heads.own_head(find_function(decode) if isinstance(decode, str) else decode)
    name, rows = options.head or stated.head, heads.first_tensor(output)
    if rows is not None and rows.ndim == 3 and len(rows) == len(x):
        head = _of_tensor(rows.detach(), x, name, stated, options)
    elif options.head is not None:
        raise InputError(
            f"The model's output is not one tensor of candidates: {_LAYOUTS}. Drop --head."
        )
    elif heads.final_boxes(output):
        rules = {"distinct": True, "least_score": 1e-9, "limit": heads.MOST_FINAL_BOXES}
        decode = partial(heads.from_final_boxes, classes=_class_count(stated, options))
        head = Head(decode, rules, ranked=True, final=True)
    else:
        head = Head(heads.as_named) if stated.rules and fields_of(output) else None
    if head is None:
        return None
    final = head.final or (stated.has_nms and head.ranked)
    return replace(head, rules={**head.rules, **stated.rules}, final=final)


class _Layout(NamedTuple):
    name: str
    transposed: bool  # whether the candidates lie along the last axis
    classes: int | None  # None where each candidate has one, by number


def _of_tensor(
    rows: Tensor, x: Tensor, name: str | None, stated: Configuration, options: LoadOptions
) -> Head | None:
    detects = (
        bool(name) or "detect" in (options.task, stated.task) or options.data_labels == "boxes"
    )
    fitting = [each for each in _layouts(rows, detects, name) if name in (None, each.name)]
    if known := options.classes or stated.classes:  # a count that fits none is refused later
        fitting = [each for each in fitting if each.classes in (len(known), None)] or fitting
    unusual = _Layout("yolov8", False, rows.shape[2] - 4)
    if (
        unusual in fitting
        and len(fitting) > 1
        and (name or not _may_lack_objectness(rows, x, options))
    ):
        fitting.remove(unusual)
    shape = " x ".join(map(str, ("N", *rows.shape[1:])))
    if len(names := list(dict.fromkeys(each.name for each in fitting))) > 1:
        raise LayoutError(
            f"The model's output, {shape}, fits the layouts {' and '.join(names)}. Name the one "
            f"that it has, as in --head {names[0]}."
        )
    if not fitting and detects:
        raise LayoutError(
            f"The model's output, {shape}, does not fit {name or 'any known layout'}: {_LAYOUTS}, "
            "with scores from 0 to 1. Give another --head, or your own --decode FILE.py:function."
        )
    if not fitting:
        return None
    name, transposed, classes = fitting[0]
    if classes is None:
        count, centred = _class_count(stated, options), name == "rtdetr"
        return Head(partial(heads.from_picks, classes=count, centred=centred), RULES[name], True)
    relative = _is_relative(rows.mT if transposed else rows)
    decode = partial(
        heads.from_rows, objectness=name == "yolov5", transposed=transposed, relative=relative
    )
    return Head(decode, RULES[name], name == "rtdetr")


def _layouts(rows: Tensor, detects: bool, named: str | None) -> Iterator[_Layout]:
    """Those that the values allow. Unless it `detects`, values within [0, 1] may be any map."""
    labels, boxes = rows[..., -1], rows[..., :4]
    if rows.shape[2] == 6 and _are_shares(rows[..., 4]) and labels.equal(labels.abs().round()):
        if _is_relative(rows) and boxes.any():  # with NMS inside, noise may get no box at all
            yield from [_Layout("rtdetr", False, None)] * detects
        elif named or (boxes[..., 2:] >= boxes[..., :2]).all():
            yield _Layout("end2end", False, None)
        if not labels.all() and named in (None, "rtdetr"):  # as a probability it would not be 0
            return
    for name, transposed in (
        ("yolov5", False),
        ("yolov8", True),
        ("yolov8", False),
        ("rtdetr", False),
    ):
        table = rows.mT if transposed else rows
        classes = table.shape[2] - 4 - (name == "yolov5")
        if classes > 0 and _are_shares(table[..., 4:]):
            is_relative = _is_relative(table)
            if (detects and is_relative) or not (is_relative or name == "rtdetr"):
                yield _Layout(name, transposed, classes)


def _may_lack_objectness(rows: Tensor, x: Tensor, options: LoadOptions) -> bool:
    """Whether what looks like YOLOv5 may be a transposed YOLOv8, which has a candidate a cell."""
    cells = [(x.shape[2] // stride) * (x.shape[3] // stride) for stride in (4, 8, 16, 32, 64)]
    if rows.shape[1] in (sum(cells[:4]), sum(cells[1:4]), sum(cells[1:])):
        return True
    has_anchors = rows.shape[1] in (3 * sum(cells[1:4]), 3 * sum(cells[1:]))
    return not has_anchors and len(options.data_classes or ()) == rows.shape[2] - 4


def _class_count(stated: Configuration, options: LoadOptions) -> int:
    if (known := options.classes or stated.classes or options.data_classes) is None:
        raise LayoutError(
            "The detector gives each box's class by number, so nothing says how many it has. "
            "List them in order with --classes FILE."
        )
    return len(known)


def _are_shares(values: Tensor) -> bool:
    return bool(((values >= -_SLACK) & (values <= 1 + _SLACK)).all())


def _is_relative(rows: Tensor) -> bool:
    return bool(rows[..., :4].abs().max() <= _LARGEST_SHARE)
