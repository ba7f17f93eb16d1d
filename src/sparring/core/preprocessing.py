"""What a model asks of the images that it is given."""

from dataclasses import dataclass
from typing import Literal

Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]


@dataclass(frozen=True)
class Preprocessing:
    """From a decoded image to the tensor in [0, 1] on which eps is measured.

    An image that is already `size` is left alone. Any other is resized and its centre cropped
    to `size`.
    """

    channels: int
    size: tuple[int, int]  # height, width
    # Before the crop. An int: the shorter side, keeping the aspect. A pair: exactly that
    # height and width. None: just large enough to cover `size`, keeping the aspect.
    resize: int | tuple[int, int] | None = None
    interpolation: Interpolation = "bilinear"
    # Where the margins are uneven, torchvision rounds the crop's start and transformers floors it.
    floors_crop: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return (self.channels, *self.size)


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
