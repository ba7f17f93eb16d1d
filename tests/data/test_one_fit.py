"""All of a source's images reach the model's size by one rule, which `fit` can choose."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from torch import nn

import sparring
from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data import Images, open_source
from sparring.loading import load_model
from sparring.loading.hubs.timm_models import timm_preprocessing
from sparring.loading.saved.folder import save_model

SETTINGS = {"input_size": (3, 16, 16), "crop_pct": 0.8, "interpolation": "bicubic"}
CROPPING, _ = timm_preprocessing(SETTINGS)
CLASSES = Classes.numbered(2)
SAVED = Path(__file__).parents[1] / "loading" / "saved"


def photographs(folder, sizes):
    draws = np.random.default_rng(0)
    pictures = [Image.fromarray(draws.integers(0, 256, (*size, 3), np.uint8)) for size in sizes]
    for number, picture in enumerate(pictures):
        picture.save(folder / f"{number}.png")
    return pictures


def by_timm(pictures):
    transform = timm.data.create_transform(**SETTINGS, mean=(0,) * 3, std=(1,) * 3)
    return torch.stack([transform(picture) for picture in pictures])


def test_in_a_mixed_set_every_part_is_fitted_as_by_timm(tmp_path):
    expected = by_timm(photographs(tmp_path, [(16, 16)] * 7 + [(30, 21)]))
    source = open_source(tmp_path)
    for part, limit in ((source, None), (source, 2), (source.only([0, 1]), None)):
        images = Images(part, CROPPING, CLASSES, limit=limit)
        assert (7 in images.indices) == (len(images) == 8)
        assert torch.equal(images.batch(images.indices).x, expected[images.indices])
        assert images.notes == []


def test_a_set_at_the_models_size_is_final_unless_a_fit_is_given(tmp_path):
    pictures = photographs(tmp_path, [(16, 16)] * 3)
    (tmp_path / "9.png").write_text("damaged, and so of no size")
    images = Images(open_source(tmp_path), CROPPING, CLASSES, skip_damaged=True)
    assert np.array_equal((images.batch([0]).x[0] * 255).round().permute(1, 2, 0), pictures[0])
    assert [code for code, _ in images.notes] == ["taken-as-final"]
    images = Images(open_source(tmp_path), CROPPING.fitted_by("crop"), CLASSES, skip_damaged=True)
    assert torch.equal(images.batch(images.indices).x, by_timm(pictures))
    assert images.notes == []


@pytest.mark.parametrize(
    ("fit", "column", "row"),
    [
        ("crop", [0, 0, 0, 0], [0, 0, 255, 255]),
        ("stretch", [255] * 4, [255, 0, 255, 0]),
        ("letterbox", [114, 255, 255, 114], [255, 0, 255, 0]),
    ],
)
def test_each_fit_reaches_a_classifier_and_is_saved_with_it(tmp_path, fit, column, row):
    model = load_model("cnn-small", size=(4, 4), channels=1, classes=CLASSES, fit=fit, device="cpu")
    save_model(model, tmp_path)
    model = load_model(tmp_path, device="cpu")
    stripes = np.tile(np.uint8([255, 255, 0, 0]), (1, 1, 4, 2))
    sharp = replace(model.preprocessing, interpolation="nearest")
    x = Images(open_source(stripes), sharp, CLASSES, fit_arrays=True).batch([0]).x[0, 0] * 255
    assert (x[:, 0].round().tolist(), x[1].round().tolist()) == (column, row)
    assert sparring.predict(model, stripes).model.fit == fit


def test_a_fit_lets_arrays_of_another_size_reach_a_bare_module():
    network = nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 2), nn.Softmax(1))
    report = sparring.predict(network, torch.rand(2, 1, 20, 40), fit="letterbox")
    assert (report.model.size, report.model.fit) == ((28, 28), "letterbox")
    assert "letterboxed" in [each.code for each in report.warnings]
    with pytest.raises(InputError, match="letterbox, stretch or crop"):
        sparring.load_model(network, fit="pad")


@pytest.mark.parametrize(("number", "fit"), [(1, None), (2, "letterbox")])
def test_each_format_opens_and_is_written_again_as_the_newest(tmp_path, number, fit):
    folder = shutil.copytree(SAVED / "saved_format_1", tmp_path / "old")
    shutil.copy(SAVED / f"saved_format_{number}" / "model.json", folder)
    model = load_model(folder, device="cpu")
    assert model.preprocessing == Preprocessing(1, (4, 4), fit=fit)
    save_model(model, tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["format"] == 2
    assert load_model(tmp_path, device="cpu").preprocessing == model.preprocessing


@pytest.mark.slow
def test_an_exported_file_keeps_its_fit(tmp_path):
    file = tmp_path / "model.onnx"
    sparring.export(SAVED / "saved_format_1", file, fit="letterbox")
    assert load_model(file, device="cpu").preprocessing.fit == "letterbox"
