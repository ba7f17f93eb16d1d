"""The smooth measures of precision and of box counts that an audit climbs."""

import pytest
import torch

import sparring
from sparring.core.dense import Dense, packed
from sparring.tasks.detection import ranking
from sparring.tasks.detection.task import Detection

pytestmark = pytest.mark.blank_charts
TRUTH = torch.tensor([[[0.0, 0, 10, 10, 0, 0]]])


def test_a_step_has_its_slope_far_from_the_middle():
    lead = torch.tensor([-1e4, -2.0, 0, 2, 1e4], requires_grad=True)
    (slope,) = torch.autograd.grad(ranking.step(lead).sum(), lead)
    assert ranking.step(lead).tolist() == pytest.approx([0, 0.14645, 0.5, 0.85355, 1], abs=1e-5)
    assert slope.tolist() == pytest.approx((2 / (lead**2 + 4) ** 1.5).tolist(), rel=1e-3, abs=0)


@pytest.mark.parametrize(("reading", "ahead"), [(Dense(), 2 + 2**-1.5), (Dense(distinct=True), 3)])
def test_an_object_ranks_below_the_false_boxes_that_nms_keeps(reading, ahead):
    corners = torch.tensor([0.0, 20, 21, 40, 60])[:, None] * torch.tensor([1, 0, 1, 0])
    boxes, odds = (corners + TRUTH[0, :, :4])[None], torch.tensor([[0.0, 50, 40, 30, -50]])
    false = ranking.likeliest_false(odds[..., None], boxes, TRUTH, reading, 10)
    root = ranking.precisions(odds[:, :1], torch.zeros(1, 1).long(), false)
    assert float(root) ** 2 == pytest.approx(1 / (1 + ahead), rel=0.01)


@pytest.mark.parametrize("aim", ["any", "vanish", "relabel", "move", "appear"])
def test_a_crowd_of_faint_candidates_changes_no_margin_and_no_slope(aim):
    boxes = torch.tensor([[1.0, 0, 10, 10], [4, 0, 14, 10], [20, 20, 30, 30]])
    boxes = torch.cat([torch.tensor([[32.0, 32, 40, 40]]).expand(4000, 4), boxes])[None]
    logits = torch.cat([torch.full((4000, 2), -60.0), torch.tensor([[2, 1], [0, -1], [-2, -3]])])
    found = []
    for first in (0, 3000):
        dense = packed({"boxes": boxes[:, first:], "logits": logits[None, first:]})
        goal = Detection("ab", Dense(), (40, 40), aim).goal(TRUTH, dense)
        (slope,) = torch.autograd.grad(goal.loss(dense.requires_grad_()), dense)
        assert slope[:, -3:].any()
        found.append((goal.margins(dense), slope[:, -3:]))
    torch.testing.assert_close(*found)


def test_a_false_box_is_raised_past_an_object_that_cannot_be_lost(tiles):
    x, y = tiles.scenes([0.6])
    x[:, 0, :8, 24:] = 0.58
    report = sparring.audit(tiles(), (x, y), 0.015, effort="quick")
    assert (report.results[0].robust, report.metrics["ap50"]) == (1, 1)
    assert report.results[0].metrics["ap50"] == pytest.approx(0.5)


def test_no_passes_go_to_an_8_bit_example_that_cannot_exist(tiles):
    x, y = tiles.scenes([117 / 255])  # shown from 116.7
    report = sparring.audit(tiles(), ((x * 255).round() / 255, y), 0.5 / 255, effort="quick")
    (saving,) = (each for each in report.attacks if each.name == "saving")
    assert (report.results[0].broken, saving.forward, saving.backward) == (1, 2, 0)
