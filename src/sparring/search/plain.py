"""A model's plain scores: those from before a final softmax, or any step that keeps its decisions.

Such a step loses the gradient where it saturates, and one that bends the scores on purpose (Chen et
al., arXiv 2205.12134) misleads gradients and queries alike. The plain scores are the first tensor
inside the model that makes its decisions, even on both sides of a boundary between two classes.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from sparring.attacks.interception import Args, Function, Interceptor, Kwargs
from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.core.borrowing import kept_random_state
from sparring.core.model import Model
from sparring.core.outputs import as_scores, sums_to_one
from sparring.core.rows import in_float64

_SQUASHES: tuple[Callable[[Tensor], Tensor], ...] = (
    torch.clone,
    partial(torch.softmax, dim=1),
    torch.sigmoid,
    torch.tanh,
    lambda lead: torch.cat([-lead, lead], 1) if lead.shape[1] == 1 else lead,
)
# Calls that leave every margin as it is. A network that ends in these is attacked whole.
_IDLE = {
    *("shape", "ndim", "len", "size", "dim", "numel", "dtype", "device", "requires_grad"),
    *("view", "reshape", "flatten", "squeeze", "unsqueeze", "contiguous"),
    *("to", "float", "cpu", "detach", "dropout", "log_softmax"),
}


class Place(NamedTuple):
    """An argument of one of the model's calls. Unlike a result, it is seen whatever made it."""

    call: str
    argument: int
    columns: int
    turn: int  # among those that are otherwise the same


@dataclass(frozen=True)
class Plain:
    model: Model  # the whole of it
    scorer: Model  # the same, up to the plain scores
    # From those to the whole model's, where that is an ordinary function. If not, they are bent.
    ending: Callable[[Tensor], Tensor] | None


def decides(plain: Tensor, scores: Tensor) -> Tensor:
    """For each row, whether the top class of `plain` is a top class of `scores`."""
    is_top = [each == each.amax(1, keepdim=True) for each in (plain, scores)]
    return (is_top[0] & is_top[1]).any(1) | scores.isnan().any(1)


class Candidates:
    """The tensors in a model that have made its decision at every point so far, earliest first."""

    def __init__(
        self, model: Model, x: Tensor, meter: Meter, precision: float, *, maps: bool = False
    ) -> None:
        self._model, self._meter, self._rounding = model, meter, max(4 * precision, 1e-5)
        self._maps = maps
        self._passes: list[tuple[dict[Place, Tensor], Tensor]] = []
        self.places: list[Place] = []
        self.show(x)

    def show(self, x: Tensor) -> None:
        """Drop those that decide otherwise at these points."""
        passes: list[tuple[dict[Place, Tensor], Tensor]] = []

        def watch(some: Tensor) -> Tensor:
            seen: dict[Place, Tensor] = {}
            whole = self._watched(lambda place, given: seen.update({place: given.detach().clone()}))
            scores: Tensor = whole(some)
            passes.append(({place: given.to(x.device) for place, given in seen.items()}, scores))
            return scores

        with kept_random_state(0):
            Oracle(watch, self._meter).scores(x)
        for seen, scores in passes:
            self.places = [
                place
                for place in (self.places if self._passes else seen)
                if place in seen
                and (max(place.columns, 2), *seen[place].shape[2:]) == scores.shape[1:]
                and decides(as_scores(seen[place], probabilities=False), scores).all()
            ]
            self._passes.append((seen, scores))

    def plain(self, place: Place) -> Plain:
        def stop(here: Place, given: Tensor) -> None:
            if here == place:
                raise _Reached(given)

        scorer = self._watched(stop).replaced(probabilities=sums_to_one(self._given(place)))
        return Plain(self._model, scorer, self._ending(place))

    def settled(self, place: Place) -> Plain | None:
        """Past any later scale or bias, which may sway classes that no point has tried.

        None if that leads to the model's own scores.
        """
        for later in self.places[self.places.index(place) + 1 :]:
            if self._rescales(self._scores_at(place), self._scores_at(later)):
                place = later
        ends = self._rescales(self._scores_at(place), self._scores())
        return None if ends else self.plain(place)

    def _watched(self, on_sight: Callable[[Place, Tensor], None]) -> Model:
        return self._model.replaced(network=_Watched(self._model, self._maps, on_sight))

    def _given(self, place: Place) -> Tensor:
        return torch.cat([seen[place] for seen, _ in self._passes])

    def _scores_at(self, place: Place) -> Tensor:
        given = self._given(place)
        return as_scores(given, probabilities=sums_to_one(given))

    def _scores(self) -> Tensor:
        return torch.cat([scores for _, scores in self._passes])

    def _ending(self, place: Place) -> Callable[[Tensor], Tensor] | None:
        dtype, probabilities = self._given(place).dtype, self._model.probabilities

        def ending(
            plain: Tensor, squash: Callable[[Tensor], Tensor], cast: torch.dtype, logged: bool
        ) -> Tensor:
            output = squash(plain[:, -place.columns :].to(cast))
            if logged:
                return as_scores(output.log(), probabilities=False)
            return as_scores(output, probabilities=probabilities and squash is not torch.clone)

        endings = (
            partial(ending, squash=squash, cast=cast, logged=logged)
            for squash in _SQUASHES
            for cast in dict.fromkeys([dtype, torch.float32])
            for logged in (False, True)
        )
        plain, scores = self._scores_at(place), self._scores()
        return next((each for each in endings if close(each(plain), scores)), None)

    def _rescales(self, before: Tensor, after: Tensor) -> bool:
        """Whether each class's score has gone through a rising straight line, and changed."""
        x, y = (in_float64(each) - in_float64(each).mean(0) for each in (before, after))
        slope = ((x * y).sum(0) / x.square().sum(0)).nan_to_num(1)
        straight = (y - slope * x).abs().max() <= self._rounding * float(after.abs().max())
        return bool(straight and (slope > 0).all()) and not close(before, after)


