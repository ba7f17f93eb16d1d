"""Map-style Datasets: anything with a length whose items are images, with or without labels."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import Subset

from sparring.core.errors import InputError, first_line
from sparring.core.preprocessing import Classes
from sparring.data.boxes.checks import Boxes, Faults
from sparring.data.boxes.tensors import is_target, read_target
from sparring.data.image_files import as_viewed
from sparring.data.labels.columns import choose_labels, given_name
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import Labels, labels_from_array
from sparring.data.limits import MAX_BOXES
from sparring.data.masks.files import are_masks, label_keys, with_mask_arrays
from sparring.data.pixels import Pixels, as_array, channels_first
from sparring.data.source import DamagedImageError, Source

_IMAGE_KEYS = ("image", "img", "x", "pixel_values", "images", "input")
_LABEL_KEYS = ("label", "labels", "y", "target", "fine_label", "class")
_REREAD = 16  # items that are read again to tell whether their boxes are drawn at random


class DatasetSource(Source):
    """A label costs a whole item to read, so only those that are asked for are read, once."""

    def __init__(
        self, dataset: Any, name: str, labels: Labels | None, options: LabelOptions
    ) -> None:
        super().__init__(name, len(dataset), labels)
        self._dataset = dataset
        self._options = options
        self._label_key: str | None = None  # where items are dicts
        self._seen: dict[int, int | str | None] = {}  # each item's label
        self._drawn: dict[int, Boxes] = {}  # each item's boxes, as last read
        self._faults = Faults()
        self._has_masks = False
        self._last_array: dict[int, NDArray[Any]] = {}  # by position; copies of the source share it
        _ = self.shape  # reads the first sound item
        self._names = _class_names(dataset, self._label_key)
        position, label = next(iter(self._seen.items()))
        self.labelled = labels is not None or label is not None or self.has_boxes
        if self._has_masks:
            with_mask_arrays(self, self._array_of, options)
        elif self._last_array:
            self.labelled = True
            self.label_array = lambda at: np.atleast_1d(self._array_of(at)).astype(np.float32)
        if labels is None and isinstance(label, str):  # their order depends on all of them
            self._labels = self._read_text_labels(label)
        if self.stored_bytes(position) != self.stored_bytes(position):
            message = (
                "The Dataset gives other pixels each time that an item is read, so the run cannot "
                "be repeated. For an audit, take out its random transforms."
            )
            self.notes.append(("random-data", message))

    def read(self, position: int) -> Pixels:
        try:
            image, label = self._unpack(self._dataset[position])
            label = None if self._options.no_labels else label
            if isinstance(image, Image.Image):
                image = as_viewed(image)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # from the user's own code
            reason = f"raises {type(error).__name__} ({first_line(error)})"
            raise DamagedImageError(reason) from error
        if not isinstance(image, Tensor | np.ndarray | list):
            raise InputError(
                f"Item {position} of {self.name} has a {type(image).__name__} for its image. "
                "Return (image, label), with the image as a tensor, an array or a PIL image."
            )
        pixels = channels_first(as_array(image), self.name)
        if not self._seen and self._labels is None:
            self.has_boxes = is_target(label)
            is_array = isinstance(label, Tensor | np.ndarray | Image.Image)
            self._has_masks = is_array and are_masks(as_array(label).shape, self._options)
        is_numbers = not (label is None or self.has_boxes or isinstance(label, str | Mapping))
        if is_numbers and (self._has_masks or self._options.arrays):
            self._last_array.clear()
            self._last_array[position], label = as_array(label), None
        if self.has_boxes and self._boxes is None:
            self._keep_boxes(label, (pixels.shape[1], pixels.shape[2]), position)
        elif position not in self._seen:
            self._seen[position] = None if label is None else self._as_label(label, position)
        return pixels

    def labels(self, positions: Sequence[int]) -> Labels | None:
        if self._labels is not None or not self.labelled or self.label_array or self.masks:
            return super().labels(positions)
        readable = [position for position in positions if self._readable(position)]
        if self.has_boxes:
            codes = [int(code) for position in readable for code in self._drawn[position][:, 4]]
        else:
            codes = [self.label_code(position) for position in readable]
        names = self._names if max(codes, default=0) < len(self._names) else ()
        return labels_from_array(codes, self.name, names)

    def label_code(self, position: int) -> int:
        if self._labels is not None:
            return super().label_code(position)
        label = self._seen[position]
        if not isinstance(label, int):
            raise self._unlike_the_first(position)
        return label

    def boxes(self, position: int) -> Boxes:
        if self._boxes is not None:
            return super().boxes(position)
        if position not in self._drawn:
            self.read(position)
        return self._drawn[position].copy()

    def most_boxes(self, positions: Sequence[int]) -> int:
        if self._boxes is not None:
            return super().most_boxes(positions)
        most = max(len(self.boxes(position)) for position in positions)
        for position in positions[:_REREAD]:
            before = self._drawn[position]
            self.read(position)
            if not np.array_equal(before, self._drawn[position]):  # a later crop may keep more
                return min(4 * most + 16, MAX_BOXES)
        return most

    def own_classes(self) -> Classes | None:
        if self._names and self.labelled and self._labels is None and not self.label_array:
            return Classes(self._names)
        return super().own_classes()

    def _array_of(self, position: int) -> NDArray[Any]:
        """That of the image as last read, as a transform may move both at random."""
        if position not in self._last_array:
            self.read(position)
        if position not in self._last_array:
            raise self._unlike_the_first(position)
        return self._last_array[position]

    def _keep_boxes(self, target: object, size: tuple[int, int], position: int) -> None:
        faults = Faults() if position in self._seen else self._faults  # each is counted once
        self._drawn[position] = read_target(target, size, self.describe(position), faults)
        self._seen[position] = None
        self.notes = list((dict(self.notes) | dict(self._faults.notes())).items())

    def _readable(self, position: int) -> bool:
        try:
            if position not in self._seen:
                self.read(position)
        except DamagedImageError:  # reported when the image itself is asked for
            return False
        return True

    def _read_text_labels(self, first: str) -> Labels:
        texts = [self._seen[i] if self._readable(i) else first for i in range(len(self))]
        for position, text in enumerate(texts):
            if not isinstance(text, str):
                raise self._unlike_the_first(position)
        return labels_from_array(texts, self.name)

    def _unlike_the_first(self, position: int) -> InputError:
        return InputError(
            f"Item {position} of {self.name} has the label {self._seen[position]!r}, unlike the "
            "first item's in kind. Give every item an index, or every item a name."
        )

    def _read_column(self, key: str) -> list[object]:
        every = range(len(self))
        return [self._dataset[at].get(key) if self._readable(at) else None for at in every]

    def _unpack(self, item: object) -> tuple[object, object]:
        if isinstance(item, tuple | list):
            return item[0], item[1] if len(item) > 1 else None
        if not isinstance(item, Mapping):
            return item, None
        self.has_columns = True
        options, keys = self._options, [key for key in item if isinstance(key, str)]
        self.columns = self.columns or {key: partial(self._read_column, key) for key in keys}
        image = next((key for key in _IMAGE_KEYS if key in item), None)
        if options.image_column is not None:
            image = given_name(keys, options.image_column, "--image-column", self.name)
        if image is None:
            raise InputError(
                f"The items of {self.name} have the keys {list(item)}. Use 'image' and 'label', or "
                "name them with --image-column and --label-column."
            )
        if "boxes" in item and options.label_column is None:
            return item[image], item
        if self._label_key is None and self._labels is None:
            usual = label_keys(_LABEL_KEYS, options)
            self._label_key = choose_labels(keys, [image], options, self.name, usual)
        return item[image], item.get(self._label_key)

    def _as_label(self, label: object, position: int) -> int | str | None:
        if isinstance(label, str):
            return label
        if isinstance(label, Mapping) or (isinstance(label, list) and any(map(is_target, label))):
            raise InputError(
                f"Item {position} of {self.name} has annotations for its label. Give one class for "
                "each image, or a dict with 'boxes' and 'labels', as torchvision's "
                "wrap_dataset_for_transforms_v2 makes it."
            )
        value = as_array(label)
        if value.size == 1 and value.item() == -1:  # the usual mark of a withheld label
            return None
        return int(labels_from_array(value[None], f"item {position} of {self.name}").codes[0])


def _class_names(dataset: Any, label_key: str | None) -> tuple[str, ...]:
    """The names that a torchvision or Hugging Face Dataset gives to its integer labels."""
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    if getattr(dataset, "target_transform", None) is not None:  # which may renumber them
        return ()
    names = getattr(dataset, "wnids", None) or getattr(dataset, "classes", None)
    if isinstance(features := getattr(dataset, "features", None), Mapping):
        keys = (label_key, *_LABEL_KEYS)
        feature = next((features[key] for key in keys if key in features), None)
        names = getattr(feature, "names", None)
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        return tuple(names)
    return ()
