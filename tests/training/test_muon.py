import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from sparring.training.muon import Muon, hidden_matrices, orthogonalised


def muon(network, hidden, **settings):
    settings = {"lr": 0.01, "weight_decay": 0.1} | settings
    groups = [
        {"params": [weight], "orthogonal": weight in hidden, **settings}
        for weight in network.parameters()
    ]
    return Muon(groups, (0.9, 0.99), fused=True)


def descend(network, optimiser, x, steps=3):
    for _ in range(steps):
        optimiser.zero_grad()
        network(x).sin().sum().backward()
        optimiser.step()


@pytest.mark.parametrize("shape", [(8, 40), (40, 8), (1, 5)])
@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_singular_values_come_near_1_and_keep_their_directions(shape, size):
    left, values, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * size * torch.logspace(0, -2, len(values)) @ right
    inner = left.T @ orthogonalised(matrix) @ right.T
    assert 0.65 < inner.diag().min() <= inner.diag().max() < 1.25
    assert_close(inner, inner.diag().diag(), rtol=0, atol=1e-2)


def test_a_large_matrix_is_taken_in_even_blocks():
    matrix = torch.randn(131, 200)
    assert_close(orthogonalised(matrix), torch.cat([*map(orthogonalised, matrix.split(66))]))


def test_rounding_does_not_grow_in_the_directions_that_a_gradient_lacks():
    assert not orthogonalised(torch.zeros(4, 6)).any()
    values = torch.linalg.svdvals(orthogonalised(torch.randn(128, 1) @ torch.randn(1, 300)))
    assert values[1] < 0.01 < 0.65 < values[0] < 1.25


def test_it_is_for_full_layers_before_the_last():
    network = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3, groups=4), nn.Linear(4, 4), nn.Linear(4, 2)
    )
    assert hidden_matrices(network) == {network[0].weight, network[2].weight}


def test_other_weights_move_as_under_adamw(data, dense):
    ours, theirs = dense(), dense()
    descend(ours, muon(ours, set()), data[0])
    descend(theirs, torch.optim.AdamW(theirs.parameters(), 0.01, (0.9, 0.99), 1e-8, 0.1), data[0])
    assert_close(ours.state_dict(), theirs.state_dict())


def test_a_matrix_moves_as_under_torchs_muon():
    ours = nn.Linear(16, 8, bias=False)
    theirs, start, x = copy.deepcopy(ours), ours.weight.detach().clone(), torch.randn(50, 16)
    descend(ours, muon(ours, {ours.weight}), x)
    peer = torch.optim.Muon(theirs.parameters(), 0.01, 0.1, 0.9, adjust_lr_fn="match_rms_adamw")
    descend(theirs, peer, x)
    assert (ours.weight - theirs.weight).norm() < 0.05 * (ours.weight - start).norm()  # bfloat16


def test_a_convolution_moves_alike_in_either_layout():
    first, x = nn.Conv2d(3, 20, 2), torch.randn(9, 3, 5, 5)
    last = copy.deepcopy(first).to(memory_format=torch.channels_last)
    for each in (first, last):
        descend(each, muon(each, {each.weight}), x)
    assert_close(first.state_dict(), last.state_dict())
