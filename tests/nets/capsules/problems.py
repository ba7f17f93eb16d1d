"""Routing problems of any shape, and the gap between two ways of solving them."""

from dataclasses import replace

import torch

from sparring.nets.capsules import reference
from sparring.nets.capsules.problem import Learned, Wiring


def problem(
    *, images=2, grid=(5, 4), types=(2, 3), window=3, stride=1, iterations=2, extras=False, seed=0
):
    """`window=None` is a class layer. `extras` adds a bias and a shift to the votes."""
    generator = torch.Generator().manual_seed(seed)

    def drawn(*shape):
        return torch.randn(shape, generator=generator)

    places = torch.arange(grid[0] * grid[1] * types[0]).view(*grid, -1)
    if window is None:
        children, weights = places.view(1, -1), types[0]
    else:
        windows = places.unfold(0, window, stride).unfold(1, window, stride)
        children = windows.movedim(2, 4).flatten(2).flatten(0, 1)
        weights = children.shape[1]
    learned = Learned(
        pose=drawn(images, places.numel(), 4, 4) / 2,
        activation=drawn(images, places.numel()).sigmoid(),
        weight=drawn(weights, types[1], 4, 4) / 2,
        bias=drawn(weights, types[1], 4, 4) / 2 if extras else None,
        beta_v=drawn(types[1]),
        beta_a=300 * drawn(types[1]),
    )
    sharpness = tuple(0.01 * (1 - 0.95 ** (t + 1)) for t in range(iterations))
    shift = drawn(children.shape[1], 4, 4) / 2 if extras else None
    return learned, Wiring(children, shift, sharpness, 100 * types[1] / children.shape[1], 0.05)


def results(route, learned, wiring, *, dtype=torch.float32, device="cpu"):
    """The outputs, and every gradient of a fixed random mix of them."""
    learned = Learned._make(
        each if each is None else each.detach().to(device, dtype).requires_grad_()
        for each in learned
    )
    shift = None if wiring.shift is None else wiring.shift.to(device)
    wiring = replace(wiring, children=wiring.children.to(device), shift=shift)
    routed = route(learned, wiring)
    generator = torch.Generator().manual_seed(1)
    mix = [torch.randn(each.shape, generator=generator).to(each) for each in routed]
    gradients = torch.autograd.grad(routed, [each for each in learned if each is not None], mix)
    return [each.detach().cpu().double() for each in (*routed, *gradients)]


def largest_error(route, learned, wiring, device="cpu"):
    """Against the reference in float64, as a share of each result's length. NaN stays NaN."""
    found = results(route, learned, wiring, device=device)
    expected = results(reference.route, learned, wiring, dtype=torch.float64)
    pairs = zip(found, expected, strict=True)
    return float(torch.stack([(a - b).norm() / (b.norm() + 1e-6) for a, b in pairs]).max())
