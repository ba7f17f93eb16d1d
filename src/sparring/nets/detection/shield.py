"""A classifier behind a patch locator, after Segment and Complete (Liu et al., 2112.04532)."""

import torch
from torch import Tensor, nn

from sparring.core.dense import EDGES, LOG_VARIANCE, ODDS, fields_of, packed, reading_of
from sparring.core.model import Model
from sparring.core.pictures import resized

_MOST_BOXES = 8  # the likeliest, which are all hidden
_LEAK = 0.5  # the share of its gradient that a hidden pixel keeps


class Shielded(nn.Module):
    """Paints grey whatever the `locator` takes for a patch, and then asks the `classifier`.

    Both take images in [0, 1]. Each box above `min_score` grows by `sigmas` of each edge's own
    sigma. Hiding has no true gradient, so the backward pass is that of soft edges, a soft
    threshold and a thin paint: an attack then meets both networks, and no wall.
    """

    def __init__(
        self,
        classifier: nn.Module,
        locator: nn.Module,
        *,
        sigmas: float = 2.0,
        min_score: float = 0.3,
    ) -> None:
        super().__init__()
        self.classifier, self.locator = classifier, locator
        self.sigmas, self.min_score = sigmas, min_score

    def forward(self, x: Tensor) -> Tensor:
        """The classifier's scores for the images with their patches hidden."""
        scores: Tensor = self.classifier(self.hidden(x))
        return scores

    def hidden(self, x: Tensor) -> Tensor:
        """The images as the classifier gets them."""
        boxes, odds = self.located(x)
        # N x boxes x pixels along each axis: how far inside the box each lies.
        across, down = (
            torch.minimum(at - boxes[..., axis, None], boxes[..., axis + 2, None] - at)
            for axis, at in enumerate(
                torch.arange(n, device=x.device) + 0.5 for n in x.shape[:1:-1]
            )
        )
        cover = ((down > 0) & (odds > 0)[..., None]).float().mT @ (across > 0).float()
        result = x.masked_fill(cover[:, None] > 0, 0.5)
        if not (x.requires_grad and torch.is_grad_enabled()):
            return result
        soft = (down.sigmoid() * odds.sigmoid()[..., None]).mT @ across.sigmoid()
        stand_in = x + (1 - _LEAK) * soft[:, None].tanh() * (0.5 - x)
        return result.detach() + (stand_in - stand_in.detach())

    def located(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The likeliest boxes, widened, in `x`'s pixels; and their log-odds past the threshold."""
        seen, variances = x, False
        if isinstance(self.locator, Model):
            seen = resized(x, self.locator.preprocessing.shape)
            variances = bool(self.locator.dense and self.locator.dense.variances)
        dense = self.locator(seen)
        if (fields := fields_of(dense)) is not None:
            dense, variances = packed(fields), reading_of(fields).variances
        odds, cells = dense[..., ODDS].amax(2).topk(min(_MOST_BOXES, dense.shape[1]))
        best = dense.take_along_dim(cells[..., None], 1)
        margin = self.sigmas * variances * (best[..., LOG_VARIANCE] / 2).exp()
        boxes = best[..., EDGES] + margin * x.new_tensor([-1, -1, 1, 1])
        scale = x.new_tensor(x.shape[:1:-1] * 2) / x.new_tensor(seen.shape[:1:-1] * 2)
        return boxes * scale, odds - x.new_tensor(self.min_score).logit()
