"""Multi-label, regression and embeddings on linear models, whose true distances are known."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import linprog
from torch import nn

import sparring

NORMS = pytest.mark.parametrize("norm", ["linf", "l2"])
IMAGES = 24


def linear(outputs, seed=0):
    """Its outputs differ in how steep they are. The images stay clear of 0 and 1."""
    torch.manual_seed(seed)
    network = nn.Sequential(nn.Flatten(), nn.Linear(36, outputs)).requires_grad_(False)
    network[1].weight.normal_().mul_(0.3 + 2 * torch.rand(outputs, 1))
    network[1].bias.copy_(-0.5 * network[1].weight.sum(1))
    x = 0.3 + 0.4 * torch.rand(IMAGES, 1, 6, 6)
    return network, x, network[1].weight, network(x)


def steepness(rows, norm):
    return rows.abs().sum(-1) if norm == "linf" else rows.norm(dim=-1)


def halving(distances):
    """An eps that about half of the images are within, clear of the room that proofs leave."""
    middle = distances.sort().values[len(distances) // 2 - 4 :][:10]
    return float(middle[int(middle.diff().argmax()) :][:2].mean())


def known(distances, eps, standing="robust"):
    return ["misclassified" if d < 0 else "broken" if d < eps else standing for d in distances]


def statuses(report):
    return [row.status for row in report.rows]


@NORMS
@pytest.mark.parametrize("certify", [False, True])
@pytest.mark.parametrize("sigmoid", [False, True])
def test_multilabel(norm, certify, sigmoid):
    network, x, weight, logits = linear(20)
    thresholds = torch.linspace(0.2, 0.8, 20)
    above = logits - thresholds.logit()
    y = (above > 0).float()
    nearest = (above.abs() / steepness(weight, norm)).argmin(1)
    y[range(8), nearest[:8]] = -1  # unknown, and then wrong already: neither can flip
    y[range(8, 16), nearest[8:16]] = 1 - y[range(8, 16), nearest[8:16]]
    each = (above.abs() / steepness(weight, norm)).where(y == (above > 0), math.inf)
    eps = halving(each.amin(1))
    model = nn.Sequential(network, nn.Sigmoid()) if sigmoid else network
    report = sparring.audit(model, (x, y), eps, norm=norm, threshold=thresholds, certify=certify)
    assert statuses(report) == known(each.amin(1), eps, "certified" if certify else "robust")
    assert (report.task, report.metrics["exact"]) == ("multilabel", pytest.approx(2 / 3))
    for row in report.rows:
        for label, way in (flip.split() for flip in row.flipped.split("|")) if row.flipped else ():
            assert each[row.index, int(label)] < eps
            assert y[row.index, int(label)] == (way == "off")


@NORMS
@pytest.mark.parametrize("certify", [False, True])
@pytest.mark.parametrize("shape", [(1,), (12,), (1, 4, 4)])
def test_regression(norm, certify, shape):
    network, x, weight, values = linear(math.prod(shape))
    tolerance = torch.linspace(0.2, 0.5, shape[0])
    y = values + 0.15 * (2 * torch.rand_like(values) - 1)
    y[0, 0] += 1
    y[1, 1:] = math.nan
    each = ((tolerance - (values - y).abs()) / steepness(weight, norm)).nan_to_num(math.inf)
    eps, model = halving(each.amin(1)), nn.Sequential(network, nn.Unflatten(1, shape))
    given = {"norm": norm, "tolerance": tolerance, "certify": certify}
    report = sparring.audit(model, (x, y.view(-1, *shape)), eps, **given)
    assert statuses(report) == known(each.amin(1), eps, "certified" if certify else "robust")
    assert report.metrics["mae"] == pytest.approx(float((values - y).abs().nanmean()), 1e-4)
    if shape == (1,):
        worst = (values - y).abs() + eps * steepness(weight, norm)
        assert [abs(row.error) for row in report.rows] == pytest.approx(worst[:, 0].tolist(), 1e-3)
        assert report.results[0].metrics["rmse"] == pytest.approx(
            float(worst.square().mean()) ** 0.5, 1e-3
        )


@NORMS
def test_drift(norm):
    """In a plane, the embedding has drifted once it is beyond one of two lines."""
    network, x, weight, clean = linear(2)
    turn = math.acos(0.8) * torch.tensor([1, -1])
    angles = clean[:, 1:].atan2(clean[:, :1]) + turn
    normals = torch.stack([-angles.sin(), angles.cos()], 2)
    distances = (
        (normals @ clean[..., None])[..., 0].abs() / steepness(normals @ weight, norm)
    ).amin(1)
    eps = halving(distances)
    report = sparring.audit(network, x, eps, norm=norm, task="embed")
    assert statuses(report) == known(distances, eps)
    assert all((row.cosine < 0.8) == (row.status == "broken") for row in report.rows)


def clustered(size):
    network, x, weight, _ = linear(8)
    x = x[::size].repeat_interleave(size, 0) + 0.03 * torch.randn_like(x)
    return network, x, weight, network(x), torch.arange(IMAGES) // size


@NORMS
def test_retrieval_of_pairs(norm):
    network, x, weight, clean, y = clustered(2)
    gallery = F.normalize(clean)
    ways = gallery - gallery[torch.arange(IMAGES) ^ 1, None]  # image x stranger x width
    each = -(ways @ clean[..., None])[..., 0] / steepness(ways @ weight, norm)
    distances = each.masked_fill(y[:, None] == y, math.inf).amin(1)
    eps = halving(distances)
    report = sparring.audit(network, (x, y), eps, norm=norm, task="embed")
    assert statuses(report) == known(distances, eps)


def nearest(clean, weight, image, wanted):
    """The least Linf change that brings one of the `wanted` nearer than all the others."""
    gallery, found = F.normalize(clean).double(), []
    own = gallery[~wanted & (torch.arange(IMAGES) != image)]
    box = np.hstack([np.vstack([np.eye(36), -np.eye(36)]), -np.ones((72, 1))])
    for stranger in wanted.nonzero()[:, 0]:
        ways = own - gallery[stranger]
        rows = np.vstack([F.pad(ways @ weight.double(), (0, 1)), box])
        limits = np.r_[-ways @ clean[image].double(), np.zeros(72)]
        found.append(linprog(np.eye(37)[-1], rows, limits, bounds=(None, None)).fun)
    return min(found) or -1


def test_retrieval_among_several_of_ones_own():
    network, x, weight, clean, y = clustered(4)
    distances = torch.tensor([nearest(clean, weight, at, y != y[at]) for at in range(IMAGES)])
    eps = halving(distances)
    report = sparring.audit(network, (x, y), eps, task="embed")
    assert statuses(report) == known(distances, eps)
    assert report.results[0].metrics["recall_at_1"] == pytest.approx(
        (distances > eps).float().mean().item()
    )


def test_impersonation():
    network, x, weight, clean, y = clustered(4)
    distances = torch.tensor([nearest(clean, weight, at, y == 5) for at in range(IMAGES - 4)])
    eps = halving(distances)
    report = sparring.audit(network, (x, y), eps, task="embed", target=5)
    assert statuses(report) == known(distances, eps)
    assert {row.fooled_as for row in report.rows if row.status == "broken"} == {5}
    assert report.results[0].metrics["impersonated"] == pytest.approx(
        (distances < eps).float().mean().item()
    )
