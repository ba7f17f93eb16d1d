"""What a model asks of the images that it is given."""

from dataclasses import dataclass, replace
from typing import Literal

# Pillow's filters, and "linear": bilinear with no smoothing as it shrinks, as OpenCV's is.
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming", "linear"]
FitName = Literal["letterbox", "stretch", "crop"]
AS_STORED = 0  # as a letterbox's `resize`: an image that lies within it keeps its size
BACKGROUND = "__background__"  # as the name of class 0: labels that lack it count from 1


@dataclass(frozen=True)
class Preprocessing:
    """From a decoded image to the tensor in [0, 1] on which eps is measured.

    An image is resized and its centre cropped to `size`, or else letterboxed: resized to lie within
    `size`, and padded. Unless `fit` is stated, one that is already `size` is left alone.
    """

    channels: int
    size: tuple[int, int]  # height, width
    # Before the crop. An int: the shorter side, keeping the aspect. A pair: exactly that
    # height and width. None: just large enough to cover `size`, keeping the aspect.
    # A letterbox heeds only an int, and only as far as the image then lies within `size`.
    resize: int | tuple[int, int] | None = None
    interpolation: Interpolation = "bilinear"
    # Where the margins are uneven, torchvision rounds the crop's start and transformers floors it.
    floors_crop: bool = False
    fit: FitName | None = None  # where the user or the model has stated it
    # Whether the network takes each image at its own size. A letterbox's padding then lies below
    # and to the right, only to make a batch, and `Model` cuts it off again.
    cuts_padding: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self.channels, *self.size)

    @property
    def method(self) -> FitName:
        return self.fit or ("stretch" if self.resize == self.size else "crop")

    @property
    def padding(self) -> tuple[int, ...]:
        """A letterbox's colour: YOLO's grey or, where it is cut off, one that images lack."""
        return (117, 109, 123) if self.cuts_padding and self.channels == 3 else (114,)

    def fitted_by(self, fit: FitName) -> "Preprocessing":
        """With `fit` stated. Where that is its own way already, the margins or padding stay."""
        is_own = fit == self.method and self.resize != AS_STORED
        resize = self.resize if is_own else self.size if fit == "stretch" else None
        cuts = self.cuts_padding and is_own
        return replace(self, fit=fit, resize=resize, cuts_padding=cuts)


@dataclass(frozen=True)
class Classes:
    """A model's classes, in the order of its outputs."""

    names: tuple[str, ...]  # for display; the indices as text where the model has no names
    aliases: tuple[tuple[str, ...], ...] = ()  # for each class, synonyms and WordNet ids; or empty
    named: bool = True

    @classmethod
    def numbered(cls, count: int) -> "Classes":
        return cls(tuple(str(index) for index in range(count)), named=False)

    def __len__(self) -> int:
        return len(self.names)
