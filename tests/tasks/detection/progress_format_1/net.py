import torch
import torch.nn.functional as F


class Quarters(torch.nn.Module):
    """Each quarter of a 640 x 640 image is a box, as sure as it is bright."""

    def forward(self, x):
        corner = 320 * x.new_tensor([[0, 0], [1, 0], [0, 1], [1, 1]])
        boxes = torch.cat([corner, corner + 320], 1).expand(len(x), -1, -1)
        return {"boxes": boxes, "logits": 20 * (F.avg_pool2d(x.mean(1), 320).view(-1, 4, 1) - 0.5)}
