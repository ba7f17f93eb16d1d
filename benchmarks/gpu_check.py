"""The GPU tests, then the audit beside a plain APGD. It needs no network and no data."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.profiler import DeviceType, ProfilerActivity, profile

import sparring
from benchmarks import networks
from benchmarks.calls import Recorded
from sparring.core.borrowing import full_precision
from sparring.core.files import write_atomically

ROOT = Path(__file__).parents[1]
TESTS = ["tests/test_on_a_gpu.py", "tests/boxes/test_loss.py", "tests/nets/capsules/test_gpu.py"]
TEST_SECONDS, AUDIT_SECONDS, PROFILE_SECONDS = 170, 45, 8  # so that all ends within 8 minutes
STEPS = 100
# For each network: how to build it, the side of its images, and how many there are.
FULL = {
    "WideResNet-28-10": (networks.wide_resnet, 32, 256),
    "ResNet-50": (networks.resnet, 224, 128),
}
TOY = {
    "WideResNet-10-1": (lambda: networks.wide_resnet(10, 1), 8, 4),
    "ResNet-14": (lambda: networks.resnet((1, 1, 1, 1), width=4, classes=10), 32, 4),
}


def subject(build, side, count, device):
    """An untrained network, made-up images with its answers, and an eps that half may survive."""
    torch.manual_seed(0)
    model = build().to(device).requires_grad_(False)
    x = F.interpolate(torch.rand(count, 3, 6, 6), side, mode="bilinear").to(device)
    x = (x + 0.1 * torch.randn_like(x)).clamp(0, 1)
    for _ in range(30):  # BatchNorm learns the images' statistics
        model.train()(x[:32])
    with full_precision():
        point = x[:32].clone().requires_grad_()
        top = model.eval()(point).topk(2).values
        (slope,) = torch.autograd.grad((leads := top[:, 0] - top[:, 1]).sum(), point)
        y = torch.cat([model(part).argmax(1) for part in x.split(32)])
    return model, x, y, float((leads.detach() / slope.abs().sum((1, 2, 3))).median())


def timed(work, device):
    synchronize = torch.cuda.synchronize if device == "cuda" else lambda: None
    synchronize()
    started = time.perf_counter()
    result = work()
    synchronize()
    return result, time.perf_counter() - started


def busy_share(work, device):
    """The share of the time in which a kernel ran. It has a run of its own, as tracing is slow."""
    if device != "cuda":
        return None
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        _, seconds = timed(work, device)
    events = trace.profiler.kineto_results.events()
    busy = sum(each.duration_ns() for each in events if each.device_type() == DeviceType.CUDA)
    return busy / 1e9 / seconds


def measured(build, side, count, device):
    model, x, y, eps = subject(build, side, count, device)
    calls = []

    def audit(seconds):
        calls.clear()
        recorded = Recorded(model, lambda rows: calls.append(rows))
        options = {"size": side, "device": device, "time_limit": seconds, "no_images": True}
        return sparring.audit(recorded, (x, y), eps, **options)

    def apgd(steps):
        """With PyTorch's own settings, under which convolutions use TF32."""
        return sparring.attacks.APGD(eps, steps=steps, stop_early=False, batch_size=128)(
            model, x, y
        )

    apgd(1)  # the first calls load kernels
    share = busy_share(lambda: audit(PROFILE_SECONDS), device)
    report, seconds = timed(lambda: audit(AUDIT_SECONDS), device)
    examples, their_seconds = timed(lambda: apgd(STEPS), device)
    with full_precision():
        answers = torch.cat([model(part).argmax(1) for part in examples.split(32)])
    (result,) = report.results
    return {
        "images": count,
        "eps": eps,
        "audit": {
            "standing": result.robust + result.inconclusive,
            "seconds": seconds,
            "passes": report.cost.forward + report.cost.backward,
            "calls": len(calls),
            "rows_per_call": sum(calls) / len(calls),
            "device_busy": share,
            "warnings": [each.code for each in report.warnings],
        },
        "apgd": {"standing": int((answers == y).sum()), "seconds": their_seconds},
        "times_faster": their_seconds / seconds,
    }


def tested():
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *TESTS]
    try:
        done = subprocess.run(
            command, cwd=ROOT, capture_output=True, text=True, timeout=TEST_SECONDS
        )
    except subprocess.TimeoutExpired:
        return {"passed": False, "output": f"They did not end within {TEST_SECONDS} seconds."}
    return {"passed": done.returncode == 0, "output": (done.stdout + done.stderr)[-8000:]}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.gpu_check", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    out, device = parser.parse_args().out, "cuda" if torch.cuda.is_available() else "cpu"
    found = {
        "format": 1,
        "device": torch.cuda.get_device_name() if device == "cuda" else "cpu, at a toy size",
        "torch": torch.__version__,
        "tests": tested(),
        "networks": {},
    }
    print(found["tests"]["output"], flush=True)
    try:
        for name, sizes in (FULL if device == "cuda" else TOY).items():
            found["networks"][name] = row = measured(*sizes, device)
            print(name, json.dumps(row), flush=True)
    finally:
        write_atomically(out, json.dumps(found, indent=2) + "\n")
    return 0 if found["tests"]["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
