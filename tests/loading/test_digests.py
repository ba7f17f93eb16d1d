import copy
import os
import subprocess
import sys

import pytest

from sparring.loading.digests import digest_of_module


def test_weights_count_but_the_mode_does_not(net):
    plain = digest_of_module(net)
    assert digest_of_module(copy.deepcopy(net).train()) == plain
    net[1].running_var[0] += 1e-3
    assert digest_of_module(net) != plain


@pytest.mark.slow
def test_another_process_finds_the_same_digest():
    code = """
import torch
from sparring.loading.digests import digest_of_module

torch.manual_seed(0)
net = torch.nn.Linear(2, 2)
digest = digest_of_module(net)
"""
    here = {"__name__": "__main__"}
    exec(code, here)
    there = subprocess.check_output(
        [sys.executable, "-c", code + "print(digest)"], env={**os.environ, "PYTHONHASHSEED": "1"}
    )
    assert there.decode().strip() == here["digest"]
