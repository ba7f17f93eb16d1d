"""YOLO's layouts and any other head, from modules and files, on a detector of known answers."""

import json
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import sparring
from benchmarks.shipped import fastest_det
from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data.labels.parsing import Labels
from sparring.data.labels.to_classes import match_labels
from sparring.data.resizing import fit
from sparring.federation.flower.models import model_at_site, model_for_sites
from sparring.loading import load_model
from sparring.loading.configuration import Configuration
from sparring.loading.detectors.metadata import metadata_in_archive, with_metadata
from sparring.loading.options import LoadOptions
from sparring.options.shared import ModelOptions
from tests.processes import run

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


class Yolo(nn.Module):
    """Each 8 x 8 tile is a box. Red or green above 0.5 makes it class 0 or 1."""

    def __init__(self, layout, side=8.0):
        super().__init__()
        self.layout, self.side = layout, side
        self.register_buffer("centres", torch.cartesian_prod(*[4 + 8.0 * torch.arange(4)] * 2))

    def forward(self, x):
        scores = (20 * (F.avg_pool2d(x[:, :2], 8).flatten(2).transpose(1, 2) - 0.5)).sigmoid()
        centres = self.centres[:, [1, 0]] + 0 * scores
        centred = torch.cat([centres, 0 * centres + self.side], 2)
        corners = torch.cat([centres - self.side / 2, centres + self.side / 2], 2)
        best, labels = scores.max(2, keepdim=True)
        match self.layout:
            case "yolov5":
                return torch.cat([centred, best, scores / best], 2), [x]
            case "yolov8":
                return torch.cat([centred, scores], 2).transpose(1, 2)
            case "transposed":
                return torch.cat([centred, scores], 2)
            case "end2end":
                return torch.cat([corners, best, labels.float()], 2)
            case "rtdetr":
                return torch.cat([centred / 32, best, labels.float()], 2)
            case "corners":
                return torch.cat([corners, scores], 2).transpose(1, 2)
            case "shares":
                return torch.cat([centred / 32, scores], 2).transpose(1, 2)
            case "transposed shares":
                return torch.cat([centred / 32, scores], 2)
            case "end2end shares":
                return torch.cat([corners / 32, best, labels.float()], 2)
            case "pose":
                return torch.cat([centred, scores, centres, best], 2).transpose(1, 2)
            case "one class":  # YOLOv5 leaves that score untrained, and float16 rounds it to 1
                return torch.cat([centred, scores[..., :1], torch.ones_like(best)], 2)
            case "cells":
                return torch.cat([best, centred, scores], 2).mT.unflatten(2, (4, 4))
            case "apart":
                return corners, scores
        kept = best[..., 0] > 0.1
        rows = zip(corners, best[..., 0], labels[..., 0], kept, strict=True)
        return [{"boxes": b[k], "scores": s[k], "labels": c[k]} for b, s, c, k in rows]


