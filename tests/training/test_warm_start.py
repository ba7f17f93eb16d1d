import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import sparring
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data import Images, open_source
from sparring.data.training_pool import Pool
from sparring.threats import Ball
from sparring.training import Step, recipes
from sparring.training.feeding import Feed
from sparring.training.warm_start import Perturbations, start_along, steps_at

CPU, SHAPE = torch.device("cpu"), (2, 24, 36)


def feed_of(x, augment=(), window=None):
    """Of every other image, all in one batch."""
    source = open_source((x, torch.arange(len(x))))
    images = Images(source, Preprocessing(SHAPE[0], SHAPE[1:]), Classes.numbered(len(x)))
    positions, pool = range(1, len(x), 2), Pool(images, lambda *_: None, window)
    kept = Perturbations(positions, SHAPE)
    return Feed(pool, positions, len(positions), augment=augment, perturbations=kept)


def recalled(feed, epoch):
    """Each perturbation is then made to look like its own image, about grey."""
    steps = [part.step for part in feed.parts(epoch, 0.5, 2, CPU)]
    found = torch.cat([step.perturbation for step in steps])
    for step in steps:
        step.perturbation.copy_(0.01 * (step.x - 0.5))
    feed.keep_perturbations(epoch)
    return found, torch.cat([step.x for step in steps]) - 0.5


@pytest.mark.parametrize(
    ("augment", "window"),
    [((), None), (("flip",), None), (("shift", "flip"), None), (("flip",), (20, 30))],
)
def test_a_perturbation_comes_back_on_the_pixels_that_it_was_found_for(augment, window):
    feed = feed_of(torch.randint(2, (20, *SHAPE)).float(), augment, window)
    for epoch in range(10):
        found, image = recalled(feed, epoch)
    known = found != 0  # some margins have never been in view
    assert known.float().mean() > 0.95
    assert torch.equal(found[known], 254 * image[known])


@pytest.mark.parametrize("name", ["warp", "zoom"])
def test_it_follows_a_change_that_resamples_the_image(name):
    x = F.interpolate(torch.randint(2, (20, 2, 6, 9)).float(), SHAPE[1:])
    feed = feed_of(x, [name])
    for epoch in range(3):
        found, image = recalled(feed, epoch)
    middle = (..., slice(6, -6), slice(9, -9))
    assert (found.sign() == image.sign())[middle].float().mean() > 0.85


def test_a_new_image_starts_at_random_whatever_its_part():
    feed = feed_of(torch.rand(20, *SHAPE))
    whole, thirds = ([p.step.perturbation for p in feed.parts(0, 0, n, CPU)] for n in (1, 3))
    assert torch.equal(whole[0], torch.cat(thirds))
    assert (whole[0] / 127).std() == pytest.approx(3**-0.5, abs=0.02)


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_start_is_at_the_present_eps(norm):
    ball, x = Ball(norm, 0.2), torch.full((3, 1, 4, 4), 0.5)
    direction = torch.randint(-127, 128, x.shape) * torch.tensor([1.0, 0.5, 0]).view(3, 1, 1, 1)
    distances = ball.distance(x, start_along(ball, x, direction))
    assert distances.tolist() == pytest.approx([0.2, 0.2, 0], abs=1e-6)


def test_the_steps_grow_through_the_run():
    assert [steps_at(done, 3) for done in (0, 0.5, 0.6, 0.8, 0.9, 1)] == [1, 1, 2, 2, 3, 3]


def test_single_steps_add_up_over_the_epochs(linear):
    """From the best corner to the worst is twice as far as a step goes."""
    net = linear(classes=2).requires_grad_()
    model = sparring.load_model(net, size=6, channels=3).train()
    (phase,) = recipes.pgd(model, recipes.Choices(Ball("linf", 0.01), 1, 3)).phases
    towards = (net[1].weight[1 - net.y] - net[1].weight[net.y]).sign().view_as(net.x).detach()
    step = Step(x=net.x, y=net.y, keys=torch.arange(40), done=0.3, perturbation=-127 * towards)
    for share in (0, 1):
        loss, change = phase(step)["model"], share * 0.01 * towards
        assert_close(step.perturbation, change)
        assert_close(loss, F.cross_entropy(net(net.x + change), net.y))
