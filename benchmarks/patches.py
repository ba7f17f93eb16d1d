"""Patches against ResNet-18: success by area and target, and beside ART."""

import functools
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import sparring
from benchmarks.subjects import PUBLIC
from sparring.core import randomness
from sparring.data import Images, open_source
from sparring.patches.pixels import encoded, saved_threat
from sparring.report.intervals import interval

MODEL = "timm:resnet18.a1_in1k"
TRAIN, TEST = PUBLIC / "photos" / "train.csv", PUBLIC / "photos" / "test.csv"
BUDGET = 4000
# The target and the area.
CASES = {
    "toaster, 10%": (859, 0.1),
    "toaster, 5%": (859, 0.05),
    "toaster, 2%": (859, 0.02),
    "banana, 10%": (954, 0.1),
    "golden retriever, 10%": (207, 0.1),
}
RACE = "toaster, 10%"
RACE_BUDGET, SHORT_BUDGETS = 1000, (200, 300, 400, 600)
ART_RATES, ART_BATCH = (0.03, 0.1), 4


def success_row(name):
    target, area = CASES[name]
    report = sparring.patch(MODEL, TRAIN, area, target=target, test_data=TEST, budget=BUDGET)
    (result,) = report.results
    low, high = interval(result.success, result.samples)
    return {
        "Target, area": name,
        "Fooled": f"{result.success} of {result.samples}",
        "95% interval": f"{low:.0%} to {high:.0%}",
        "Random patch": result.control,
        "Flagged as not converged": "no" if result.converged else "yes",
    }


def art_row(name):
    """Both get the same gradients. Then Sparring gets less, until it only just matches ART."""
    target, area = CASES[name]
    model, train, test = _opened(TRAIN)[0], _opened(TRAIN)[1:], _opened(TEST)[1:]
    trials = {}
    for rate in ART_RATES:
        attack, seconds = train_with_art(model, train[0], target, area, RACE_BUDGET, rate)
        trials[rate] = max(art_success(attack, model, *test, target, area)), seconds
    best, art_seconds = max(trials.values())

    def ours(budget):
        """The time runs from the call to the last step, so it has the diagnosis and the checks."""
        started, ticks = time.perf_counter(), []
        report = sparring.patch(
            model,
            train,
            area,
            target=target,
            test_data=test,
            budget=budget,
            progress=lambda title, *_: (
                title.startswith("Area") and ticks.append(time.perf_counter())
            ),
        )
        return report, ticks[-1] - started, float(np.median(np.diff(ticks)))

    full, seconds, step = ours(RACE_BUDGET)
    matched = "never"
    for budget in SHORT_BUDGETS:
        short, short_seconds, _ = ours(budget)
        if short.results[0].success >= best:
            matched = (
                f"{art_seconds / short_seconds:.1f}x ({short_seconds:.0f} s, {budget} gradients)"
            )
            break
    return {
        "Target, area": name,
        "ART fools": ", ".join(f"{count} at {rate}" for rate, (count, _) in trials.items()),
        "Sparring fools": full.results[0].success,
        "Time": f"{art_seconds:.0f} s, {seconds:.0f} s",
        "Less time to ART's success": matched,
        "Placement's share of a step": f"{_placement_seconds(full, model, train[0]) / step:.1%}",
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
    started = time.perf_counter()
    attack.generate(x.numpy(), np.eye(classes, dtype=np.float32)[[target] * len(x)])
    return attack, time.perf_counter() - started


def art_success(attack, model, x, y, target, area):
    """Images fooled when ART places its patch, and when Sparring does."""
    with torch.no_grad():
        patched = torch.from_numpy(attack.apply_patch(x[y != target].numpy(), attack.scale_max))
        own_way = sum(int((model(some).argmax(1) == target).sum()) for some in patched.split(8))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "art.png"
        file.write_bytes(encoded(attack._patch.float(), _art_mask(attack), {}))
        report = sparring.patch(model, (x, y), area, target=target, patch=file)
    return own_way, report.results[0].success


def _art_mask(attack):
    return attack._get_circular_patch_mask(1)[0, 0]


def _placement_seconds(report, model, x, turns=200):
    """Of one step's draws, pasting and backward pass."""
    settings, (png,) = report.settings, report.patches.values()
    threat, pixels = saved_threat(png, settings, settings.area[0], model.preprocessing)
    x, times = x[: settings.batch_size], []
    for turn in range(turns):
        started = time.perf_counter()
        copies = pixels.expand(len(x), -1, -1, -1).requires_grad_()
        placement = threat.sample(randomness.derive(torch.arange(len(x)), turn))
        torch.autograd.grad(threat.apply(x, copies, placement), copies, x)
        times.append(time.perf_counter() - started)
    return float(np.median(times))


@functools.cache
def _opened(data):
    model = sparring.load_model(MODEL, device="cpu").requires_grad_(False).eval()
    source = open_source(data)
    batch = Images(source, model.preprocessing, model.classes).batch(range(len(source)))
    return model, batch.x, batch.y
