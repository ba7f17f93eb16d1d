"""What kind of model this is, found on made-up images so that no real image sways another."""

import pickle
import random as python_random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sparring.attacks.interception import Args, Function, Interceptor, Kwargs, Scorer
from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.attacks.stem import with_quick_stem
from sparring.core import randomness
from sparring.core.borrowing import kept_random_state
from sparring.core.errors import RunError, first_line, is_out_of_memory
from sparring.core.memory import CPU_SHARE
from sparring.core.model import Model, device_of, dtype_of
from sparring.core.rows import unit_length
from sparring.nets.capsules.inspection import has_routing
from sparring.search import boundaries, half_precision, repairs
from sparring.search.judge import Judge
from sparring.search.plain import Candidates, Plain, before_squash, close, decides
from sparring.search.slopes import Slopes
from sparring.search.tuning import tuned_copy
from sparring.tasks.classification import ClassGoal, rivals
from sparring.tasks.goal import margin
from sparring.tasks.task import Summary

_DRAWS = 8  # of a random model, for each gradient
_LOOKS = 128  # at a model that may draw random numbers, before its scores count as fixed
_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, python_random.Random)
_UNLIKE = 0.05  # of the spread of the scores: a difference that the size of a batch cannot explain
_CACHED_VALUES = 2**23  # the activations of one batch on a CPU: about its cache
_BYTES_PER_VALUE = 24  # on a GPU: an activation, its smoothed slope and its gradient, and to spare


class Route(NamedTuple):
    name: str  # "transfer", or one of `repairs.REPAIRS`
    oracle: Oracle
    coarse: Oracle | None = None  # quicker and less exact, for rounds that only sort the pairs


@dataclass(frozen=True)
class Diagnosis:
    judge: Judge
    copy: Model  # private, and tuned
    queries: Oracle  # of the copy, for scores alone
    routes: tuple[Route, ...]  # those that give a gradient, and not the same one, best first
    plain: Plain | None  # if the copy stops at its plain scores
    precision: float  # of the model's numbers, as a share of their size
    batch_size: int
    output_values: int  # for one image
    findings: tuple[str, ...]
    incomplete: bool  # no route's gradient is the model's whole slope
    continuous: bool  # the scores were seen to come to a tie at a boundary
    hides_rivals: bool  # they tell nothing of the classes that are not near the top
    summary: Summary  # of outputs, as N x k numbers
    # The model as it is, for images on which the copy is unlike it.
    untuned: "Diagnosis | None" = None
    quantised: bool = False  # the copy is its float twin
    surrogate: Oracle | None = None  # with a meter of its own

    @property
    def has_gradients(self) -> bool:
        return any(route.name != "transfer" for route in self.routes)

    @property
    def rescaled(self) -> bool:
        """Whether the copy's scores are on another scale than the judge's."""
        return self.plain is not None or self.quantised

    @property
    def bent(self) -> bool:
        """Whether the judge's scores share no more than their decisions with the copy's."""
        return self.plain is not None and self.plain.ending is None

    def unlike(self, copied: Tensor, judged: Tensor, clean: Tensor) -> Tensor:
        """For each row, whether the copy's scores are not the judge's at the same point.

        `clean` holds the copy's scores with no attack, which keep their spread at a near tie.
        """
        if self.plain:
            if self.plain.ending is None:
                return ~decides(copied, judged)
            copied, clean = map(self.plain.ending, (copied, clean))
        copied, judged, clean = (
            self.summary(t).nan_to_num(0, 0, 0) for t in (copied, judged, clean)
        )
        spread = torch.maximum(*(each.amax(1) - each.amin(1) for each in (judged, clean)))
        rounding = max(4 * self.precision, 1e-5) * judged.abs().amax(1)
        return (copied - judged).abs().amax(1) > _UNLIKE * spread + rounding


