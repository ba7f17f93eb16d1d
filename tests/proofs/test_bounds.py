"""No point lies outside the bounds, and the bounds are as tight as they are known to be."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from sparring.proofs import crown
from sparring.proofs.intervals import Intervals
from sparring.proofs.layers import Box
from sparring.proofs.prover import Prover
from sparring.proofs.relaxations import Tanh
from sparring.proofs.rows import Rows
from sparring.tasks.classification import ClassGoal
from sparring.threats import Ball

METHODS = ("linear bounds", "tuned bounds", "branching")


def leading(label):
    return ClassGoal(torch.tensor([int(label)]))


def leads_at(model, points, label):
    scores = model(points)
    return scores[:, label, None] - scores


def worst_points(model, x, label, ball, classes=4):
    """For each class, points of the ball that a plain PGD has moved towards it, and the starts."""
    rival = torch.arange(classes).repeat(8)
    images = x.expand(len(rival), *x.shape)
    point = start = ball.sample(images, torch.arange(len(rival)), rim=True)
    for step in range(10):
        point = point.detach().requires_grad_()
        lead = leads_at(model, point, label).gather(1, rival[:, None]).sum()
        downhill = -torch.autograd.grad(lead, point)[0]
        point = ball.project(images, ball.step(point.detach(), downhill, ball.eps * 0.7**step))
    return torch.cat([start, point])


def values_at(network, points):
    values = [points.double()]
    for layer in network.layers[1:]:
        values.append(layer(*(values[source] for source in layer.sources)))
    return values


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize(
    ("seed", "eps"),
    [(0, 0.1), *(pytest.param(*each, marks=pytest.mark.slow) for each in [(1, 0.03), (2, 0.2)])],
)
def test_no_point_lies_outside_the_bounds(random_model, body, norm, seed, eps):
    model, ball = random_model(body, seed), Ball(norm, eps * (6 if norm == "l2" else 1))
    x = (1.4 * torch.rand(2, 8, 8) - 0.2).clamp(0, 1)  # some pixels lie at the walls
    prover, label = Prover(model), int(model(x[None]).argmax())
    assert prover.agrees(prover.scores(x[None]), model(x[None])).all()
    points = worst_points(model, x, label, ball)
    least = leads_at(model, points, label).amin(0)

    leads = prover.by_intervals(x[None], leading(label), ball)[0]
    assert (leads <= least).all()
    rivals = (torch.arange(4) != label).nonzero()[:, 0]
    attempt = prover.attempt(x, leading(label), ball, math.inf)  # so that no method stops early
    for method in METHODS[:2]:
        leads = attempt.improved(method, leads, rivals, 1e9)
        assert (leads <= least).all(), method
    assert leads.isfinite().all()
    pairs = zip(values_at(prover.network, points), attempt.crown.intervals.boxes, strict=True)
    assert all(((box.lower <= values) & (values <= box.upper)).all() for values, box in pairs)

    # Branching must fail to prove a lead that one of the points lacks.
    attempt.needed = float(least[rivals[0]])
    assert attempt.improved("branching", leads, rivals[:1], 5e6)[rivals[0]] <= attempt.needed


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_linear_model_is_proved_up_to_its_true_distance(linear, as_model, norm):
    net = linear(count=5)
    prover = Prover(as_model(net, (3, 6, 6), 10))
    for x, label, distance in zip(net.x, net.y, net.distance(norm).tolist(), strict=True):
        inside, outside = (
            prover.by_intervals(x[None], leading(label), Ball(norm, eps))[0]
            for eps in (max(0.0, 0.999 * distance - 1e-4), 1.0001 * distance)
        )
        assert (inside > 0).sum() == 9
        assert (outside > 0).sum() < 9


@given(centre=st.floats(-8, 8), radius=st.floats(0.01, 20))
def test_a_curve_stretches_the_l2_ball_by_no_less_than_its_steepest_chord(centre, radius):
    middle = torch.tensor([centre]).double()
    steps = radius * torch.linspace(-1, 1, 400).double()
    steepest = (((middle + steps).tanh() - middle.tanh()) / steps).max()
    box, curve = Box(middle - radius, middle + radius), Tanh(sources=(0,), shape=(1,))
    stretch = curve.stretch([box], [middle], [torch.ones(1)])
    assert steepest - 1e-9 <= stretch <= 2 / (1 + abs(centre)) + 1e-9


def plain_crown(layers, lower, upper, rows):
    """The paper's, on dense (weight, bias) pairs with a ReLU between each two."""
    boxes = []

    def least(depth, rows):
        constant = 0
        for place in reversed(range(depth + 1)):
            weight, bias = layers[place]
            constant, rows = constant + rows @ bias, rows @ weight
            if place:
                low, high = boxes[place - 1][0].clamp_max(0), boxes[place - 1][1].clamp_min(0)
                chord = high / (high - low)
                constant = constant + rows.clamp_max(0) @ (-low * chord)
                rows = rows.clamp_max(0) * chord + rows.clamp_min(0) * (high > -low)
        return constant + rows.clamp_min(0) @ lower + rows.clamp_max(0) @ upper

    for depth, (weight, bias) in enumerate(layers[:-1]):
        eye, (low, high) = torch.eye(len(bias)).double(), (lower, upper)
        low, high = (boxes[-1][0].relu(), boxes[-1][1].relu()) if depth else (low, high)
        middle, radius = weight @ (high + low) / 2 + bias, weight.abs() @ (high - low) / 2
        low, high = least(depth, eye), -least(depth, -eye)
        boxes.append((low.maximum(middle - radius), high.minimum(middle + radius)))
    return least(len(layers) - 1, rows)


