"""From a trace to a network, with the weights as they are now."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from sparring.core.outputs import SQUEEZE
from sparring.proofs.building import MIXES, Builder, Value
from sparring.proofs.network import Ending, Network
from sparring.proofs.operators import IDLE, MOVES, OPERATORS
from sparring.proofs.tracing import ROWS, Call, Ref, Trace, Unsupported

_SQUEEZING = (("mul", 1 - 2 * SQUEEZE), ("add", SQUEEZE))


def lowered(trace: Trace, dtype: torch.dtype, batch: Tensor | None = None) -> Network:
    """Gradients reach the model's weights. With a `batch`, BatchNorm takes its statistics."""
    calls = trace.calls
    last, ending = _without_ending(calls, trace.output)
    needed = {last}
    for place in reversed(range(last + 1)):
        if place in needed:
            needed.update(calls[place].sources)

    build = Builder(calls[0].shape[1:], dtype, trace.device, batch)
    results: dict[int, Any] = {0: Value(0, build.shape)}  # a Value, or a constant tensor
    for place in sorted(needed - {0}):
        call = calls[place]
        results[place] = _layers(call, results, build) if call.varies else _constant(call, results)
    return Network(build.layers[: results[last].place + 1], ending)


def _constant(call: Call, results: dict[int, Any]) -> Tensor:
    if torch.Tag.nondeterministic_seeded in call.operator.tags and call.arguments.get(
        "train", True
    ):
        raise Unsupported("it draws random numbers")
    # Copies, for an operator that works in place.
    result = call.run(lambda ref: results[ref.place].clone())
    return result.clone() if call.name == "lift_fresh" else result


def _layers(call: Call, results: dict[int, Any], build: Builder) -> Value:
    build.name, build.shape = call.name, call.shape[1:]
    if call.name not in MOVES and (call.name not in OPERATORS or call.part):
        build.refuse()
    if call.dtype not in (torch.float32, torch.float64):
        raise Unsupported(f"it computes in {str(call.dtype).removeprefix('torch.')}")
    if call.shape[:1] != (ROWS,):
        raise Unsupported(MIXES)
    if call.name in OPERATORS:
        given = tree_map_only(Ref, lambda ref: results[ref.place], call.arguments)
        return OPERATORS[call.name](build, given)
    places = [at for at in dict.fromkeys(call.sources) if isinstance(results[at], Value)]

    def move(values: list[Tensor]) -> Tensor:
        standing_in = results | dict(zip(places, values, strict=True))
        return call.run(lambda ref: standing_in[ref.place])

    return build.moved([results[at] for at in places], move)


def _without_ending(calls: list[Call], output: int) -> tuple[int, Ending]:
    """The call that gives the scores before a final softmax or logarithm, and which it is."""
    chain: list[int] = []  # from the output backwards, without idle calls
    place = output
    while len(chain) < 5:
        call = calls[place]
        source = call.arguments.get("self", call.arguments.get("input"))
        follows = isinstance(source, Ref) and calls[source.place].shape == call.shape
        is_float = call.dtype in (torch.float32, torch.float64)
        if not (follows and is_float and call.name in IDLE and not call.arguments.get("train")):
            chain.append(place)
        if not (follows and is_float and isinstance(source, Ref)):
            break
        place = source.place

    def role(call: Call) -> str:
        if call.name.endswith("softmax") and call.arguments["dim"] not in (1, -1):
            return ""
        other = call.arguments.get("other")
        if isinstance(other, float) and (call.name, other) in _SQUEEZING:
            return "squeeze"
        floor = call.arguments.get("min")
        is_tiny = isinstance(floor, float) and 0 < floor < 1e-6
        return "floor" if call.name == "clamp_min" and is_tiny else call.name

    roles = [role(calls[place]) for place in chain[:-1]]
    for ending in (["log", "floor", "softmax"], ["log", "softmax"], ["log_softmax"]):
        if roles[: len(ending)] == ending:
            return chain[len(ending)], "softmax"
    if roles == ["logit", "squeeze", "squeeze", "sigmoid"]:  # see `as_odds`
        return chain[4], "sigmoid"
    return (chain[1], "log") if roles[:2] == ["log", "floor"] else (output, None)
