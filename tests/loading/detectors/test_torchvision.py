"""torchvision's detectors give their own boxes, and train through their own losses."""

import json
from collections import OrderedDict

import pytest
import torch
from PIL import Image
from torch import nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.transforms.functional import to_tensor

import sparring
from sparring.core.errors import InputError
from sparring.loading import load_model, save_model, trainable_copy
from sparring.loading.saved import layers

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]
FAMILIES = ["RetinaNet", "FCOS", "SSD", "FasterRCNN"]


def small(family, classes=3, **given):
    steps = [ops.Conv2dNormActivation(n, 32, stride=2) for n in (3, 32, 32)]
    backbone = nn.Sequential(OrderedDict(zip("abc", steps, strict=True)))
    backbone.out_channels = 32
    sized = {"min_size": 48, "max_size": 80} | given
    anchors = AnchorGenerator(((16,),), ((1.0,),))
    if family == "SSD":
        backbone.out_channels, anchors = [32], DefaultBoxGenerator([[2]], scales=[0.3, 0.5])
        return detection.ssd.SSD(backbone, anchors, (48, 48), classes, topk_candidates=30)
    if family == "FasterRCNN":
        heads = {
            "box_head": TwoMLPHead(32 * 9, 32),
            "box_predictor": FastRCNNPredictor(32, classes),
        }
        heads["box_roi_pool"] = ops.MultiScaleRoIAlign(["0"], 3, 2)
        return detection.FasterRCNN(backbone, rpn_anchor_generator=anchors, **heads, **sized)
    own = {"anchor_generator": anchors, "score_thresh": 0.005, "topk_candidates": 40}
    return getattr(detection, family)(backbone, classes, **own, **sized)


def awake(detector):
    """With scores that differ, as ties may be broken either way."""
    with torch.no_grad():
        for name, weight in detector.named_parameters():
            if weight.ndim > 1 and "box" not in name.rpartition("head")[2][:12]:
                nn.init.kaiming_normal_(weight, a=0.5)
    return detector.eval()


def write_photos(folder, sizes, names=("cat", "dog")):
    """Pascal VOC, with one bright object in each image."""
    folder.mkdir()
    for number, (height, width) in enumerate(sizes):
        pixels, left = torch.randint(90, (height, width, 3), dtype=torch.uint8), 2 + number % 12
        pixels[8:24, left : left + 16, number % 2] = 230
        Image.fromarray(pixels.numpy()).save(folder / f"{number:02}.png")
        box = f"<xmin>{left + 1}</xmin><ymin>9</ymin><xmax>{left + 16}</xmax><ymax>24</ymax>"
        thing = f"<object><name>{names[number % 2]}</name><bndbox>{box}</bndbox></object>"
        (folder / f"{number:02}.xml").write_text(f"<annotation>{thing}</annotation>")
    return folder


def assert_own_boxes(model, detector, photos, **given):
    report = sparring.predict(model, photos, no_images=True, device="cpu", **given)
    for index, file in enumerate(sorted(photos.glob("*.png"))):
        with torch.no_grad():
            (own,) = detector([to_tensor(Image.open(file))])
        theirs = torch.column_stack([own["boxes"], 1000 * own["scores"], own["labels"]])
        ours = [
            [b.left, b.top, b.right, b.bottom, 1000 * b.score, b.label]
            for b in report.boxes
            if b.index == index
        ]
        assert len(ours) == len(theirs) > 3
        assert torch.cdist(theirs, torch.tensor(ours), torch.inf).amin(1).max() < 0.05
    return report


@pytest.mark.parametrize("family", FAMILIES)
def test_images_of_any_size_get_the_detectors_own_boxes(family, tmp_path):
    detector = awake(small(family))
    photos = write_photos(tmp_path / "set", [(40, 60), (64, 36), (30, 30)])
    report = assert_own_boxes(detector, detector, photos)
    assert [(each.label, each.name) for each in report.detection.classes] == [
        (1, "cat"),
        (2, "dog"),
    ]
    x = torch.rand(2, 3, 48, 48, requires_grad=True)
    scores = load_model(detector)(x)[..., 8:].amax((1, 2))
    assert torch.autograd.grad(scores.sum(), x)[0].flatten(1).any(1).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_detector_of_library_parts_is_saved_whole(family, tmp_path):
    model = load_model(awake(small(family)), size=(40, 40))
    assert save_model(trainable_copy(model), tmp_path) == []
    again, x = load_model(tmp_path, device="cpu"), torch.rand(2, 3, 40, 40)
    assert (again.dense, again.digest) == (model.dense, model.digest)
    torch.testing.assert_close(again(x), model(x))
    other = load_model(small(family, classes=5), weights=tmp_path, device="cpu")
    torch.testing.assert_close(other(x), model(x))


