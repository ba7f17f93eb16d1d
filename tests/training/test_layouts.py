"""Training under oneDNN's AVX2 kernels, which only a fresh process can choose."""

import itertools
import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import sparring
from sparring.threats import Ball
from sparring.training import Recipe, fit, recipes


def trained(name, channels, layout):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, channels, 3, padding=1), nn.ReLU(), nn.Conv2d(channels, 8, 1, stride=2)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8 * 16 * 16, 2))
    model = sparring.load_model(network.to(memory_format=layout), size=32, channels=3)
    made = recipes.RECIPES[name](model, recipes.Choices(Ball("linf", 0.01), 1, attack_steps=1))
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    recipe = Recipe(networks=made.networks, optimisers=optimiser, phases=made.phases)
    x = torch.rand(32, 3, 32, 32).to(memory_format=layout)
    fit(recipe, (x, torch.arange(32) % 2), steps=3, batch_size=32)
    assert not any(part._forward_pre_hooks for part in model.modules())
    return model.state_dict()


@pytest.mark.slow
def test_a_narrow_strided_shortcut_gets_the_gradients_of_the_plain_kernels():
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "OMP_NUM_THREADS": "1"}
    subprocess.run([sys.executable, __file__], env=environment, check=True, timeout=300)


if __name__ == "__main__":
    layouts = (torch.contiguous_format, torch.channels_last)
    for case in itertools.product(("natural", "certified"), (1, 4, 7, 8), layouts):
        found = trained(*case)
        with torch.backends.mkldnn.flags(enabled=False):
            assert_close(found, trained(*case), atol=1e-4, rtol=1e-3)
