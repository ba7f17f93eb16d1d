import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torchvision.ops import batched_nms

from benchmarks.boxes import clustered, plain_nms
from sparring import InputError
from sparring.boxes import nms

methods = st.sampled_from(["hard", "linear", "gaussian"])


@given(st.integers(2, 150), st.integers(0, 99), methods, st.floats(0.1, 0.9), st.floats(0.005, 1))
def test_it_equals_a_plain_loop(count, seed, method, iou, voting):
    inputs, options = clustered(count, seed), {"iou": iou, "voting": voting}
    found, expected = nms(*inputs, method=method, **options), plain_nms(*inputs, method, **options)
    assert_close(list(found), expected, check_dtype=False, rtol=1e-5, atol=1e-4)


def test_with_no_votes_it_is_torchvisions():
    (boxes, scores, _), labels = clustered(300), torch.randint(3, (300,))
    kept = nms(boxes, scores, labels=labels, min_score=0)
    assert torch.equal(kept.indices, batched_nms(boxes, scores, labels, 0.5))
    assert torch.equal(kept.boxes, boxes[kept.indices])


def test_each_edge_follows_its_own_surest_voter():
    boxes = torch.tensor([[0.0, 0, 100, 100], [1, 2, 101, 102]])
    log_variance = torch.tensor([[0.0, 0, -20, 0], [0, -20, 0, 20]])
    kept = nms(boxes, torch.tensor([0.9, 0.8]), log_variance, voting=1e9)
    assert_close(kept.boxes, torch.tensor([[0.5, 2, 100, 100]]))


@given(st.integers(0, 99), methods, st.sampled_from([None, 1, 7]))
def test_a_batch_is_its_images_one_by_one_in_any_order(seed, method, limit):
    inputs, draws = clustered(200, seed), torch.Generator().manual_seed(seed)
    images, labels = torch.randint(3, (2, 200), generator=draws)
    together = nms(*inputs, labels=labels, images=images, method=method, limit=limit)
    for image in range(3):
        own = (images == image).nonzero()[:, 0].flip(0)
        alone = nms(*(each[own] for each in inputs), labels=labels[own], method=method)
        expected = [each[:limit] for each in (own[alone.indices], *alone[1:])]
        assert_close([each[images[together.indices] == image] for each in together], expected)


def test_no_boxes_and_boxes_with_no_area():
    assert nms(torch.empty(0, 4), torch.empty(0), torch.empty(0, 4), limit=3).boxes.shape == (0, 4)
    boxes = torch.tensor([[5.0, 5, 5, 5], [5, 5, 5, 5], [9, 9, 0, 0]])
    assert torch.equal(nms(boxes, torch.ones(3), torch.full((3, 4), 1e4)).boxes, boxes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"boxes": torch.ones(2, 5)}, r"boxes is \(2, 5\)"),
        ({"scores": torch.tensor([1, torch.nan])}, "scores must hold finite"),
        ({"labels": [0, 1]}, "labels is list"),
        ({"method": "soft"}, "hard, linear, gaussian"),
        ({"method": "linear", "scores": -torch.ones(2), "min_score": -9}, "cannot be negative"),
    ],
)
def test_mistakes_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        nms(**{"boxes": torch.ones(2, 4), "scores": torch.ones(2)} | options)
