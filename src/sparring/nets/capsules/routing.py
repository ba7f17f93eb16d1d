"""Routing, by a device's kernels or by the reference."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparring.core.kernels import Kernels
from sparring.nets.capsules import reference
from sparring.nets.capsules.problem import Learned, Routed, Wiring

Route = Callable[[Learned, Wiring], Routed]


def route(learned: Learned, wiring: Wiring, *, fused: bool = True) -> Routed:
    """In float32 at least: half precision cannot hold a variance near the floor."""
    dtype = torch.promote_types(learned.weight.dtype, torch.float32)
    learned = Learned._make(each if each is None else each.to(dtype) for each in learned)
    if fused:
        return KERNELS.run(learned.pose, learned, wiring)
    return KERNELS.plain(learned.pose, learned, wiring)


def _trial(route: Route, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    """The outputs and gradients of a small layer with every option and no round size."""
    generator = torch.Generator().manual_seed(0)

    def drawn(*shape: int) -> Tensor:
        values = torch.rand(shape, generator=generator, device="cpu", dtype=torch.float32)
        return values.to(device, dtype)

    shapes = [(2, 15, 4, 4), (2, 15), (5, 19, 4, 4), (5, 19, 4, 4), (19,), (19,)]
    tensors = [drawn(*shape).requires_grad_() for shape in shapes]
    children = torch.arange(15, device=device).unfold(0, 10, 2)
    wiring = Wiring(children, drawn(10, 4, 4), (0.01, 0.02, 0.03), scale=10.0, floor=1e-2)
    routed = route(Learned._make(tensors), wiring)
    gradients = torch.autograd.grad(routed, tensors, [drawn(*each.shape) for each in routed])
    return [each.detach() for each in (*routed, *gradients)]


KERNELS = Kernels(
    "capsules",
    reference.route,
    {"cpu": "sparring.nets.capsules.cpu", "cuda": "sparring.nets.capsules.gpu"},
    _trial,
)