@pytest.mark.slow
def test_a_detector_with_a_layer_of_its_own_is_saved_as_onnx(tmp_path):
    detector = awake(small("RetinaNet"))
    detector.backbone = type("Own", (nn.Sequential,), {})(*detector.backbone).eval()
    model, x = load_model(detector, size=(40, 40)), torch.rand(2, 3, 40, 40)
    assert save_model(trainable_copy(model), tmp_path) == []
    torch.testing.assert_close(load_model(tmp_path, device="cpu")(x), model(x), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "path", ["os.system", "subprocess.Popen", "torch.nn.modules.module.OrderedDict"]
)
def test_a_description_names_only_layers(path):
    with pytest.raises(TypeError, match="no layer"):
        layers.rebuilt({"class": path})


def test_labels_on_the_background_are_refused():
    y = [{"boxes": torch.tensor([[2.0, 2, 20, 20]]), "labels": torch.tensor([n])} for n in (0, 1)]
    with pytest.raises(InputError, match="--label-shift 1"):
        sparring.audit(small("SSD"), (torch.rand(2, 3, 48, 48), y), 0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size"),
    [("ssdlite320_mobilenet_v3_large", None), ("fasterrcnn_mobilenet_v3_large_320_fpn", (64, 96))],
)
def test_weights_say_how_a_named_detector_was_built(name, size, tmp_path, monkeypatch):
    # As on a backbone from ImageNet, which changes its layers.
    monkeypatch.setattr(nn.Module, "load_state_dict", lambda *_: None)
    monkeypatch.setattr("torchvision.models.WeightsEnum.get_state_dict", lambda *_, **__: {})
    sized = {} if size is None else {"min_size": 64, "max_size": 96}
    detector = getattr(detection, name)(num_classes=3, **sized)
    monkeypatch.undo()
    torch.save({"model": awake(detector).state_dict()}, weights := tmp_path / "weights.pt")
    photos = write_photos(tmp_path / "set", [(40, 60), (60, 50)])
    assert_own_boxes(f"torchvision:{name}", detector, photos, weights=weights, size=size)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["SSD", "FasterRCNN"])
def test_training_takes_a_new_head_and_learns(family, tmp_path):
    photos = write_photos(tmp_path / "set", [(32, 40), (36, 40)] * 12)
    given = {"test_data": photos, "steps": 60, "learning_rate": 0.004, "augment": []}
    report = sparring.train(
        small(family, 9), photos, recipe="natural", out=tmp_path / "run", **given
    )
    assert report.audit.detection.clean.ap50 > 0.5
    stored = json.loads((tmp_path / "run/model.json").read_text())
    assert stored["classes"]["names"] == ["__background__", "cat", "dog"]
    again = sparring.predict(tmp_path / "run", photos, no_images=True)
    assert again.detection.clean.ap50 == pytest.approx(report.audit.detection.clean.ap50)


@pytest.mark.slow
def test_hardening_resumes_exactly(tmp_path):
    photos, detector = write_photos(tmp_path / "set", [(32, 40)] * 12), small("SSD")
    given = {"recipe": "pgd", "eps": 0.02, "attack_steps": 1, "steps": 4, "checkpoint_every": 1}
    given |= {"test_data": photos, "test_limit": 1, "min_score": 0.9, "batch_size": 2}
    whole = sparring.train(detector, photos, **given)

    def stop(title, done, total):
        if (done, total) == (2, 4):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sparring.train(detector, photos, out=tmp_path / "run", progress=stop, **given)
    resumed = sparring.train(detector, photos, out=tmp_path / "run", resume=True, **given)
    assert resumed.resumed_from_step
    torch.testing.assert_close(resumed.trained_model.state_dict(), whole.trained_model.state_dict())
