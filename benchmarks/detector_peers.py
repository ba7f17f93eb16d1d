"""TOG (Chow et al., arXiv 2004.04320) and DAG (Xie et al., arXiv 1703.08603), written plainly.

A detector here is a function from images to its candidates: their boxes, their objectness (None if
it has none) and their classes' probabilities. Each attack is a loss to climb, made from the clean
candidates and the labels (N x objects x 6). The papers use the detector's own boxes; the labels
serve them better.
"""

import torch
import torch.nn.functional as F

from sparring.boxes.geometry import iou


def climb(detector, loss, x, free, eps, steps, length, *, sign=True, random_start=True):
    """Steps of `length` times eps. Only the pixels in the mask `free` change."""
    change = eps * (2 * torch.rand_like(x) - 1) * random_start
    for _ in range(steps):
        point = (x + change * free).clamp(0, 1).requires_grad_()
        (slope,) = torch.autograd.grad(loss(*detector(point)), point)
        peak = slope.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
        step = slope.sign() if sign else slope / peak
        change = (point.detach() - x + length * eps * step).clamp(-eps, eps)
    return (x + change * free).clamp(0, 1)


def vanishing(clean, y):
    return lambda boxes, objectness, classes: _log(1 - _either(objectness, classes)).sum()


def fabrication(clean, y):
    return lambda boxes, objectness, classes: _log(_either(objectness, classes)).sum()


def untargeted(clean, y, each=9):
    """The training loss, with the `each` candidates that suit an object best in charge of it."""
    return _training_loss(*_assigned(clean, y, each))


def mislabelling(clean, y, each=9):
    """Down the training loss, with each object as its next likeliest class."""
    positive, own = _assigned(clean, y, each)
    own[..., 4] = clean[2].scatter(2, own[..., 4:5].long(), -1).argmax(2)
    loss = _training_loss(positive, own)
    return lambda *candidates: -loss(*candidates)


def dag(clean, y, least=0.01, rival="random"):
    """The summed margin of the candidates near an object that still have its class.

    The paper's softmax has a class for the background. Here that is a score under `least`.
    """
    count = clean[2].shape[2]
    shift = torch.randint(1, count, (len(y), 1, 1), device=y.device)

    def loss(boxes, objectness, classes):
        scores = classes if objectness is None else classes * objectness
        odds = _log(scores) - _log(1 - scores)
        score, label = scores.detach().max(2, keepdim=True)
        near = (iou(boxes.detach()[:, :, None], y[:, None, :, :4]) > 0.1) & (
            label == y[:, None, :, 4]
        )
        if rival == "random":
            other = odds.gather(2, (label + shift) % count)
        else:  # the likeliest of the other classes, or the background
            other = odds.scatter(2, label, -1e4).amax(2, keepdim=True) * (rival == "likeliest")
        return ((other - odds.gather(2, label)) * (score > least) * near.any(2, keepdim=True)).sum()

    return loss


def _assigned(clean, y, each):
    """Which candidates are in charge of an object, and that object's label for each."""
    boxes, objectness, classes = clean
    fit = iou(boxes[:, :, None], y[:, None, :, :4]) * ((y[..., 4] >= 0) & (y[..., 5] == 0))[:, None]
    scores = classes if objectness is None else classes * objectness
    merit = scores.gather(2, y[:, None, :, 4].long().clamp_min(0).expand_as(fit)).sqrt() * fit**6
    best, which = (fit * (merit >= merit.topk(each, 1).values[:, -1:])).max(2)
    return best[..., None] > 0, y.clamp_min(0).gather(1, which[..., None].expand(-1, -1, 6))


def _training_loss(positive, own):
    def loss(boxes, objectness, classes):
        wanted = F.one_hot(own[..., 4].long(), classes.shape[2]).bool()
        total = ((1 - iou(boxes, own))[..., None] * positive).sum()
        if objectness is None:
            return total + _cross_entropy(classes, wanted & positive).sum()
        total = total + (_cross_entropy(classes, wanted) * positive).sum()
        return total + _cross_entropy(objectness, positive).sum()

    return loss


def _either(objectness, classes):
    return classes.amax(2) if objectness is None else objectness


def _cross_entropy(chances, wanted):
    return -_log(torch.where(wanted, chances, 1 - chances))


def _log(chances):
    return (chances + 1e-12).log()