def diagnose(
    model: Model,
    meter: Meter,
    surrogate: Model | None = None,
    *,
    attacks: bool = True,
    metered: bool = False,
) -> Diagnosis:
    """Try the model, and set the meter's batch size if it has none. Only `attacks` need routes.

    A `metered` model is asked about five images, and nobody looks inside it.
    """
    x, metered = made_up_images(model), metered or model.only_answers_queries
    summaries = model.task.summaries()
    summary = summaries[0] if summaries else lambda scores: scores
    summarised = Oracle(_then(model.judge, summary), meter)
    scores, random = _scores_and_randomness(model, summarised, x, metered)
    findings = ["random-model"] if random else []
    judge = Judge(
        Oracle(model.judge, meter), random=random, eight_bit=model.eight_bit, metered=metered
    )

    private = model if metered else tuned_copy(model, lambda own: Oracle(own, meter).scores(x[:1]))
    sizes = _Activations()
    with sizes:
        alone = Oracle(model.judge if metered else private, meter).scores(x[:1])
    if model.quantised and not metered:  # its twin differs from it by the rounding
        alone = Oracle(model.judge, meter).scores(x[:1])
    if not random and not close(summary(alone), scores[:1], _UNLIKE):
        findings.append("batch-dependent")
        meter.batch_size = 1
    fitting = _fitting_batch(sizes.values + x[0].numel(), x.device)
    meter.batch_size = meter.batch_size or fitting

    precision = torch.finfo(dtype_of(model.network)).eps
    known = [name for name in repairs.REPAIRS if name != "votes" or has_routing(model)]
    plain, trial = None, _Trial([])
    if attacks and summaries and not metered:
        if model.probabilities and alone.ndim == 4:
            plain = before_squash(private, x, meter, precision)
        trial = _tried_in_summary(plain.scorer if plain else private, summaries, known, x, meter)
    elif attacks and not metered:
        plain, trial = _plain_scores(private, known, x, meter, precision)
        if not (plain or trial.continuous) and meter.batch_size > 1:
            # A model that loops over its images holds only one's scores at a time.
            usual, meter.batch_size = meter.batch_size, 1
            plain, alone_trial = _plain_scores(private, known, x, meter, precision, trial)
            meter.batch_size, trial = (1, alone_trial) if plain else (usual, trial)
    if attacks and trial.names[:1] != ["exact"]:
        findings.append("masked-gradients" if trial.names else "no-gradients")
    scorer = plain.scorer if plain else private
    helper = None
    if surrogate is not None:
        other = tuned_copy(surrogate, lambda each: each(made_up_images(each)))
        helper = Oracle(with_quick_stem(repairs.fitting(other)), Meter(meter.batch_size))
    draws = _DRAWS if random else 1

    def routes(scorer: Scorer, names: list[str]) -> tuple[Route, ...]:
        own = [
            Route(name, Oracle(with_quick_stem(repairs.REPAIRS[name](scorer)), meter, draws=draws))
            for name in names
        ]
        if helper is not None and not metered:
            own.append(Route("transfer", Oracle(scorer, meter, draws=draws, surrogate=helper)))
        return tuple(own)

    own = routes(scorer, trial.names)
    tuned = Diagnosis(
        judge=judge,
        copy=private,
        # No route changes the scores, and with one oracle queries can share the gradients' calls.
        queries=own[0].oracle if trial.names else Oracle(scorer, meter, draws=draws),
        routes=own,
        plain=plain,
        precision=precision,
        batch_size=max(fitting, meter.batch_size),
        output_values=alone.numel(),
        findings=tuple(findings),
        incomplete=trial.incomplete,
        continuous=trial.continuous,
        hides_rivals=trial.hides_rivals,
        summary=summary,
        surrogate=helper,
    )
    if metered:
        return replace(tuned, queries=judge.oracle)
    is_sound = trial.names[:1] == ["exact"] and not (random or summaries or trial.incomplete)
    if is_sound and precision < 1e-6 and half_precision.pays(x.device, sizes.values):
        first = tuned.routes[0]._replace(coarse=half_precision.in_bfloat16(scorer, x, meter))
        tuned = replace(tuned, routes=(first, *tuned.routes[1:]))
    if model.quantised and trial.names:
        twin = with_quick_stem(repairs.REPAIRS[trial.names[0]](private))
        rounded = Route(
            "straight-through", Oracle(model.judge, meter, surrogate=Oracle(twin, meter))
        )
        itself = replace(tuned, queries=rounded.oracle, routes=(rounded,), plain=None)
        return replace(tuned, untuned=itself, quantised=True)
    if plain and not summaries:
        trial = _Trial(*_ranked_routes(known, private, x, scores, meter))
    names = trial.names
    if tuned.bent:
        tuned = replace(tuned, findings=(*findings, "bent-scores"))
    elif names:  # what the made-up images did not show may be a step, which has no gradient
        names = [*dict.fromkeys([*names, "straight-through"])]
    untuned = replace(
        tuned,
        queries=Oracle(model, meter, draws=draws),
        routes=routes(model, names),
        plain=None,
        incomplete=trial.incomplete,
        continuous=trial.continuous,
    )
    return replace(tuned, untuned=untuned)


