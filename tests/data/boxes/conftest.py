import json

import pytest
from PIL import Image

from sparring.data import open_source


class Files:
    """Writes pictures of 40 x 20, and boxes given as (class, left, top, right, bottom)."""

    def __init__(self, root):
        self.root = root

    def text(self, name, text):
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def picture(self, name, size=(40, 20)):
        Image.new("RGB", size).save(self.text(name, ""))

    def xml(self, name, *boxes, size=(40, 20), extra=""):
        objects = "".join(
            f"<object><name>{label}</name>{extra}<bndbox><xmin>{left + 1}</xmin><ymin>{top + 1}"
            f"</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
            for label, left, top, right, bottom in boxes
        )
        return self.text(
            name,
            "<annotation><filename>other.jpg</filename><path>/nowhere/other.jpg</path><size>"
            f"<width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>",
        )

    def coco(self, name, categories, images, **changes):
        """`images` maps each file's name to its boxes, whose classes are ids."""
        content = {
            "images": [
                {"id": 7 * number, "file_name": file, "width": 40, "height": 20}
                for number, file in enumerate(images)
            ],
            "annotations": [
                {"image_id": 7 * number, "category_id": key, "bbox": [x, y, right - x, bottom - y]}
                for number, boxes in enumerate(images.values())
                for key, x, y, right, bottom in boxes
            ],
            "categories": [{"id": key, "name": name} for key, name in categories.items()],
        }
        return self.text(name, json.dumps(content | changes))

    def open(self, name="", split="test"):
        return open_source(self.root / name, split=split)

    def read(self, name="", split="test"):
        """Each picture's boxes, with the classes by name."""
        source = self.open(name, split)
        names = source.own_classes().names
        return {
            source.image_name(position).rpartition("/")[2]: [
                (names[int(box[4])], *(round(edge, 3) for edge in box[:4]))
                for box in source.boxes(position).tolist()
            ]
            for position in range(len(source))
        }


@pytest.fixture
def files(tmp_path):
    (tmp_path / "data").mkdir()
    return Files(tmp_path / "data")
