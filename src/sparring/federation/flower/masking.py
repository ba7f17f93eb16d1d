"""Secure aggregation, by Flower's SecAgg+ (Bell et al., CCS 2020). It does all the cryptography.

Each site gives its change in units that keep it within [-1, 1], and the server gets only the sum.
The units are `--dp-clip`, which the site then applies itself, or else 256 times the larger of the
weight and 1; a site whose change does not fit fails. Every site shares keys with every other, so a
round takes four messages to each. Counters, such as BatchNorm's, stay as they were.

With `--dp-epsilon` every site is in every round, as a cohort drawn by chance might be too small.
"""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from sparring.core.errors import RunError, SiteError, first_line
from sparring.core.payloads import Payload
from sparring.federation.flower.transport import Sites
from sparring.federation.server.aggregation import flat
from sparring.federation.server.privacy import clipped

_MODULUS = 2**32  # the largest that Flower takes
_RANGE = 256  # of a change with no clip, against the weight itself or 1, whichever is larger
_SHARE_KEYS, _COLLECT = 2, 3  # of the four stages, from 1


def in_units(request: Payload, weights: Mapping[str, Tensor]) -> Tensor:
    """At a site, from its new weights. Flower would cut a value outside [-1, 1] without a word."""
    names, clip, levels = (request.facts["masked"][key] for key in ("names", "clip", "levels"))
    start = flat(request.tensors, names).double()
    change = (flat(weights, names) - start) / _unit(start, clip)
    if not change.isfinite().all():
        raise SiteError("Its weights are not finite.")
    if clip:  # less room for rounding, which moves each value by up to a step
        return clipped(change, max(0, 1 - len(change) ** 0.5 * 2 / levels))
    if change.abs().max() > 1:
        raise SiteError(
            f"A weight or a statistic moved by over {_RANGE}, more than a masked sum holds. Lower "
            "--learning-rate, or give --batch-norm local."
        )
    return change


def masked_sum(
    sites: Sites,
    request: Payload,
    cohort: Sequence[str],
    names: Sequence[str],
    clip: float | None,
    fewest: int,
) -> tuple[Tensor | None, dict[str, str]]:
    """The sum of the changes in these weights, and why each other site is not in it.

    With under `fewest` in it, nothing is unmasked and the sum is None.
    """
    from flwr.app import ArrayRecord, ConfigRecord, Context, RecordDict
    from flwr.server import LegacyContext
    from flwr.server.workflow import SecAggPlusWorkflow, constant

    levels = _MODULUS // (len(cohort) + 1)  # so that no sum wraps around
    masked = {"masked": {"names": names, "clip": clip, "levels": levels}}
    request = Payload(request.facts | masked, request.tensors)
    state = RecordDict(
        {
            constant.MAIN_CONFIGS_RECORD: ConfigRecord({constant.Key.CURRENT_ROUND: 1}),
            constant.MAIN_PARAMS_RECORD: ArrayRecord(),
        }
    )
    ranges = {"clipping_range": 1.0, "quantization_range": levels, "modulus_range": _MODULUS}
    workflow = SecAggPlusWorkflow(1.0, fewest, max_weight=1.0, **ranges)
    lost: dict[str, str] = {}
    while len(left := [name for name in cohort if name not in lost]) >= fewest:
        relay = _Relay(sites, request, left, lost)
        try:
            workflow(relay, LegacyContext(Context(0, 0, {}, state, {}), strategy=relay))
        except _LostEarlyError:
            continue
        except (LookupError, TypeError, ValueError) as error:
            raise RunError(f"Secure aggregation met a bad reply: {first_line(error)}.") from error
        if relay.mean is None:
            break
        unit = _unit(flat(request.tensors, names).double(), clip)
        return relay.mean * (len(cohort) - len(lost)) * unit, lost
    return None, lost


def _unit(start: Tensor, clip: float | None) -> Tensor | float:
    return clip or _RANGE * start.abs().clamp(min=1)


class _LostEarlyError(Exception):
    """Flower cannot unmask a sum if a site left before it had shared its keys.

    No site has sent its change by then, so it is safe to begin again without that one.
    """


class _Relay:
    """What Flower's workflow needs of a grid and of a strategy."""

    def __init__(
        self, sites: Sites, request: Payload, clients: Sequence[str], lost: dict[str, str]
    ) -> None:
        self._sites, self._request, self._lost = sites, request, lost
        self._clients = {sites.nodes[client]: client for client in clients}
        self._stage = 0
        self.mean: Tensor | None = None

    def configure_fit(self, *_: object) -> list[tuple[Any, Any]]:
        from flwr.common import FitIns, Parameters

        def asked(client: str) -> Any:
            content = self._sites.addressed(self._request, client).to_bytes()
            return FitIns(Parameters([content], "sparring"), {})

        return [(SimpleNamespace(node_id=n), asked(name)) for n, name in self._clients.items()]

    def send_and_receive(self, messages: Sequence[Any], timeout: None) -> list[Any]:
        self._stage += 1
        replies = self._sites.exchange(messages)
        lost = {self._clients[n]: reply for n, reply in replies.items() if isinstance(reply, str)}
        if self._stage <= _COLLECT:  # one that leaves later is in the sum
            self._lost |= lost
        if lost and self._stage <= _SHARE_KEYS:
            raise _LostEarlyError
        return [reply for reply in replies.values() if not isinstance(reply, str)]

    def aggregate_fit(self, _: int, results: Sequence[Any], __: object) -> tuple[None, None]:
        from flwr.common import parameters_to_ndarrays

        (mean,) = parameters_to_ndarrays(results[0][1].parameters)  # each result has the same
        self.mean = torch.from_numpy(mean)
        return None, None
