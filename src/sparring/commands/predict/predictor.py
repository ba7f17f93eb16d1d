"""A model's answers with no attack: a row for each image, and whatever else its task gives."""

import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from operator import itemgetter
from pathlib import Path

from PIL import Image
from torch import Tensor

from sparring.attacks.meter import Meter
from sparring.commands.identity import answered
from sparring.commands.predict.record import Answer, Drawn
from sparring.core.batch import Batch
from sparring.core.files import write_atomically
from sparring.core.model import Model
from sparring.core.stats import Stats
from sparring.data import Images
from sparring.options.shared import Progress
from sparring.parallel.ranks import Ranks
from sparring.report.gallery import as_base64
from sparring.report.names import EXAMPLES, MASKS
from sparring.tasks.task import Columns, Task, measured

_SHOWN = 12  # images in the page
_CHUNK_VALUES = 2**22  # of the images decoded at once, unless --batch-size asks for more


@dataclass
class Predictions:
    rows: list[Answer] = field(default_factory=list)
    units: list[Columns] = field(default_factory=list)  # the things within the images
    gallery: list[Drawn] = field(default_factory=list)
    stats: Stats = field(default_factory=Stats)
    skipped: dict[int, str] = field(default_factory=dict)


@dataclass
class Predictor:
    """Use it within `borrowed(model)`."""

    model: Model
    task: Task
    meter: Meter
    images: Images
    shows: bool  # pictures in the page
    draws: bool  # one for each image, in `folder`
    folder: Path | None
    found: Predictions = field(default_factory=Predictions)

    def run(self, indices: Sequence[int], batch_size: int | None, progress: Progress) -> None:
        meter, before = self.meter, self.meter.forward
        if indices:
            meter.on_pass = lambda: progress("Predicting", meter.forward - before, len(indices))
        size = max(batch_size or 1, _CHUNK_VALUES // math.prod(self.model.preprocessing.shape))
        for start in range(0, len(indices), size):
            if len(batch := self.images.batch(indices[start : start + size])):
                self._add(batch)

    def gathered(self, ranks: Ranks) -> Predictions:
        """Every rank's, in the data's order."""

        def in_order(items: Iterable[Columns]) -> list[Columns]:
            return sorted(ranks.concatenated(items), key=itemgetter("index"))

        return Predictions(
            rows=[Answer(**row) for row in in_order(map(asdict, self.found.rows))],
            units=in_order(self.found.units),
            gallery=[Drawn(**each) for each in in_order(map(dict, self.found.gallery))],
            stats=ranks.summed(self.found.stats),
            skipped=dict(ranks.concatenated(self.images.skipped.items())),
        )

    def _add(self, batch: Batch) -> None:
        task = self.task
        outputs, goal = answered(self.model, task, batch, self.meter)
        goal = goal.framed(batch.frames)
        columns = task.predicted_columns(outputs, goal, batch.y is not None)
        for own in ({"unlabelled": batch.y is None}, *measured(task, outputs, goal)):
            self.found.stats.add(own)
        for index, image, output, row in zip(
            batch.index, batch.names, outputs, columns, strict=True
        ):
            self.found.rows.append(Answer(index=index, image=image, **row))
            units = task.predicted_units(output, index, self.images)
            self.found.units.extend({"index": index, "image": image} | unit for unit in units)
            self._draw(index, image, output)

    def _draw(self, index: int, image: str, output: Tensor) -> None:
        task, images = self.task, self.images
        is_shown = self.shows and index in images.indices[:_SHOWN]
        if is_shown and (picture := task.predicted_picture(output, index, images, whole=False)):
            shown = as_base64(picture.quantize())
            self.found.gallery.append(Drawn(index=index, image=image, picture=shown))
        if (folder := self.folder) is None:
            return
        stem = re.sub(r"[^\w-]+", "_", Path(image).stem)[:48]
        name = f"{index}-{stem}".rstrip("-")
        if mask := task.predicted_mask(output, index, images):
            _save(mask, folder / MASKS / f"{Path(image).stem if self._has_stems else name}.png")
        if self.draws and (picture := task.predicted_picture(output, index, images, whole=True)):
            _save(picture, folder / EXAMPLES / f"{name}.jpg")

    @cached_property
    def _has_stems(self) -> bool:
        """Whether each image's own name can be its mask's."""
        names = map(self.images.source.image_name, self.images.indices)
        stems = {Path(name).stem.casefold() for name in names}
        is_plain = re.compile(r"\w[\w .,()+-]{0,100}").fullmatch
        return len(stems) == len(self.images) and all(map(is_plain, stems))


def _save(picture: Image.Image, path: Path) -> None:
    file = io.BytesIO()
    picture.save(file, "PNG" if path.suffix == ".png" else "JPEG", quality=92)
    write_atomically(path, file.getvalue())
