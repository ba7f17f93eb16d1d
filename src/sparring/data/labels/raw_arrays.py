"""Labels that are any array for each image, as a task of the user's own takes them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sparring.core.errors import InputError, first_line
from sparring.data.labels.options import LabelOptions
from sparring.data.pixels import as_array
from sparring.data.source import Source


def with_label_arrays(source: Source, data: Any, options: LabelOptions) -> Source:
    """`source` has the images of `data`: `(x, y)`, an .npz with its labels, or a Dataset."""
    read: Callable[[int], object]
    key = options.label_column or "y"
    try:
        if isinstance(data, str | Path):
            with np.load(Path(data).expanduser()) as arrays:
                data = None, arrays[key]
        if isinstance(data, tuple):
            if len(data[1]) != len(source):
                raise ValueError(f"{len(data[1]):,} labels for {len(source):,} images")
            read = data[1].__getitem__
        elif isinstance(data, np.ndarray | Tensor):
            raise ValueError("it has only images")
        else:
            read = lambda position: dict(enumerate(data[position]))[1]  # noqa: E731
        shape = np.atleast_1d(as_array(read(0)).astype(np.float32)).shape
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"The labels of {source.name} cannot be read as arrays ({first_line(error)}). Give "
            f"(x, y), an .npz with x and {key}, or a Dataset of (image, label)."
        ) from error

    def label_array(position: int) -> NDArray[np.float32]:
        label = np.atleast_1d(as_array(read(position)).astype(np.float32))
        if label.shape != shape:
            raise InputError(
                f"The label of {source.describe(position)} has the shape {label.shape}, and the "
                f"first {shape}. Pad them to one shape."
            )
        return label

    source.labelled, source.no_labels, source.label_array = True, False, label_array
    return source
