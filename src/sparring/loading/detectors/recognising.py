"""Which head an output has: by its shape and values, and by what the file and the user say."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import Tensor

from sparring.core.dense import fields_of
from sparring.core.factories import find_function
from sparring.loading.configuration import Configuration
from sparring.loading.detectors import heads
from sparring.loading.detectors.heads import RULES, SLACK, BoxForm, Head, LayoutError
from sparring.loading.options import LoadOptions

_LARGEST_SHARE = 2  # of the image, in a box's numbers; beyond it they are pixels
_ANCHORS, _FINEST_STRIDE = 3, 8
_LAYOUTS = (
    "yolov5 is N x candidates x (5 + classes), yolov8 N x (4 + classes) x candidates, and end2end "
    "and rtdetr N x candidates x 6"
)


def find_head(
    stated: Configuration, options: LoadOptions, output: object, x: Tensor
) -> Head | None:
    """None where the output is no detector's, or is the dict of candidates already."""
    if (decode := options.decode) is not None:
        function = find_function(decode) if isinstance(decode, str) else decode
        return Head(partial(heads.by_the_user, function))
    name, rows = options.head or stated.head, heads.first_tensor(output)
    if rows is not None and rows.ndim == 3 and len(rows) == len(x):
        head = _of_tensor(rows.detach(), x, name, stated, options)
    elif options.head is not None:
        raise LayoutError(
            f"The model's output is not one tensor of candidates: {_LAYOUTS}. In place of --head, "
            "give your own --decode FILE.py:function."
        )
    elif rows is not None and _may_be_cells(rows, x, stated, options):
        raise LayoutError(
            f"The model's output, {_spelled(rows)}, may be a detector's cells or a segmenter's "
            "map. Read its boxes with --decode FILE.py:function, or give --task segment."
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
    usual = _Layout("yolov8", True, rows.shape[1] - 4)
    unusual = _Layout("yolov8", False, rows.shape[2] - 4)
    per_cell = _candidates_per_cell(rows.shape[1], x)

    def without(layout: _Layout) -> list[_Layout]:
        return [each for each in fitting if each != layout] or fitting

    if per_cell == _ANCHORS:  # whatever --classes lists
        fitting = without(unusual)
    if known := options.classes or stated.classes:  # a count that fits none is refused later
        fitting = [each for each in fitting if each.classes in (len(known), None)] or fitting
    if name:  # where all values are shares, the candidates lie along the longer axis
        fitting = without(usual if rows.shape[1] > rows.shape[2] else unusual)
    elif per_cell != 1 and len(options.data_classes or ()) != unusual.classes:
        fitting = without(unusual)
    shape = _spelled(rows)
    if len(names := list(dict.fromkeys(each.name for each in fitting))) > 1:
        raise LayoutError(
            f"The model's output, {shape}, fits the layouts {' and '.join(names)}. Name the one "
            f"that it has, as in --head {names[0]}."
        )
    if not fitting and detects:
        raise LayoutError(
            f"The model's output, {shape}, does not fit {name or 'any known layout'}: {_LAYOUTS}, "
            "with scores from 0 to 1. A pose, segmentation or rotated-box model's holds more. Give "
            "another --head, or your own --decode FILE.py:function."
        )
    if not fitting:
        return None
    name, transposed, classes = fitting[0]
    table = rows.mT if transposed else rows
    if classes is None:
        form = BoxForm(name == "rtdetr", _is_relative(table))
        decode = partial(heads.from_picks, form=form, classes=_class_count(stated, options))
    else:
        # Boxes larger than the image pass for corners too, but none of those is near the origin.
        has_corners = _is_ordered(table) and table[..., 2].min() < table[..., 0].max() / 2
        form = BoxForm(not has_corners, _is_relative(table))
        objectness = name == "yolov5"
        decode = partial(heads.from_rows, form=form, objectness=objectness, transposed=transposed)
    return Head(decode, RULES[name], ranked=classes is None or name == "rtdetr")


def _layouts(rows: Tensor, detects: bool, named: str | None) -> Iterator[_Layout]:
    """Those that the values allow. Unless it `detects`, values within [0, 1] may be any map."""
    labels = rows[..., -1]
    if rows.shape[2] == 6 and _are_shares(rows[..., 4]) and labels.equal(labels.abs().round()):
        if detects and _is_relative(rows):
            yield _Layout("rtdetr", False, None)
        if (detects or not _is_relative(rows)) and (named or _is_ordered(rows)):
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


def _candidates_per_cell(count: int, x: Tensor) -> int | None:
    """Where so many fill three or four grids: 1 as in YOLOv8, or YOLOv5's anchors."""
    cells = [(x.shape[2] // stride) * (x.shape[3] // stride) for stride in (4, 8, 16, 32, 64)]
    totals = (sum(cells[:4]), sum(cells[1:4]), sum(cells[1:]))
    return next((n for n in (1, _ANCHORS) if count in (n * total for total in totals)), None)


def _may_be_cells(maps: Tensor, x: Tensor, stated: Configuration, options: LoadOptions) -> bool:
    """Whether data with boxes meets a coarse map, whose channels are not known to be classes."""
    if maps.ndim != 4 or options.data_labels != "boxes" or options.task or stated.task:
        return False
    known = options.classes or stated.classes or options.data_classes or ()
    is_coarse = 1 < maps.shape[2] <= x.shape[2] // _FINEST_STRIDE
    return is_coarse and maps.shape[1] >= len(known) + 4


def _spelled(output: Tensor) -> str:
    return " x ".join(map(str, ("N", *output.shape[1:])))


def _class_count(stated: Configuration, options: LoadOptions) -> int:
    if (known := options.classes or stated.classes or options.data_classes) is None:
        raise LayoutError(
            "The detector gives each box's class by number, so nothing says how many it has. "
            "List them in order with --classes FILE."
        )
    return len(known)


def _are_shares(values: Tensor) -> bool:
    return bool(((values >= -SLACK) & (values <= 1 + SLACK)).all())


def _is_relative(rows: Tensor) -> bool:
    # With NMS inside, noise may get no box at all.
    return bool(0 < rows[..., :4].abs().max() <= _LARGEST_SHARE)


def _is_ordered(rows: Tensor) -> bool:
    """As corners are."""
    return bool((rows[..., 2:4] >= rows[..., :2]).all())
