"""Client-level differential privacy: DP-FedAvg (McMahan et al., arXiv 1710.06963).

Each client joins a round on its own with a fixed chance. Its change is clipped, and Gaussian noise
is added to the sum, which is divided by the expected number of clients and never by the true one.
Two federations are neighbours if one client sends nothing in one of them, so the sum's sensitivity
is the clip. A failed client is such a client, and a round with none is noise alone. Buffers stay as
they were. A recipe of your own must carry nothing over from one client to the next.

The bound needs the draws to be secret. They come from the operating system as they are needed, so
there is no generator whose state could be seeded, saved or repeated. The noise is in 64-bit floats,
and the bound is that of exact arithmetic.
"""

import logging
import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from sparring.core.errors import InputError, import_extra, require
from sparring.federation.record import Privacy
from sparring.federation.settings import RoundSettings
from sparring.parallel.ranks import Ranks

_ORDERS = [*(1 + tenths / 10 for tenths in range(1, 100)), *range(11, 64), 128, 256, 512]  # Renyi's
# By default, the noise of all rounds in each weight, against the first weights' root mean square.
_NOISE_ON_NEW, _NOISE_ON_TRAINED = 2.0, 0.05


def planned(settings: RoundSettings, clients: int, model: nn.Module, *, is_new: bool) -> Privacy:
    """The least noise that keeps all rounds within the budget. No client's images have a say."""
    budget, rounds, rate = settings.dp_epsilon, settings.rounds, settings.cohort / clients
    assert budget is not None
    delta = settings.dp_delta or min(1e-5, 0.1 / clients)
    wanted = f"less than 1 / {clients:,}, or it would allow a whole client to be published"
    require(delta * clients < 1, "--dp-delta", delta, wanted)
    noise, epsilon = calibrated(budget, delta, rate, rounds)
    # A clip that followed the clients' changes would spend privacy.
    weights = torch.cat([each.detach().flatten() for each in model.parameters()])
    bearable = float(weights.double().square().mean().sqrt())
    bearable *= _NOISE_ON_NEW if is_new else _NOISE_ON_TRAINED
    clip = settings.dp_clip or float(f"{bearable * settings.cohort / noise / rounds**0.5:.2g}")
    if not 0 < clip < math.inf:
        raise InputError("The model's weights give no scale to clip by. Give --dp-clip.")
    return Privacy(
        epsilon=epsilon, delta=delta, noise_multiplier=noise, sampling_rate=rate, clip=clip
    )


def calibrated(budget: float, delta: float, rate: float, rounds: int) -> tuple[float, float]:
    """A noise multiplier, and the epsilon that it gives, by Opacus's Renyi accountant."""
    handlers = logging.root.handlers[:]
    opacus = import_extra("opacus.accountants", extra="privacy", needed_for="--dp-epsilon")
    logging.root.handlers[:] = handlers  # importing it configures the user's logging
    from opacus.accountants.utils import get_noise_multiplier

    with warnings.catch_warnings(action="ignore"):  # that further orders might tighten the bound
        try:
            noise = get_noise_multiplier(
                target_epsilon=budget,
                target_delta=delta,
                sample_rate=rate,
                steps=rounds,
                epsilon_tolerance=budget / 200,
                alphas=_ORDERS,
            )
        except ValueError:
            raise InputError(
                f"No noise reaches --dp-epsilon {budget:g} at a delta of {delta:g}. Raise either."
            ) from None
        accountant = opacus.RDPAccountant()
        accountant.history = [(noise, rate, rounds)]
        return float(noise), float(accountant.get_epsilon(delta, alphas=_ORDERS))


def clipped(change: Tensor, clip: float) -> Tensor:
    length = float(change.norm())
    return change * (clip / length) if length > clip else change


@dataclass(frozen=True)
class Mechanism:
    privacy: Privacy
    expected: int  # clients in a round
    ranks: Ranks

    def cohort(self, clients: Sequence[str]) -> list[str]:
        joins = self._uniform(len(clients)) < self.privacy.sampling_rate
        return list(compress(clients, joins.tolist()))

    def mean(self, total: Tensor) -> Tensor:
        """From the sum of the clipped changes."""
        deviation = self.privacy.noise_multiplier * self.privacy.clip
        noise: Tensor = deviation * torch.special.ndtri(self._uniform(len(total)))
        return (total + noise) / self.expected

    def _uniform(self, count: int) -> Tensor:
        """Within (0, 1). Every rank is a copy of the server, so all take the first one's."""
        bits = np.frombuffer(self.ranks.from_first(os.urandom(8 * count)), np.uint64)
        return torch.from_numpy(((bits >> 12) + 0.5) / 2**52)
