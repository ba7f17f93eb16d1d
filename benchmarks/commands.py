"""Whole commands, as a user runs them: time, peak memory and scaling."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from safetensors.torch import load

from benchmarks.subjects import CLASSIFIERS, PUBLIC


class Run(NamedTuple):
    report: dict
    seconds: float  # start-up included
    megabytes: float  # the peak of the largest process
    weights: dict  # of a trained model
    cpu_seconds: float


def run(*words, threads=2, ranks=1, keep=None):
    """`keep` is a folder for the run, which is otherwise thrown away."""
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = keep or scratch
        command = [sys.executable, *launcher * (ranks > 1), "-m", "sparring", *map(str, words)]
        started = time.perf_counter()
        process = subprocess.Popen(
            [*command, "--out", folder, "--overwrite"],
            env=os.environ | {"OMP_NUM_THREADS": str(threads)},
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            raise RuntimeError(f"{' '.join(command)} failed")
        report = json.loads((Path(folder) / "report.json").read_text())
        saved = Path(folder) / "model.safetensors"
        weights = load(saved.read_bytes()) if saved.exists() else {}
    return Run(report, seconds, usage.ru_maxrss / 1024, weights, usage.ru_utime + usage.ru_stime)


PHOTOS = (PUBLIC / "photos" / "test.csv", "--eps", "2/255")
COMMANDS = {
    "demo": ("demo",),
    "timm:resnet18.a1_in1k": ("audit", "timm:resnet18.a1_in1k", *PHOTOS),
    "hf:microsoft/resnet-50": ("audit", "hf:microsoft/resnet-50", *PHOTOS, "--limit", 10),
    "hf:google/vit-base-patch16-224": (
        *("audit", "hf:google/vit-base-patch16-224", *PHOTOS, "--limit", 5),
    ),
}


def command_row(name):
    report, seconds, megabytes, *_ = run(*COMMANDS[name])
    counts = report["runs"][-1] if name == "demo" else report
    robust = counts["robust"][-2] if name == "demo" else report["results"][0]["robust"]
    return {
        "Run": name,
        "Images": report["samples"],
        "Clean": counts["clean"],
        "Robust": robust,
        "Time": f"{seconds:.0f} s",
        "Peak memory": f"{megabytes:,.0f} MB",
    }


def scaling_row(name):
    (writers,) = (PUBLIC / "writers").glob("*.npz")
    words = ("audit", CLASSIFIERS / "wk17a.onnx", writers, "--eps", 0.1, "--limit")
    if name == "10,000 images against 1,000":
        base, other = run(*words, 1000, threads=1), run(*words, 10_000, threads=1)
    else:
        base, other = (run(*words, 5000, threads=1, ranks=ranks) for ranks in (2, 1))
    before, after = (each.report["cost"]["seconds"] for each in (base, other))
    return {
        "Comparison": name,
        "Time": f"{after / before:.2f}x ({after:.1f} s, {before:.1f} s)",
        "Peak memory": f"{other.megabytes / base.megabytes:.2f}x",
    }


SCALINGS = ("10,000 images against 1,000", "one rank against two, 5,000 images")
