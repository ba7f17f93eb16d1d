"""Randomised smoothing. A smoothed linear classifier is itself, so its radii are known."""

import pytest
import torch
from scipy import stats

import sparring
from sparring import InputError
from sparring.proofs.randomised import ABSTAINS, least_chance, radius_of, smoothed_answers


@pytest.mark.parametrize(("hits", "draws"), [(1, 10), (60, 100), (990, 1000), (1000, 1000)])
def test_the_bound_is_the_chance_at_which_so_many_hits_are_as_rare_as_the_risk(hits, draws):
    assert stats.binom.sf(hits - 1, draws, least_chance(hits, draws, 0.001)) == pytest.approx(0.001)


def test_known_radii():
    assert radius_of(1000, 1000, 0.5, 0.001) == pytest.approx(0.5 * stats.norm.ppf(0.001**0.001))
    assert radius_of(530, 1000, 0.5, 0.001) is None
    assert radius_of(0, 1000, 0.5, 0.001) is None


def test_it_abstains_on_the_boundary_and_where_the_model_has_no_answer():
    def answer(classify):
        image, key = torch.full((1, 2, 2), 0.5), torch.tensor([7])
        options = {"sigma": 0.25, "draws": 500, "risk": 0.001, "batch_size": 256}
        return smoothed_answers(classify, image[None], key.view(1), **options)[0]

    assert answer(lambda x: (x.mean((1, 2, 3)) > 0.5).long()) == (ABSTAINS, None)
    assert answer(lambda x: torch.full((len(x),), -1)) == (ABSTAINS, None)
    assert answer(lambda x: (x.mean((1, 2, 3)) > 0.3).long())[0] == 1


def test_radii_come_near_the_true_distances_and_never_pass_them(linear):
    net, sigma = linear(classes=2, count=30), 0.1
    report, again = (
        sparring.audit(net, (net.x, net.y), smooth=sigma, smooth_draws=2000, batch_size=size)
        for size in (None, 50)
    )
    distances = net.distance("l2").tolist()
    for row, distance in zip(report.rows, distances, strict=True):
        assert row.smoothed in (row.label, ABSTAINS)
        assert min(distance, 2 * sigma) - 0.4 * sigma < (row.radius or 0) <= distance
    assert [row.radius for row in again.rows] == [row.radius for row in report.rows]

    smoothed = report.smoothed
    assert smoothed.correct + smoothed.abstained == 30
    assert smoothed.certified[0] == sum((row.radius or 0) > sigma / 2 for row in report.rows) > 0
    assert "certified" not in {row.status for row in report.rows}  # that is said of the model
    assert "a smoothed version is certified on" in report.headline()
    assert "and not for the model itself" in report.to_html()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"smooth": 0.0}, "standard deviation"),
        ({"smooth": 0.25, "eps": 0.1}, "--norm l2"),
        ({"smooth": 0.25, "smooth_draws": 5}, "never show a majority"),
        ({"smooth": 0.25, "smooth_risk": 0.5}, "below 0.5"),
        ({"smooth": 0.25, "target": 1}, "--target"),
        ({"eps": 0.1, "smooth_draws": 100}, "are for --smooth"),
    ],
)
def test_bad_settings_are_refused_before_the_model_is_opened(options, words):
    with pytest.raises(InputError, match=words):
        sparring.audit("absent.onnx", "absent", **options)
