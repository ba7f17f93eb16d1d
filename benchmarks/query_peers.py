"""Published attacks by queries. Each gives the query at which every image fell, or infinity.

An image falls at the first query that is within eps and misclassified.
"""

import math
from contextlib import suppress

import torch
from torch import nn

from sparring.attacks import Square
from sparring.attacks.driver import AttackRun
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.core import randomness
from sparring.tasks.classification import ClassGoal


def rays(model, x, y, ball, queries):
    """Chen and Gu (arXiv 2006.12792), written anew. The images share the model's calls."""
    searches = [_ray_search(image, ball.eps) for image in x]
    asked = {image: next(search) for image, search in enumerate(searches)}
    fell = torch.full((len(x),), math.inf)
    for query in range(1, queries + 1):
        images = list(asked)
        fooled = model(torch.stack([asked[image][0] for image in images])).argmax(1) != y[images]
        for image, answer in zip(images, fooled.tolist(), strict=True):
            if asked.pop(image)[1] <= ball.eps and answer:
                fell[image] = query
            else:
                asked[image] = searches[image].send(answer)
        if not asked:
            break
    return fell


def _ray_search(x, eps, tolerance=1e-4):
    """Yields points with their radius, and is sent whether each fooled the model."""

    def at(signs, radius):
        return (x + radius * signs.view_as(x)).clamp(0, 1), radius

    best, radius, trial = torch.ones_like(x).flatten(), 1.0, None
    while True:
        for stage in range(math.ceil(math.log2(x.numel())) + 1):
            size = math.ceil(x.numel() / 2**stage)
            for start in range(0, x.numel(), size):
                first, trial = trial is None, best.clone()
                trial[start : start + size] *= 1 if first else -1
                if not (yield at(trial, radius)):
                    continue
                low, high = 0.0, radius
                while high - low > tolerance:
                    middle = (low + high) / 2
                    low, high = (low, middle) if (yield at(trial, middle)) else (middle, high)
                if high < radius:
                    best, radius = trial, high
                    if low < eps < high:  # or a near miss by its tolerance would count against it
                        yield at(best, eps)


class _Spent(Exception):
    pass


class _Watched(nn.Module):
    """For an attack that sends every image in each call. A repeated point is free."""

    def __init__(self, model, x, y, ball, queries):
        super().__init__()
        self.model, self.x, self.y, self.ball, self.queries = model, x, y, ball, queries
        self.last = x.clone()
        self.spent, self.fell = torch.zeros(len(x)), torch.full((len(x),), math.inf)
        self.calls, self.training = 0, False

    def forward(self, points):
        self.calls += 1
        wanted = self.fell.isinf() & (self.spent < self.queries)
        if not wanted.any() or self.calls > 1.2 * self.queries:
            raise _Spent
        new = (points != self.last).flatten(1).any(1)
        answers = self.model(points).argmax(1)  # in one shape of batch, or rounding would differ
        self.last, self.spent = points.clone(), self.spent + new.cpu()
        hit = wanted & ((answers != self.y) & self.ball.contains(self.x, points)).cpu()
        self.fell[hit] = self.spent[hit]
        return torch.zeros(len(points), 1000).to(points).scatter_(1, answers[:, None], 1)


def hop_skip_jump(model, x, y, ball, queries):
    """Foolbox's, from the nearest other image that has another class."""
    import foolbox

    torch.manual_seed(0)
    distances = torch.cdist(x.flatten(1), x.flatten(1)).masked_fill(y == y[:, None], math.inf)
    watched = _Watched(model, x, y, ball, queries)
    attack = foolbox.attacks.HopSkipJumpAttack(
        constraint=ball.norm, steps=queries, initial_gradient_eval_steps=30
    )
    with suppress(_Spent):
        wrapped = foolbox.PyTorchModel(watched, (0, 1), device=x.device)
        attack.run(wrapped, x, y, starting_points=x[distances.argmin(1)])
    return watched.fell


def square(model, x, y, ball, queries):
    """Sparring's `Square`: its paper's first area on photographs, and AutoAttack's elsewhere."""
    area = 0.05 if x.shape[3] > 100 else 0.8
    attack = Square(ball.eps, norm=ball.norm, steps=queries - 1, area=area)
    rows, oracle = torch.arange(len(x), device=x.device), Oracle(model)
    run = AttackRun.begin(attack, State(rows, x, ClassGoal(y), randomness.keys_of(x, 0), x), True)
    fell, best = torch.zeros(len(x)), None
    while best is None:
        fell[run.active.cpu()] += 1
        best = run.advance(attack, oracle)
    return fell.masked_fill(~best.success.cpu(), math.inf)
