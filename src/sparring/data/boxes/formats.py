"""Telling whether a folder holds data with boxes, and in which form."""

import re
from pathlib import Path

from sparring.core.errors import InputError
from sparring.data.boxes.coco import open_coco_folder
from sparring.data.boxes.voc import open_voc
from sparring.data.boxes.yolo import open_yolo_folder
from sparring.data.image_files import SUFFIXES
from sparring.data.paths import list_folder
from sparring.data.source import Source
from sparring.data.splits import Split

_DEEPEST = 3  # as in an unpacked archive's VOCdevkit/VOC2007


def open_boxes(folder: Path, split: Split) -> Source | None:
    """None for any other folder. It looks only where the forms keep their files."""
    for _ in range(_DEEPEST + 1):
        for opener in (open_voc, open_coco_folder, open_yolo_folder):
            if (source := opener(folder, split)) is not None:
                return source
        folders, pictures = list_folder(folder, SUFFIXES)
        years = [name for name in folders if re.fullmatch(r"voc(devkit|[0-9]{4})", name.lower())]
        if len(years) > 1:
            raise InputError(f"{folder} holds {' and '.join(years)}. Give one of them as the data.")
        if not years and (pictures or len(folders) != 1):
            break
        folder /= (years or folders)[0]
    return None
