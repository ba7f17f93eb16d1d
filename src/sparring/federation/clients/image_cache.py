"""Clients' images as the model takes them, read once where clients share a source."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial

from sparring.core.errors import Note
from sparring.core.model import Model
from sparring.data import Images
from sparring.data.images import damage_notes
from sparring.data.overlap import Overlap
from sparring.data.training_pool import Pool
from sparring.federation.clients.population import ClientImages, Population, sources_of


class ImageCache:
    def __init__(self, model: Model, skip_damaged: bool) -> None:
        self._model = model
        self.images = lru_cache(4)(partial(Images.for_model, model, skip_damaged=skip_damaged))
        self.pool = lru_cache(2)(lambda source: Pool(self.images(source), lambda *_: None))

    def sound(self, holding: ClientImages) -> list[int]:
        """The client's positions, less those of damaged images."""
        skipped = self.images(holding.source).skipped
        return [position for position in holding.positions.tolist() if position not in skipped]

    def check(
        self, population: Population, progress: Callable[[str, float, int], None]
    ) -> tuple[str, list[Note]]:
        """Refuse bad images before any work. It returns the hash of them all, and any notes."""
        overlap = Overlap()
        readers = [(source, overlap.add_test) for source in sources_of(population.test)]
        readers += [(source, overlap.add_training) for source in sources_of(population.training)]
        hasher, notes = hashlib.sha256(), dict[str, str]()
        skipped: dict[tuple[str, int], str] = {}
        for number, (source, on_read) in enumerate(readers):
            progress("Reading the images", number, len(readers))
            images = self.images(source)
            hasher.update(images.fingerprint(on_read if population.training else None).encode())
            notes |= dict(images.notes)
            skipped |= {(source.name, place): why for place, why in images.skipped.items()}
        hasher.update(ascii([*population.training, *population.test]).encode())
        for each in (*population.training.values(), *population.test.values()):
            hasher.update(each.positions.tobytes() + b";")
        if self._model.configured:  # resizing as the model asks is no news
            notes.pop("resized", None)
        if len(trained := sources_of(population.training)) == 1:
            self.pool(trained.pop())  # now, so that forked workers share it
        return hasher.hexdigest(), [*overlap.notes(), *notes.items(), *damage_notes(skipped)]
