"""What the user says about where the data's labels are, and what they mean."""

from dataclasses import dataclass

from sparring.options.shared import DataOptions

# What a reader can supply, and the mend where a task takes another kind.
KINDS = {
    "classes": ("one class for each image", "Give the labels that it takes, or another --task."),
    "boxes": ("boxes", "Train `detector`."),
    "masks": ("masks", "Train `segmenter`."),
    "flags": ("several labels for each image", "Give --task multilabel."),
    "values": ("values for labels", "Give --task regress."),
    "identities": ("identities", "Give --task embed."),
    "arrays": ("arrays for labels", "Pass your own task."),
}
# The mend where a task takes these, and the data has only classes.
WANTED: dict[str | None, str] = {"boxes": "Give its boxes as Pascal VOC, COCO or YOLO."}
_ORDERS = {
    "sorted": "numbered in sorted order, as by torchvision's ImageFolder",
    "natural": "numbered in natural order, with 2 before 10",
}


@dataclass(frozen=True)
class Numbering:
    """How the model numbers the data's classes, where the user says so."""

    shift: int = 0
    order: str | None = None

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


class LabelOptions(DataOptions):
    """As the readers take them. An .npz's arrays and a dict's keys are columns too."""

    kind: str | None = None  # one of `KINDS`, or "any"; None for classes or boxes

    @property
    def arrays(self) -> bool:
        """Whether readers take numbers as they are, and not as classes."""
        return self.kind in ("flags", "values", "arrays")

    @property
    def numbering(self) -> Numbering:
        return Numbering(self.label_shift, self.class_order)
