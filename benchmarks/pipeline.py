"""The attack pipeline: its speed beside the other uses of two cores, and what it learns.

A shared machine's speed wanders from one second to the next. So all the ways of training run at
once, and take turns of a fifth of a second while the others are frozen.
"""

import itertools
import multiprocessing
import os
import signal
import tempfile
import time
from contextlib import ExitStack

import torch
import torch.distributed as dist

import sparring
from benchmarks.commands import run
from benchmarks.subjects import FASHION, FRESH_PGD

EPS, STEPS, TURN = 0.1, 10, 0.2
# The network, the batch, and the seconds for which each way is timed.
CASES = {
    "cnn-small, 16": ("cnn-small", 16, 4),
    "cnn-small, 256": ("cnn-small", 256, 5),
    "cnn, 16": ("cnn", 16, 5),
    "cnn, 128": ("cnn", 128, 8),
}
# The processes, the threads of each, the steps that are not timed, and the keywords.
USES = {
    "One thread": (1, 1, 1, {}),
    "Pipeline": (2, 1, 4, {"distributed": True, "pipeline": True}),
    "Data parallel": (2, 1, 1, {"distributed": True}),
    "Two threads": (1, 2, 1, {}),
    "Two separate runs": (2, 1, 1, {}),
}
WAYS = ("serial", "pipeline")
EPOCHS, AUDITED = 1, 2000


def _train(name, use, rank, folder, frozen, mark):
    """Until it is killed. `mark` has the steps that are done, and when the last one ended."""
    (network, batch, _), (_, threads, _, options) = CASES[name], USES[use]
    clock, tempfile.tempdir = time.perf_counter, folder
    time.perf_counter = lambda: clock() - frozen.value  # by which the pipeline balances, too
    torch.set_num_threads(threads)
    if options:
        store = dist.FileStore(f"{folder}/{use}", 2)
        dist.init_process_group("gloo", store=store, rank=rank, world_size=2)

    def progress(title, done, total):
        if title == "Training" and mark:
            mark[:] = done, time.perf_counter()

    x = torch.rand(4 + 40 * max(batch, 64), 1, 28, 28, generator=torch.Generator().manual_seed(0))
    y = torch.arange(len(x)) % 10
    data = {"data": (x[4:], y[4:]), "val_data": (x[:2], y[:2]), "test_data": (x[2:4], y[2:4])}
    recipe = {"eps": EPS, "attack_steps": STEPS, "optimiser": "adamw", "augment": "none"}
    sparring.train(network, batch_size=batch, progress=progress, **data, **recipe, **options)


class _Job:
    """The processes of one use of the cores, frozen but for their turns."""

    def __init__(self, context, name, use, folder, stack):
        size, self._threads, self._untimed, options = USES[use]
        self._frozen, self._processes = context.RawValue("d"), []
        self._marks = [context.RawArray("d", 2) for _ in range(1 if options else size)]
        for rank, mark in itertools.zip_longest(range(size), self._marks):  # one for a shared run
            process = context.Process(
                target=_train, args=(name, use, rank, folder, self._frozen, mark)
            )
            process.start()
            stack.callback(process.kill)
            self._processes.append(process)
        self._cores = itertools.cycle(sorted(os.sched_getaffinity(0)))
        self._signal(signal.SIGSTOP)

    def take_turn(self):
        if len(self._processes) * self._threads == 1:  # as one core may be the slower
            os.sched_setaffinity(self._processes[0].pid, [next(self._cores)])
        self._frozen.value += time.perf_counter() - self._signalled
        self._signal(signal.SIGCONT)
        time.sleep(TURN)
        self._signal(signal.SIGSTOP)

    def is_warm(self):
        return all(done >= self._untimed for done, _ in self._marks)

    def marks(self):
        return torch.tensor([list(mark) for mark in self._marks], dtype=torch.float64)

    def _signal(self, number):
        for process in self._processes:
            if not process.is_alive():
                raise RuntimeError("A training has ended before it was timed")
            os.kill(process.pid, number)
        self._signalled = time.perf_counter()


def speed_row(name):
    _, batch, seconds = CASES[name]
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "sparring.commands.train.run", "torch._dynamo"])
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        jobs = {use: _Job(context, name, use, folder, stack) for use in USES}
        for job in jobs.values():
            while not job.is_warm():
                job.take_turn()
        first = {use: job.marks() for use, job in jobs.items()}
        for job in [*jobs.values()] * round(seconds / TURN):
            job.take_turn()
        spans = {use: job.marks() - first[use] for use, job in jobs.items()}
    rates = {use: batch * float((span[:, 0] / span[:, 1]).sum()) for use, span in spans.items()}
    base = rates.pop("One thread")
    ratios = {use: f"{rate / base:.2f}x" for use, rate in rates.items()}
    return {"Network, batch": name, "One thread, images a second": f"{base:,.0f}", **ratios}


def accuracy_row(way):
    is_piped = way == "pipeline"
    words = ("train", "cnn-small", FASHION, "--eps", EPS, "--epochs", EPOCHS, *FRESH_PGD)
    words += ("--test-limit", AUDITED, "--checkpoint-every", 10_000, *["--pipeline"] * is_piped)
    audit = run(*words, threads=1, ranks=1 + is_piped).report["audit"]
    return {
        "Training": way,
        "Clean": f"{audit['clean'] / audit['samples']:.1%}",
        "Robust": f"{audit['results'][0]['robust'] / audit['samples']:.1%}",
    }
