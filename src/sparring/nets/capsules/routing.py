"""Picks the code that routes: a device's kernels once they have proved right, or the reference."""

import functools
import importlib
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from sparring.core.errors import first_line
from sparring.nets.capsules import reference
from sparring.nets.capsules.problem import Learned, Routed, Wiring

Route = Callable[[Learned, Wiring], Routed]

_KERNELS = {"cpu": "sparring.nets.capsules.cpu", "cuda": "sparring.nets.capsules.gpu"}
_TOLERANCE = 1e-3  # of each result's size; rounding gives about 1e-6


def route(learned: Learned, wiring: Wiring, *, fused: bool = True) -> Routed:
    """In float32 at least: half precision cannot hold a variance near the floor."""
    dtype = torch.promote_types(learned.weight.dtype, torch.float32)
    learned = Learned._make(each if each is None else each.to(dtype) for each in learned)
    device = learned.pose.device
    if not fused or dtype != torch.float32 or device.type not in _KERNELS or _is_transformed():
        with torch.autocast("cpu" if device.type == "meta" else device.type, enabled=False):
            return reference.route(learned, wiring)
    if torch.compiler.is_compiling():
        routed: Routed = torch.compiler.disable(_route_fused)(learned, wiring)
        return routed
    return _route_fused(learned, wiring)


def _is_transformed() -> bool:
    """Whether an export, a trace or `torch.func` is at work, which must see every operation."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    return bool(torch._C._is_tracing() or torch._C._are_functorch_transforms_active())


def _route_fused(learned: Learned, wiring: Wiring) -> Routed:
    device = learned.pose.device
    # To an interceptor the kernels' `.numpy()` would look like a gradient being cut.
    with torch._C.DisableTorchFunction(), torch.autocast(device.type, enabled=False):
        kernels = _checked_kernels(device)
        if not isinstance(kernels, str):
            return kernels(learned, wiring)
    warnings.warn(
        f"The capsule kernels cannot be used on {device}: {kernels}. Routing falls back to plain "
        "tensors, which are far slower and take far more memory.",
        RuntimeWarning,
        stacklevel=1,
    )
    return route(learned, wiring, fused=False)


@functools.cache
def _checked_kernels(device: torch.device) -> Route | str:
    """The kernels, or why they will not do."""
    try:
        kernels: Route = importlib.import_module(_KERNELS[device.type]).route
        with torch.inference_mode(False), torch.enable_grad():
            # The reference runs on the CPU in float64, beyond the reach of TF32.
            expected = _trial(reference.route, torch.device("cpu"), torch.float64)
            found = _trial(kernels, device, torch.float32)
    except (MemoryError, torch.OutOfMemoryError):  # that may pass, so it is not remembered
        raise
    except Exception as error:
        return f"{type(error).__name__}: {first_line(error)}"
    pairs = zip(found, expected, strict=True)
    if all((one - other).norm() <= _TOLERANCE * other.norm() for one, other in pairs):
        return kernels
    return "their results differ from the reference's"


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
    # The caller may be inside a checkpoint, whose hooks must not see these tensors.
    with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda kept: kept):
        routed = route(Learned._make(tensors), wiring)
    gradients = torch.autograd.grad(routed, tensors, [drawn(*each.shape) for each in routed])
    return [each.detach().cpu().double() for each in (*routed, *gradients)]
