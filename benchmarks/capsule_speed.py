"""A training step of the default capsule network: fused, in plain tensors, and those compiled."""

import ctypes
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from sparring.nets import CapsuleNet, spread_loss

THREADS = {"1": 1, "2": 2}
BATCH = 64
PAIRS = 49 * 72 * 16 + 25 * 144 * 16 + 400 * 5  # of a child and a parent, in a 32 x 32 image
# What the kernels compute for a pair over two iterations, a multiply-add counting as two.
OPERATIONS = 592 + 1280


def row(name):
    threads, found = THREADS[name], {}
    for form in ("fused", "plain", "compiled"):  # a process each, for the sake of its memory
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found[form] = pool.submit(_step, form, threads).result()
    seconds, megabytes = found.pop("fused")
    rate = BATCH * PAIRS * OPERATIONS / seconds
    return {
        "Threads": name,
        "Fused": f"{1000 * seconds:.0f} ms, {megabytes:.0f} MB",
        **{
            f"Against {form}": f"{s / seconds:.0f}x less time, {m / megabytes:.0f}x less memory"
            f" ({s:.1f} s, {m:,.0f} MB)"
            for form, (s, m) in found.items()
        },
        "Against matmul": f"{rate / (peak := _peak(threads)):.0%} of {peak / 1e9:.0f} GFLOP/s",
    }


def _step(form, threads):
    """The least time of a step, and the most memory that it adds to the warmed-up process."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    network = CapsuleNet(fused=form == "fused")
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    scorer = (
        torch.compile(network, fullgraph=True, dynamic=False) if form == "compiled" else network
    )
    x, y = torch.rand(BATCH, 1, 32, 32), torch.arange(BATCH) % 5

    def step():
        started = time.perf_counter()
        spread_loss(scorer(x), y, 0.5).backward()
        optimiser.step()
        optimiser.zero_grad()
        return time.perf_counter() - started

    step()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _megabytes("VmRSS")
    times = [step(), step()]
    while sum(times) < 5:
        times.append(step())
    return min(times), _megabytes("VmHWM") - before


def _megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _peak(threads):
    """Operations a second in a large float32 matrix product."""
    torch.set_num_threads(threads)
    matrix, times = torch.rand(2048, 2048), []
    for _ in range(8):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return 2 * 2048**3 / min(times)
