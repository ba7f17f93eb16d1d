"""Tries the Triton kernels with no GPU. A script, as Triton picks its mode when it is imported."""

import json
import sys
from types import SimpleNamespace

import triton
from triton.backends.compiler import GPUTarget

from sparring.nets.capsules import gpu, gpu_kernels
from tests.nets.capsules.problems import largest_error, problem, results


def interpret(cases):
    return [largest_error(gpu.route, *problem(**case)) for case in cases]


def compile_for_sm_90(cases):
    """Each launch goes through Triton's own binding of arguments, but stops at the binary."""
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_target=lambda: GPUTarget("cuda", 90, 32),
            get_current_device=lambda: 0,
            get_current_stream=lambda device: 0,
        )
    )
    sizes = {}

    class Compiling:
        def __init__(self, kernel):
            self.kernel = kernel

        def __getitem__(self, grid):
            def launch(*arguments, **keywords):
                compiled = self.kernel.warmup(*arguments, grid=grid, **keywords)
                assert "sm_90" in compiled.asm["ptx"]
                sizes[compiled.name] = len(compiled.asm["cubin"])

            return launch

    names = ("moments", "quadratic", "pull_back")
    gpu.gpu_kernels = SimpleNamespace(**{n: Compiling(getattr(gpu_kernels, n)) for n in names})
    for case in cases:
        results(gpu.route, *problem(**case))
    return sizes


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](json.loads(sys.argv[2]))))
