"""Images on their way to a model."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Batch:
    x: Tensor  # N x C x H x W, float32 in [0, 1]
    # N, int64 indices of the model's classes; None where the data has no labels. With boxes,
    # N x B x 6 float32: left, top, right, bottom in the pixels of x, class (-1 pads), ignored.
    y: Tensor | None
    index: tuple[int, ...]  # each image's position in its source
    names: tuple[str, ...]  # each image's file, relative to its source; "" where it has none
    digests: tuple[str, ...]  # of each image before resizing, so that runs can be paired
    # N x 6: each stored image's left, top, right and bottom in the pixels of x, which a crop leaves
    # outside; then its own height and width.
    frames: Tensor | None = None

    def __len__(self) -> int:
        return len(self.index)
