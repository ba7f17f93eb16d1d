"""SEA (Croce, Singh and Hein, ECCV 2024), and CosPGD (Agnihotri, Jung and Keuper, 2024) on its
authors' package. Each returns confusion matrices: images x true class x answer.
"""

import torch
import torch.nn.functional as F

from benchmarks.segmenters import CLASSES, VOID, resized

STAGES = ((2.0, 0.3), (1.5, 0.3), (1.0, 0.4))  # the radius in eps, and the share of the steps


def confusions(logits, y):
    cells = torch.where(y == VOID, CLASSES**2, y * CLASSES + logits.argmax(1)).flatten(1)
    counts = cells.new_zeros(len(y), CLASSES**2 + 1).scatter_add_(1, cells, torch.ones_like(cells))
    return counts[:, :-1].view(-1, CLASSES, CLASSES).cpu()


def pixel_accuracy(confusion):
    return float(confusion.trace() / confusion.sum())


def miou(confusion):
    union = confusion.sum(0) + confusion.sum(1) - confusion.diag()
    return float((confusion.diag() / union).nanmean())


def sea(network, x, y, eps, class_weights, steps=300):
    """3 x images x classes x classes, for its three losses, which run side by side as rows."""
    x, y = x.repeat(3, 1, 1, 1), y.repeat(3, 1, 1)
    counted, label = y != VOID, y.masked_fill(y == VOID, 0)

    def read(points):
        """The gradient of each row's own loss, its plain cross-entropy, and its right pixels."""
        logits = resized(network(points.requires_grad_()), y)
        entropy, right = F.cross_entropy(logits, label, reduction="none"), logits.argmax(1) == y
        masked, balanced, _ = (entropy * right).chunk(3)
        balanced = balanced * class_weights[label.chunk(3)[1]]
        # To a one-hot label, Jensen-Shannon's divergence depends on the label's probability alone.
        log_p = -entropy.chunk(3)[2]
        divergence = (log_p.exp() * log_p - (1 + log_p.exp()) * log_p.exp().log1p()) / 2
        total = (torch.cat([masked, balanced, divergence]) * counted).sum()
        (gradient,) = torch.autograd.grad(total, points)
        return gradient, (entropy.detach() * counted).sum((1, 2)), right.sum((1, 2))

    point = x + STAGES[0][0] * eps * (2 * torch.rand_like(x) - 1)
    for radius, share in STAGES:
        low, high = (x - radius * eps).clamp(0, 1), (x + radius * eps).clamp(0, 1)
        point = _apgd(read, point.clamp(low, high), low, high, radius * eps, round(share * steps))
    return confusions(resized(network(point), y), y).unflatten(0, (3, -1))


def _apgd(read, point, low, high, eps, steps):
    """The point with the fewest right pixels. Plain cross-entropy decides when steps halve."""

    def where(rows, new, old):
        return torch.where(rows.view(-1, *[1] * (old.ndim - 1)), new, old)

    gradient, value, fewest = read(point.detach())
    worst = previous = point
    best, checked = (point, gradient, value), value
    length, rises = torch.full_like(value, 2 * eps), torch.zeros_like(value)
    halved = torch.ones_like(value, dtype=torch.bool)
    span = due = max(int(0.22 * steps), 1)
    for step in range(1, steps + 1):
        moved = (point + length.view(-1, 1, 1, 1) * gradient.sign()).clamp(low, high)
        if step > 1:
            moved = (point + 0.75 * (moved - point) + 0.25 * (point - previous)).clamp(low, high)
        previous, point, before = point, moved, value
        gradient, value, right = read(point.detach())
        worst, fewest = where(right <= fewest, point, worst), fewest.minimum(right)
        rises, improved = rises + (value > before), value > best[2]
        best = [where(improved, *pair) for pair in zip((point, gradient, value), best, strict=True)]
        if step == due:
            halved = (rises <= 0.75 * span) | (~halved & (best[2] <= checked))
            length = where(halved, length / 2, length)
            point, gradient = where(halved, best[0], point), where(halved, best[1], gradient)
            span = max(span - max(int(0.03 * steps), 1), int(0.06 * steps), 1)
            due, checked, rises = due + span, best[2], torch.zeros_like(rises)
    return worst


def worst_for_accuracy(runs):
    """Each image's confusion matrix, from the run that left it the fewest right pixels."""
    return runs[runs.diagonal(0, 2, 3).sum(2).argmin(0), torch.arange(runs.shape[1])]


def worst_for_miou(runs):
    """One image's run is swapped at a time, for as long as the set's mIoU falls."""
    chosen, fell = min([worst_for_accuracy(runs), *runs], key=lambda own: miou(own.sum(0))), True
    chosen = chosen.clone()
    while fell:
        fell = False
        for image in range(len(chosen)):
            for own in runs[:, image]:
                if miou((total := chosen.sum(0)) - chosen[image] + own) < miou(total):
                    chosen[image], fell = own, True
    return chosen


def cospgd(network, x, y, eps, steps, lengths=(0.1, 0.25, 0.6)):
    """Step lengths x images x classes x classes, at each run's point with fewest right pixels."""
    from cospgd import functions

    x, y = x.repeat(len(lengths), 1, 1, 1), y.repeat(len(lengths), 1, 1)
    length = eps * x.new_tensor(lengths).repeat_interleave(len(x) // len(lengths)).view(-1, 1, 1, 1)
    point, label, seen = functions.init_linf(x, eps), y.masked_fill(y == VOID, 0), []
    for _ in range(steps):
        logits = resized(network(point.requires_grad_()), y)
        seen.append(confusions(logits, y))
        entropy = F.cross_entropy(logits, y, ignore_index=VOID, reduction="none")
        scaled = functions.cospgd_scale(logits, label, entropy, CLASSES, targeted=False)
        (gradient,) = torch.autograd.grad(scaled.sum(), point)
        point = functions.step_inf(point, eps, gradient, x, length, targeted=False)
    return worst_for_accuracy(torch.stack(seen)).unflatten(0, (len(lengths), -1))