def before_squash(model: Model, x: Tensor, meter: Meter, precision: float) -> Plain | None:
    """For maps of probabilities, whose many pixels leave no doubt which tensor decides."""
    suspects = Candidates(model, x, meter, precision, maps=True)
    return next((each for each in map(suspects.plain, suspects.places) if each.ending), None)


def close(scores: Tensor, expected: Tensor, share: float = 1e-4) -> bool:
    """To within a share of the spread of the scores."""
    finite = expected.nan_to_num(0, 0, 0)
    tolerance = share * (finite.max() - finite.min()) + 1e-5 * finite.abs().max()
    return torch.allclose(scores, expected, 0, float(tolerance), equal_nan=True)


class _Reached(BaseException):
    """Ends a pass, before a later step can write into the scores. No model catches this kind."""


class _Watched(nn.Module):
    """Shows `on_sight` each tensor of rows x `columns`, or of such `maps`, before it is used."""

    def __init__(self, model: Model, maps: bool, on_sight: Callable[[Place, Tensor], None]) -> None:
        super().__init__()
        self.network, self.on_sight = model.network, on_sight
        self.columns, self.maps = {1, len(model.classes)}, maps

    def forward(self, x: Tensor) -> Any:
        try:
            with _Watcher(len(x), self):
                return self.network(x)
        except _Reached as reached:
            return reached.args[0]


class _Watcher(Interceptor):
    def __init__(self, rows: int, watched: _Watched) -> None:
        super().__init__()
        self._rows, self._watched = rows, watched
        self._turns: Counter[tuple[str, int, int]] = Counter()

    def call(self, name: str, function: Function, args: Args, kwargs: Kwargs) -> Any:
        for number, given in enumerate(() if name in _IDLE else (*args, *kwargs.values())):
            if columns := self._columns(given):
                key = (name, number, columns)
                self._turns[key] += 1
                place = Place(*key, self._turns[key])
                pixels = given.shape[2:] if self._watched.maps else ()
                self._watched.on_sight(place, given.reshape(self._rows, columns, *pixels))
        return function(*args, **kwargs)

    def _columns(self, given: object) -> int:
        """0 unless it may hold scores. A batch of one may have been squeezed."""
        if not isinstance(given, Tensor) or isinstance(given, nn.Parameter) or given.is_nested:
            return 0
        if self._watched.maps and given.ndim != 4:
            return 0
        shape = given.shape[:2] if self._watched.maps else given.shape
        columns = shape.numel() // max(self._rows, 1)
        fits = columns in self._watched.columns and (self._rows == 1 or shape[:1] == (self._rows,))
        return columns if fits and given.is_floating_point() else 0
