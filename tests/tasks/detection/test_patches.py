import pytest
import torch
from torch import nn

import sparring
from sparring.commands.train.locator_data import Pasted
from sparring.data import open_source
from sparring.nets import Shielded

pytestmark = pytest.mark.blank_charts


def test_a_patch_is_credited_only_with_objects_that_it_leaves_in_view(tiles):
    """Each tile depends on itself alone, so no patch can harm what it does not cover."""
    data = tiles.scenes([0.8 + 0.005 * at for at in range(40)])
    report = sparring.patch(tiles(), data, 0.2, goal="vanish", budget=120, test_data=data)
    assert (report.results[0].samples, report.results[0].success) == (40, 0)
    assert report.detection.attacked[0].found < report.detection.clean.found == 40
    assert report.detection.attacked[0].vanished == 0


def test_a_patch_that_reaches_far_is_found(tiles, tmp_path):
    def dimmed_by_green(x):
        return x - 8 * (x[:, 1:2].mean((2, 3), keepdim=True) - 0.06).relu() * (x > 0.7)

    data = tiles.scenes([0.8 + 0.002 * at for at in range(20)])
    given = {"budget": 200, "test_data": data, "region": (0.55, 0, 1, 1), "out": tmp_path}
    report = sparring.patch(tiles(dimmed_by_green), data, 0.125, goal="vanish", **given)
    assert (report.results[0].success, report.results[0].control) == (20, 0)
    assert report.detection.attacked[0].vanished == 20
    assert "make an object vanish in 100% of 20 images" in report.headline()
    assert sparring.load_report(tmp_path).detection == report.detection


def test_a_riding_patch_hides_its_class_where_a_random_one_does_not(tiles, tmp_path):
    """Only a dark patch brings a tile's mean under the 0.458 at which it is shown."""
    x, y = tiles.scenes([0.57 + 0.001 * at for at in range(10)])
    x[:, 1, :8, 24:] = 0.6
    other = {"boxes": torch.tensor([[8.0, 8, 16, 16], [24, 0, 32, 8]]), "labels": torch.arange(2)}
    data = x, [other] * len(y)
    report = sparring.patch(tiles(), data, 0.3, on=0, budget=100, test_data=data, out=tmp_path)
    scores = report.detection
    assert (scores.goal, scores.objects, scores.clean.false_boxes) == ("vanish", 10, 0)
    assert (scores.clean.found, scores.control[0].found, scores.attacked[0].found) == (10, 10, 0)
    assert (report.results[0].success, report.results[0].control) == (10, 0)
    tied = report.results[0].model_copy(update={"success": 5, "control": 5})
    assert (tied.found, tied.failure) == ((0, 10), None)  # by objects, where images tie
    assert tied.model_copy(update={"found": (3, 3)}).failure
    assert "finds 0 of them, against 10 with a random patch" in report.headline()
    again = sparring.patch(tiles(), data, 0.3, on="0", patch=tmp_path / "patch.png")
    assert again.detection == sparring.load_report(tmp_path).detection


def test_a_patch_cannot_ride_on_what_is_not_there(tiles):
    data = tiles.scenes([0.8] * 4)
    with pytest.raises(sparring.InputError, match=r"No training image .* of the class '1'"):
        sparring.patch(tiles(), data, 0.2, on=1, test_data=data)
    with pytest.raises(sparring.InputError, match="name the same class"):
        sparring.patch(tiles(), data, 0.2, on=0, target=0, test_data=data)
    with pytest.raises(sparring.InputError, match="--on is not for a classifier"):
        sparring.patch("cnn-small", (data[0], torch.arange(4) % 2), 0.2, on=0)


class Fixed(nn.Module):
    def __init__(self, odds):
        super().__init__()
        self.odds = odds

    def forward(self, x):
        boxes = torch.tensor([4.0, 4, 8, 8]).expand(len(x), 1, 4)
        spread = torch.tensor([1.0, 0.5, 0.5, 1.5]).log().expand_as(boxes) * 2
        return {"boxes": boxes, "logits": self.odds + 0 * x[:, :1, :1, 0], "log_variance": spread}


def test_the_shield_hides_the_box_widened_by_its_own_sigmas():
    x = torch.rand(2, 3, 12, 16, requires_grad=True)
    expected = x.detach().clone()
    expected[..., 3:11, 2:9] = 0.5
    hidden = Shielded(nn.Identity(), Fixed(5.0))(x)
    assert torch.equal(hidden, expected)
    assert torch.equal(Shielded(nn.Identity(), Fixed(-5.0))(x), x)
    assert torch.autograd.grad(hidden.sum(), x)[0].min() >= 0.5  # no wall for an attack


def test_made_up_patches_lie_in_their_boxes():
    source = Pasted(open_source(torch.zeros(3, 3, 40, 60)), "test", 0.1, seed=0)
    counts = [len(source.boxes(at)) for at in range(len(source))]
    assert 0.7 < sum(counts) / len(counts) < 0.9
    for at in range(30):
        lit = torch.tensor(source.read(at)).any(0).nonzero().flip(1)
        assert bool(len(lit)) == counts[at]
        if counts[at]:
            around = torch.cat([lit.amin(0), lit.amax(0) + 1]).float()
            assert torch.allclose(
                around, torch.tensor(source.boxes(at)[0, :4]), atol=3
            )  # a disc is taken by its rows' corners


def test_only_a_detector_can_learn_to_locate(saved_model):
    with pytest.raises(sparring.InputError, match="locator recipe is not for a classifier"):
        sparring.train(saved_model, "fashion-mnist", recipe="locator", area=0.1)


@pytest.mark.slow
def test_a_locator_stops_a_patch_and_an_adaptive_one_is_trained_through_it(saved_model, tmp_path):
    """On plain grey images, a model whose second class is anything with fine stripes."""
    stripes = nn.Conv2d(1, 2, (1, 2))
    stripes.weight.data = torch.tensor([[0.0, 0], [40, -40]]).view(2, 1, 1, 2)
    stripes.bias.data = torch.tensor([1.0, 0.1])
    pooling = nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    data = (
        torch.linspace(0.3, 0.7, 200).view(-1, 1, 1, 1).repeat(1, 1, 24, 24),
        torch.zeros(200).long(),
    )
    locator, plain = tmp_path / "locator", tmp_path / "plain"
    given = {"recipe": "locator", "area": 0.2, "steps": 250, "test_limit": 50}
    assert sparring.train("detector", data, **given, out=locator).audit.detection.clean.ap50 > 0.8
    run, shared = (nn.Sequential(stripes, *pooling), data, 0.2), {"target": 1}
    (bare,) = sparring.patch(*run, **shared, budget=200, out=plain).results
    blind = sparring.patch(*run, **shared, patch=plain / "patch.png", locator=locator)
    assert blind.results[0].success < bare.success / 2
    assert "not-adaptive" in [warning.code for warning in blind.warnings]
    adaptive = sparring.patch(*run, **shared, budget=200, locator=locator)
    assert adaptive.results[0].checks[-1].lead > adaptive.results[0].checks[0].lead
    with pytest.raises(sparring.InputError, match="finds no boxes"):
        sparring.patch(*run, locator=saved_model)
