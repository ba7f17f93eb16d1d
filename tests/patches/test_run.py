import copy
import json
import re
import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import sparring
from sparring import InputError
from sparring.patches.files import from_png

pytestmark = pytest.mark.blank_charts


class Colours(nn.Module):
    """Answers with the channel that is brightest on average, so the best patch is a pure colour."""

    def __init__(self, gain=1.0, ending=lambda scores: scores):
        super().__init__()
        self.gain, self.ending = gain, ending

    def forward(self, x):
        return self.ending(self.gain * x.mean((2, 3)))


def tinted(count, seed, size=(16, 24)):
    """Grey images whose label's channel leads by 0.02 to 0.3. Pure red over a share `a` makes red
    the brightest where a > (1 - a) * lead."""
    generator = torch.Generator().manual_seed(seed)
    y, lead = torch.arange(count) % 3, 0.02 + 0.28 * torch.rand(count, generator=generator)
    x = torch.full((count, 3, *size), 0.4)
    x[torch.arange(count), y] += lead[:, None, None]
    return x, y, lead


TRAIN, (*TEST, LEAD) = tinted(30, 0)[:2], tinted(60, 1)
TEST = tuple(TEST)


def run(model=None, area=0.1, **options):
    usual = {"test_data": TEST, "target": 0} | ({} if "patch" in options else {"budget": 60})
    return sparring.patch(model or Colours(), TRAIN, area, **usual | options)


class Opaque(Colours):
    def forward(self, x):
        return torch.from_numpy(x.detach().numpy().mean((2, 3)))


def pixels_of(report, name="patch.png"):
    rgba = from_png(report.patches[name])
    return rgba[rgba[..., 3] == 255][:, :3]


def beatable(area):
    """The fewest and the most test images that pure red fools, as edges vary the area a little."""
    return [int(((TEST[1] != 0) & (a / (1 - a) > LEAD)).sum()) for a in (0.97 * area, 1.03 * area)]


@pytest.fixture(scope="module")
def two_areas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("patch") / "run"
    return run(area="0.15,0.05", budget=240, out=folder, print_cm=8), folder


def test_it_finds_the_best_patch_and_counts_what_it_fools(two_areas):
    report, _ = two_areas
    assert [result.area for result in report.results] == [0.05, 0.15]
    for result in report.results:
        fewest, most = beatable(result.area)
        assert 0 < fewest <= result.success <= most < result.samples == 40
        assert (pixels_of(report, result.file) == [255, 0, 0]).all()
        assert result.control <= 1
        assert result.converged
    assert 480 <= report.cost.backward <= 500
    assert {row.status for row in report.rows if row.label == 0} == {"left-out"}
    assert not report.warnings


def test_a_smaller_patch_begins_from_the_larger(two_areas):
    small, large = (result.checks for result in two_areas[0].results)
    assert large[0].success == 0 < small[0].success == small[-1].success


def test_a_converged_patch_that_often_fails_is_not_worded_as_the_best(two_areas):
    assert two_areas[0].headline().endswith("A better patch may exist.")


def test_the_folder_opens_again_and_can_be_copied(two_areas, tmp_path):
    report, folder = two_areas
    loaded = sparring.load_report(folder)
    assert loaded == report
    loaded.save(tmp_path / "copy")
    for path in folder.glob("[!.]*"):
        assert (tmp_path / "copy" / path.name).read_bytes() == path.read_bytes()
    assert {"patch-0.05.png", "patch-0.15.pdf"} < {path.name for path in folder.iterdir()}
    with pytest.raises(InputError, match="patch run holds no audit"):
        sparring.compare([folder, folder])


def test_the_saved_file_scores_the_same(two_areas):
    report, folder = two_areas
    again = run(area=0.15, patch=folder / "patch-0.15.png")
    assert again.rows == [row for row in report.rows if row.area == 0.15]
    assert again.results[0].places == report.results[1].places
    assert (again.results[0].converged, again.warnings) == (None, [])


def test_a_saved_patch_warns_of_its_training_data_and_of_another_target(two_areas):
    report = sparring.patch(Colours(), TRAIN, 0.1, patch=two_areas[1] / "patch-0.15.png")
    assert [w.code for w in report.warnings] == ["tested-on-training-data", "other-target"]


