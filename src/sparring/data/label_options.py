"""What the user says about where the data's labels are."""

from dataclasses import dataclass


@dataclass(frozen=True)
class LabelOptions:
    """A column is a name, or a position from 1. The arrays of an .npz count as columns."""

    image_column: str | None = None
    label_column: str | None = None
    labels: str | None = None  # a file: an array, or a table of a folder's images
    no_labels: bool = False  # there are none, or any are to be ignored
