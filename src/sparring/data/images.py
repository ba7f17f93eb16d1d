"""A source as one model takes it: chosen, checked, fitted and labelled."""

import copy
import hashlib
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sparring.core.batch import Batch
from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError, Note
from sparring.core.masks import IGNORED
from sparring.core.model import Model
from sparring.core.preprocessing import AS_STORED, Classes, Preprocessing
from sparring.data.boxes.checks import PADDING, Boxes, cropped
from sparring.data.labels.to_classes import Match, match_labels
from sparring.data.pixels import PixelRange, Pixels, digest, in_range
from sparring.data.resizing import can_fit_channels, fit, is_left_alone, moved_mask, placement
from sparring.data.source import DamagedImageError, Source
from sparring.options.shared import Progress
from sparring.report.text import counted

_CHUNK_VALUES = 2**22
_RANGE_SAMPLE = 256  # images read before a wrong range is refused, so that the range seen is fair
_SIZE_SAMPLE = 256  # of arrays or a Dataset's items, which show their size only as they are read


class ForeignLabelsError(InputError):
    """The data's labels cannot be matched to the model's classes."""


class Images:
    """Batches for one model. Whatever can be refused without decoding is refused at once.

    `limit` takes a seeded sample, which a larger limit extends. Picture files are always fitted to
    `preprocessing`, and arrays only with `fit_arrays`. Images at the model's size skip its resize
    and crop only if the whole source is at that size.
    """

    def __init__(
        self,
        source: Source,
        preprocessing: Preprocessing,
        classes: Classes,
        *,
        limit: int | None = None,
        seed: int = 0,
        skip_damaged: bool = False,
        fit_arrays: bool = False,
    ) -> None:
        if limit is not None and limit < 1:
            raise InputError(f"--limit is {limit}. Ask for at least 1 image.")
        self.source = source
        self.preprocessing = preprocessing
        self.skipped: dict[int, str] = {}
        self.notes: list[Note] = []
        self._digests: dict[int, str] = {}  # of the images read so far
        self._shape = (preprocessing.channels, *preprocessing.size)
        self._skip_damaged = skip_damaged
        self._fits = fit_arrays or source.encoded
        self._sizes: Counter[tuple[int, int]] = Counter()  # of the chosen images

        self._match([], classes)  # a wrong label shows at once, and checking images takes a while
        self.indices = self._choose(limit, seed)
        self._fitting = self._settle_fitting()
        match = self._match(self.indices, classes)
        self.classes = source.identities or match.classes
        self._outputs = match.outputs
        # A Dataset's faulty boxes show only as its items are read.
        self.notes = [*source.notes, *self.notes, *match.notes]
        self.notes += source.masks.notes if source.masks else ()
        # The shape of one image's part of `Batch.y`.
        self.label_shape: tuple[int, ...] = ()
        if source.has_boxes:
            self.label_shape = max(source.most_boxes(self.indices), 1), len(PADDING)
        elif source.masks:
            self.label_shape = preprocessing.size
        elif source.label_array:
            self.label_shape = self._array(self.indices[0]).shape
            is_cut = self.other_proportions and self._fitting.method != "stretch"
            if len(self.label_shape) > 1 and is_cut:
                raise InputError(f"The labels of {source.name} are maps. Give --fit stretch.")
        if limit is not None and limit > len(self.indices):
            message = f"{limit:,} images were asked for, but the data has {len(self.indices):,}."
            self.notes.append(("limit-exceeds-data", message))

    @classmethod
    def for_model(cls, model: Model, source: Source, **choice: Any) -> "Images":
        """`choice` has any of `limit`, `seed` and `skip_damaged`."""
        fits = model.configured
        return cls(source, model.preprocessing, model.classes, fit_arrays=fits, **choice)

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def other_proportions(self) -> int:
        """How many of the images differ from the model's input in aspect, by more than rounding."""
        height, width = self.preprocessing.size
        return sum(
            count
            for (down, across), count in self._sizes.items()
            if abs(down * width - across * height) > max(down, across)
            or (self.preprocessing.resize == AS_STORED and down < height)  # and so padded too
        )

    def batch(self, indices: Sequence[int]) -> Batch:
        """The images at these positions of the source, less any that are damaged and skipped."""
        x = np.empty((len(indices), *self._shape), np.float32)
        kept: list[int] = []
        digests, labels, frames = [], [], []
        for position in map(int, indices):
            if not 0 <= position < len(self.source):
                raise IndexError(f"{self.source.name} has no image {position}")
            if position in self.skipped:
                continue
            try:
                pixels = in_range(self.source.read(position), self.source.name)
                height, width = size = pixels.shape[1], pixels.shape[2]
                self._check_shape(pixels, position)
                if self.source.labelled:  # now, as a Dataset may draw another on the next read
                    labels.append(self._fitted_label(position, size))
            except DamagedImageError as error:
                self._skip(position, error)
                continue
            fitted = fit(pixels, self._fitting)
            x[len(kept)] = fitted / np.float32(255) if fitted.dtype == np.uint8 else fitted
            kept.append(position)
            digests.append(digest(pixels))
            across, down, left, top = placement(size, self._fitting)
            frames.append([-left, -top, width * across - left, height * down - top, *size])
        y = None
        if self.source.labelled:
            is_float = self.source.label_kind not in ("classes", "masks")
            values = np.array(labels, np.float32 if is_float else np.int64)
            y = torch.from_numpy(values).view(len(kept), *self.label_shape)
        self._digests.update(zip(kept, digests, strict=True))
        names = tuple(self.source.image_name(position) for position in kept)
        images, framed = torch.from_numpy(x[: len(kept)]), torch.tensor(frames).float().view(-1, 6)
        return Batch(images, y, tuple(kept), names, tuple(digests), framed)

    def batches(self, chunks: Sequence[list[int]], *, ahead: bool) -> Generator[Batch, None, None]:
        """With `ahead`, a thread reads the next while the caller works on this one."""
        if not (ahead and self.source.encoded):  # a Dataset may draw, or keep to its thread
            yield from map(self.batch, chunks)
            return
        with ThreadPoolExecutor(1) as reader:
            started = (reader.submit(self.batch, chunk) for chunk in chunks)
            for this, _ in pairwise(chain(started, [None])):
                assert this is not None
                yield this.result()

    def every(
        self, *, of_source: bool = False, progress: Progress | None = None
    ) -> Iterator[Batch]:
        """All of them; or with `of_source`, those too that a limit or a split has left out."""
        positions = range(len(self.source)) if of_source else self.indices
        size, own = max(1, _CHUNK_VALUES // math.prod(self._shape)), copy.copy(self)
        own.skipped = dict(self.skipped)  # a report counts only those among its own images
        for start in range(0, len(positions), size):
            if progress:
                progress("Reading the gallery", start, len(positions))
            if len(batch := own.batch(positions[start : start + size])):
                yield batch

    def digests(self, positions: Sequence[int]) -> frozenset[str]:
        """Of the pixels, as in a `Batch`: the same for an image in any container."""
        with kept_random_state(0):  # a Dataset may draw
            for position in set(positions) - self._digests.keys() - self.skipped.keys():
                self.batch([position])
        return frozenset(self._digests[each] for each in positions if each in self._digests)

    def known(self, digests: frozenset[str], positions: Sequence[int]) -> set[int]:
        """Those of the positions whose image has one of these digests."""
        shared = digests and digests & self.digests(positions)
        return {each for each in positions if self._digests.get(each) in shared}

    def shows(self, position: int, label: int) -> bool:
        """Whether an image has an object of this class that is not marked to be ignored."""
        return bool((self._boxes(position)[:, 4:] == (label, 0)).all(1).any())

    def labels_present(self) -> set[int]:
        """The classes of the source's images, as far as they are known without reading more."""
        labels = self.source.labels(self.indices)
        codes = () if labels is None else labels.codes
        if len(codes) == len(self.source):
            codes = np.asarray(codes)[list(self.source.positions)]
        return {self._outputs[code] for code in np.unique(codes).tolist()}

    def to_stored(self, position: int) -> tuple[float, float, float, float]:
        """Scale and shift, each as x and y: stored pixels = the model's pixels * scale + shift."""
        across, down, left, top = placement(self.source.size(position), self._fitting)
        return 1 / across, 1 / down, left / across, top / down

    def mask_as_stored(self, mask: Pixels, position: int) -> Pixels:
        """From the model's pixels to the stored image's."""
        across, down, left, top = self.to_stored(position)
        return moved_mask(mask, self.source.size(position), (across, down, -left, -top))

    def fingerprint(self, on_read: Callable[[int, bytes], None] | None = None) -> str:
        """SHA-256, in hex, of the position, label or boxes, and stored bytes of each of `indices`.

        `on_read` is given each position and its bytes, which saves reading them again.
        """
        hasher = hashlib.sha256()
        for position in self.indices:
            try:
                content = self.source.stored_bytes(position)
            except DamagedImageError as error:
                self._skip(position, error)
                continue
            label: object = None
            if self.source.has_boxes:
                boxes = self._boxes(position)
                boxes[:, 5] = boxes[:, 5] > 0  # stored hashes do not tell the ignored kinds apart
                label = boxes.tobytes().hex()
            elif self.source.masks:
                label = digest(self._mask(position, None))
            elif self.source.label_array:
                label = hashlib.sha256(self._array(position).tobytes()).hexdigest()
            elif self.source.labelled:
                label = self._label(position)
            hasher.update(f"{position},{label},{len(content)},".encode())
            hasher.update(content)
            if on_read is not None:
                on_read(position, content)
        if self.source.identities:  # each is judged against all the rest
            for position in sorted(set(range(len(self.source))) - set(self.indices)):
                with suppress(DamagedImageError):
                    hasher.update(self.source.stored_bytes(position) + bytes(self._array(position)))
        return hasher.hexdigest()

    def _settle_fitting(self) -> Preprocessing:
        """One rule for every image, whichever of them a limit, a rank or a client takes."""
        own = self.preprocessing
        for_all = own.fitted_by(own.method)
        if own.fit is not None or is_left_alone(own.size, for_all):
            return own
        if any(size != own.size for size in chain(self._sizes, stored_sizes(self.source))):
            return for_all
        message = (
            f"Every image is {_by(own.size)}, as the model takes them, so they were taken as "
            "final, without the model's own resize and crop. To apply those, give --fit crop."
        )
        self.notes.append(("taken-as-final", message))
        return own

    def _match(self, positions: Sequence[int], classes: Classes) -> Match:
        labels = self.source.labels(positions)
        if labels is None or len(labels.codes) == 0:
            return Match({}, classes)
        try:
            return match_labels(labels, classes, self.source.name, self.source.numbering)
        except InputError as error:
            raise ForeignLabelsError(str(error)) from None

    def _label(self, position: int) -> int:
        return self._output(self.source.label_code(position), position)

    def _array(self, position: int) -> NDArray[np.float32]:
        """In the order of the model's outputs, where the data says what its columns are."""
        assert self.source.label_array is not None
        row, columns = self.source.label_array(position), self.source.labels(())
        first = self.label_shape if columns is None else columns.codes.shape
        if first and row.shape != first:
            raise InputError(
                f"The label of {self.source.describe(position)} has the shape {row.shape}, and the "
                f"first {first}. Pad them to one shape."
            )
        if columns is None:
            return row
        placed = np.full(len(self.classes), columns.absent, np.float32)
        placed[list(self._outputs.values())] = row[list(self._outputs)]
        return placed

    def _boxes(self, position: int) -> Boxes:
        boxes = self.source.boxes(position)
        boxes[:, 4] = [self._output(int(code), position) for code in boxes[:, 4]]
        return boxes

    def _fitted_label(self, position: int, size: tuple[int, int]) -> int | NDArray[Any]:
        """Of an image of this stored size, as the model sees it."""
        across, down, left, top = place = placement(size, self._fitting)
        if self.source.masks:
            return moved_mask(self._mask(position, size), self.preprocessing.size, place)
        if not self.source.has_boxes:
            return self._array(position) if self.source.label_array else self._label(position)
        boxes, padded = self._boxes(position), torch.tensor(PADDING).repeat(self.label_shape[0], 1)
        if len(boxes) > len(padded):
            raise InputError(
                f"There are now {len(boxes)} boxes on {self.source.describe(position)}, but room "
                f"was made for {len(padded)}. Let the Dataset's transforms add fewer."
            )
        padded[: len(boxes)] = torch.from_numpy(boxes * np.array([across, down] * 2 + [1, 1]))
        return cropped(padded[None], torch.tensor([[left, top]]), self.preprocessing.size)[
            0
        ].numpy()

    def _mask(self, position: int, size: tuple[int, int] | None) -> Pixels:
        """As uint8, at the stored size."""
        assert self.source.masks is not None
        codes = self.source.masks.read(position, size) + 1  # so that no class is 0
        classes = np.full(codes.max() + 1, IGNORED, np.uint8)
        for code in np.flatnonzero(np.bincount(codes.ravel())[1:]).tolist():
            classes[code + 1] = IGNORED if (output := self._output(code, position)) < 0 else output
        return classes.take(codes)

    def _output(self, code: int, position: int) -> int:
        if code not in self._outputs:  # a Dataset's item from outside `indices`
            self._outputs |= self._match([position], self.classes).outputs
        return self._outputs[code]

    def _choose(self, limit: int | None, seed: int) -> list[int]:
        """Check images in a seeded order until there are enough sound ones."""
        source = self.source
        order = np.array(source.positions)
        if limit is not None and limit < len(order):
            np.random.default_rng(seed % 2**64).shuffle(order)
        chosen: list[int] = []
        seen = PixelRange(source.name)
        for position in map(int, order):
            try:
                if source.encoded and chosen:
                    size = source.size(position)
                else:
                    pixels = source.read(position)
                    size = pixels.shape[1], pixels.shape[2]
                    self._check_shape(pixels, position)
                    if not source.encoded:
                        seen.add(pixels)
                    if not chosen and pixels.shape[1:] != self._shape[1:]:
                        self.notes.append(("resized", _resizing(pixels, self.preprocessing)))
                if source.masks:
                    source.masks.check(position)
            except DamagedImageError as error:
                self._skip(position, error)
                continue
            chosen.append(position)
            self._sizes[size] += 1
            if len(chosen) == limit:
                break
            if len(chosen) % _RANGE_SAMPLE == 0:
                seen.check()
        if not chosen:
            reason = next(iter(self.skipped.values()))
            raise InputError(f"No image of {source.name} can be read: {reason}. Check the files.")
        seen.check()
        if 0 < seen.brightest <= 1.001 / 255:
            message = "No pixel is brighter than 1/255. The images may have been scaled down twice."
            self.notes.append(("dark-images", message))
        return sorted(chosen)

    def _check_shape(self, pixels: Pixels, position: int) -> None:
        if pixels.shape == self._shape:
            return
        convertible = can_fit_channels(len(pixels), self._shape[0])
        if self._fits and convertible:
            return
        mend = "Only grey and RGB convert into each other: give arrays with the model's channels."
        if convertible:
            mend = (
                "Check that they belong together, or give the model's --size and --channels to "
                "have the images converted."
            )
        raise InputError(
            f"The model takes images of {_by(self._shape)} (channels x height x width), but "
            f"{self.source.describe(position)} is {_by(pixels.shape)}. {mend}"
        )

    def _skip(self, position: int, error: DamagedImageError) -> None:
        if not self._skip_damaged:
            raise InputError(
                f"Cannot use {self.source.describe(position)}: it {error}. "
                "Mend it, or leave such images out with --skip-damaged."
            ) from error
        name = self.source.image_name(position) or f"image {position}"
        self.skipped[position] = f"{name} {error}"


def stored_sizes(source: Source) -> Iterator[tuple[int, int]]:
    """Every picture's height and width, from its header; of other images, an even sample's."""
    step = 1 if source.encoded else max(1, len(source) // _SIZE_SAMPLE)
    for position in range(0, len(source), step):
        # A Dataset may draw random numbers.
        with suppress(DamagedImageError):
            with nullcontext() if source.encoded else kept_random_state(0):
                size = source.size(position)
            yield size


def damage_notes(skipped: Mapping[Any, str], outcome: str = "Left out") -> list[Note]:
    """`skipped` has the reason for each image, under a key that sorts."""
    if not skipped:
        return []
    count = counted(len(skipped), "damaged image")
    return [("skipped-images", f"{outcome}: {count}. {skipped[min(skipped)]}.")]


def _resizing(pixels: Pixels, preprocessing: Preprocessing) -> str:
    return (
        f"Images of other sizes were resized to {_by(preprocessing.size)} (the first from "
        f"{_by(pixels.shape[1:])}). Every figure is measured on the resized pixels. "
        "If the model can take another size, choose it with --size."
    )


def _by(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))
