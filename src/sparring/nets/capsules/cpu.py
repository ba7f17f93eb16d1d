"""Between tensors and the CPU kernels: layout, memory and threads."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.core.kernels import refuse_second_derivatives
from sparring.nets.capsules import cpu_kernels
from sparring.nets.capsules.cpu_kernels import Array, Arrays, Plan, Scratch, Trace
from sparring.nets.capsules.lanes import WIDTH
from sparring.nets.capsules.problem import Learned, Routed, Wiring

T = TypeVar("T")


def route(learned: Learned, wiring: Wiring) -> Routed:
    return Routed(*_Routing.apply(wiring, *learned))


class _Routing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, wiring: Wiring, *tensors: Any) -> tuple[Tensor, Tensor]:
        learned = Learned(*tensors)
        given, plan = _arrays(learned), _plan(learned, wiring)
        images, (positions, slots) = len(given.pose), plan.children.shape
        rounds, groups = len(plan.sharpness), len(plan.live)
        parents = (images, rounds, positions, groups)
        trace = Trace(
            mean=_empty(*parents, 16, WIDTH),
            variance=_empty(*parents, 16, WIDTH),
            total=_empty(*parents, WIDTH),
            logit=_empty(*parents, WIDTH),
            assignments=_empty(images, rounds - 1, positions, groups, slots, WIDTH),
        )
        _on_threads(
            images, lambda *rows: cpu_kernels.forward(given, plan, trace, _scratch(plan), *rows)
        )
        ctx.save_for_backward(*tensors, *map(torch.from_numpy, trace))
        ctx.plan, types = plan, learned.weight.shape[1]
        pose = _out_of_lanes(trace.mean[:, -1], 2, types).unflatten(3, (4, 4))
        return pose, _out_of_lanes(trace.logit[:, -1], 2, types)

    @staticmethod
    def backward(ctx: Any, d_pose: Tensor, d_logit: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives()
        saved, plan = ctx.saved_tensors, ctx.plan
        learned, wanted = Learned(*saved[:6]), Learned(*ctx.needs_input_grad[1:])
        given, trace = _arrays(learned), Trace(*(each.numpy() for each in saved[6:]))
        d_routed = _in_lanes(d_pose.flatten(3), 2), _in_lanes(d_logit, 2)
        d_children = _zeros_like(given.pose), _zeros_like(given.activation)

        def work(*rows: int) -> Arrays:
            own = [
                given.weight if wanted.weight else given.weight[:0],  # an attack wants neither
                given.bias if wanted.bias else given.bias[:0],
                *given[4:],
            ]
            d = Arrays(*d_children, *map(_zeros_like, own))
            cpu_kernels.backward(given, plan, trace, _scratch(plan), d_routed, d, *rows)
            return d

        parts = _on_threads(len(given.pose), work)
        *matrices, beta_v, beta_a = map(sum, zip(*(part[2:] for part in parts), strict=True))
        types = learned.weight.shape[1]
        return (
            None,
            torch.from_numpy(d_children[0]).unflatten(2, (4, 4)),
            torch.from_numpy(d_children[1]),
            *(_matrices_out_of_lanes(each, types) for each in matrices),
            *(_out_of_lanes(each, 0, types) for each in (beta_v, beta_a)),
        )


def _arrays(learned: Learned) -> Arrays:
    pose, activation, weight, bias, beta_v, beta_a = learned
    return Arrays(
        *(each.detach().contiguous().numpy() for each in (pose.flatten(2), activation)),
        *map(_matrices_in_lanes, (weight, bias)),
        *(_in_lanes(each, 0) for each in (beta_v, beta_a)),
    )


def _plan(learned: Learned, wiring: Wiring) -> Plan:
    children = wiring.children.contiguous().numpy()
    weights, types = learned.weight.shape[:2]
    covers = np.bincount(children.ravel(), minlength=learned.pose.shape[1])
    shift = _empty(0, 16) if wiring.shift is None else wiring.shift.flatten(1).contiguous().numpy()
    return Plan(
        children=children,
        slots=np.arange(children.shape[1]) % weights,
        shift=shift,
        first=(1 / (types * covers.clip(1))).astype(np.float32),
        live=_in_lanes(learned.weight.new_ones(types), 0),
        sharpness=np.array(wiring.sharpness, np.float32),
        scale=float(wiring.scale),
        floor=float(wiring.floor),
    )


def _scratch(plan: Plan) -> Scratch:
    (positions, slots), capsules = plan.children.shape, len(plan.first)
    return Scratch(
        by_slot=_empty(slots, WIDTH),
        gathered=_empty(capsules, WIDTH),
        settled=_empty(capsules, WIDTH),
        d_claims=_empty(positions, len(plan.live), slots, WIDTH),
    )


def _on_threads(images: int, work: Callable[[int, int], T]) -> list[T]:
    """Share the images among as many threads as torch may use, this one included."""
    threads = max(1, min(torch.get_num_threads(), images))
    first, *others = itertools.pairwise(images * each // threads for each in range(threads + 1))
    with ThreadPoolExecutor(threads) as pool:  # none is kept, as a forked process would lack it
        futures = [pool.submit(work, *rows) for rows in others]
        return [work(*first), *(future.result() for future in futures)]


def _empty(*shape: int) -> Array:
    """From torch, which starts it on a cache line. NumPy does not, and lanes would straddle two."""
    return torch.empty(shape, dtype=torch.float32, device="cpu").numpy()


def _zeros_like(array: Array) -> Array:
    zeros = _empty(*array.shape)
    zeros.fill(0)
    return zeros


def _in_lanes(tensor: Tensor, axis: int) -> Array:
    """The parents' types, at `axis`, become groups there and lanes at the end."""
    spare = -tensor.shape[axis] % WIDTH
    if spare:
        tensor = F.pad(tensor, (0, 0) * (tensor.ndim - 1 - axis) + (0, spare))
    return tensor.detach().unflatten(axis, (-1, WIDTH)).movedim(axis + 1, -1).contiguous().numpy()


def _out_of_lanes(array: Array, axis: int, types: int) -> Tensor:
    joined = torch.from_numpy(array).movedim(-1, axis + 1).flatten(axis, axis + 1)
    return joined.narrow(axis, 0, types).clone(memory_format=torch.contiguous_format)


def _matrices_in_lanes(matrices: Tensor | None) -> Array:
    if matrices is None:
        return _empty(0, 0, 16, WIDTH)
    return _in_lanes(matrices.flatten(2).transpose(0, 1), 0)


def _matrices_out_of_lanes(array: Array, types: int) -> Tensor | None:
    if not len(array):
        return None
    return _out_of_lanes(array, 0, types).transpose(0, 1).view(-1, types, 4, 4)
