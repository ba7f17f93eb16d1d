"""What kind of model this is, found on made-up images so that no real image sways another."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.interception import Function, Interceptor
from sparring.attacks.oracle import Meter, Oracle
from sparring.attacks.stem import with_quick_stem
from sparring.core import randomness
from sparring.core.borrowing import kept_random_state
from sparring.core.model import Model, device_of
from sparring.core.outputs import as_scores
from sparring.core.rows import unit_length
from sparring.evaluation import repairs
from sparring.evaluation.judge import Judge
from sparring.evaluation.repairs import Scorer
from sparring.evaluation.tuning import tuned_copy
from sparring.tasks.classification import Goal, margin

_DRAWS = 8  # of a random model, for each gradient
# The activations, in values, of one batch: about a CPU's cache, or a part of a GPU's memory.
_BATCH_VALUES = {"cpu": 2**22}
_GPU_BATCH_VALUES = 2**29


class Route(NamedTuple):
    name: str  # "exact", "straight-through", "bypass" or "transfer"
    oracle: Oracle


@dataclass(frozen=True)
class Survey:
    judge: Judge
    queries: Oracle  # the private copy, for scores alone
    routes: tuple[Route, ...]  # those that give a gradient, and not the same one, best first
    rescaled: bool  # the copy's scores are not the judge's: they skip a final squashing
    batch_size: int
    findings: tuple[str, ...]

    @property
    def has_gradients(self) -> bool:
        return any(route.name != "transfer" for route in self.routes)


def survey(model: Model, meter: Meter, surrogate: Model | None = None) -> Survey:
    """Try the model, and set the meter's batch size if it has none."""
    x = _made_up_images(model)
    own = Oracle(model.judge, meter)
    scores = own.scores(x)
    random = not _close(own.scores(x), scores)
    findings = ["random-model"] if random else []

    private = tuned_copy(model, lambda candidate: Oracle(candidate, meter).scores(x[:1]))
    sizes = _Activations()
    with sizes:
        alone = Oracle(private, meter).scores(x[:1])
    if not random and not _close(alone, scores[:1], 0.05):
        findings.append("batch-dependent")
        meter.batch_size = 1
    budget = _BATCH_VALUES.get(x.device.type, _GPU_BATCH_VALUES)
    fitting = min(max(budget // (sizes.values + x[0].numel()), 4), budget // 2**14)
    meter.batch_size = meter.batch_size or fitting

    unsquashed = _unsquashed(private, x, meter)
    scorer = unsquashed or private
    candidates = {
        "exact": scorer,
        "straight-through": repairs.straight_through(scorer),
        "bypass": repairs.bypassing(scorer),
    }
    draws = _DRAWS if random else 1
    names = _distinct_gradients(candidates, x, scores, meter)
    if surrogate is not None:
        helper = tuned_copy(surrogate, lambda each: each(_made_up_images(each)))
        candidates["transfer"] = repairs.transferring(scorer, helper, meter.count_forward)
        names.append("transfer")
    if "exact" not in names:
        findings.append("masked-gradients" if set(names) - {"transfer"} else "no-gradients")

    return Survey(
        judge=Judge(own, random=random),
        queries=Oracle(scorer, meter, draws=draws),
        routes=tuple(
            Route(name, Oracle(with_quick_stem(candidates[name]), meter, draws=draws))
            for name in names
        ),
        rescaled=unsquashed is not None,
        batch_size=fitting,
        findings=tuple(findings),
    )


def _made_up_images(model: Model) -> Tensor:
    channels, size = model.preprocessing.channels, model.preprocessing.size
    keys = torch.arange(2, device=device_of(model))
    blotches = F.interpolate(randomness.uniform(keys, (channels, 5, 5)), size, mode="bilinear")
    return blotches.lerp(randomness.uniform(keys + 2, (channels, *size)), 0.3)


def _close(scores: Tensor, expected: Tensor, share: float = 1e-4) -> bool:
    finite = expected.nan_to_num(0, 0, 0)
    tolerance = share * (finite.max() - finite.min()) + 1e-5 * finite.abs().max()
    return torch.allclose(scores, expected, 0, float(tolerance), equal_nan=True)


def _distinct_gradients(
    candidates: dict[str, Scorer], x: Tensor, scores: Tensor, meter: Meter
) -> list[str]:
    """The routes whose gradient is not zero, and points elsewhere than those before them."""
    goal = Goal(scores.nan_to_num().argmax(1))
    kept: dict[str, Tensor] = {}
    for name, scorer in candidates.items():
        try:
            with kept_random_state(0):
                reading = Oracle(scorer, meter).read(x, goal, margin, 0.1)
        except Exception:  # such as `.numpy()` on a tensor that needs its gradient
            continue
        direction = unit_length(reading.gradient).flatten()
        # NaN scores say nothing about the gradient on real images.
        unknown = name == "exact" and not reading.value.isfinite().any()
        repeated = any(F.cosine_similarity(direction, other, 0) > 0.98 for other in kept.values())
        if unknown or (direction.any() and not repeated):
            kept[name] = direction
    return list(kept)


def _unsquashed(model: Model, x: Tensor, meter: Meter) -> Scorer | None:
    """The model up to its final softmax or sigmoid, which loses the gradient where it saturates."""
    with torch.no_grad():
        scores, seen = repairs.last_squash(model, x.clone())
    meter.count_forward(len(x))
    if seen is None or seen[1].numel() not in (scores.numel(), scores.numel() // 2):
        return None
    squashed = seen[1].reshape(len(x), -1)
    forms = (
        as_scores(squashed, probabilities=model.probabilities),
        as_scores(squashed.log(), probabilities=False),
    )
    if not any(form.shape == scores.shape and _close(form, scores) for form in forms):
        return None

    def logits(x: Tensor) -> Tensor:
        _, seen = repairs.last_squash(model, x)
        assert seen is not None
        return as_scores(seen[0].reshape(len(x), -1), probabilities=False)

    return logits


class _Activations(Interceptor):
    """Counts the values that a pass makes."""

    values = 0

    def call(
        self, name: str, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        output = function(*args, **kwargs)
        if (
            isinstance(output, Tensor)
            and output._base is None
            and not any(output is a for a in args)
        ):
            self.values += output.numel()
        return output
