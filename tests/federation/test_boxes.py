"""Data with boxes, held by clients in files."""

from pathlib import Path

import pytest
from PIL import Image

import sparring
from sparring.core.payloads import Payload
from sparring.federation.flower.site import answer

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

NOTE = """<annotation><filename>{}.png</filename><object><name>cell</name><bndbox>
<xmin>2</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object></annotation>"""


def write_boxes(folder, form):
    pictures, notes = ("JPEGImages", "Annotations") if form == "voc" else ("images", "labels")
    for part in (pictures, notes):
        (folder / part).mkdir(parents=True)
    for name in "abcdefghij":
        Image.new("RGB", (32, 32)).save(folder / pictures / f"{name}.png")
        if form == "voc":
            (folder / notes / f"{name}.xml").write_text(NOTE.format(name))
        else:
            (folder / notes / f"{name}.txt").write_text("0 0.5 0.5 0.2 0.2")


@pytest.mark.parametrize("job", ["audit", "train", "personalize"])
@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("detector fashion-mnist --clients iid:2 --limit 20", "the model is a detector"),
        ("detector sites/voc --clients dirichlet:2:0.5", "needs a class for each image"),
        ("cnn-small sites --classes two.txt", "has boxes"),
    ],
)
def test_what_does_not_fit_is_refused_and_leaves_nothing(job, words, reason, command):
    write_boxes(Path("sites/voc"), "voc"), write_boxes(Path("sites/other"), "voc")
    Path("two.txt").write_text("cell\nother")
    result = command("federate", job, *words.split(), "--eps", 0.1)
    assert (result.status, reason in result.err) == (2, True), result.err
    assert not Path("runs").exists()


def test_clients_with_a_folder_each_pool_their_precision(command):
    write_boxes(Path("sites/north"), "yolo"), write_boxes(Path("sites/south"), "yolo")
    pooled = sparring.federate_audit("detector", "sites", workers=1).pooled
    assert (pooled.task, pooled.samples, pooled.detection.objects) == ("detect", 20, 20)


def test_the_tasks_options_reach_the_audits_of_clients_and_of_a_training(command):
    write_boxes(Path("cells"), "yolo")
    trained = sparring.train("detector", "cells", recipe="natural", steps=1, min_score=0.6)
    pooled = sparring.federate_audit("detector", "cells", clients="iid:2", workers=1, min_score=0.6)
    assert (trained.audit.detection.min_score, pooled.pooled.detection.min_score) == (0.6, 0.6)
    with pytest.raises(sparring.InputError, match="--certify is not for a detector"):
        sparring.federate_audit("detector", "cells", 0.1, clients="iid:2", certify=True)


def test_a_goal_reaches_each_client_and_is_part_of_the_run(command):
    write_boxes(Path("cells"), "yolo")
    options = {"effort": "quick", "limit": 3, "goal": "vanish"}
    central = sparring.audit("detector", "cells", 0.05, **options)
    options |= {"clients": "iid:1", "workers": 1, "out": "run", "resume": True}
    pooled = sparring.federate_audit("detector", "cells", 0.05, **options).pooled
    assert (pooled.settings.goal, pooled.detection) == ("vanish", central.detection)
    with pytest.raises(sparring.InputError, match="other settings"):
        sparring.federate_audit("detector", "cells", 0.05, **options | {"goal": "move"})


def test_a_site_tells_the_server_that_it_has_boxes(tmp_path):
    write_boxes(tmp_path, "voc")
    hello = Payload({"task": "greet", "version": sparring.__version__, "wanted": {}})
    reply = answer({"name": "north", "data": str(tmp_path), "floor": 1}, hello)
    assert reply.facts["outlines"][0]["kind"] == "boxes"