def _fitting_batch(values: int, device: torch.device) -> int:
    """A power of two, for a model that makes so many values of each image."""
    rows, most = _CACHED_VALUES // values, min(256, max(1, CPU_SHARE // (4 * values)))
    if device.type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory
        rows, most = memory // (_BYTES_PER_VALUE * values), 1024
    return 1 << (min(max(rows, 4), most).bit_length() - 1)


class _Trial(NamedTuple):
    """What the made-up images show of some scores; see `Diagnosis`."""

    names: list[str]  # of its routes
    incomplete: bool = False
    crossed: bool = False  # an attack got to another class
    continuous: bool = False
    hides_rivals: bool = False


def _then(scorer: Scorer, summary: Summary) -> Scorer:
    return lambda x: summary(scorer(x))


def _tried_in_summary(
    private: Model, summaries: Sequence[Summary], names: list[str], x: Tensor, meter: Meter
) -> _Trial:
    """The routes that each summary needs. They are incomplete unless one route serves them all."""
    ranked: list[tuple[list[str], bool]] = []
    for scorer in (_then(private, summary) for summary in summaries):
        scores = Oracle(scorer, meter).scores(x)
        is_constant = torch.allclose(scores[0], scores[1], 1e-6, equal_nan=True)
        if not (ranked and is_constant):
            ranked.append(_ranked_routes(names, scorer, x, scores, meter))
    if not (first := ranked[0][0]):
        return _Trial([])
    needed = {own[0] for own, _ in ranked if own} - {"exact"}
    incomplete = len(needed) > 1 or any(partly or not own for own, partly in ranked)
    return _Trial([*dict.fromkeys([*sorted(needed), *first])], incomplete, continuous=True)


def _plain_scores(
    private: Model,
    names: list[str],
    x: Tensor,
    meter: Meter,
    precision: float,
    whole: _Trial | None = None,
) -> tuple[Plain | None, _Trial]:
    """Where in the model to attack, if not at its output, and how those scores behave.

    `whole` is the trial of its output, if there has been one.
    """
    suspects = Candidates(private, x, meter, precision)
    while suspects.places:
        place = suspects.places[0]
        trial = _tried(suspects.plain(place).scorer, names, x, meter, precision, suspects)
        if place not in suspects.places:
            continue
        if trial.crossed:
            plain = suspects.settled(place)
            ranked = _tried(plain.scorer if plain else private, names, x, meter, precision)
            return plain, ranked
        if (plain := suspects.plain(place)).ending:
            return plain, trial
        suspects.places.remove(place)
    return None, whole or _tried(private, names, x, meter, precision)


def _tried(
    scorer: Scorer,
    names: list[str],
    x: Tensor,
    meter: Meter,
    precision: float,
    suspects: Candidates | None = None,
) -> _Trial:
    """Rank the routes, and follow the best to a boundary. `suspects` see the way there."""
    oracle, seen = Oracle(scorer, meter), []

    def scores_at(points: Tensor) -> Tensor:
        if suspects:
            suspects.show(points)
        with kept_random_state(0):
            seen.append(oracle.scores(points))
        return seen[-1]

    scores = scores_at(x)
    names, incomplete = _ranked_routes(names, scorer, x, scores, meter)
    if not names:
        return _Trial([])
    goal, rows = ClassGoal(scores.nan_to_num().argmax(1)), torch.arange(len(x), device=x.device)
    route = Oracle(repairs.REPAIRS[names[0]](scorer), meter)
    attempts = boundaries.FULL if suspects else boundaries.BRIEF
    with kept_random_state(0), meter.without_deadline():
        far, crossed = boundaries.cross(route, State(rows, x, goal, rows, x), attempts)
    if not crossed.any():
        return _Trial(names, incomplete)
    scores_at(far)
    near = boundaries.near_tie(scores, precision, stepped=names[0] != "exact")
    near = near.masked_fill(~crossed, torch.inf)
    least = boundaries.least_lead(scores_at, x, far, goal, None if suspects else near)
    continuous = bool((least <= near).all())
    return _Trial(names, incomplete, True, continuous, boundaries.hides_rivals(torch.cat(seen)))


