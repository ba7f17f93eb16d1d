"""Triton kernels over the votes, which each one makes in registers and never stores.

A row is a position in an image, R = N P. With a gap the difference between a vote and its parent's
`centre`, there are three sums, and EM routing and its gradient need no others:

    moments     over a parent's children    of share * gap, and of share * gap^2
    quadratic   over a pose's entries       of gap * (slope + curve * gap)
    pull_back   to the poses and weights    of share * (slope + 2 * curve * gap)

The tuples `layer` and `sizes` are those of `gpu.Votes`.
Tiles are BLOCK children or rows x PARENTS x 16 entries. All arrays are float32 in C order:
`pose` N C 16, `weight` and `bias` K J 16, `shift` I 16, `share` R I J, and the parents' R J 16.
"""

from typing import TypeAlias

import triton
import triton.language as tl

Pointer: TypeAlias = tl.tensor
Tile: TypeAlias = tl.tensor


@triton.jit
def _poses(
    pose: Pointer, children: Pointer, row: Tile, i: Tile, real: Tile, sizes: tl.tuple
) -> Tile:
    """BLOCK x 1 x 1 pointers to the pose of child `i` of each row."""
    capsules, positions, slots = sizes[0], sizes[1], sizes[2]
    child = tl.load(children + row % positions * slots + i, mask=real, other=0)
    return pose + (row // positions * capsules + child) * 16


@triton.jit
def _votes(layer: tl.tuple, sizes: tl.tuple, row: Tile, i: Tile, j: Tile, real: Tile) -> Tile:
    pose, children, weight, bias, shift = layer
    weights, types = sizes[3], sizes[4]
    entry = tl.arange(0, 16)[None, None, :]
    poses = _poses(pose, children, row, i, real, sizes)
    matrix = (i % weights * types + j) * 16
    vote = tl.load(bias + matrix + entry, mask=j < types, other=0.0)
    vote += tl.load(shift + i * 16 + entry, mask=real, other=0.0)
    for k in tl.static_range(4):
        left = tl.load(poses + entry // 4 * 4 + k)
        vote += left * tl.load(weight + matrix + k * 4 + entry % 4, mask=j < types, other=0.0)
    return vote


@triton.jit
def moments(
    layer: tl.tuple,
    sizes: tl.tuple,
    centre: Pointer,
    share: Pointer,
    first: Pointer,
    second: Pointer,
    BLOCK: tl.constexpr,
    PARENTS: tl.constexpr,
) -> None:
    """The grid is rows x blocks of parents."""
    slots, types, row = sizes[2], sizes[4], tl.program_id(0).to(tl.int64)
    j = (tl.program_id(1) * PARENTS + tl.arange(0, PARENTS))[None, :, None]
    parent = (row * types + j) * 16 + tl.arange(0, 16)[None, None, :]
    middle = tl.load(centre + parent, mask=j < types, other=0.0)
    ones = tl.zeros((BLOCK, PARENTS, 16), tl.float32)
    twos = tl.zeros((BLOCK, PARENTS, 16), tl.float32)
    for start in range(0, slots, BLOCK):
        i = (start + tl.arange(0, BLOCK))[:, None, None]
        gap = _votes(layer, sizes, row, i, j, i < slots) - middle
        mask = (i < slots) & (j < types)
        part = tl.load(share + (row * slots + i) * types + j, mask=mask, other=0.0) * gap
        ones += part
        twos += part * gap
    tl.store(first + parent, tl.sum(ones, 0, keep_dims=True), mask=j < types)
    tl.store(second + parent, tl.sum(twos, 0, keep_dims=True), mask=j < types)


@triton.jit
def quadratic(
    layer: tl.tuple,
    sizes: tl.tuple,
    centre: Pointer,
    slope: Pointer,
    curve: Pointer,
    result: Pointer,
    BLOCK: tl.constexpr,
    PARENTS: tl.constexpr,
) -> None:
    """The grid is rows x blocks of parents. `result` is R I J."""
    slots, types, row = sizes[2], sizes[4], tl.program_id(0).to(tl.int64)
    j = (tl.program_id(1) * PARENTS + tl.arange(0, PARENTS))[None, :, None]
    parent = (row * types + j) * 16 + tl.arange(0, 16)[None, None, :]
    middle = tl.load(centre + parent, mask=j < types, other=0.0)
    linear = tl.load(slope + parent, mask=j < types, other=0.0)
    square = tl.load(curve + parent, mask=j < types, other=0.0)
    for start in range(0, slots, BLOCK):
        i = (start + tl.arange(0, BLOCK))[:, None, None]
        gap = _votes(layer, sizes, row, i, j, i < slots) - middle
        total = tl.sum(gap * (linear + square * gap), 2, keep_dims=True)
        tl.store(result + (row * slots + i) * types + j, total, mask=(i < slots) & (j < types))


@triton.jit
def pull_back(
    layer: tl.tuple,
    sizes: tl.tuple,
    centre: Pointer,
    share: Pointer,
    slope: Pointer,
    curve: Pointer,
    d_pose: Pointer,
    d_weight: Pointer,
    d_bias: Pointer,
    rows: int,
    BLOCK: tl.constexpr,
    PARENTS: tl.constexpr,
) -> None:
    """The grid is children x blocks of parents x chunks of rows, and the caller adds up the parts.

    `d_pose` is blocks x R I 16. `d_weight` and `d_bias` are chunks x I J 16.
    """
    slots, weights, types = sizes[2], sizes[3], sizes[4]
    i, block, chunk = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    j = (block * PARENTS + tl.arange(0, PARENTS))[None, :, None]
    entry, four = tl.arange(0, 16)[None, None, :], tl.arange(0, 4)
    matrix = layer[2] + (i % weights * types + j) * 16
    weight_sum = tl.zeros((PARENTS, 4, 4), tl.float32)
    bias_sum = tl.zeros((BLOCK, PARENTS, 16), tl.float32)
    for start in range(chunk * BLOCK, rows, tl.num_programs(2) * BLOCK):
        row = (start + tl.arange(0, BLOCK)).to(tl.int64)[:, None, None]
        real, parent = row < rows, (row * types + j) * 16 + entry
        mask, row = real & (j < types), tl.where(real, row, 0)
        gap = _votes(layer, sizes, row, i, j, i < slots) - tl.load(centre + parent, mask, 0.0)
        d_vote = tl.load(slope + parent, mask, 0.0) + 2 * tl.load(curve + parent, mask, 0.0) * gap
        d_vote *= tl.load(share + (row * slots + i) * types + j, mask, 0.0)
        bias_sum += d_vote

        poses = _poses(layer[0], layer[1], row, i, real, sizes)
        own = d_pose + ((block.to(tl.int64) * rows + row) * slots + i) * 16
        for k in tl.static_range(4):
            # A vote's entry [r, c] is the sum over k of pose[r, k] weight[k, c].
            right = tl.load(matrix + k * 4 + entry % 4, mask=j < types, other=0.0)
            column = tl.sum(tl.reshape(tl.sum(d_vote * right, 1), (BLOCK, 4, 4)), 2, keep_dims=True)
            tl.store(own + four[None, :, None] * 4 + k, column, mask=real)
            left = tl.load(poses + entry // 4 * 4 + k)
            line = tl.sum(tl.reshape(tl.sum(d_vote * left, 0), (PARENTS, 4, 4)), 1, keep_dims=True)
            weight_sum += tl.where(four[None, :, None] == k, line, 0.0)

    place = ((chunk.to(tl.int64) * slots + i) * types + j) * 16 + entry
    tl.store(d_weight + place, tl.reshape(weight_sum, (1, PARENTS, 16)), mask=j < types)
    tl.store(d_bias + place, tl.sum(bias_sum, 0, keep_dims=True), mask=j < types)
