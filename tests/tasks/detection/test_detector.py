import csv
import math

import pytest
import torch
from PIL import Image

import sparring
from sparring.boxes.geometry import iou
from sparring.core.dense import packed
from sparring.loading import save_model
from sparring.nets import Detector
from sparring.nets.detection.loss import detection_loss

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


def test_training_finds_the_shapes_and_its_intervals_hold(training):
    clean = training.audit.detection.clean
    assert training.before.detection.clean.ap50 < 0.05 < 0.9 < clean.ap50
    assert 0.8 < clean.covered / (4 * clean.found) < 0.97
    assert training.trained_model.network.calibration != 0
    assert f"{clean.ap50:.3f}" in training.headline()
    assert sparring.load_report(training.model_folder).audit == training.audit


def test_the_saved_folder_and_its_export_give_the_same_candidates(training, shapes, tmp_path):
    import onnxruntime

    x, _ = shapes(3, 5)
    expected = training.trained_model(x)
    assert torch.allclose(sparring.load_model(training.model_folder)(x), expected, atol=1e-4)
    session = onnxruntime.InferenceSession(
        sparring.export(training.model_folder, tmp_path / "d.onnx")
    )
    (boxes,) = session.run(["boxes"], {"images": x.numpy()})
    assert torch.allclose(torch.tensor(boxes), expected[..., :4], atol=1e-2)


@pytest.mark.parametrize("size", [(8, 64), (37, 70), (200, 9)])
@pytest.mark.parametrize("variance", [True, False])
def test_the_loss_is_finite_with_no_tiny_or_ignored_objects(size, variance):
    network, x = (
        Detector(channels=1, classes=2, size=size, variance=variance),
        torch.rand(3, 1, *size),
    )
    truth = torch.tensor(
        [[[0.0, 0, 0, 0, -1, 0]], [[3, 3, 3.2, 3.1, 1, 0]], [[0, 0, 999, 999, 0, 1]]]
    )
    losses = detection_loss(packed(network(x)), network.centres(x), truth, variances=variance)
    losses.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert losses[1] > losses[0] > losses[2] == 0


def test_a_timm_backbone_is_saved_with_the_detector(tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda *a, **k: create(*a, **k | {"pretrained": False})
    )
    model = sparring.load_model(
        "detector:backbone=resnet10t", size=(64, 96), channels=3, classes=["a"]
    )
    save_model(model, tmp_path)
    x = torch.rand(2, 3, 64, 96)
    assert model.mean is not None
    assert torch.allclose(sparring.load_model(tmp_path)(x), model(x))


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["pgd", "fast", "generator", "patch"])
def test_adversarial_recipes_go_on_from_a_trained_detector(training, shapes, recipe):
    given = {"area": 0.05} if recipe == "patch" else {"eps": 0.3}
    data = {"test_data": shapes(1, 4), "steps": 2, "batch_size": 4}
    report = sparring.train(training.model_folder, shapes(20, 3), recipe=recipe, **given, **data)
    assert math.isfinite(report.checks[-1].losses["model"])
    assert not torch.equal(
        report.trained_model.network.edges.weight, training.trained_model.network.edges.weight
    )
    assert ("ap50" in report.checks[-1].attacked_metrics) == (recipe != "patch")


def test_predictions_are_in_the_stored_images_pixels(training, shapes, command, tmp_path):
    (x, *_), (target, *_) = shapes(1, 6)
    (tmp_path / "photos").mkdir()
    picture = Image.fromarray((255 * x).byte().permute(1, 2, 0).numpy())
    picture.resize((192, 64), Image.Resampling.NEAREST).save(tmp_path / "photos" / "=a.png")
    done = command("predict", training.model_folder, "photos", "--save-pictures", "--out", "run")
    assert done.status == 0, done.err

    with (tmp_path / "run" / "boxes.csv").open() as file:
        rows = sorted(csv.DictReader(file), key=lambda row: float(row["left"]))
    edges = torch.tensor(
        [[float(row[n]) for n in ("left", "top", "right", "bottom")] for row in rows]
    )
    assert (iou(edges, target["boxes"] * torch.tensor([3, 2, 3, 2])) > 0.65).all()
    assert [int(row["label"]) for row in rows] == target["labels"].tolist()
    assert all(0 < float(row["sigma_left"]) < 10 and row["image"] == "'=a.png" for row in rows)
    assert Image.open(tmp_path / "run" / "examples" / "0-_a.jpg").width >= 192
    report = sparring.load_report(tmp_path / "run")
    assert (len(report.boxes), report.boxes[0].image, len(report.gallery)) == (2, "=a.png", 1)


def test_a_users_own_boxes_csv_is_spared(training, shapes, tmp_path):
    (tmp_path / "boxes.csv").write_text("mine")
    with pytest.raises(sparring.InputError, match="not written by Sparring"):
        sparring.predict(training.trained_model, shapes(1, 0), out=tmp_path, overwrite=True)
    assert (tmp_path / "boxes.csv").read_text() == "mine"


def test_a_softmax_detector_of_transformers_gives_its_own_boxes_and_scores():
    transformers = pytest.importorskip("transformers")
    small = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "intermediate_size": 8,
    }
    config = transformers.YolosConfig(
        **small, image_size=[32, 48], num_detection_tokens=5, num_labels=3
    )
    network, x = transformers.YolosForObjectDetection(config).eval(), torch.rand(2, 3, 32, 48)
    dense, own = sparring.load_model(network, size=(32, 48))(x), network(x)
    corners = transformers.image_transforms.center_to_corners_format(own.pred_boxes)
    assert torch.allclose(dense[..., :4], corners * torch.tensor([48, 32, 48, 32]), atol=1e-4)
    assert torch.allclose(dense[..., 8:].sigmoid(), own.logits.softmax(2)[..., :3], atol=1e-6)
