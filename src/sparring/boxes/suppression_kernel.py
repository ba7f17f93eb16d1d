"""The loop of `nms`. It makes each overlap as it is needed, so memory grows only with the boxes."""

import math
from typing import Any

from sparring.core.kernels import compiled_for_cpu

Array = Any
Rule = tuple[int, float, float, float, float]  # method, iou, softness, voting, min_score

_HARD, _LINEAR = 0, 1
_NEIGHBOUR = 0.01  # the IoU above which a box votes


@compiled_for_cpu
def _overlap(boxes: Array, a: int, b: int) -> float:
    width = min(boxes[a, 2], boxes[b, 2]) - max(boxes[a, 0], boxes[b, 0])
    height = min(boxes[a, 3], boxes[b, 3]) - max(boxes[a, 1], boxes[b, 1])
    if min(width, height) <= 0:  # also where either has no area, or swapped corners
        return 0.0
    one = (boxes[a, 2] - boxes[a, 0]) * (boxes[a, 3] - boxes[a, 1])
    other = (boxes[b, 2] - boxes[b, 0]) * (boxes[b, 3] - boxes[b, 1])
    return float(width * height / (one + other - width * height))


@compiled_for_cpu
def _softened(score: float, overlap: float, rule: Rule) -> float:
    """NaN for a box that is dropped."""
    method, iou, softness, _, min_score = rule
    if method == _HARD:
        return math.nan if overlap > iou else score
    if method == _LINEAR:
        score *= 1 - overlap if overlap > iou else 1.0
    else:
        score *= math.exp(-(overlap**2) / softness)
    return score if score >= min_score else math.nan


@compiled_for_cpu
def suppress(
    given: tuple[Array, Array, Array],
    ends: Array,
    rule: Rule,
    limit: int,
    alive: Array,
    voted: Array,
    final: Array,
) -> None:
    """Fill `voted` and `final` for each kept box. Groups lie side by side, and stop at `ends`.

    `given` are the boxes, their scores, which are changed, and their precisions or none.
    """
    boxes, scores, precision = given
    for group in range(len(ends)):
        start, end = ends[group - 1] if group else 0, ends[group]
        following = start + scores[start:end].argmax() if end > start else 0
        for _ in range(min(limit, end - start)):
            if end == start:
                break
            best, highest = following, -math.inf  # the next is found on the way
            final[best], left = scores[best], start
            votes, total = len(precision) > 0, (1.0, 1.0, 1.0, 1.0)
            if votes:
                total = (
                    precision[best, 0],
                    precision[best, 1],
                    precision[best, 2],
                    precision[best, 3],
                )
            voted[best, :] = 0  # the weighted sum of the voters' distances from it
            for place in range(start, end):
                box = alive[place]
                if box == best:
                    continue
                overlap = _overlap(boxes, best, box)
                if votes and overlap > _NEIGHBOUR:
                    near, own = math.exp(-((1 - overlap) ** 2) / rule[3]), precision[box]
                    for edge in range(4):
                        voted[best, edge] += (
                            near * own[edge] * (boxes[box, edge] - boxes[best, edge])
                        )
                    total = (
                        total[0] + near * own[0],
                        total[1] + near * own[1],
                        total[2] + near * own[2],
                        total[3] + near * own[3],
                    )
                score = scores[box]
                if overlap:
                    scores[box] = score = _softened(score, overlap, rule)
                if score > highest:
                    following, highest = box, score
                if not math.isnan(score):
                    alive[left], left = box, left + 1
            for edge in range(4):
                voted[best, edge] = boxes[best, edge] + voted[best, edge] / total[edge]
            end = left
