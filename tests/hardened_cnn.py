"""`cnn-small`, briefly hardened against Linf 0.1 on the bundled Fashion-MNIST sample.

Its weights are stored, at 8 bits, so that every CPU tests the same network and none waits for it.
`python -m tests.hardened_cnn` trains it afresh.
"""

from pathlib import Path

import numpy as np
import torch

import sparring
from sparring.data import open_source

FILE = Path(__file__).with_suffix(".npz")


def load():
    classes = open_source("fashion-mnist").own_classes().names
    model = sparring.load_model("cnn-small", size=28, channels=1, classes=classes, device="cpu")
    with np.load(FILE) as stored, torch.no_grad():
        for name, weight in model.network.state_dict().items():
            weight.copy_(torch.tensor(stored[name] * stored[f"{name} step"]))
    return model.eval()


def store(network):
    arrays = {}
    for name, weight in network.state_dict().items():
        step = weight.abs().max().clamp_min(1e-12) / 127
        arrays |= {name: (weight / step).round().char().numpy(), f"{name} step": step.numpy()}
    np.savez_compressed(FILE, **arrays)


if __name__ == "__main__":
    from sparring.commands.demo.run import trained

    store(trained(hardened=True, epochs=3).network)
