import torch

from sparring.boxes import reference


def results(loss, rows, device="cpu", dtype=torch.float32):
    """With both branches, clamped log-variances, and NaN where the weight is 0."""
    drawn = torch.randn(5, rows, 4, generator=torch.Generator().manual_seed(rows))
    drawn[1, ::7] *= 40
    drawn[3].clamp_min_(0)
    drawn[:3, drawn[3] == 0] = torch.nan
    *given, weight, upstream = drawn.to(device, dtype)
    given = [each.clone().requires_grad_() for each in given]
    losses = loss(*given, weight, 0.6)
    return [each.detach().cpu() for each in (losses, *torch.autograd.grad(losses, given, upstream))]


def largest_error(loss, rows, device="cpu"):
    expected = results(reference.weighted_kl, rows, dtype=torch.float64)
    pairs = zip(results(loss, rows, device), expected, strict=True)
    return float(torch.stack([((a - b).abs() / (1 + b.abs())).max() for a, b in pairs]).max())
