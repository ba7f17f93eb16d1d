"""Real processes that start at once: each is forked from a server that has imported torch."""

import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
from pathlib import Path

import torch

_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(
    ["sparring.cli", "sparring.commands.train.run", "torch._dynamo", "torch.distributed.launcher"]
)


class Process:
    """`python WORDS...` in `folder`, or its ranks under torchrun's agent. Used as a `Popen` is."""

    def __init__(self, *words, folder, ranks=1):
        self._logs = tempfile.TemporaryDirectory()
        self._out, self._err = logs = [Path(self._logs.name, name) for name in ("out", "err")]
        for log in logs:
            log.touch()
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        job = list(map(str, words)), ranks, folder, environment, logs
        self._process = _SERVER.Process(target=_launch, args=job)
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.send_signal(signal.SIGTERM)
        self.wait()
        self._logs.cleanup()

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def errors(self):
        """Its standard error so far."""
        return self._err.read_text("utf-8")

    def wait(self, timeout=900):
        self._process.join(timeout)
        assert self.returncode is not None, f"Still running after {timeout} s: {self.errors()}"
        return self.returncode

    def communicate(self, timeout=900):
        self.wait(timeout)
        return self._out.read_text("utf-8"), self.errors()


def run(*words, folder, ranks=1):
    """The standard output of a `Process` that must succeed."""
    with Process(*words, folder=folder, ranks=ranks) as process:
        out, err = process.communicate()
        assert process.returncode == 0, err
        return out


def _launch(words, ranks, folder, environment, logs):
    from torch.distributed.launcher import LaunchConfig, elastic_launch

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # which the server has found already
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    if ranks == 1:
        _python(words)
    else:
        alone = {"min_nodes": 1, "max_nodes": 1, "max_restarts": 0, "run_id": "test"}
        meeting = {"rdzv_backend": "c10d", "rdzv_endpoint": "localhost:0"}
        config = LaunchConfig(nproc_per_node=ranks, start_method="fork", **alone, **meeting)
        elastic_launch(config, _python)(words)


def _python(words):
    is_module = words[0] == "-m"
    sys.argv = words[is_module:]
    try:
        (runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
    except SystemExit as end:
        if end.code:  # the agent waits for each rank that succeeds to return
            raise