def made_up_images(model: Model) -> Tensor:
    channels, size = model.preprocessing.channels, model.preprocessing.size
    keys = torch.arange(2, device=device_of(model))
    blotches = F.interpolate(randomness.uniform(keys, (channels, 5, 5)), size, mode="bilinear")
    return blotches.lerp(randomness.uniform(keys + 2, (channels, *size)), 0.3)


def _scores_and_randomness(
    model: Model, own: Oracle, x: Tensor, metered: bool
) -> tuple[Tensor, bool]:
    """Two draws of a choice among a few often match, so a model that draws gets many more."""
    before = _generator_states()
    scores = own.scores(x)
    held = (value for part in model.modules() for value in vars(part).values())
    drew = not model.remote and _generator_states() != before  # a retry may draw its delay
    if metered:
        return scores, drew or not close(own.scores(x), scores)
    may_draw = drew or any(isinstance(v, _GENERATORS) for v in held)
    return scores, any(not close(own.scores(x), scores) for _ in range(_LOOKS if may_draw else 1))


def _generator_states() -> bytes:
    gpus = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    own = [state.numpy() for state in (torch.get_rng_state(), *gpus)]
    return pickle.dumps((python_random.getstate(), np.random.get_state(), own))


def _ranked_routes(
    names: list[str], scorer: Scorer, x: Tensor, scores: Tensor, meter: Meter
) -> tuple[list[str], bool]:
    """The routes to take, best first, and whether even the best misses a part of the slope."""
    label = scores.nan_to_num().argmax(1)
    goal = ClassGoal(label, rivals(scores, label, 1)[:, 0])
    gradients: dict[str, Tensor] = {}
    random = False
    for name in names:
        repair = repairs.REPAIRS[name]
        try:
            with kept_random_state(0):
                before = _generator_states()
                reading = Oracle(repair(scorer), meter).read(x, goal, margin, 0)
                random = _generator_states() != before
                if not reading.gradient.any():  # flat here, but perhaps not once it is smoothed
                    reading = Oracle(repair(scorer), meter).read(x, goal, margin, 0.1)
        except Exception as error:  # such as `.numpy()` on a tensor that needs its gradient
            if is_out_of_memory(error) and not gradients:
                raise RunError(
                    f"Memory ran out for the gradient of a single image ({first_line(error)}). "
                    "Free some, or choose another --device."
                ) from error
            continue
        # NaN scores say nothing about the gradient on real images.
        if reading.gradient.any() or (name == "exact" and not reading.value.isfinite().any()):
            gradients[name] = reading.gradient
    if not gradients:
        return [], False

    slopes = Slopes(Oracle(scorer, meter), x, goal, random=random)
    first = next(iter(gradients))
    if angle := slopes.error(gradients[first]):
        best = min(gradients, key=lambda name: slopes.error(gradients[name]))
        first = best if slopes.error(gradients[best]) < angle / 2 else first
    kept: dict[str, Tensor] = {}
    for name in dict.fromkeys([first, *gradients]):
        direction = unit_length(gradients[name]).flatten()
        if not any(F.cosine_similarity(direction, other, 0) > 0.98 for other in kept.values()):
            kept[name] = direction
    return list(kept), slopes.refute(gradients[first], repaired=first != "exact")


class _Activations(Interceptor):
    """Counts the values that a pass makes."""

    values = 0

    def call(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        output = function(*args, **kwargs)
        if (
            isinstance(output, Tensor)
            and output._base is None
            and not any(output is a for a in args)
        ):
            self.values += output.numel()
        return output
