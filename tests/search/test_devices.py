"""Devices that run out of memory, or have no float64, simulated on the CPU."""

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

import sparring
from benchmarks.forms import Wrapped
from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.core.errors import RunError
from sparring.search.slopes import Slopes
from sparring.tasks.classification import ClassGoal
from sparring.tasks.goal import margin
from sparring.threats import Ball
from sparring.threats.saving import to_8_bits

NO_MEMORY = [
    torch.OutOfMemoryError("Tried to get 2 GiB"),
    MemoryError(),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("Unable to find a valid cuDNN algorithm to run convolution"),
    RuntimeError("FIND was unable to find an engine to execute this computation"),
    RuntimeError("MPS backend out of memory (MPS allocated: 9.01 GB)"),
    RuntimeError("Invalid buffer size: 14.00 GB"),
    RuntimeError("std::bad_alloc"),
]


def cramped(network, rows, error):
    """Its backward pass raises `error` for more than so many images."""

    def check(gradient):
        if len(gradient) > rows:
            raise error

    def before(x):
        if x.requires_grad:
            x.register_hook(check)
        return x

    return Wrapped(network, before=before)


@pytest.mark.parametrize("error", NO_MEMORY, ids=repr)
def test_every_allocators_error_halves_the_batch(error, linear):
    model, meter = linear(3, count=8), Meter()
    reading = Oracle(cramped(model, 2, error), meter).read(model.x, ClassGoal(model.y), margin, 0)
    assert meter.batch_size == 2
    assert reading.gradient.flatten(1).any(1).all()


def test_the_cpus_own_allocator_halves_the_batch():
    meter = Meter()
    Oracle(lambda x: x + torch.empty(2**56 * (len(x) - 1)).sum(), meter).scores(torch.ones(4, 1))
    assert meter.batch_size == 1


def test_another_error_is_not_taken_for_a_lack_of_memory(linear):
    model, meter = linear(3, count=8), Meter()
    network = cramped(model, 2, RuntimeError("CUDA error: an illegal memory access"))
    with pytest.raises(RuntimeError, match="illegal"):
        Oracle(network, meter).read(model.x, ClassGoal(model.y), margin, 0)
    assert meter.batch_size is None


def test_room_for_one_gradient_is_enough(linear):
    model = linear(3, count=6)
    network = cramped(model, 1, NO_MEMORY[2])
    report = sparring.audit(network, (model.x, model.y), 0.02, effort="quick")
    assert report.results[0].robust == (model.distance("linf") > 0.02).sum()
    assert report.warnings == []


def test_no_room_for_a_gradient_is_not_called_no_gradients(linear):
    model = linear(3, count=6)
    with pytest.raises(RunError, match=r"Memory ran out .* single image"):
        sparring.audit(cramped(model, 0, NO_MEMORY[0]), (model.x, model.y), 0.02)


class WithoutFloat64(torch.Tensor):
    """A tensor on such a device. All that is made from it stays there, until `.cpu()`."""

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        output = super().__torch_function__(function, types, args, kwargs)
        if function is torch.Tensor.cpu:
            return output.as_subclass(torch.Tensor)
        if any(isinstance(t, cls) and t.dtype == torch.float64 for t in tree_leaves(output)):
            raise TypeError("This device has no float64.")
        return output


def test_slopes_need_no_float64_on_the_device(linear):
    model = linear(3, count=2)
    x, goal = model.x.as_subclass(WithoutFloat64), ClassGoal(model.y)
    with pytest.raises(TypeError, match="no float64"):
        x.double()
    oracle = Oracle(nn.Sequential(*model))
    assert Slopes(oracle, x, goal).error(oracle.read(x, goal, margin, 0).gradient) == 0


@pytest.mark.parametrize("norm", ["linf", "l2", "l1", "l0"])
def test_balls_need_no_float64_on_the_device(norm):
    x, far = torch.rand(2, 3, 1, 6, 6).as_subclass(WithoutFloat64)
    ball = Ball(norm, 1)
    assert ball.contains(x, ball.project(x, far)).all()
    assert to_8_bits(ball, x, ball.project(x, far)).shape == x.shape
