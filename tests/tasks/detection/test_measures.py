import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.detectors import by_pycocotools, by_sparring
from sparring.boxes.geometry import iou
from sparring.core.dense import Dense, packed
from sparring.tasks.detection.decoding import Detections, decoded
from sparring.tasks.detection.matching import harm, matched
from sparring.tasks.detection.task import Detection
from sparring.training.augmenting import AUGMENTATIONS, augmented


def detections(*rows):
    """From rows of four edges, a class and a score."""
    table = torch.tensor(rows, dtype=torch.float32).view(-1, 6)
    boxes, labels = table[:, :4], table[:, 4].long()
    return Detections(boxes, torch.ones_like(boxes), table[:, 5], labels, torch.arange(len(table)))


@given(st.integers(0, 10**6))
def test_average_precision_is_that_of_pycocotools(seed):
    draws = torch.Generator().manual_seed(seed)
    truths, answers = [], []
    for count in (3, 0, 6, 1):
        corner = 50 * torch.rand(count, 2, generator=draws)
        boxes = torch.cat([corner, corner + 15 + 20 * torch.rand(count, 2, generator=draws)], 1)
        labels = torch.randint(3, (count, 1), generator=draws)
        truths.append(torch.cat([boxes, labels, torch.arange(count)[:, None] == 4], 1).numpy())
        near = boxes.repeat(3, 1) + 2 * torch.randn(3 * count, 4, generator=draws)
        scores = torch.rand(3 * count, 1, generator=draws)
        answers.append(torch.cat([near, labels.repeat(3, 1).roll(seed % 2), scores], 1).numpy())
    ours = by_sparring(truths, answers)
    assert (ours["ap"], ours["ap50"], ours["ap75"]) == pytest.approx(
        by_pycocotools(truths, answers), abs=1e-9
    )


def test_no_boxes_score_nothing_and_no_objects_have_no_score():
    one, none = torch.tensor([[0.0, 0, 9, 9, 1, 0]]).numpy(), torch.empty(0, 6).numpy()
    assert by_sparring([one], [none])["ap50"] == 0
    assert by_sparring([one], [one])["ap"] == pytest.approx(1)
    assert by_sparring([none], [one]) == {}


def test_each_lost_object_has_one_fate():
    truth = torch.tensor([[20.0 * at, 0, 20 * at + 10, 10, 0, 0] for at in range(4)])
    before = matched(detections(*([*row[:5], 0.9] for row in truth.tolist())), truth, 0.3)
    rows = [0, 0, 10, 10, 0, 0.9], [20, 0, 30, 10, 1, 0.9], [45, 0, 55, 10, 0, 0.9]
    after = matched(detections(*rows, [60, 0, 70, 10, 0, 0.2]), truth, 0.3)
    done = harm(before.found, before.false_boxes, after, truth)
    assert [mask.nonzero().flatten().tolist() for mask in done[:3]] == [[3], [1], [2]]
    assert (done.appeared, done.towards("any"), done.towards("move")) == (2, 3, 1)
    assert harm(before.found, before.false_boxes, after, truth, target=2).towards("relabel") == 0


def test_a_second_box_is_false_and_one_in_a_crowd_is_not():
    truth = torch.tensor([[0.0, 0, 10, 10, 0, 0], [20, 0, 90, 90, 0, 1]])
    rows = [0, 0, 10, 10, 0, 0.9], [0, 0, 10, 9, 0, 0.8], [30, 30, 40, 40, 0, 0.7]
    matching = matched(detections(*rows), truth, 0.3)
    assert (matching.box.tolist(), matching.false.tolist()) == ([0, -1], [False, True, False])


def test_sigmas_follow_their_boxes_and_a_nan_is_no_answer():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 11], [20, 20, 30, 30]]).expand(2, 3, 4)
    logits = torch.tensor([[[1.0], [0], [2]], [[1], [math.nan], [2]]])
    spread = torch.tensor([1.0, 2, 3]).log()[:, None].expand(2, 3, 4) * 2
    dense = packed({"boxes": boxes, "logits": logits, "log_variance": spread})
    first, second = decoded(dense, Dense(variances=True), (40, 40))
    assert second is None
    assert (first.candidates.tolist(), first.sigmas[:, 0].tolist()) == ([2, 0], [3, 1])
    assert 10 < first.boxes[1, 3] < 10.5  # the surer box has the larger say
    assert len(decoded(dense, Dense(distinct=True), (40, 40))[0].scores) == 3


@pytest.mark.parametrize("aim", ["any", "vanish", "relabel", "move", "appear"])
def test_every_goal_has_a_finite_gradient_at_any_confidence(aim):
    truth = torch.tensor([[[0.0, 0, 10, 10, 0, 0]], [[0, 0, 0, 0, -1, 0]]])
    boxes = torch.tensor([[1.0, 0, 10, 10], [30, 30, 30, 30]]).repeat(2, 1, 1).requires_grad_()
    logits = torch.tensor([[300.0, -math.inf], [-300, -5]]).repeat(2, 1, 1).requires_grad_()
    goal = Detection("ab", Dense(), (40, 40), aim).goal(truth)
    dense = packed({"boxes": boxes, "logits": logits})
    lead = goal.loss(dense) + goal.margin(dense)
    slopes = torch.cat(
        [each.flatten(1) for each in torch.autograd.grad(lead.sum(), [boxes, logits])], 1
    )
    assert slopes.isfinite().all()
    assert slopes.any(1).all()


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_boxes_move_with_their_pixels(name):
    x = torch.zeros(30, 1, 60, 90)
    x[..., 20:40, 25:50] = 1
    truth = torch.tensor([[25.0, 20, 50, 40, 1, 0], [0, 0, 0, 0, -1, 0]]).repeat(30, 1, 1)
    moved, boxes, _ = augmented(x, truth, torch.arange(30), [name])
    assert not torch.equal(moved, x)
    assert boxes[..., 4].tolist() == [[1, -1]] * 30
    for image, box in zip(moved, boxes[:, 0, :4], strict=True):
        lit = (image[0] > 0.5).nonzero().flip(1)
        assert iou(torch.cat([lit.amin(0), lit.amax(0) + 1]).float(), box) > 0.88
