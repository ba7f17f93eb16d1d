"""Which images a quantised model's rounding may yet break, once they have held on its twin."""

import numpy as np
import torch

from sparring.attacks.oracle import Oracle
from sparring.core.rows import Mask
from sparring.search.aims import AimSearch
from sparring.search.diagnosis import Diagnosis

# How far rounding may carry a margin: in errors as large as any seen, and in the image's gain.
_ERRORS, _GAIN = 3, 0.1
_UNLIKE = 0.5  # of the largest margin: an error that rounding does not explain
_LOG_OF_0 = float(np.log(np.finfo(np.float32).tiny))  # as `Model` takes it


def within_rounding(search: AimSearch, diagnosis: Diagnosis) -> tuple[Mask, Mask]:
    """Of the standing images: those that are so near falling, and those unlike their twin."""
    near, unlike = np.zeros((2, len(search.finite)), bool)
    if not len(images := np.flatnonzero(search.standing)):
        return near, unlike
    own, points = search.originals.select(images), search.best_point[images]
    twin, judged = Oracle(diagnosis.copy, search.meter), diagnosis.judge.oracle.scores(points)
    clean = twin.scores(own.x)
    errors, sizes, leads = [], [], []
    for copied, real in ((clean, own.judged), (twin.scores(points), judged)):
        real = real.where((real - _LOG_OF_0).abs() > 1e-3, copied)  # a probability rounded to 0
        margins = torch.stack([own.goal.margins(each) for each in (copied, real)])
        errors.append((margins[0] - margins[1]).nan_to_num(0, 0, 0).abs().amax(1))
        sizes.append(margins.nan_to_num(0, 0, 0).abs().amax((0, 2)))
        leads.append(margins.amax((0, 2)))
    error, size, lead, cut, fooled = search.meter.read(
        *(torch.maximum(*each) for each in (errors, sizes, leads)),
        (own.goal.lead(clean) - own.goal.lead(own.scores)).abs(),
        own.goal.met_by(own.goal.answers(judged)),
    )
    search.offer("self-checks", images[fooled], points[np.flatnonzero(fooled)])
    near[images] = -lead <= _ERRORS * error + _GAIN * search.margins.gain(images)
    # Where scores saturate, the search went by those from before, so the next one starts afresh.
    afresh = images[(cut > error) & search.standing[images]]
    near[afresh], search.best_point[afresh] = True, search.originals.x[afresh]
    unlike[images] = error > _UNLIKE * size
    return near & ~unlike & search.standing, unlike & search.standing
