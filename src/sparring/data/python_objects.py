"""Data that is given in Python: arrays, pairs of images and labels, dicts and Datasets."""

from collections.abc import Mapping, Sequence, Sized
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

from sparring.core.errors import InputError
from sparring.data.arrays.label_names import find_label_array
from sparring.data.boxes.tensors import are_targets, with_targets
from sparring.data.datasets import DatasetSource
from sparring.data.labels.columns import given_name
from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import labels_from
from sparring.data.masks.files import are_masks, with_mask_arrays
from sparring.data.pixels import as_array
from sparring.data.source import ArraySource, Source
from sparring.data.splits import SPLIT_NAMES, Split, open_split


def open_object(data: object, split: Split, options: LabelOptions, name: str | None) -> Source:
    """`name` is the factory's, if one made it."""
    labelled = not options.no_labels
    x: Any
    y: Any
    x, y = data if isinstance(data, tuple | list) and _is_pair(data) else (data, None)
    if are_targets(y):
        images = list(x) if isinstance(x, tuple) else x  # as torchvision's collate_fn gives them
        source = open_object((images, None), split, options, name)
        return with_targets(source, y) if labelled else source
    has_rows = (isinstance(y, list | tuple) or getattr(y, "ndim", 0) > 2) and len(y)
    if has_rows and are_masks(np.shape(y[0]), options):
        source = open_object((x, None), split, options.replaced(no_labels=True), name)
        return with_mask_arrays(source, y, options)
    is_array = isinstance(x, Tensor | np.ndarray) and x.dtype != object
    own_name = name or f"the given {'array' if is_array else type(x).__name__}"
    labels = labels_from(y, own_name, arrays=options.arrays) if labelled and y is not None else None
    if is_array:
        rows = as_array(x) if isinstance(x, Tensor) else x  # off its device in one read
        return ArraySource(own_name, tuple(x.shape), rows.__getitem__, labels)
    if isinstance(x, Mapping):  # such as Hugging Face's DatasetDict, or an open .npz
        if (options.image_column or "x") in x:
            return _open_dict(x, split, options, name)
        if parts := [(key, x[key]) for key in SPLIT_NAMES if key in x]:
            opener = partial(open_object, split=split, options=options, name=name)
            return open_split(parts, opener, split, labelled=labelled)
    elif isinstance(x, nn.Module) and not isinstance(x, Dataset):
        raise InputError(f"{name or 'The data'} is a network, not images. MODEL comes before DATA.")
    elif isinstance(x, DataLoader):
        raise InputError("A DataLoader has no fixed order. Give its Dataset: loader.dataset.")
    elif isinstance(x, IterableDataset):
        raise InputError("An IterableDataset has no fixed order. Give one with __getitem__.")
    elif isinstance(x, Sized) and hasattr(x, "__getitem__") and not isinstance(x, str | bytes):
        return DatasetSource(x, own_name, labels, options)
    raise InputError(
        f"{name or 'The data'} gives a {type(x).__name__}. "
        "Give (x, y), or a Dataset with __len__ and __getitem__."
    )


def _open_dict(
    arrays: Mapping[str, Any], split: Split, options: LabelOptions, name: str | None
) -> Source:
    x, keys = options.image_column or "x", [key for key in arrays if isinstance(key, str)]
    y: str | None = "y"
    if options.label_column is not None:
        y = given_name(keys, options.label_column, "--label-column", name or "The data")
    elif y not in arrays and not options.no_labels:
        count = len(arrays[x])
        y = find_label_array(x, count, keys, lambda key: np.shape(arrays[key]), name or "the data")
    source = open_object((arrays[x], arrays.get(y or "y")), split, options, name)
    source.has_columns = True
    source.columns = {key: partial(arrays.__getitem__, key) for key in keys if key != x}
    return source


def _is_pair(data: Sequence[object]) -> bool:
    """Whether this is (x, y), as opposed to two items of a Dataset."""
    if len(data) != 2:
        return False
    x, y = data
    if are_targets(y):
        return True
    if isinstance(data, tuple):
        return not isinstance(x, tuple)
    # A DataLoader's batch is a list.
    return isinstance(x, Tensor | np.ndarray) and getattr(y, "ndim", 1) < x.ndim
