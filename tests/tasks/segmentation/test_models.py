"""Segmenters of real libraries, on random weights, against their own answers."""

import pytest
import torch
import torch.nn.functional as F
from torchmetrics.functional.classification import multiclass_jaccard_index

import sparring
from sparring.nets import Segmenter

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]
X = F.interpolate(torch.rand(4, 3, 4, 6, generator=torch.Generator().manual_seed(0)), (64, 96))
Y = X.argmax(1)
IMAGENET = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def miou(scores):
    scores = F.interpolate(scores.detach(), (64, 96), mode="bilinear")
    return pytest.approx(float(multiclass_jaccard_index(scores.argmax(1), Y, 3)), abs=1e-4)


def varied(network, scores=lambda output: output):
    """With BatchNorm's statistics of these images, so that it gives several answers."""
    with torch.no_grad():
        for part in network.modules():
            if isinstance(part, torch.nn.BatchNorm2d):
                part.momentum = 1.0
        network.train()(X)
        assert len(scores(network.eval()(X)).argmax(1).unique()) > 1
    return network


def check_audit(model, scores, **options):
    report = sparring.audit(model, (X, Y), 4 / 255, effort="quick", **options)
    assert (report.task, report.metrics["miou"]) == ("segment", miou(scores))
    assert report.results[0].metrics["pixel_accuracy"] < 0.95 * report.metrics["pixel_accuracy"]


def check_training(model, folder, **options):
    """On two classes, so it gets a new head. The folder then opens by itself."""
    data = X, Y.clamp_max(1)
    given = {"recipe": "natural", "steps": 1, "test_data": data, "out": folder, **options}
    report = sparring.train(model, data, **given)
    assert report.audit.model.classes == 2
    assert sparring.predict(folder, data).metrics == pytest.approx(report.audit.metrics, abs=1e-3)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("size", [(5, 7), (50, 33), (97, 130)])
def test_the_built_in_network_answers_at_the_images_size(size):
    network = Segmenter(channels=1, classes=4, size=size).eval()
    assert network(torch.rand(2, 1, *size)).shape == (2, 4, *size)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_stored_graphs(tmp_path, suffix):
    network = varied(Segmenter(channels=3, classes=3, size=(64, 96)))
    file = tmp_path / f"model{suffix}"
    if suffix == ".onnx":
        torch.onnx.export(network, (X[:1],), file)
    else:
        torch.export.save(torch.export.export(network, (X[:1],)), file)
    check_audit(file, network(X))


@pytest.mark.slow
def test_torchvision(tmp_path):
    from torchvision.models import get_model

    network = get_model("lraspp_mobilenet_v3_large", weights_backbone=None, num_classes=3)
    check_audit(varied(network, lambda output: output["out"]), network(X)["out"])
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    name, given = "torchvision:lraspp_mobilenet_v3_large", {"weights": tmp_path / "weights.pt"}
    expected = miou(network((X - IMAGENET[0]) / IMAGENET[1])["out"])
    assert sparring.predict(name, (X, Y), **given).metrics["miou"] == expected
    check_training(name, tmp_path / "run", **given)


@pytest.mark.slow
def test_segformer(tmp_path):
    import transformers

    widths = {"depths": [1] * 4, "hidden_sizes": [8, 16, 20, 32], "decoder_hidden_size": 16}
    config = transformers.SegformerConfig(id2label=dict(enumerate("rgb")), **widths)
    network = transformers.SegformerForSemanticSegmentation(config)
    varied(network, lambda output: output.logits).save_pretrained(tmp_path)
    processor = transformers.SegformerImageProcessor(size={"height": 64, "width": 96})
    processor.save_pretrained(tmp_path)
    check_audit(f"hf:{tmp_path}", network((X - IMAGENET[0]) / IMAGENET[1]).logits)
    check_training(f"hf:{tmp_path}", tmp_path / "run")


@pytest.mark.slow
def test_segmentation_models_pytorch():
    import segmentation_models_pytorch as smp

    widths = {"encoder_depth": 3, "decoder_channels": (16, 8, 8)}
    network = smp.Unet(
        "mobilenet_v2", encoder_weights=None, classes=3, activation="softmax2d", **widths
    )
    check_audit(varied(network), network(X))


@pytest.mark.slow
def test_monai():
    from monai.networks.nets import UNet

    network = UNet(2, 3, 3, channels=(8, 8, 16), strides=(2, 2), num_res_units=1)
    check_audit(varied(network), network(X))
