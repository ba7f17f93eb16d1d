"""Patches on photographs: success by area and target, transfer between models, and beside ART."""

import functools
import math
import tempfile
from pathlib import Path

import numpy as np
import torch

import sparring
from benchmarks.subjects import CACHE, PUBLIC
from sparring.data import Images, open_source
from sparring.patches.pixels import encoded, saved_threat
from sparring.patches.scoring import scoring_keys

MODEL = "timm:resnet18.a1_in1k"
TRAIN, TEST = PUBLIC / "photos" / "train.csv", PUBLIC / "photos" / "test.csv"
TARGETS = {"toaster": 859, "banana": 954, "golden retriever": 207}
AREAS, BUDGET = (0.05, 0.03), 4000
# The MODEL, and the gradients for the patch that is trained on it.
SOURCES = {
    "ResNet-18": (MODEL, 200),
    "ResNet-50": ("timm:resnet50.a1_in1k", 200),
    "ViT-B": ("hf:google/vit-base-patch16-224", 48),
}
LARGE_AREA, TRANSFER_IMAGES = 0.1, 20
RACE_BUDGET, ART_RATES, ART_BATCH = 1000, (0.03, 0.1), 4


def success_row(name):
    given = {"target": TARGETS[name], "test_data": TEST, "budget": BUDGET}
    report = sparring.patch(MODEL, TRAIN, AREAS, **given, out=CACHE / name, overwrite=True)
    row = {"Target": name, "Gradients for each area": f"{BUDGET:,}"}
    for result in reversed(report.results):
        doubt = "" if result.converged else "*"
        row[f"{result.area:.0%} of the image"] = (
            f"{result.success} of {result.samples}{doubt} ({result.control})"
        )
    return row


def transfer_row(name):
    """Placed as `--patch` would, but with no control or map, which cost far more passes."""
    (source, budget), target = SOURCES[name], TARGETS["toaster"]
    given = {"target": target, "test_data": TEST, "test_limit": 1, "no_images": True}
    report = sparring.patch(source, TRAIN, LARGE_AREA, budget=budget, **given)
    row = {"Trained on": name, "Gradients": budget}
    for title, (other, _) in SOURCES.items():
        model, x, y = _opened(TEST, other)
        png, x = report.patches["patch.png"], x[y != target][:TRANSFER_IMAGES]
        threat, pixels = saved_threat(png, report.settings, LARGE_AREA, model.preprocessing)
        patched = threat.apply(x, pixels, threat.sample(scoring_keys(x, report.settings.seed)))
        row[title] = f"{_fooled(model, patched, target)} of {len(x)}"
    return row


def art_row(name):
    target, area = TARGETS[name], LARGE_AREA
    model, train, test = _opened(TRAIN)[0], _opened(TRAIN)[1:], _opened(TEST)[1:]
    trials = []
    for rate in ART_RATES:
        attack = train_with_art(model, train[0], target, area, RACE_BUDGET, rate)
        trials.append(f"{max(art_success(attack, model, *test, target, area))} at {rate}")
    report = sparring.patch(model, train, area, target=target, test_data=test, budget=RACE_BUDGET)
    return {
        "Target": name,
        "ART fools": ", ".join(trials),
        "Sparring fools": report.results[0].success,
    }


def train_with_art(model, x, target, area, budget, rate):
    from art.attacks.evasion import AdversarialPatchPyTorch
    from art.estimators.classification import PyTorchClassifier

    np.random.seed(0)
    torch.manual_seed(0)
    classes, side = len(model.classes), round(x.shape[-1] * math.sqrt(4 * area / math.pi))
    classifier = PyTorchClassifier(
        model,
        torch.nn.CrossEntropyLoss(),
        x.shape[1:],
        classes,
        clip_values=(0, 1),
        device_type="cpu",
    )
    attack = AdversarialPatchPyTorch(
        classifier,
        rotation_max=22.5,
        max_iter=budget // len(x),
        patch_shape=(3, side, side),
        verbose=False,
        optimizer="Adam",
        learning_rate=rate,
        batch_size=ART_BATCH,
    )
    # ART never clears the patch's gradient, and as it comes it learns almost nothing.
    attack._optimizer.register_step_post_hook(lambda optimiser, *_: optimiser.zero_grad())
    # Its disc has a soft edge, so it must be a little wider to cover the same area.
    attack.scale_min = attack.scale_max = math.sqrt(area / _art_mask(attack).mean())
    attack.generate(x.numpy(), np.eye(classes, dtype=np.float32)[[target] * len(x)])
    return attack


def art_success(attack, model, x, y, target, area):
    """Images fooled when ART places its patch, and when Sparring does."""
    patched = torch.from_numpy(attack.apply_patch(x[y != target].numpy(), attack.scale_max))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "art.png"
        file.write_bytes(encoded(attack._patch.float(), _art_mask(attack), {}))
        report = sparring.patch(model, (x, y), area, target=target, patch=file)
    return _fooled(model, patched, target), report.results[0].success


def _art_mask(attack):
    return attack._get_circular_patch_mask(1)[0, 0]


@torch.no_grad()
def _fooled(model, x, target):
    return sum(int((model(some).argmax(1) == target).sum()) for some in x.split(8))


@functools.cache
def _opened(data, name=MODEL):
    model = sparring.load_model(name, device="cpu").requires_grad_(False).eval()
    source = open_source(data)
    batch = Images(source, model.preprocessing, model.classes).batch(range(len(source)))
    return model, batch.x, batch.y
