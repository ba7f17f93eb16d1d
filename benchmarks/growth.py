"""Each command at ten times the images, classes, groups and clients, on a linear model.

The model costs next to nothing, so what shows is Sparring's own work.
"""

import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch

import sparring

SIDE, EPS = 8, 0.01
USUAL = {"images": 1000, "classes": 10, "groups": 1, "clients": 1}
# What grows, from how many, and the commands that are run on it.
CASES = {
    "images": (5000, ("audit", "verify", "compare", "predict", "train")),
    "classes": (1000, ("audit", "verify", "compare", "predict", "train")),
    "groups": (100, ("audit", "verify", "compare")),
    "clients": (100, ("federate audit", "federate train")),
}


def row(name):
    few, commands = CASES[name]
    _warm()
    (base, base_peak), (grown, peak) = (_measured(commands, name, n) for n in (few, 10 * few))
    times = (f"{each} {grown[each] / base[each]:.1f}x ({grown[each]:.1f} s)" for each in commands)
    return {
        "Ten times the": name,
        "From": f"{few:,} to {10 * few:,}",
        "CPU time": ", ".join(times),
        "Peak memory": f"{peak / base_peak:.2f}x ({peak:,.0f} MB)",
    }


@cache
def _warm():
    """So that no fork pays for an import."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        for call in _calls(Path(folder), **USUAL | {"images": 40, "groups": 2}).values():
            call()


def _measured(commands, name, count):
    """Each command's CPU seconds, in a fork of its own, and the highest peak in MB."""
    sizes = USUAL | {name: count}
    if name in ("groups", "clients"):
        sizes["images"] = 10 * count
    seconds, peak = {}, 0
    with tempfile.TemporaryDirectory() as folder:
        calls = _calls(Path(folder), **sizes)
        for command in commands:
            if (child := os.fork()) == 0:
                try:
                    calls[command]()
                    os._exit(0)
                finally:
                    os._exit(1)
            _, status, usage = os.wait4(child, 0)
            if status:
                raise RuntimeError(f"{command} failed with {count:,} {name}")
            seconds[command] = usage.ru_utime + usage.ru_stime
            peak = max(peak, usage.ru_maxrss / 1024)
    return seconds, peak


def _calls(folder, images, classes, groups, clients):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(SIDE**2, classes))
    weight = torch.nn.functional.normalize(model[1].weight.data)
    model[1].weight.data, model[1].bias.data = weight, -weight.sum(1) / 2
    # Each image lies towards its class's weights. Noise makes some wrong, and some easy to break.
    y = torch.randint(classes, (images,))
    x = 0.5 + 0.5 * weight[y] + 0.1 * torch.randn(images, SIDE**2)
    data, run = folder / "data.npz", folder / "audit"
    np.savez(data, x=x.clamp(0, 1).view(-1, 1, SIDE, SIDE), y=y, site=np.arange(images) % groups)
    inputs, quick = (model, data), {"eps": EPS, "effort": "quick"}
    grouped = {"group_by": "site"} if groups > 1 else {}
    drop = [{"max_drop": 0.1} | ({"each": "site"} if grouped else {})]
    training = {"recipe": "natural", "test_limit": 20}
    shared = {"clients": f"iid:{clients}", "workers": 1}
    return {
        "audit": lambda: sparring.audit(*inputs, **quick, **grouped, out=run),
        "verify": lambda: sparring.verify(run, *inputs),
        "compare": lambda: sparring.compare({"a": run, "b": run}, policy=drop).save(folder / "c"),
        "predict": lambda: sparring.predict(*inputs, out=folder / "predict"),
        "train": lambda: sparring.train(*inputs, epochs=1, **training, out=folder / "train"),
        "federate audit": lambda: sparring.federate_audit(
            *inputs, **quick, **shared, out=folder / "clients"
        ),
        "federate train": lambda: sparring.federate_train(
            *inputs, rounds=3, **training, **shared, out=folder / "rounds"
        ),
    }
