"""Which pixels a patch's training keeps, and what is said when it fails."""

import json

import pytest
import torch
from torch import nn

import sparring
from sparring.patches.record import PatchScore

pytestmark = pytest.mark.blank_charts

X = torch.full((12, 1, 8, 8), 0.5) + torch.linspace(0, 1e-3, 12).view(-1, 1, 1, 1)
TRAIN, TEST = (X[::2], torch.ones(6).long()), (X[1::2], torch.ones(6).long())


class Overshot(nn.Module):
    """Says 0 only for images a little brighter than grey, yet its gradient always says brighter."""

    def forward(self, x):
        brighter = x.mean((1, 2, 3)) - 0.5
        lead = (0.03 - (brighter - 0.05).abs()).detach() + brighter - brighter.detach()
        return torch.stack([lead, torch.zeros_like(lead)], 1)


def run(area=0.25, **options):
    usual = {"test_data": TEST, "target": 0, "budget": 32, "batch_size": 2, "learning_rate": 0.08}
    return sparring.patch(Overshot(), TRAIN, area, **usual | options)


def stopped_at(step, folder):
    def stop(title, done, total):
        if title.startswith("Area") and done == step + 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(out=folder, checkpoint_every=1, progress=stop)


def test_the_best_pixels_are_kept_and_not_the_last():
    (result,) = run().results
    (kept,) = [check for check in result.checks if check.kept]
    assert (result.checks[0].success, kept.success, result.checks[-1].success) == (0, 6, 0)
    assert result.success == result.samples == 6


def test_they_outlast_an_interruption(tmp_path):
    stopped_at(12, tmp_path)
    resumed, whole = run(out=tmp_path, resume=True), run()
    assert (resumed.patches, resumed.results) == (whole.patches, whole.results)


def test_an_older_checkpoint_goes_on_from_the_smallest_area_up(tmp_path):
    stopped_at(1, tmp_path)
    stored = torch.load(path := tmp_path / "progress" / "checkpoint.pt")
    watcher = stored["state"]["watcher"]
    del watcher["best"], watcher["grows_down"], watcher["checks"][0]["kept"]
    stored["plan"] = json.dumps(json.loads(stored["plan"]) | {"area": [0.25, 0.4]})
    torch.save(stored, path)
    resumed = run((0.25, 0.4), out=tmp_path, resume=True)
    assert list(resumed.patches.values()) == [run(a).patches["patch.png"] for a in (0.25, 0.4)]


class TwoHills(nn.Module):
    """Both a darker and a brighter image raise class 0, but only a brighter one can win."""

    def forward(self, x):
        brighter = x.mean((1, 2, 3)) - 0.5005
        lead = torch.maximum(brighter, -0.1 * brighter) - 0.05
        return torch.stack([lead, torch.zeros_like(lead)], 1)


def test_training_goes_on_from_the_best_trial_even_after_an_interruption(tmp_path):
    """The first image of a trial decides which hill it climbs."""

    def stop(title, done, total):
        if done == 100:
            raise KeyboardInterrupt

    given = {"test_data": TEST, "target": 0, "budget": 570, "batch_size": 1, "seed": 1}
    whole = sparring.patch(TwoHills(), TRAIN, 0.25, **given)
    (result,) = whole.results
    trials = [check.success for check in result.checks if check.trial]
    assert (len(trials), max(trials), trials[-1]) == (3, 6, 0)
    assert [check.success for check in result.checks[4:]] == [6] * 8
    assert result.checks[-1].gradients == 570
    given |= {"out": tmp_path, "checkpoint_every": 90}
    with pytest.raises(KeyboardInterrupt):
        sparring.patch(TwoHills(), TRAIN, 0.25, **given, progress=stop)
    resumed = sparring.patch(TwoHills(), TRAIN, 0.25, **given, resume=True)
    assert (resumed.patches, resumed.results) == (whole.patches, whole.results)


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ({"success": 0, "control": 0}, "no image"),
        ({"success": 4, "control": 4}, "no better"),
        ({"success": 50, "control": 4, "undetected": 0}, "alarm"),
        ({"success": 5, "control": 4}, None),
        ({"success": 99, "control": 99}, None),
        ({"success": 0, "control": 0, "samples": 0}, None),
    ],
)
def test_what_counts_as_a_failure(counts, words):
    failure = PatchScore(**{"samples": 99} | counts).failure
    assert words in failure if words else failure is None


def test_a_failed_search_is_not_worded_as_robustness():
    alone, beside = run(0.03), run((0.03, 0.25))
    assert alone.results[0].success == 0
    assert alone.headline().startswith("The search failed, which does not show")
    assert "The search failed at 3% of the image" in beside.headline()
    assert beside.to_html().count(">Failed<") == 1
    assert [note.code for note in beside.warnings].count("search-failed") == 1
    assert "failed" not in run().headline()
