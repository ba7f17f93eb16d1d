"""Picks the code to run: a device's kernels once they have proved right, or plain tensors."""

import importlib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from sparring.core.errors import first_line

P = ParamSpec("P")
T = TypeVar("T")

_TOLERANCE = 1e-3  # of each result's size; rounding gives about 1e-6


@dataclass(eq=False)
class Kernels(Generic[P, T]):
    name: str  # for the warning
    reference: Callable[P, T]
    modules: Mapping[str, str]  # by type of device; each has a function named as the reference is
    # The outputs and gradients of a small case, by the given function, on a device and in a type.
    trial: Callable[[Callable[P, T], torch.device, torch.dtype], list[Tensor]]
    checked: dict[torch.device, Callable[P, T] | str] = field(default_factory=dict)

    def run(self, like: Tensor, /, *given: P.args, **named: P.kwargs) -> T:
        """On the device of `like`. Kernels serve float32 alone, and autocast is off."""
        device = like.device
        if like.dtype != torch.float32 or device.type not in self.modules or _is_transformed():
            return self.plain(like, *given, **named)
        fused: Any = self._fused
        if torch.compiler.is_compiling():
            fused = torch.compiler.disable(fused)
        result: T = fused(like, *given, **named)
        return result

    def plain(self, like: Tensor, /, *given: P.args, **named: P.kwargs) -> T:
        with torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False):
            return self.reference(*given, **named)

    def _fused(self, like: Tensor, /, *given: P.args, **named: P.kwargs) -> T:
        device = like.device
        # To an interceptor the kernels' `.numpy()` would look like a gradient being cut.
        with torch._C.DisableTorchFunction(), torch.autocast(device.type, enabled=False):
            if device not in self.checked:
                self.checked[device] = self._tried(device)
            if not isinstance(kernels := self.checked[device], str):
                return kernels(*given, **named)
        warnings.warn(
            f"The kernels for {self.name} cannot be used on {device}: {kernels}. Plain tensors "
            "take their place, which are slower and take more memory.",
            RuntimeWarning,
            stacklevel=1,
        )
        return self.plain(like, *given, **named)

    def _tried(self, device: torch.device) -> Callable[P, T] | str:
        """The kernels, or why they will not do."""
        try:
            module = importlib.import_module(self.modules[device.type])
            kernels: Callable[P, T] = getattr(module, self.reference.__name__)
            # The caller may be inside a checkpoint, whose hooks must not see these tensors.
            hidden = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda kept: kept)
            with torch.inference_mode(False), torch.enable_grad(), hidden:
                # The reference runs on the CPU in float64, beyond the reach of TF32.
                expected = self.trial(self.reference, torch.device("cpu"), torch.float64)
                found = [each.cpu() for each in self.trial(kernels, device, torch.float32)]
        except (MemoryError, torch.OutOfMemoryError):  # that may pass, so it is not remembered
            raise
        except Exception as error:
            return f"{type(error).__name__}: {first_line(error)}"
        pairs = zip(found, expected, strict=True)
        if all((one - other).norm() <= _TOLERANCE * other.norm() for one, other in pairs):
            return kernels
        return "their results differ from the reference's"


def refuse_second_derivatives() -> None:
    """For a kernel's backward pass. `once_differentiable` lets `autograd.grad` give wrong ones."""
    if torch.is_grad_enabled():
        raise RuntimeError("Fused kernels have no second derivatives. Pass fused=False.")


def compiled_for_cpu(function: Callable[..., Any]) -> Any:
    """By Numba, and cached on disk where that can be written to. It may allocate nothing."""
    import numba

    # Counting references to shared arrays would stall threads.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:
        return numba.njit(function, **options)


def _is_transformed() -> bool:
    """Whether an export, a trace or `torch.func` is at work, which must see every operation."""
    if torch.compiler.is_compiling():
        return torch.compiler.is_exporting()
    return bool(torch._C._is_tracing() or torch._C._are_functorch_transforms_active())
