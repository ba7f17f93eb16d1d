"""Telling whether a folder holds data with boxes or masks, and in which form."""

import re
from pathlib import Path

from sparring.core.errors import InputError
from sparring.data.boxes.coco import open_coco_folder
from sparring.data.boxes.voc import open_voc
from sparring.data.boxes.yolo import open_yolo_folder
from sparring.data.image_files import SUFFIXES
from sparring.data.labels.options import LabelOptions
from sparring.data.masks.folders import open_mask_folder
from sparring.data.paths import list_folder
from sparring.data.source import Source
from sparring.data.splits import Split

_DEEPEST = 3  # as in an unpacked archive's VOCdevkit/VOC2007


def open_annotated(folder: Path, split: Split, options: LabelOptions) -> Source | None:
    """None for any other folder. It looks only where the forms keep their files."""
    boxes = (lambda root, split, _: open_voc(root, split), open_coco_folder, open_yolo_folder)
    wants_masks = options.kind == "masks"  # VOC has both
    for _ in range(_DEEPEST + 1):
        for opener in (open_mask_folder, *boxes) if wants_masks else (*boxes, open_mask_folder):
            if (source := opener(folder, split, options)) is not None:
                return source
        folders, pictures = list_folder(folder, SUFFIXES)
        years = [name for name in folders if re.fullmatch(r"voc(devkit|[0-9]{4})", name.lower())]
        if len(years) > 1:
            raise InputError(f"{folder} holds {' and '.join(years)}. Give one of them as the data.")
        if not years and (pictures or len(folders) != 1):
            break
        folder /= (years or folders)[0]
    return None
