import pytest
import torch
import torch.nn.functional as F
from torch import nn

from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.attacks.smoothing import Smoothing
from sparring.tasks.classification import ClassGoal
from sparring.tasks.goal import margin


def test_running_out_of_memory_halves_the_batch(linear):
    model = linear()

    def cramped(x):
        if len(x) > 6:
            torch.empty(2**55)
        return model(x)

    meter = Meter()
    reading = Oracle(cramped, meter).read(model.x, ClassGoal(model.y), margin, 0)
    torch.testing.assert_close(reading.scores, model(model.x))
    assert (meter.batch_size, meter.forward, meter.backward) == (5, 40, 40)


def test_another_error_is_not_taken_for_a_lack_of_memory(linear):
    with pytest.raises(RuntimeError, match="shapes"):
        Oracle(linear()).scores(torch.rand(4, 1, 2, 2))


@pytest.mark.parametrize(
    "kink",
    [
        nn.ReLU(inplace=True),
        nn.LeakyReLU(0.1),
        nn.ReLU6(),
        nn.Hardtanh(),
        nn.GELU(),
        nn.SiLU(),
        nn.MaxPool2d(2),
        lambda h: h.clamp(min=0.1),
        lambda h: F.max_pool2d(h, 3, 2, 1, ceil_mode=True),
        lambda h: (3 * h).sigmoid(),
        torch.tanh,
    ],
)
def test_smoothing_changes_only_the_gradient_and_anneals_to_the_exact_one(kink):
    x = 4 * torch.randn(3, 2, 6, 6)

    def run(x, softness):
        x = x.clone().requires_grad_()
        with Smoothing(softness, len(x)) if softness else torch.enable_grad():
            output = kink(x * 1)
        return output, torch.autograd.grad(output.sum(), x)[0]

    exact, smooth = run(x, 0), run(x, 0.3)
    assert torch.equal(smooth[0], exact[0])
    assert (smooth[1] - exact[1]).abs().max() > 0.05
    torch.testing.assert_close(run(x, 1e-6)[1], exact[1], atol=0.04, rtol=0)
    torch.testing.assert_close(run(x[1:2], 0.3)[1], smooth[1][1:2])
