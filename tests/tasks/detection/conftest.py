import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sparring


class Tiles(nn.Module):
    """A detector whose every answer is known: each 8 x 8 tile is a box, of its brightest channel.

    A class's log-odds are 20 x (the channel's mean over the tile - 0.5). The third channel moves
    the box to the right, by 40 pixels for each unit above 0.5.
    """

    def __init__(self, before=lambda x: x):
        super().__init__()
        self.before = before

    def forward(self, x):
        means = F.avg_pool2d(self.before(x), 8).flatten(2).mT
        down, across = (8.0 * torch.arange(side // 8) for side in x.shape[2:])
        corner = torch.cartesian_prod(down, across).flip(1)
        slide = 40 * (means[..., 2:] - 0.5) * torch.tensor([1, 0, 1, 0])
        return {
            "boxes": torch.cat([corner, corner + 8], 1) + slide,
            "logits": 20 * (means[..., :2] - 0.5),
            "log_variance": (-4 * means[..., :1]).expand(-1, -1, 4),
        }

    @staticmethod
    def scenes(brightness):
        """An image for each brightness, with one object of class 0 that has it."""
        x = torch.zeros(len(brightness), 3, 24, 32)
        x[:, 2], x[:, 0, 8:16, 8:16] = 0.5, torch.tensor(brightness)[:, None, None]
        target = {"boxes": torch.tensor([[8.0, 8, 16, 16]]), "labels": torch.tensor([0])}
        return x, [target] * len(x)


@pytest.fixture
def tiles():
    return Tiles


def draw_shapes(count, seed):
    """Red and green rectangles on noise, one in each half of an image; some images have none."""
    draws = torch.Generator().manual_seed(seed)
    x, targets = 0.3 + 0.2 * torch.rand(count, 3, 32, 64, generator=draws), []
    for number, image in enumerate(x):
        corner = torch.randint(1, 12, (2, 2), generator=draws) + torch.tensor([[0, 0], [32, 0]])
        boxes = torch.cat([corner, corner + torch.randint(10, 20, (2, 2), generator=draws)], 1)
        kept = slice(0 if number % 10 == 9 else 2)
        boxes, labels = boxes[kept], torch.randint(2, (2,), generator=draws)[kept]
        for (left, top, right, bottom), label in zip(boxes.tolist(), labels, strict=True):
            image[label, top:bottom, left:right] += 0.4
        targets.append({"boxes": boxes.float(), "labels": labels})
    return x, targets


@pytest.fixture(scope="session")
def shapes():
    return draw_shapes


@pytest.fixture(scope="session")
def training(tmp_path_factory):
    """The built-in detector's run on the shapes."""
    folder = tmp_path_factory.mktemp("detector")
    given = {"test_data": draw_shapes(40, 1), "steps": 120, "out": folder}
    return sparring.train("detector", draw_shapes(300, 0), recipe="natural", **given)
