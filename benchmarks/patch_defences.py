"""Defences against patches on Fashion-MNIST: capsules, their detector, and training on patches."""

import functools
import tempfile
from pathlib import Path

import sparring
from benchmarks.subjects import CACHE, FASHION

# The MODEL, and how it is trained.
NETWORKS = {
    "cnn": ("cnn", {"recipe": "natural", "epochs": 2}),
    "capsules": ("capsules:decoder=true", {"recipe": "natural", "epochs": 2, "batch_size": 32}),
    "cnn-small": ("cnn-small", {"recipe": "natural", "epochs": 3}),
    "cnn-small, patch recipe": ("cnn-small", {"recipe": "patch", "area": 0.1, "epochs": 3}),
}
AREAS = {"10%": 0.1, "20%": 0.2, "40%": 0.4}
TARGET, FALSE_ALARMS = 0, 0.05


@functools.cache
def _trained(name):
    folder, (model, settings) = CACHE / f"fashion, {name}", NETWORKS[name]
    sparring.train(model, FASHION, out=folder, resume=True, **settings)
    return folder


@functools.cache
def _patched(name, area, **settings):
    return sparring.patch(_trained(name), FASHION, area, target=TARGET, **settings)


def _share(count, result):
    return f"{count / result.samples:.0%}"


def network_row(name):
    row = {"Network": name}
    for title, area in AREAS.items():
        report = _patched(name, area)
        (result,) = report.results
        row["Clean"] = f"{report.clean / report.tested:.1%}"
        doubt = "" if result.converged else "*"
        row[title] = f"{_share(result.success, result)}{doubt} ({_share(result.control, result)})"
    return row


def alarm_row(title):
    area = AREAS[title]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "patch.png"
        file.write_bytes(_patched("capsules", area).patches["patch.png"])
        blind = _patched("capsules", area, patch=file, false_alarms=FALSE_ALARMS, test_limit=1000)
    adaptive = _patched("capsules", area, false_alarms=FALSE_ALARMS)
    row = {"Area": title}
    for name, (result,) in (("Blind", blind.results), ("Adaptive", adaptive.results)):
        row[f"{name}: fooled"] = _share(result.success, result)
        row[f"{name}: detected"] = _share(result.detected, result)
        row[f"{name}: fooled, undetected"] = _share(result.undetected, result)
    return row
