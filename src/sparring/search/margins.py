"""How near each pair of an image and an aim has come to falling, and which get another round.

It is all on the host, so that no choice waits for the device.
"""

import math

import numpy as np
from numpy.typing import NDArray

from sparring.core.rows import Mask, Rows
from sparring.search.efforts import Round

Values = NDArray[np.float32]

_MOST_SCOUTED = 256  # aims
_ROUGHNESS = 2.0  # how far a rough image widens every `within`


class Margins:
    def __init__(self, margins: Values, *, scouts_all: bool = False) -> None:
        self._scouted = margins.shape[1] if scouts_all and margins.shape[1] <= _MOST_SCOUTED else 0
        self.first = margins  # images x aims, with no attack
        self.best = margins.copy()  # the highest margin seen for each pair
        self.proved = np.zeros_like(margins, bool)
        self._first_run = np.full_like(margins, math.inf)  # each pair's margin after one run
        self._room = np.ones_like(margins)  # how far bounds let each margin rise above 0

    def gain(self, images: Rows | slice = slice(None)) -> Values:
        """The most that any of each image's margins has risen."""
        gain: Values = _difference(self.best[images], self.first[images]).max(1)
        return gain

    def missing(self, images: Rows | slice = slice(None)) -> Values:
        """The least margin that each image still misses, in units of its gain."""
        return _ratio(-self.best[images].max(1), self.gain(images), math.inf)

    def roughness(self, images: Rows) -> Values:
        """The most that a pair gained after its first run, as a share of the image's gain.

        It is near 0 where the model is nearly linear. Elsewhere short runs underrate a pair.
        """
        later = _difference(self.best[images], self._first_run[images]).max(1)
        return _ratio(later, self.gain(images), 0).clip(0, 1)

    def drop_proved(self, pairs: Mask, ceilings: Values) -> None:
        """`ceilings` are the most that each margin can be."""
        self.proved = pairs
        # Bounds that rule out none of an image's rivals say little of which is nearest.
        some = (pairs & np.isfinite(self.first)).any(1, keepdims=True)
        telling = some & (ceilings < math.inf).all(1, keepdims=True)
        self._room = np.where(telling, ceilings.clip(1e-6), 1)

    def chosen(self, round: Round, images: Rows) -> tuple[Rows, Rows | None]:
        """Of these images: the image, ascending, and the aim of each pair that takes part."""
        if not round.rivals:
            return images, None
        best, roughness = self.best[images], self.roughness(images)
        own_gain = _difference(best, self.first[images])
        gain = own_gain.max(1, keepdims=True) if round.scouting else own_gain
        bar = round.within * (1 + _ROUGHNESS * roughness**2)
        out = (_ratio(-best, gain, math.inf) > bar[:, None]) | self.proved[images]
        # Until a pair has had a go, its bound is all that tells how fast it may rise.
        order = np.where(out, math.inf, -best / self._room[images] if round.scouting else -best)
        aims = order.argsort(1, stable=True)[:, : max(round.rivals, self._scouted * round.scouting)]
        wanted = np.take_along_axis(order, aims, 1) < math.inf
        rows, ranks = (wanted & (roughness >= round.rough)[:, None]).nonzero()
        return images[rows], aims[rows, ranks]

    def record(self, images: Rows, aims: Rows | None, margins: Values) -> tuple[Rows, Rows, Rows]:
        """Take the margins at the best point of each row of a run. `images` ascend.

        It returns the rows that are their pair's best yet, their aims, and those of an image.
        """
        aims = margins.argmax(1) if aims is None else aims
        own, lead = margins[np.arange(len(aims)), aims], margins.max(1)
        rows = best_row_of_each(images * margins.shape[1] + aims, own)
        new = rows[self._first_run[images[rows], aims[rows]] == math.inf]
        self._first_run[images[new], aims[new]] = own[new]
        for_pair = rows[own[rows] > self.best[images[rows], aims[rows]]]

        rows = best_row_of_each(images, lead)
        each = images[rows]
        for_image = rows[lead[rows] > self.best[each].max(1)]
        highest = np.fmax.reduceat(margins, images.searchsorted(each))
        self.best[each] = np.fmax(self.best[each], highest)
        return for_pair, aims[for_pair], for_image


def best_row_of_each(owner: Rows, value: Values) -> Rows:
    """For each distinct owner, ascending, its row of highest value (the first of equals)."""
    order = np.lexsort((-value, owner))
    return order[np.unique(owner[order], return_index=True)[1]]


def _difference(after: Values, before: Values) -> Values:
    """0 where either is not finite."""
    known = np.isfinite(after) & np.isfinite(before)
    return np.subtract(after, before, np.zeros_like(after), where=known)


def _ratio(above: Values, below: Values, otherwise: float) -> Values:
    with np.errstate(all="ignore"):
        ratio = above / below
    return np.where(np.isnan(ratio), np.float32(otherwise), ratio)
