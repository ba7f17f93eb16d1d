"""What the report says of classes and sizes, and what its pictures mark."""

import base64
import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sparring
from benchmarks.detectors import by_pycocotools
from sparring.core.pictures import unfitted
from sparring.core.stats import Stats
from sparring.tasks.detection.precision import average_precision, precision_stats
from sparring.tasks.detection.record import SIZES

pytestmark = pytest.mark.blank_charts


@given(st.integers(0, 10**6))
def test_precision_by_size_is_that_of_pycocotools_in_the_stored_pixels(seed):
    draws, stats = torch.Generator().manual_seed(seed), Stats()
    truths, answers, fitted = [], [], torch.tensor([0.3, 0.7, 0.3, 0.7, 1, 1])
    for count in (3, 0, 9, 6):
        corner = torch.randint(30, (count, 2), generator=draws)
        sides = torch.tensor([20, 30, 32, 34, 60, 90, 96, 110])
        sides = sides[torch.randint(8, (count, 1), generator=draws)]
        boxes = torch.cat([corner, corner + sides], 1)
        labels = torch.randint(2, (count, 1), generator=draws)
        truth = torch.cat([boxes, labels, torch.arange(count)[:, None] == 4], 1).double()
        near = boxes.repeat(3, 1) + 2 * torch.randn(3 * count, 4, generator=draws)
        scores = torch.randperm(3 * count, generator=draws)[:, None] / 30 + (1 + count) / 1000
        answer = torch.cat([near, labels.repeat(3, 1), scores], 1).double()
        stats.add(precision_stats(truth * fitted, answer * fitted, 1 / (0.3 * 0.7)))
        truths.append(truth.numpy()), answers.append(answer.numpy())
    ours = [average_precision(stats.within(size)).get("ap", -1) for size in SIZES]
    assert ours == pytest.approx(by_pycocotools(truths, answers, slice(3, 6)), abs=1e-9)


@pytest.mark.parametrize(
    ("frame", "shape", "corner"),
    [
        ([0, 8, 32, 24, 100, 200], (16, 32), [32, 16]),  # letterboxed
        ([0, 0, 32, 32, 100, 200], (16, 32), [32, 12]),  # stretched
        ([-16, 0, 48, 32, 100, 200], (32, 32), [32, 24]),  # cropped
    ],
)
def test_a_picture_has_the_stored_proportions_and_no_padding(frame, shape, corner):
    part, matrix = unfitted(torch.zeros(3, 32, 32), torch.tensor(frame).float())
    assert part.shape[1:] == shape
    assert (matrix @ torch.tensor([32.0, 24, 1])).tolist() == corner


def colour_at(png, across, down):
    """Of a picture of 32 x 24 tiles: the commonest strong colour around a point."""
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"))
    row, column = (round(at * pixels.shape[1] / 32) for at in (down, across))
    near = pixels[row - 8 : row + 8, column - 3 : column + 3].reshape(-1, 3).tolist()
    marks = {"right": [0, 114, 178], "false": [230, 130, 0], "lost": [220, 20, 60]}
    return [name for name, colour in marks.items() if colour in near]


def test_the_page_has_each_size_and_marks_what_was_lost_and_what_is_false(tiles, tmp_path):
    x, y = tiles.scenes([0.52])
    x[:, 1, 8:16, 16:24] = 0.9  # no object's
    report = sparring.audit(tiles(), (x, y), 0.1, goal="vanish", effort="quick", out=tmp_path)
    (small,) = report.detection.sizes
    assert (small.name, small.objects, small.ap[0]) == ("small", 1, pytest.approx(1))
    assert "AP50 by object size" in (tmp_path / "report.html").read_text()
    (item,) = report.gallery
    assert colour_at(item.original, 8, 12) == ["right"]
    assert colour_at(item.result, 8, 12) == ["lost"]
    assert colour_at(item.original, 24, 12) == ["false"]
