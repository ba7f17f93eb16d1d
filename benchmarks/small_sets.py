"""Small folders of classes, as people have them for fine-tuning: blood cells and faces."""

import random
import shutil
from collections import defaultdict
from xml.etree import ElementTree

from PIL import Image

from benchmarks.subjects import CACHE, PUBLIC

SIDE = 64
# Of each of the three classes. The test split of BCCD has 69 platelets.
CELLS = {"train": 107, "test": 69}
FACES_TESTED = ("09", "10")  # of each person's ten photographs


def folder_of(name):
    folder = CACHE / "small-sets" / name
    if not folder.is_dir():
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        for path, picture in {"cells": _cells, "faces": _faces}[name]():
            (partial / path).parent.mkdir(parents=True, exist_ok=True)
            picture.resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(partial / path)
        partial.rename(folder)
    return folder


def _cells():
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
        for kind, cells in boxes.items():
            for number, (name, box) in enumerate(random.Random(0).sample(cells, count)):
                with Image.open(root / "JPEGImages" / f"{name}.jpg") as smear:
                    yield f"{split}/{kind}/{number}.png", smear.crop(box)


def _faces():
    for path in sorted((PUBLIC / "faces").glob("*/*.png")):
        split = "test" if path.stem in FACES_TESTED else "train"
        with Image.open(path) as face:
            yield f"{split}/{path.parent.name}/{path.name}", face.convert("RGB")