@pytest.fixture
def wide(tmp_path):
    """A 32 x 64 picture with a red object and a green one, each a tile once it is letterboxed."""
    pixels = np.zeros((32, 64, 3), np.uint8)
    pixels[16:, 16:32, 0], pixels[:16, 48:, 1] = 160, 200
    for folder in ("images", "labels"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    Image.fromarray(pixels).save(tmp_path / "set/images/a.png")
    (tmp_path / "set/labels/a.txt").write_text("0 .375 .75 .25 .5\n1 .875 .25 .25 .5\n")
    (tmp_path / "set/classes.txt").write_text("red\ngreen\n")
    return tmp_path / "set"


def found(model, data, **given):
    report = sparring.predict(model, data, no_images=True, device="cpu", **given)
    return [(b.name, *map(round, (b.left, b.top, b.right, b.bottom))) for b in report.boxes]


BOTH = [("green", 48, 0, 64, 16), ("red", 16, 16, 32, 32)]


def as_onnx(module, path, outputs=None, **metadata):
    x = torch.rand(1, 3, 32, 32)
    torch.onnx.export(module.eval(), (x,), path, output_names=outputs, dynamo=False)
    graph = onnx.load(path)
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
    onnx.save(graph, path)
    return path


@pytest.mark.parametrize("layout", ["yolov5", "yolov8", "end2end", "rtdetr", "corners", "final"])
def test_a_module_is_read_by_its_shape_and_values(layout, wide):
    # The grey of the padding is nearly bright enough for a box.
    given = {"fit": "letterbox"} if layout in ("rtdetr", "final") else {}
    assert found(Yolo(layout), wide, size=32, min_score=0.5, **given) == BOTH


@pytest.mark.parametrize("form", ["onnx", "script", "pt2"])
def test_a_file_gives_its_size_and_names_and_is_attacked(form, wide, tmp_path):
    stated = {"names": {0: "red", 1: "green"}, "imgsz": [32, 32], "stride": 8}
    path, x = tmp_path / f"best.{form}", torch.rand(1, 3, 32, 32)
    extra = {"config.txt": json.dumps(stated)}
    if form == "onnx":
        as_onnx(Yolo("yolov8"), path, **stated)
    elif form == "script":
        torch.jit.trace(Yolo("yolov8"), x).save(path, _extra_files=extra)
    else:
        torch.export.save(torch.export.export(Yolo("yolov8"), (x,)), path, extra_files=extra)
    assert found(path, wide / "images", min_score=0.5) == BOTH
    # The red object's score falls to 0.25 at 0.153.
    report = sparring.audit(path, wide, [0.14, 0.16], goal="vanish", effort="quick", device="cpu")
    assert [each.vanished for each in report.detection.attacked] == [0, 1]
    assert (report.detection.min_score, report.detection.nms_iou) == (0.25, 0.7)


def test_an_output_that_fits_two_layouts_is_refused(wide):
    with pytest.raises(InputError, match=r"fits the layouts yolov5 and yolov8.*--head"):
        found(Yolo("transposed"), wide, size=32)
    assert found(Yolo("transposed"), wide, size=32, head="yolov8", min_score=0.5) == BOTH
    assert found(Yolo("transposed"), wide, size=32, classes=["red", "green"], min_score=0.5) == BOTH


@pytest.mark.parametrize(
    ("layout", "head"),
    [("shares", "yolov8"), ("transposed shares", "yolov8"), ("end2end shares", "end2end")],
)
def test_boxes_in_shares_of_the_image_need_the_heads_name(layout, head, wide):
    with pytest.raises(InputError, match=f"fits the layouts.*{head}"):
        found(Yolo(layout), wide, size=32)
    assert found(Yolo(layout), wide, size=32, head=head, min_score=0.5) == BOTH


def test_yolov5s_anchors_outweigh_a_list_of_one_class_too_many():
    class Anchored(Yolo):  # three candidates for each of 16 + 4 + 1 cells
        def forward(self, x):
            return super().forward(x).repeat(1, 4, 1)[:, :63]

    assert len(load_model(Anchored("one class"), size=(32, 32)).classes) == 1
    with pytest.raises(InputError, match="names 2 classes, but the model has 1"):
        load_model(Anchored("one class"), size=(32, 32), classes=Classes(("background", "red")))


def test_a_classifier_with_yolov5s_metadata_is_a_classifier(tmp_path):
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    model = load_model(as_onnx(network, tmp_path / "a.onnx", stride=32, names=["r", "g", "b"]))
    assert (model.task.name, model.classes.names) == ("classify", ("r", "g", "b"))


def test_a_comparison_and_a_federated_audit_keep_its_rules(wide):
    for more in range(1, 6):
        shutil.copy(wide / "labels/a.txt", wide / f"labels/{more}.txt")
        picture = np.array(Image.open(wide / "images/a.png"))
        picture[..., 2] = more
        Image.fromarray(picture).save(wide / f"images/{more}.png")
    given = {"size": 32, "effort": "quick", "device": "cpu", "min_score": 0.5}
    old, new = (sparring.audit(Yolo(head), wide, 0.17, **given) for head in ("yolov5", "yolov8"))
    runs = sparring.compare({"old": old, "new": new}).runs
    assert [run.attacked_metrics for run in runs] == [[e.results[0].metrics] for e in (old, new)]
    given |= {"clients": "iid:2", "workers": 1}
    pooled = sparring.federate_audit(Yolo("yolov8"), wide, 0.17, **given).pooled.detection
    assert pooled == new.detection
    assert (pooled.nms_iou, pooled.clean.found, pooled.attacked[0].found) == (0.7, 12, 6)


def test_a_site_reads_its_copy_as_the_server_does(tmp_path):
    path, x = as_onnx(Yolo("transposed shares"), tmp_path / "a.onnx"), torch.rand(2, 3, 32, 32)
    given = {"head": "yolov8", "bgr": True}
    model = load_model(path, device="cpu", **given)
    facts = model_for_sites(model, ModelOptions(**given))
    assert model_at_site(facts, {}, str(path), "cpu").judge(x).equal(model.judge(x))
    with pytest.raises(InputError, match="not sent to sites"):
        model_for_sites(model, ModelOptions(decode=dict))


@pytest.mark.parametrize(
    ("layout", "given", "words"),
    [
        ("yolov8", {"head": "yolov5"}, "does not fit yolov5"),
        ("final", {"head": "yolov8"}, "not one tensor of candidates"),
        ("yolov8", {"head": "yolov8", "decode": dict}, "Leave one of them out"),
        ("apart", {}, "--decode"),
        ("cells", {}, "a detector's cells or a segmenter's map"),
        ("pose", {}, "A pose, segmentation or rotated-box model"),
        ("apart", {"decode": lambda raw: raw[0]}, "returns a Tensor"),
        ("apart", {"decode": lambda raw: raw[2]}, "fails with IndexError"),
        ("end2end", {"classes": ["red"]}, "--classes"),
        ("yolov8", {"task": "classify", "head": "yolov8"}, "are for a detector"),
    ],
)
def test_what_cannot_be_read_is_refused(layout, given, words, wide):
    with pytest.raises(InputError, match=words):
        found(Yolo(layout), wide, size=32, **given)


def test_flags_override_the_models_own_rules(wide):
    def count(layout, **given):
        return len(found(Yolo(layout, side=24.0), wide, size=32, min_score=0.2, **given))

    # The padding's eight tiles score 0.257, and neighbours have an IoU of 0.5.
    assert count("yolov8") == count("yolov5", nms_iou=0.7) == count("end2end") == 10
    assert count("yolov5") == count("yolov8", nms_iou=0.45) == count("end2end", nms_iou=0.45) < 10
    assert count("yolov8", max_boxes=3) == 3
    with pytest.raises(InputError, match="--nms-iou is not for a classifier"):
        sparring.predict("cnn-small", (torch.rand(2, 1, 8, 8), torch.arange(2)), nms_iou=0.5)


def test_decode_gets_every_output_and_bgr_swaps_the_colours(wide, tmp_path):
    class BlueFirst(Yolo):
        def forward(self, x):
            return super().forward(x[:, [2, 1, 0]])

    (code := tmp_path / "own.py").write_text(
        "def decode(raw):\n    return {'boxes': raw[0], 'scores': raw[1], 'fit': 'letterbox'}"
    )
    path = as_onnx(BlueFirst("apart"), tmp_path / "own.onnx")
    assert found(path, wide, decode=f"{code}:decode", bgr=True) == BOTH
    assert found(path, wide, decode=f"{code}:decode") == BOTH[:1]


def test_final_boxes_have_no_gradient_and_are_never_robust(wide, tmp_path):
    class Unbatched(Yolo):
        def forward(self, x):
            return tuple(super().forward(x)[0].values())

    path = as_onnx(Unbatched("final"), tmp_path / "nms.onnx", ["boxes", "scores", "labels"])
    assert found(path, wide, fit="letterbox") == BOTH
    report = sparring.audit(Yolo("final"), wide, 0.01, size=32, fit="letterbox", effort="quick")
    assert (report.results[0].robust, report.results[0].inconclusive) == (0, 1)
    assert "final-boxes" in [each.code for each in report.warnings]


@pytest.mark.slow
def test_an_export_opens_again_with_its_rules(wide, tmp_path):
    path = sparring.export(Yolo("yolov5"), tmp_path / "a.onnx", size=32, classes=["red", "green"])
    assert load_model(path).dense == load_model(Yolo("yolov5"), size=(32, 32)).dense
    assert found(path, wide / "images", min_score=0.5) == BOTH


@pytest.mark.parametrize(("pad", "way"), [(True, "letterbox"), (False, "stretch")])
def test_a_detector_that_does_not_say_is_fed_as_its_boxes_bear_out(pad, way):
    x = torch.zeros(6, 3, 32, 64)
    x[:, 0, 16 if pad else 24 :, 16:32] = 0.9
    y = [{"boxes": torch.tensor([[16, 16 if pad else 24, 32, 32]]), "labels": torch.tensor([0])}]

    def decode(raw):
        return {"boxes": raw[0], "scores": raw[1]}

    # Its boxes are 8 x 8, which is the object's shape under one fit. Under the other, it splits.
    report = sparring.predict(Yolo("apart"), (x, y * 6), size=32, decode=decode, min_score=0.6)
    assert (report.model.fit, report.detection.clean.ap50) == (way, pytest.approx(1))
    assert "fit-from-answers" in [each.code for each in report.warnings]
    given = {"size": 32, "decode": decode, "min_score": 0.6, "queries": 30}
    report = sparring.audit(Yolo("apart"), (x, y * 6), 0.001, **given)
    assert report.model.fit == way
    assert report.cost.forward <= 6 * 30


def test_some_of_cocos_categories_map_to_a_model_of_eighty():
    labels = Labels(np.array([0, 1]), ("dog", "toothbrush"), numbered=True, ids=(18, 90))
    assert match_labels(labels, Classes.numbered(80), "set").outputs == {0: 16, 1: 79}
    assert match_labels(labels, Classes.numbered(91), "set").outputs == {0: 18, 1: 90}


@given(st.integers(1, 70), st.integers(1, 70))
def test_linear_resizing_is_opencvs(height, width):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    ours = fit(pixels.transpose(2, 0, 1), Preprocessing(3, (16, 24), (16, 24), "linear"))
    assert np.array_equal(ours.transpose(1, 2, 0), cv2.resize(pixels, (24, 16)))


VALUES = st.recursive(
    st.none() | st.integers(-2, 10**6) | st.floats() | st.sampled_from(["", "[", "detect", "True"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("01a"), inner),
    max_leaves=5,
)
KEYS = st.sampled_from(["stride", "names", "imgsz", "shape", "channels", "task", "args", "end2end"])


@settings(max_examples=40)
@given(st.dictionaries(KEYS, VALUES | VALUES.map(repr)))
def test_any_metadata_is_read_or_refused(metadata):
    options = LoadOptions(weights=None, device=None)
    with suppress(InputError):
        stated = with_metadata(Configuration(), {"stride": "32"} | metadata, options)
        assert stated.preprocessing is None or max(stated.preprocessing.size) <= 8192


@given(
    st.lists(st.text(min_size=1).map("a{}".format), min_size=1, max_size=12, unique=True),
    st.tuples(st.integers(1, 40), st.integers(1, 40)),
    st.sampled_from([repr, json.dumps, lambda value: value]),
    st.sampled_from(["list", "by index", "by name", "with a gap"]),
    st.randoms(use_true_random=False),
)
def test_metadata_is_read_as_it_was_written(names, cells, written, form, random):
    pairs = random.sample(list(enumerate(names)), len(names))
    stated = {
        "list": names,
        "by index": dict(pairs),
        "by name": {name: index for index, name in pairs},
        "with a gap": {index + (index == len(names) - 1): name for index, name in pairs},
    }[form]
    size, options = tuple(32 * n for n in cells), LoadOptions(weights=None, device=None)
    values = {"stride": 32, "names": stated, "imgsz": size[0] if size[0] == size[1] else size}
    values["args"] = {"nms": True, "conf": 0.5}
    metadata = {key: written(value) for key, value in values.items()}
    if form == "with a gap":
        with pytest.raises(InputError, match="faulty 'names'"):
            with_metadata(Configuration(), metadata, options)
    else:
        read = with_metadata(Configuration(), metadata, options)
        assert (read.classes.names, read.preprocessing.size) == (tuple(names), size)
        assert (read.has_nms, read.rules) == (True, {"min_score": 0.5})


def test_damaged_rules_do_not_give_way_to_the_defaults(tmp_path):
    stated = {"sparring.rules": '{"nms_iou": 0.4'}
    with pytest.raises(InputError, match=r"damaged.*sparring\.rules"):
        load_model(as_onnx(Yolo("yolov8"), tmp_path / "a.onnx", **stated))


def test_what_metadata_rules_out_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a/extra/config.txt", '{"stride": 32, "task": "pose"}')
    options = LoadOptions(weights=None, device=None)
    with pytest.raises(InputError, match="task is 'pose'"):
        with_metadata(Configuration(), metadata_in_archive(tmp_path / "a.zip"), options)
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("b/extra/config.txt", '{"stride": 32, "names": ["red"],}')
    with pytest.raises(InputError, match=r"damaged.*config\.txt"):
        metadata_in_archive(tmp_path / "b.zip")
    with pytest.raises(InputError, match="stride, 32"):
        with_metadata(Configuration(), {"stride": 32}, options.replaced(size=(100, 100)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "given", "ap50"),
    [
        ("yolov5n_320", {}, 0.445),
        ("FastestDet", {"decode": fastest_det, "bgr": True}, 0.277),
    ],
)
def test_real_files_score_as_under_pycocotools(public_data, file, given, ap50):
    model = sparring.load_model(public_data / f"detectors/{file}.onnx", device="cpu", **given)
    report = sparring.predict(model, public_data / "coco50", no_images=True)
    assert report.detection.clean.ap50 == pytest.approx(ap50, abs=0.005)
    assert model(torch.rand(2, *model.preprocessing.shape, requires_grad=True)).requires_grad


@pytest.mark.slow
def test_boxes_are_those_of_ultralytics(tmp_path):
    cases = ["yolov8n:object", "yolov8n:pickle", "yolov8n:onnx", "yolov8n:torchscript-nms"]
    cases += ["yolo26n:torchscript-end2end", "yolov8n-rtdetr:object", "yolov8n-rtdetr:onnx"]
    out = run(str(Path(__file__).with_name("ultralytics_job.py")), *cases, folder=tmp_path)
    assert out.count("agrees") == len(cases)
