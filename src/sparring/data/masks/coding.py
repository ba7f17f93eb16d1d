"""From what masks store to a code for each pixel.

Whether 255 is a class, and whether a palette's indices or its colours count, is settled once, on a
sample that no limit, rank or client changes. A later mask that does not fit is refused.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError, Note
from sparring.core.masks import IGNORED
from sparring.core.preprocessing import Classes
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import Labels
from sparring.data.labels.to_classes import LEVELS_MEND
from sparring.data.masks.legends import CITYSCAPES, COLOURED, VOC, VOID, Legend, in_words
from sparring.data.source import DamagedImageError, Source

_SAMPLE, _BINARY_SAMPLE = 32, 256  # masks; the larger if they show two values, and all if only one
# A highest value that is no class: far above the few others, or left by blending black and white.
_LEAST_LEVEL, _LEVEL_GAP, _NEARLY_WHITE = 64, 16, 240


class Stored(NamedTuple):
    values: NDArray[Any]  # H x W whole numbers: grey levels, a palette's indices or colours' keys
    palette: NDArray[Any] | None = None  # each index's key


class Masks:
    """`read` gives the mask of each of the source's images, and `name` how messages refer to it."""

    def __init__(
        self,
        source: Source,
        read: Callable[[int], Stored],
        options: LabelOptions,
        legend: Legend | None = None,
        name: Callable[[int], str] | None = None,
    ) -> None:
        self.notes: list[Note] = []
        self._source, self._read, self._stated = source, read, legend or Legend()
        self._name = name or (lambda position: f"The mask of {source.describe(position)}")
        self._ignored = set(options.ignore_index or ())
        self._places: dict[int, str] = {}  # for each code so far, a mask that has it
        self._colours: dict[int, int] = {}  # of each index so far
        self._sound = np.zeros(len(source), bool)
        source.masks, source.labelled, source.no_labels = self, True, False

    def read(self, position: int, size: tuple[int, int] | None = None) -> NDArray[np.int32]:
        """H x W codes, with VOID for no class. `size` is the image's, where that is at hand."""
        legend = self._legend
        size = size or self._source.size(position)
        values, palette = self._read(position)
        if values.shape != size:
            raise DamagedImageError(
                f"is {size[0]} x {size[1]}, but its mask is {values.shape[0]} x {values.shape[1]}"
            )
        runs, lengths = _runs(values)
        present, which = np.unique(runs, return_inverse=True)
        codes = [self._code(value, palette, legend, position) for value in present.tolist()]
        for code in set(codes) - self._places.keys() - {VOID}:
            self._places[code] = self._name(position)
        self._sound[position] = True
        return np.array(codes, np.int32)[which].repeat(lengths).reshape(size)

    def check(self, position: int) -> None:
        if not self._sound[position]:
            with kept_random_state(0):  # a Dataset may draw
                self.read(position)

    def labels(self, positions: Sequence[int]) -> Labels:
        """With each code once."""
        legend = self._legend
        for position in positions:
            with suppress(DamagedImageError):  # reported when the image itself is asked for
                self.check(position)
        codes, width = np.array(sorted(self._places), np.int64), 2 * legend.is_binary
        return Labels(codes, legend.names, True, width, legend.ids, dict(self._places))

    def classes(self) -> Classes:
        names, shift = self._legend.names, self._source.numbering.shift
        if names and not shift:
            return Classes(names)
        codes = self.labels(range(len(self._source))).codes
        top = int(codes.max(initial=0))
        if not names and top >= min(max(_LEAST_LEVEL, _LEVEL_GAP * len(codes)), _NEARLY_WHITE):
            raise InputError(
                f"{self._places[top]} has the value {top}, which looks like a grey level and not "
                f"like the last of {top + 1} classes. {LEVELS_MEND} If it marks pixels with no "
                f"class, give --ignore-index {top}."
            )
        count = max(top + shift + 1, len(names) + shift, 2)
        return Classes(names[-count:]) if len(names) >= count else Classes.numbered(count)

    def _code(self, value: int, palette: Any, legend: Legend, position: int) -> int:
        key = value if palette is None else int(palette[value])
        if not legend.by_colour:
            if palette is not None and self._colours.setdefault(value, key) != key:
                raise InputError(
                    f"{self._name(position)} gives the index {value} another colour than the other "
                    "masks do. Save them all with one palette, or as grey levels."
                )
            key = value
        code = legend.codes.get(key)
        if code is None and not legend.codes and key < 2**16:
            code = VOID if key < 0 or key == IGNORED else key
        if (code if legend.by_colour else key) in self._ignored:
            return VOID
        if code is None and not legend.is_binary and (value < 0 or value == IGNORED):
            return VOID
        if code is None:
            mend = "If 255 marks pixels with no class, give --ignore-index 255; or else mend it."
            raise InputError(
                f"{self._name(position)} has {in_words(key)}, which is not among "
                f"{legend.origin or 'the grey levels that the other masks have'}. "
                + (mend if legend.is_binary else "Mend the mask, or list it with a class.")
            )
        return code

    @cached_property
    def _legend(self) -> Legend:
        """The stated one, as far as the masks bear it out."""
        if (stated := self._stated).is_final:
            return stated
        pairs, palettes = self._sample()
        values, keys = ({pair[side] for pair in pairs} for side in (0, 1))
        if stated.codes and not stated.by_colour:
            is_renumbered = stated is CITYSCAPES and IGNORED in values  # ids never are 255
            return replace(stated, codes={}) if is_renumbered else stated
        if stated.by_colour and (
            max(values, default=0) >= COLOURED
            or 2 * len(keys & stated.codes.keys() - {0}) > len(keys - {0, IGNORED})
        ):
            return stated
        # Tools that shrink a PNG give each file a palette of its own, even for grey levels.
        by_colour = palettes > 1 or (values != keys and max(keys) < 64)
        by_colour |= max(values, default=0) >= COLOURED
        seen = keys if by_colour else values - self._ignored
        top, names = max(seen, default=0), stated.names
        is_binary = seen <= {0, top} and (top in (IGNORED, 2**16 - 1) or top >= COLOURED)
        if top >= COLOURED and seen <= VOC.codes.keys() and not (is_binary and len(names) < 3):
            self.notes.append(("mask-colours", "The masks' colours were read as Pascal VOC's."))
            return replace(VOC, names=names, origin="Pascal VOC's colours")
        if is_binary and top not in self._ignored:
            message = f"The masks have only 0 and {in_words(top)}, which was read as class 1."
            self.notes.append(("binary-masks", message))
            names = ("background", *names)[-2:] if 0 < len(names) < 3 else ()
            return Legend(
                names, {0: 0, top: 1}, by_colour, (), "the two values of the others", True
            )
        if top >= COLOURED:
            raise InputError(
                f"The masks of {self._source.name} are in colours, such as {in_words(top)[11:]}, "
                "and nothing says which class each is. List them in the model's order, as "
                "'name,r,g,b', in a classes.csv beside the masks' folder or in --labels FILE."
            )
        return Legend(names, {}, by_colour, stated.ids, stated.origin)

    def _sample(self) -> tuple[set[tuple[int, int]], int]:
        """Each stored value with each key that it has, and how many palettes there are."""
        pairs: set[tuple[int, int]] = set()
        count, palettes = len(self._source), set[bytes]()
        for most, enough in ((_SAMPLE, 1), (_BINARY_SAMPLE, 3), (count, 2)):
            for position in range(0, count, max(1, count // most)) if len(pairs) < enough else ():
                with suppress(DamagedImageError), kept_random_state(0):
                    self._source.size(position)
                    values, palette = self._read(position)
                    own = np.unique(_runs(values)[0])
                    keys = own if palette is None else palette[own]
                    palettes.add(b"" if palette is None else palette.tobytes())
                    pairs.update(zip(own.tolist(), keys.tolist(), strict=True))
        return pairs, len(palettes)


def _runs(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The value and the length of each run of equal pixels, of which there are few."""
    flat = values.ravel()
    starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
    return flat[starts], np.diff(starts, append=len(flat))
