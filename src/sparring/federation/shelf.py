"""Clients' images as the model takes them, read once where clients share a source."""

import hashlib
from collections.abc import Callable
from functools import lru_cache

from sparring.core.model import Model
from sparring.data import Images, Source
from sparring.data.pool import Pool
from sparring.data.source import Note
from sparring.federation.population import Holding, Population
from sparring.report.text import counted


class Shelf:
    def __init__(self, model: Model, skip_damaged: bool) -> None:
        self._model, self._skip_damaged = model, skip_damaged
        self.images = lru_cache(4)(self._opened)
        self.pool = lru_cache(2)(self._pooled)

    def sound(self, holding: Holding) -> list[int]:
        """The client's positions, less those of damaged images."""
        skipped = self.images(holding.source).skipped
        return [position for position in holding.positions.tolist() if position not in skipped]

    def check(
        self, population: Population, progress: Callable[[str, float, int], None]
    ) -> tuple[str, list[Note]]:
        """Refuse bad images before any work. It returns the hash of them all, and any notes."""
        holdings = [*population.training.values(), *population.test.values()]
        sources = list(dict.fromkeys(each.source for each in holdings))
        hasher, notes = hashlib.sha256(), dict[str, str]()
        skipped: dict[tuple[str, int], str] = {}
        for number, source in enumerate(sources):
            progress("Reading the images", number, len(sources))
            images = self.images(source)
            hasher.update(images.fingerprint().encode())
            notes |= dict(images.notes)
            skipped |= {(source.name, place): why for place, why in images.skipped.items()}
        if skipped:
            left_out, first = counted(len(skipped), "damaged image"), next(iter(skipped.values()))
            notes["skipped-images"] = f"Left out: {left_out}. {first}."
        hasher.update(ascii([*population.training, *population.test]).encode())
        for each in holdings:
            hasher.update(each.positions.tobytes() + b";")
        if self._model.configured:  # resizing as the model asks is no news
            notes.pop("resized", None)
        if len(trained := {each.source for each in population.training.values()}) == 1:
            self.pool(trained.pop())  # now, so that forked workers share it
        return hasher.hexdigest(), list(notes.items())

    def _opened(self, source: Source) -> Images:
        model, skip = self._model, self._skip_damaged
        shape, fits = model.preprocessing, model.configured
        return Images(source, shape, model.classes, skip_damaged=skip, fit_arrays=fits)

    def _pooled(self, source: Source) -> Pool:
        return Pool(self.images(source), lambda title, done, total: None)