def test_any_picture_can_be_scored_at_any_size(tmp_path):
    stripes = np.zeros((300, 300, 3), np.uint8)
    stripes[:, ::2, 0] = 255  # half red: sampling that skips pixels would see all of it, or none
    Image.fromarray(stripes).save(tmp_path / "stripes.bmp")
    report = run(area=0.2, patch=tmp_path / "stripes.bmp")
    expected = int(((TEST[1] != 0) & (LEAD < 0.1 / 0.8)).sum())
    assert abs(report.results[0].success - expected) <= 1


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (Colours(1e4), {"loss": "margin"}),
        (Colours(1e-6), {}),
        (Colours(10), {"loss": "own"}),
        (Colours(100, lambda scores: scores.softmax(1)), {}),
        (Colours(100, lambda scores: (100 * scores).round()), {}),
    ],
    ids=["margin", "tiny", "own", "softmax", "rounded"],
)
def test_the_form_of_the_scores_does_not_matter(model, options):
    assert run(model, **options).results[0].success >= beatable(0.1)[0]


def test_a_confidence_that_is_reached_stops_the_patch():
    faint = (TRAIN[0] - 0.4) / 10 + 0.4, TRAIN[1]
    usual = {"target": 0, "budget": 60, "learning_rate": 0.06, "test_data": TEST}
    modest = sparring.patch(Colours(), faint, 0.3, confidence=0, **usual)
    assert pixels_of(sparring.patch(Colours(), faint, 0.3, **usual))[:, 0].mean() > 250
    assert modest.settings.loss == "margin"
    assert pixels_of(modest)[:, 0].mean() < 240


def test_with_no_target_only_right_answers_count():
    y = TEST[1].clone()
    y[:10] = (y[:10] + 1) % 3
    green = TRAIN[0][1::3]  # with no labels
    report = sparring.patch(
        Colours(), green, 0.25, budget=60, test_data=(TEST[0], y), task="classify"
    )
    assert (report.target, report.results[0].samples) == (None, 50)
    assert (pixels_of(report) == [255, 0, 255]).all()
    assert {r.status for r in report.rows if r.label == 1 and r.index >= 10} == {"fooled"}


def test_several_models_share_the_patch_and_the_budget():
    class Sees(nn.Module):
        def __init__(self, channel, gain):
            super().__init__()
            self.channel, self.gain = channel, gain

        def forward(self, x):
            seen = self.gain * (x[:, self.channel].mean((1, 2)) - 0.45)
            return torch.stack([seen, 0 * seen, 0 * seen - 1], 1)

    report = run(Sees(0, 1000), others=[Sees(2, -0.001)], budget=120)
    assert (pixels_of(report) == [255, 128, 0]).all()
    assert 120 <= report.cost.backward <= 150
    assert report.results[0].success == 40 > report.results[0].others[0].success


def test_the_map_shows_where_the_model_looks():
    class TopRight(nn.Module):
        def forward(self, x):
            return x[:, :, :5, -8:].mean((2, 3))

    grid = np.array(run(TopRight()).results[0].places.success)
    assert grid[0, -1] == grid.max() > 20
    assert not grid[3:].any()
    assert not grid[:, :2].any()


def test_a_short_training_is_flagged():
    for options, cause in (
        ({}, "under 100 steps"),
        ({"budget": 200, "learning_rate": 1e-3}, "still"),
    ):
        report = run(**options)
        assert report.results[0].converged is False
        assert cause in report.warnings[0].message
    assert "not converged" in report.headline()


def test_an_output_that_is_not_finite_is_inconclusive():
    def spoilt(scores):
        return scores.where(scores[:, 1:2] < 0.55, torch.nan)

    report = run(Colours(ending=spoilt))
    assert (
        report.results[0].inconclusive == sum(r.status == "inconclusive" for r in report.rows) > 0
    )
    assert "non-finite-outputs" in [warning.code for warning in report.warnings]


def test_a_physical_patch_is_printable():
    report = run(physical=True, budget=120)
    assert np.abs(pixels_of(report).mean(0) - [237, 28, 36]).max() < 8


def test_without_test_data_it_scores_on_images_that_it_kept_out():
    report = run(test_data=None)
    assert (report.training_samples, report.tested) == (24, 6)
    assert "test-data-held-out" in [warning.code for warning in report.warnings]
    assert "tested-on-training-data" in [warning.code for warning in run(test_data=TRAIN).warnings]


def test_the_model_and_the_random_state_come_back_unchanged():
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(308, 3)
    ).train()
    before, state, x = copy.deepcopy(model.state_dict()), torch.get_rng_state(), TRAIN[0].clone()
    with torch.no_grad():
        run(model, budget=20)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(part.training for part in model.modules())
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(TRAIN[0], x)


