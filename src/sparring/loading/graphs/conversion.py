"""From a stored graph to the fastest differentiable network that gives the same scores."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from sparring.core.borrowing import borrowed, kept_random_state
from sparring.core.errors import Note, RunError, is_out_of_memory
from sparring.core.model import dtype_of
from sparring.loading.configuration import Opened
from sparring.loading.graphs.fixed_batch import AllGroupsAtOnce, InGroups
from sparring.loading.graphs.input_layout import with_rows
from sparring.loading.graphs.recording import for_any_batch, record, with_batch_first
from sparring.loading.trial_runs import CHECKED_ROWS, Fit, Probe, agree, last_words

# Of the outputs' length: the most by which a twin may differ. The search checks it on each image.
_ROUNDING = 0.8
_NOTABLE = 0.1

Conversion = tuple[nn.Module | None, list[Note]]


def convert(opened: Opened, fit: Fit, probe: Probe, device: torch.device) -> Conversion:
    """The checked conversion; or None, with a note if that leaves the model without gradients."""
    assert opened.in_torch is not None
    code, twin = opened.code_if_unconverted, bool(opened.quantised)
    try:
        in_torch = opened.in_torch()
        batches = [probe.images(rows, fit.shape) for rows in CHECKED_ROWS]
        expected = [probe.run(fit.module, x) for x in batches]
        check = partial(_checked, batches=batches, expected=expected, probe=probe, twin=twin)
        *faster, plainest = _ways(in_torch, fit, probe)
        for make in faster:
            with suppress(Exception):
                return check(make().to(device))
        return check(copy.deepcopy(plainest()).to(device)) if code else (None, [])
    except Exception as error:
        if is_out_of_memory(error):
            raise RunError(f"Memory ran out converting the model: {last_words(error)}") from error
        message = (
            f"The model could not be converted to PyTorch ({last_words(error).rstrip('.')}), so it "
            "has no gradients and only queries can attack it."
        )
        return None, [(code, message)] if code else []


def _ways(module: nn.Module, fit: Fit, probe: Probe) -> list[Callable[[], nn.Module]]:
    """Ways to make `module` into a network for any batch, the fastest first."""
    device = next((t.device for t in (*module.parameters(), *module.buffers())), "cpu")

    def scores(x: Tensor) -> Any:
        wanted = dtype_of(module)
        return with_rows(module(x if x.dtype == wanted else x.to(wanted)), fit.rows)

    def recorded(function: Callable[[Tensor], Any], *leading: int) -> fx.GraphModule:
        count = torch.Size(leading).numel()
        x = probe.images(count, fit.shape).view(*leading, *fit.shape).to(device)
        probe.passes += count
        # TorchScript's optimiser would fuse operators into kernels that cannot be recorded.
        unfused = torch.jit.optimized_execution(False)  # type: ignore[attr-defined]
        with borrowed(module), kept_random_state(0), unfused:
            return record(function, x)

    rows = fit.rows
    if rows is None:
        return [lambda: for_any_batch(recorded(scores, 2), recorded(scores, 3)), lambda: module]

    def vectorised() -> nn.Module:
        mapped = torch.vmap(recorded(scores, rows), randomness="different")
        with sdpa_kernel(SDPBackend.MATH):  # vmap would loop over the fused attention kernels
            groups = for_any_batch(recorded(mapped, 2, rows), recorded(mapped, 3, rows))
        return AllGroupsAtOnce(groups, rows)

    return [
        lambda: with_batch_first(recorded(scores, rows), rows),
        vectorised,
        lambda: InGroups(recorded(scores, rows), rows),
        lambda: InGroups(module, rows),
    ]


def _checked(
    network: nn.Module, batches: list[Tensor], expected: list[Tensor], probe: Probe, twin: bool
) -> Conversion:
    tensors = (*network.parameters(), *network.buffers())
    is_half = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors)
    for x, wanted in zip(batches, expected, strict=True):
        output = probe.run(network, x, gradient=len(x) == 1)
        if output.requires_grad:
            output.sum().backward()  # some operators turn out to have no derivative
            network.zero_grad()
        if output.shape != wanted.shape:
            raise ValueError(f"the conversion returns scores of shape {tuple(output.shape)}")
        output, wanted = probe.comparable(output), probe.comparable(wanted)
        error = output.detach().cpu() - wanted.cpu()
        # One image's probabilities may swing widely with the rounding.
        share = float(error.norm() / wanted.cpu().norm())
        is_near = twin and (len(x) == 1 or share <= _ROUNDING)
        if not (is_near or agree(output, wanted, torch.float16 if is_half else torch.float32)):
            gap = float(error.abs().max())
            raise ValueError(f"the conversion's scores differ from the original's by {gap:.2g}")
    return network, [_twin_note(share)] if twin else []


def _twin_note(share: float) -> Note:
    message = (
        "The model is quantised. Gradients come from its own weights as floats, and every answer "
        "and verdict from the quantised model itself."
    )
    if share > _NOTABLE:
        message += (
            f" On trial images the two differ by {share:.0%}. One cause is that int8 sums overflow "
            "on x86 CPUs without VNNI, so audit on the kind of CPU that will run it."
        )
    return "quantised-model", message
