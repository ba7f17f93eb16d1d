"""Detectors and data with boxes, which no federated command takes."""

from pathlib import Path

import pytest
from PIL import Image

import sparring
from sparring.core.parcels import Parcel
from sparring.runs.flower_site import answer

REASON = "AP cannot be added up"
NOTE = """<annotation><filename>{}.png</filename><object><name>cell</name><bndbox>
<xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object></annotation>"""


def write_boxes(folder, form):
    pictures, notes = ("JPEGImages", "Annotations") if form == "voc" else ("images", "labels")
    for part in (pictures, notes):
        (folder / part).mkdir(parents=True)
    for name in "abcd":
        Image.new("RGB", (32, 32)).save(folder / pictures / f"{name}.png")
        if form == "voc":
            (folder / notes / f"{name}.xml").write_text(NOTE.format(name))
        else:
            (folder / notes / f"{name}.txt").write_text("0 0.5 0.5 0.2 0.2")


@pytest.mark.parametrize("job", ["audit", "train", "personalize"])
@pytest.mark.parametrize(
    "words",
    [
        "detector fashion-mnist --clients iid:2",
        "cnn-small sites/voc --clients dirichlet:2:0.5",
        "cnn-small sites/yolo",
        "cnn-small sites",
    ],
)
def test_each_command_says_why_and_leaves_nothing(job, words, command):
    for form in ("voc", "yolo"):
        write_boxes(Path("sites", form), form)
    result = command("federate", job, *words.split(), "--eps", 0.1)
    assert (result.status, REASON in result.err) == (2, True), result.err
    assert not Path("runs").exists()


def test_a_site_tells_the_server_why(tmp_path):
    write_boxes(tmp_path, "voc")
    hello = Parcel({"task": "greet", "version": sparring.__version__, "wanted": {}})
    assert REASON in answer({"name": "north", "data": str(tmp_path)}, hello).facts["failed"]
