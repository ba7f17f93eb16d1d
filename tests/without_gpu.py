"""Trying Triton kernels with no GPU. That takes a process, as Triton picks its mode on import."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest


def in_a_new_process(function, *arguments, **environment):
    pytest.importorskip("triton")
    call = json.dumps([function.__code__.co_filename, function.__name__, arguments])
    done = subprocess.run(
        [sys.executable, "-m", "tests.without_gpu", call],
        cwd=Path(__file__).parents[1],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def compiling_for_sm_90(kernels, sizes):
    """Stand-ins whose launches go through Triton's own binding of arguments, up to the binary."""
    import triton
    from triton.backends.compiler import GPUTarget

    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )

    class Compiling:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            def launch(*arguments, **keywords):
                compiled = self.kernel.warmup(*arguments, grid=grid, **keywords)
                assert "sm_90" in compiled.asm["ptx"]
                sizes[compiled.name] = len(compiled.asm["cubin"])

            return launch

    return list(map(Compiling, kernels))


if __name__ == "__main__":
    file, name, arguments = json.loads(sys.argv[1])
    print(json.dumps(runpy.run_path(file)[name](*arguments)))
