import copy
import os
import subprocess
import sys

from sparring.loading.digests import digest_of_module


def test_weights_settings_and_code_count_but_the_mode_does_not(net, wrap):
    plain = digest_of_module(net)
    assert digest_of_module(copy.deepcopy(net).train()) == plain
    reweighted, restrided = copy.deepcopy(net), copy.deepcopy(net)
    reweighted[1].running_var[0] += 1e-3
    restrided[3].stride = 1
    scaled = [wrap(lambda n, x: n(x) * 2), wrap(lambda n, x: n(x) * 3)]
    digests = {digest_of_module(module) for module in (reweighted, restrided, *scaled)}
    assert len(digests | {plain}) == 5


def test_another_process_finds_the_same_digest():
    code = """
import torch
from sparring.loading.digests import digest_of_module

class Net(torch.nn.Linear):
    def forward(self, x):
        return self.scale(x) if self.kind in {"a", "b", "c"} else x

torch.manual_seed(0)
net = Net(2, 2)
net.kind, net.tags, net.scale, net.other = "a", {"p", "q", "r"}, lambda x: 2 * x, object()
digest = digest_of_module(net)
"""
    here = {"__name__": "__main__"}
    exec(code, here)
    there = subprocess.check_output(
        [sys.executable, "-c", code + "print(digest)"], env={**os.environ, "PYTHONHASHSEED": "1"}
    )
    assert there.decode().strip() == here["digest"]
