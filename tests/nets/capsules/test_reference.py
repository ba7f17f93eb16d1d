import itertools
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sparring.nets.capsules import reference
from sparring.nets.capsules.problem import Learned
from tests.nets.capsules.problems import problem


def in_loops(learned, wiring):
    """The paper's procedure for one image, a pair of capsules at a time."""
    pose, activation, weight, bias, beta_v, beta_a = (each.double().numpy() for each in learned)
    children = wiring.children.tolist()
    parents = list(itertools.product(range(len(children)), range(weight.shape[1])))
    votes = {}
    for p, j in parents:
        for slot, i in enumerate(children[p]):
            k = slot % len(weight)
            vote = pose[0, i] @ weight[k, j] + bias[k, j] + wiring.shift[slot].numpy()
            votes[i, p, j] = vote.flatten()

    def normalised(odds):
        return {key: odds[key] / sum(odds[k] for k in odds if k[0] == key[0]) for key in odds}

    assigned = normalised(dict.fromkeys(votes, 1.0))
    for sharpness in wiring.sharpness:
        means, logits, odds = [], [], {}
        for p, j in parents:
            r = {i: assigned[i, p, j] * activation[0, i] for i in children[p]}
            total = sum(r.values())
            mean = sum(r[i] * votes[i, p, j] for i in r) / (total + 1e-9)
            variance = sum(r[i] * (votes[i, p, j] - mean) ** 2 for i in r) / (total + 1e-9)
            variance += wiring.floor
            cost = sum(wiring.scale * total * (beta_v[j] + math.log(v) / 2) for v in variance)
            means.append(mean)
            logits.append(sharpness * (beta_a[j] - cost))
            for i in r:
                heights = np.exp(-((votes[i, p, j] - mean) ** 2) / (2 * variance))
                density = np.prod(heights / np.sqrt(2 * math.pi * variance))
                odds[i, p, j] = (1 / (1 + math.exp(-logits[-1])) + 1e-9) * density
        assigned = normalised(odds)
    return torch.tensor(np.array(means)), torch.tensor(logits)


@pytest.mark.parametrize("iterations", [1, 2, 3, 5])
@pytest.mark.parametrize("shape", [{}, {"stride": 2, "grid": (5, 6)}, {"window": None}])
def test_it_matches_explicit_loops(shape, iterations):
    learned, wiring = problem(images=1, iterations=iterations, extras=True, **shape)
    routed = reference.route(Learned._make(each.double() for each in learned), wiring)
    means, logits = in_loops(learned, wiring)
    assert_close(routed.pose.reshape(-1, 16), means)
    assert_close(routed.logit.flatten(), logits)


@pytest.mark.parametrize(("grid", "stride", "covered"), [((16, 16), 2, 15 * 15), ((5, 4), 1, 20)])
def test_each_covered_child_hands_out_exactly_one(grid, stride, covered, monkeypatch):
    learned, wiring = problem(grid=grid, stride=stride, iterations=4)
    seen, shared_out = [], reference.shared_out
    monkeypatch.setattr(reference, "shared_out", lambda *a: seen.append(shared_out(*a)) or seen[-1])
    reference.route(learned, wiring)
    assert len(seen) == 4
    for assignments in seen:
        totals = torch.zeros(learned.pose.shape[1])
        totals.index_add_(0, wiring.children.flatten(), assignments[-1].sum(2).flatten())
        assert_close(totals[totals != 0], torch.ones(2 * covered))


def test_a_corner_child_has_one_position_and_an_inner_one_nine():
    first = reference.first_assignments(*problem(grid=(5, 5), types=(1, 4)))
    assert_close(first[0, 0, 0], torch.full((4,), 1 / 4))
    assert_close(first[0, 0, 8], torch.full((4,), 1 / 36))
