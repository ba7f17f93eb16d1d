"""A small folder of classes, as people have for fine-tuning: three kinds of blood cell."""

import random
import shutil
from collections import defaultdict
from xml.etree import ElementTree

from PIL import Image

from benchmarks.subjects import CACHE, PUBLIC

SIDE = 64
# Of each of the three classes. The test split of BCCD has 69 platelets.
CELLS = {"train": 107, "test": 69}


def cells():
    folder = CACHE / "small-sets" / "cells"
    if not folder.is_dir():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        for path, picture in _crops():
            (partial / path).parent.mkdir(parents=True, exist_ok=True)
            picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(partial / path)
        partial.rename(folder)
    return folder


def _crops():
    root = PUBLIC / "bccd"
    for split, count in CELLS.items():
        boxes = defaultdict(list)
        for name in (root / "ImageSets" / "Main" / f"{split}.txt").read_text().split():
            for cell in ElementTree.parse(root / "Annotations" / f"{name}.xml").iter("object"):
                box = [
                    int(cell.findtext(f"bndbox/{at}")) for at in ("xmin", "ymin", "xmax", "ymax")
                ]
                if box[2] > box[0] and box[3] > box[1]:
                    boxes[cell.findtext("name")].append((name, box))
        for kind, found in boxes.items():
            for number, (name, box) in enumerate(random.Random(0).sample(found, count)):
                with Image.open(root / "JPEGImages" / f"{name}.jpg") as smear:
                    yield f"{split}/{kind}/{number}.png", smear.crop(box)
