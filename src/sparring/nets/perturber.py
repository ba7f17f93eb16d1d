"""A network that proposes perturbations (after Wang and Yu, arXiv 1905.09591)."""

import torch
from torch import Tensor, nn


class Perturber(nn.Module):
    """From an image, a random change and an uphill direction there, to a better direction."""

    def __init__(self, *, channels: int, width: int = 16) -> None:
        super().__init__()
        self.correction = nn.Sequential(
            nn.Conv2d(3 * channels, width, 4, stride=2, padding=2),
            nn.ReLU(),
            nn.Conv2d(width, 4 * channels, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, x: Tensor, start: Tensor, uphill: Tensor) -> Tensor:
        """All are N x C x H x W, with values of about 1 in size."""
        given = torch.cat([x, start, uphill], 1).contiguous(memory_format=torch.channels_last)
        correction: Tensor = self.correction(given)[..., : x.shape[2], : x.shape[3]]
        return uphill + correction
