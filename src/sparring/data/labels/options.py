"""What the user says about where the data's labels are, and what they mean."""

from dataclasses import dataclass
from numbers import Integral

from sparring.core.errors import InputError, require

_ORDERS = {
    "sorted": "numbered in sorted order, as by torchvision's ImageFolder",
    "natural": "numbered in natural order, with 2 before 10",
}


@dataclass(frozen=True)
class Numbering:
    """How the model numbers the data's classes, where the user says so."""

    shift: int = 0
    order: str | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.shift, Integral), "--label-shift", self.shift, "a whole number")
        require(self.order in (None, *_ORDERS), "--class-order", self.order, "sorted or natural")

    def described(self) -> str:
        shifted = f"shifted by {self.shift:+}" if self.shift else ""
        return " and ".join(filter(None, (_ORDERS.get(self.order or ""), shifted))) or "left alone"

    def mend(self, present: "Numbering") -> str:
        """What to change on the command line, to go from `present` to this."""
        flags = {"--label-shift": (self.shift, present.shift)}
        pairs = (flags | {"--class-order": (self.order, present.order)}).items()
        give = " ".join(f"{flag} {own}" for flag, (own, _) in pairs if own)
        drop = " and ".join(flag for flag, (own, now) in pairs if now and not own)
        return " ".join([f"Drop {drop}."] * bool(drop) + [f"Give {give}."] * bool(give))


AS_GIVEN = Numbering()


@dataclass(frozen=True)
class LabelOptions:
    """A column is a name, or a position from 1. An .npz's arrays and a dict's keys are columns."""

    image_column: str | None = None
    label_column: str | None = None
    labels: str | None = None  # a file: an array, or a table of a folder's images
    no_labels: bool = False  # there are none, or any are to be ignored
    label_shift: int = 0
    class_order: str | None = None
    arrays: bool = False  # whether to take each label as it is, and not as a class or as boxes

    def __post_init__(self) -> None:
        for field in ("image_column", "label_column", "labels"):
            if (value := getattr(self, field)) is not None:  # Python callers give paths and numbers
                object.__setattr__(self, field, str(value))
        if self.no_labels and (self.label_column is not None or self.labels is not None):
            other = "--label-column" if self.labels is None else "--labels"
            raise InputError(f"--no-labels contradicts {other}. Leave one of them out.")

    @property
    def numbering(self) -> Numbering:
        return Numbering(self.label_shift, self.class_order)
