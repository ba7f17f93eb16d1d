"""Variance voting beside a plain loop, and the fused KL loss beside plain tensors."""

import time

import numpy as np
import torch

from sparring.boxes import kl_loss, nms

CASES = ("nms, hard", "nms, gaussian", "kl_loss, 1,000 boxes", "kl_loss, 100,000 boxes")


def clustered(count, seed=0):
    """Boxes about 20 objects, as a detector gives them, with scores and log-variances."""
    draws = torch.Generator().manual_seed(seed)
    corner, side = (
        400 * torch.rand(20, 2, generator=draws),
        30 + 70 * torch.rand(20, 2, generator=draws),
    )
    boxes = torch.cat([corner, corner + side], 1)[torch.arange(count) % 20]
    boxes += 6 * torch.randn(count, 4, generator=draws)
    return boxes, torch.rand(count, generator=draws), torch.randn(count, 4, generator=draws)


def plain_nms(boxes, scores, log_variance, method, iou=0.5, softness=0.5, voting=0.02):
    """One kept box at a time, with NumPy over the rest. It returns indices, boxes and scores."""
    boxes, scores, precision = (
        t.double().numpy().copy() for t in (boxes, scores, (-log_variance).exp())
    )
    area, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), []
    left = np.flatnonzero(scores >= 0.001)
    while len(left):
        best, own = left[scores[left].argmax()], boxes[left]
        sides = np.minimum(own[:, 2:], boxes[best, 2:]) - np.maximum(own[:, :2], boxes[best, :2])
        shared = sides.clip(0).prod(1)
        overlap = shared / (area[left] + area[best] - shared)
        voters = overlap > 0.01
        weight = np.exp(-((1 - overlap[voters, None]) ** 2) / voting) * precision[left[voters]]
        kept.append((best, (weight * own[voters]).sum(0) / weight.sum(0), scores[best]))
        if method == "gaussian":
            scores[left] *= np.exp(-(overlap**2) / softness)
        else:
            scores[left] *= np.where(overlap > iou, (method == "linear") * (1 - overlap), 1)
        left = left[(left != best) & (scores[left] >= 0.001)]
    return [torch.tensor(np.array(each)) for each in zip(*kept, strict=True)]


def row(name):
    kind, _, detail = name.partition(", ")
    if kind == "nms":
        given = clustered(1000)
        ours, plain = (
            _least(lambda: nms(*given, method=detail)),
            _least(lambda: plain_nms(*given, detail)),
        )
    else:
        edges, alpha, target = torch.randn(3, int(detail.split()[0].replace(",", "")), 4)
        learned = edges.requires_grad_(), alpha.requires_grad_()
        ours, plain = (
            _least(lambda f=fused: torch.autograd.grad(kl_loss(*learned, target, fused=f), learned))
            for fused in (True, False)
        )
    return {
        "Work": name,
        "Less time": f"{plain / ours:.1f}x ({1e3 * ours:.2f} ms, {1e3 * plain:.2f} ms)",
    }


def _least(work):
    times = []
    for _ in range(30):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)
