"""Dividing one set of images among clients: by a column, evenly, or with skewed classes."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sparring.core.errors import InputError, require
from sparring.data import Source
from sparring.data.labels.parsing import labels_from_text

Positions = NDArray[np.int64]

FOLDERS = "folders"


@dataclass(frozen=True)
class Simulated:
    count: int
    alpha: float | None  # None for IID

    @classmethod
    def parsed(cls, text: str) -> "Simulated":
        kind, *words = text.strip().lower().split(":")
        try:
            count, *alpha = int(words[0]), *map(float, words[1:])
        except (ValueError, IndexError):
            count, alpha = 0, []
        sound = {"iid": 0, "dirichlet": 1}.get(kind) == len(alpha) and count > 0
        sound = sound and all(1e-3 <= each < math.inf for each in alpha)
        wanted = f"iid:N, dirichlet:N:ALPHA (such as dirichlet:100:0.5) or {FOLDERS}"
        require(sound, "--clients", text, wanted)
        return cls(int(count), alpha[0] if alpha else None)

    def owners(self, source: Source, seed: int) -> list[str]:
        """Each image's client. With one seed, any set of the same classes is skewed alike."""
        if self.count > len(source):
            raise InputError(
                f"{source.name} has {len(source):,} images, too few for {self.count:,} clients. "
                "Ask for fewer."
            )
        # Not by the seed alone, which gives the order that --limit samples by.
        order = np.random.default_rng([seed % 2**64, 1]).permutation(len(source))
        owners = np.empty(len(source), np.int64)
        if self.alpha is None:
            owners[order] = np.arange(len(source)) % self.count
            return list(map(str, owners))
        labels = source.labels(range(len(source)))
        if labels is None or source.label_kind != "classes":
            raise InputError(f"A Dirichlet split needs a class for each image of {source.name}.")
        # Each class is dealt out in its own proportions (Hsu et al., arXiv 1909.06335).
        for code, places in enumerate(_grouped(labels.codes[order])):
            if len(places):
                name = labels.names[code] if labels.names else str(code)
                draws = np.random.default_rng([seed % 2**64, zlib.crc32(ascii(name).encode())])
                ends = draws.dirichlet(np.full(self.count, self.alpha)).cumsum()
                middles = (np.arange(len(places)) + 0.5) / len(places)
                owners[order[places]] = np.searchsorted(ends[:-1], middles)
        return list(map(str, owners))


def by_owner(owners: Sequence[str], source: Source) -> dict[str, Positions]:
    """Each client's positions, with the clients in natural order."""
    if len(owners) != len(source):
        raise InputError(
            f"{source.name} has {len(source):,} images but {len(owners):,} clients' names. "
            "Give one for each image."
        )
    if "" in owners:
        missing = source.describe(owners.index(""))
        raise InputError(f"No client is named for {missing}. Fill it in.")
    labels = labels_from_text(owners)
    return dict(zip(labels.names, _grouped(labels.codes), strict=True))


def _grouped(codes: Positions) -> list[Positions]:
    return np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