def test_windows_give_what_dense_matrices_give(random_model):
    model, x, ball = random_model("strided"), torch.rand(2, 8, 8), Ball("linf", 0.05)
    prover, layers, value = Prover(model), [], x[None].double()
    for layer in model.network.double():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            bias = layer(torch.zeros_like(value)).flatten()
            basis = torch.eye(value.numel()).double().view(-1, *value.shape[1:])
            layers.append(((layer(basis).flatten(1) - bias).T, bias))
        value = layer(value)
    rows = torch.eye(4).double()[:1] - torch.eye(4).double()[1:]
    lower, upper = ((x.double().flatten() + sign * ball.eps).clamp(0, 1) for sign in (-1, 1))

    bounds = prover.attempt(x, leading(0), ball, math.inf).crown
    bounds.work = 10**9
    bounds.tighten(0)
    found = bounds.bound(len(bounds.layers) - 1, Rows(rows, (4,)), 0)
    assert torch.allclose(found, plain_crown(layers, lower, upper, rows), atol=1e-3)


def test_each_method_is_tighter_and_branching_reaches_the_true_least(as_model):
    torch.manual_seed(1)
    net = nn.Sequential(nn.Flatten(), nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU())
    net.append(nn.Linear(8, 2))
    for weight in net.parameters():
        weight.data.normal_()
    model, ball = as_model(net, (1, 1, 2), 2).requires_grad_(False), Ball("linf", 0.5)
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, 301)] * 2).view(-1, 1, 1, 2)
    x, prover, rivals = torch.full((1, 1, 2), 0.5), Prover(model), torch.tensor([1])
    least = float(leads_at(model, grid, 0)[:, 1].min())

    found = [prover.by_intervals(x[None], leading(0), ball)[0]]
    attempt = prover.attempt(x, leading(0), ball, least - 0.05)
    for method in METHODS:
        found.append(attempt.improved(method, found[-1], rivals, 1e7))
    assert all(before[1] < after[1] for before, after in itertools.pairwise(found))
    assert least - 0.05 < found[-1][1] <= least


def test_a_lead_that_float32_may_round_away_is_not_proved(as_model):
    """Exactly, class 0 leads by x[1]. In float32 that may be lost between the two large terms."""
    net = nn.Sequential(nn.Flatten(), nn.Linear(3, 2, bias=False))
    net[1].weight.data = torch.tensor([[1e9, 1, -1e9], [0, 0, 0]])
    network, x = Prover(as_model(net, (1, 1, 3), 2)).network, torch.ones(1, 1, 1, 3).double()
    exact, rounded = (
        Intervals.around(network, x, Ball("linf", 0), rounded=each) for each in (False, True)
    )
    assert exact.leads(torch.tensor([0]))[0, 1] == 1
    assert rounded.errors[-1][0, 0] > 64  # the gap between floats near 1e9
    assert rounded.leads(torch.tensor([0]))[0, 1] < -64


def test_work_and_memory_stay_bounded_on_a_large_map(as_model, monkeypatch):
    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2)]
    model = as_model(nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 4)), (3, 64, 64))
    sizes, lowest = [], crown.Region.lowest
    monkeypatch.setattr(
        crown.Region,
        "lowest",
        lambda own, rows: sizes.append(rows.weights.shape) or lowest(own, rows),
    )
    attempt = Prover(model).attempt(torch.rand(3, 64, 64), leading(0), Ball("linf", 0.1), math.inf)
    attempt.improved("linear bounds", torch.full((4,), -math.inf).double(), torch.arange(1, 4), 1e8)
    assert 2e7 < attempt.crown.spent <= 1e8
    assert {size[1:] for size in sizes if size[0] > 3} == {(3, 5, 5)}  # windows, and not maps
    assert max(size.numel() for size in sizes) <= 2**20