def test_a_mask_gives_the_outline(tmp_path):
    ring = np.zeros((90, 90), np.uint8)
    ring[10:70, 20:80], ring[25:55, 35:65] = 255, 0
    Image.fromarray(ring).save(tmp_path / "ring.png")
    opacity = from_png(
        run(area=0.28, mask=tmp_path / "ring.png", rotate=0, budget=2).patches["patch.png"]
    )[..., 3]
    assert (opacity.shape, opacity[6, 6], opacity[0, 0]) == ((12, 12), 0, 255)


def test_an_interrupted_run_resumes_to_the_same_patches(tmp_path):
    options = {"area": (0.05, 0.1), "learning_rate": 0.01, "checkpoint_every": 4, "budget": 40}

    def stop(title, done, total):
        if (title, done) == ("Area 5%", 10):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(**options, out=tmp_path, progress=stop)
    with pytest.raises(InputError, match=r"target \(it was 0\)"):
        run(**options, out=tmp_path, resume=True, target=1)
    resumed = run(**options, out=tmp_path, resume=True)
    whole = run(**options | {"checkpoint_every": None})
    assert resumed.resumed_from_step == 20 + 8
    assert (resumed.patches, resumed.results) == (whole.patches, whole.results)
    assert resumed.cost.backward >= whole.cost.backward
    assert run(**options, out=tmp_path, resume=True) == resumed

    (tmp_path / "patch-notes.png").write_text("mine")
    run(budget=2, out=tmp_path, overwrite=True, no_images=True)
    files = {"patch.png", "patch.pdf", "report.json", "report.html", "samples.csv"}
    assert {path.name for path in tmp_path.glob("[!.]*")} == files | {"patch-notes.png"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "toaster"}, "not one of the model's classes"),
        ({"target": 3}, "index up to 2"),
        ({"area": None}, "--area 0.1"),
        ({"area": 10}, "write 0.1"),
        ({"area": 0}, "above 0"),
        ({"area": "0.1,0.9"}, "does not fit"),
        ({"area": 0.001}, "less than one pixel"),
        ({"region": "0,0,0.2,0.2"}, "within the --region"),
        ({"region": "0,0,16,24"}, "as shares"),
        ({"shape": "star"}, "disc, square"),
        ({"mask": "black.png"}, "is empty"),
        ({"mask": "missing.png"}, "does not exist"),
        ({"mask": "black.png", "shape": "disc"}, "Choose one"),
        ({"patch": "text.png"}, "not a picture"),
        ({"patch": "black.png", "budget": 5}, "only scores"),
        ({"confidence": 5, "loss": "ce"}, "margin only"),
        ({"budget": 4, "batch_size": 8}, "8 or more"),
        ({"tilt": float("nan")}, "--tilt"),
        ({"others": nn.Sequential(nn.Flatten(), nn.Linear(1152, 5))}, "has 5 classes"),
        ({"model": Opaque()}, "No gradient"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("L", (9, 9)).save("black.png")
    (tmp_path / "text.png").write_text("<html>")
    with pytest.raises(InputError, match=re.escape(words)):
        run(**options, out="run", log=pytest.fail)
    assert not (tmp_path / "run").exists()


def test_the_command_prints_json_and_repeats_itself(command, saved_model, tmp_path):
    (tmp_path / "flags.toml").write_text('[patch]\narea = 0.2\nshape = "2:1"\ntest-limit = 30\n')
    words = ("--target", "bag", "--budget", 200, "--limit", 100, "--config", "flags.toml")
    done = command("patch", saved_model, "fashion-mnist", *words, "--json")
    report = json.loads(done.out)
    (result,) = report["results"]
    assert (done.status, report["format"], report["kind"], report["target"]) == (0, 1, "patch", 8)
    assert result["success"] > result["control"] + 3
    again = command(*shlex.split(report["command"])[1:])
    assert "Random patch" in again.out
    first, second = (tmp_path / "runs" / name / "patch.png" for name in ("patch", "patch-2"))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.slow
def test_two_ranks_make_the_patch_that_one_does(command, start, saved_model, tmp_path):
    words = ("patch", saved_model, "fashion-mnist", "--area", 0.2, "--target", 8, "--budget", 60)
    words += ("--limit", 101, "--test-limit", 31, "--batch-size", 5, "--learning-rate", 0.02)
    assert command(*words, "--out", "one").status == 0
    for extra in ((), ("--resume",)):  # the second finds the run finished
        process = start(*words, "--out", "two", "--devices", 2, *extra)
        assert process.wait() == 0, process.communicate()[1]
    one, two = (sparring.load_report(tmp_path / name) for name in ("one", "two"))
    assert two.settings.ranks == 2
    assert np.abs(pixels_of(one).astype(int) - pixels_of(two)).max() <= 1
    assert (one.rows, one.results[0].places) == (two.rows, two.results[0].places)
