"""What the user says about where the data's labels are."""

from dataclasses import dataclass

from sparring.core.errors import InputError


@dataclass(frozen=True)
class LabelOptions:
    """A column is a name, or a position from 1. An .npz's arrays and a dict's keys are columns."""

    image_column: str | None = None
    label_column: str | None = None
    labels: str | None = None  # a file: an array, or a table of a folder's images
    no_labels: bool = False  # there are none, or any are to be ignored

    def __post_init__(self) -> None:
        for field in ("image_column", "label_column", "labels"):
            if (value := getattr(self, field)) is not None:  # Python callers give paths and numbers
                object.__setattr__(self, field, str(value))
        if self.no_labels and (self.label_column is not None or self.labels is not None):
            other = "--label-column" if self.labels is None else "--labels"
            raise InputError(f"--no-labels contradicts {other}. Leave one of them out.")
