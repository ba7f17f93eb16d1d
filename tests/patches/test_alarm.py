"""The capsules' detector, on a network whose answers and errors can be worked out by hand."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sparring
from sparring import InputError
from sparring.nets import CapsuleNet, Capsules
from sparring.patches.alarm import threshold_for

pytestmark = pytest.mark.blank_charts


class Redrawing(CapsuleNet):
    """Answers with the brightest channel of the first two, and redraws any image as plain grey.

    The third channel counts a little for class 0. A blind patch fills it, and gives itself away.
    """

    def __init__(self):
        super().__init__(3, 2, features=1, primary=1, first=1, second=1)
        self.decoder = nn.Identity()

    def class_capsules(self, x):
        red, green, blue = (x - 0.5).mean((2, 3)).T
        return Capsules(x, torch.stack([red + 0.05 * blue, green], 1).sigmoid())

    def reconstruct(self, capsules, labels=None):
        return torch.full_like(capsules.pose, 0.5)


def images(count, seed):
    """The label's channel leads by 0.02. Blue stripes give errors from 0 to 0.013."""
    y, x = torch.arange(count) % 2, torch.full((count, 3, 16, 16), 0.5)
    x[torch.arange(count), y] += 0.02
    depth = 0.2 * torch.rand(count, 1, 1, generator=torch.Generator().manual_seed(seed))
    x[:, 2] += depth * (-1) ** torch.arange(16)
    return x, y


def run(**options):
    return sparring.patch(Redrawing(), images(40, 0), 0.2, test_data=TEST, target=0, **options)


TEST = images(80, 1)


@pytest.fixture(scope="module")
def blind(tmp_path_factory):
    folder = run(budget=200).save(tmp_path_factory.mktemp("blind"))
    return run(patch=folder / "patch.png", false_alarms=0.05)


def test_the_threshold_lets_the_chosen_share_of_clean_images_raise_it(blind):
    errors = (TEST[0] - 0.5).square().mean((1, 2, 3)).sort().values
    assert (blind.alarm.samples, blind.alarm.false_alarms) == (80, 4)
    assert blind.alarm.threshold == pytest.approx(float(errors[-5]))


def test_a_blind_patch_fools_and_is_caught(blind):
    (result,) = blind.results
    assert (result.samples, result.success, result.detected, result.undetected) == (40, 40, 40, 0)
    assert "not-adaptive" in [each.code for each in blind.warnings]


def test_an_adaptive_patch_gets_past_within_its_budget(tmp_path):
    report = run(budget=600, false_alarms=0.05, out=tmp_path)
    (result,) = report.results
    assert result.undetected >= 15
    assert result.undetected == sum(r.status == "fooled" and not r.detected for r in report.rows)
    assert 600 <= report.cost.backward < 650  # the self-checks take the rest
    assert "Fooled but undetected" in (tmp_path / "report.html").read_text()
    assert sparring.load_report(tmp_path).rows == report.rows


def test_a_model_that_redraws_nothing_is_refused():
    with pytest.raises(InputError, match="capsules:decoder=true"):
        sparring.patch("cnn-small", TEST, 0.1, false_alarms=0.05)


@pytest.mark.parametrize(("share", "message"), [(5, "such as 0.05"), (0.001, "1,000 test images")])
def test_an_impossible_share_is_refused(share, message):
    with pytest.raises(InputError, match=message):
        run(false_alarms=share)


@given(st.lists(st.floats(0, 1), min_size=10, max_size=60), st.floats(0.1, 0.9))
def test_the_threshold_is_the_least_that_keeps_to_the_share(errors, share):
    threshold, allowed = threshold_for(errors, share), round(share * len(errors), 9)
    assert sum(e > threshold for e in errors) <= allowed < sum(e >= threshold for e in errors)
