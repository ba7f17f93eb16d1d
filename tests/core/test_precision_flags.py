import pytest
import torch
from torch import nn

import sparring
from sparring.core.borrowing import full_precision
from sparring.training import Recipe, fit

BACKENDS, CUDNN, MATMUL = torch.backends, torch.backends.cudnn, torch.backends.cuda.matmul
NEW = [BACKENDS, CUDNN, CUDNN.conv, CUDNN.rnn, MATMUL, BACKENDS.mkldnn.matmul]
CALLERS = {
    "nothing": [],
    "old, on": [(MATMUL, "allow_tf32", True), (CUDNN, "allow_tf32", True)],
    "old, off": [(MATMUL, "allow_tf32", False), (CUDNN, "allow_tf32", False)],
    "new, all on": [(BACKENDS, "fp32_precision", "tf32")],
    "new, all off": [(BACKENDS, "fp32_precision", "ieee")],
    "new, each": [(MATMUL, "fp32_precision", "tf32"), (CUDNN.conv, "fp32_precision", "ieee")],
    "both": [(MATMUL, "allow_tf32", True), (MATMUL, "fp32_precision", "ieee")],
    "bfloat16": [(BACKENDS.mkldnn.matmul, "fp32_precision", "bf16")],
    "benchmark": [(CUDNN, "benchmark", True)],
}


def flags():
    def read(get):
        try:
            return get()
        except RuntimeError:
            return "refused"

    old = [lambda: MATMUL.allow_tf32, lambda: CUDNN.allow_tf32, torch.get_float32_matmul_precision]
    new = [each.fp32_precision for each in NEW]
    return [*map(read, old), *new, CUDNN.deterministic, CUDNN.benchmark]


@pytest.fixture(autouse=True)
def _torchs_defaults_afterwards():
    yield
    torch.set_float32_matmul_precision("highest")
    for each in NEW:
        each.fp32_precision = "none"
    CUDNN.allow_tf32, CUDNN.benchmark = True, False


@pytest.mark.parametrize("caller", CALLERS)
def test_either_set_of_flags_can_be_read_inside_and_both_come_back(caller):
    for setting in CALLERS[caller]:
        setattr(*setting)
    before = flags()
    with full_precision():
        for _ in range(2):
            assert flags() == [False, False, "highest", *["ieee"] * len(NEW), True, False]
            with CUDNN.flags(enabled=False), full_precision():
                pass
    assert flags() == before


def test_a_flag_that_followed_its_parent_still_does():
    BACKENDS.fp32_precision = "tf32"
    with full_precision():
        pass
    BACKENDS.fp32_precision = "ieee"
    assert MATMUL.fp32_precision == "ieee"


def test_a_model_that_sets_cudnns_flags_is_audited(linear):
    class Flagged(nn.Sequential):
        def forward(self, x):
            assert not MATMUL.allow_tf32
            assert CUDNN.deterministic
            with CUDNN.flags(enabled=False):
                return super().forward(x)

    plain = linear()
    report = sparring.audit(Flagged(plain), (plain.x, plain.y), 1e-6, effort="quick")
    assert {row.status for row in report.rows} == {"robust"}


def test_training_has_a_deterministic_cudnn():
    network, seen = nn.Conv2d(1, 1, 1), set()

    def phase(step):
        seen.add((CUDNN.deterministic, CUDNN.benchmark))
        return {"net": network(step.x).mean()}

    CUDNN.benchmark = True
    optimiser = torch.optim.SGD(network.parameters(), 0.1)
    recipe = Recipe(networks={"net": network}, optimisers=optimiser, phases=[phase])
    fit(recipe, torch.rand(4, 1, 4, 4), steps=2)
    assert seen == {(True, False)}
    assert (CUDNN.deterministic, CUDNN.benchmark) == (False, True)
