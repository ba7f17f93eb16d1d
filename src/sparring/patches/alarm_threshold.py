"""Setting the alarm's threshold on clean test images, over all ranks."""

import math

import torch

from sparring.attacks.meter import Meter
from sparring.core import randomness
from sparring.core.model import device_of
from sparring.data import Images
from sparring.parallel.ranks import Ranks
from sparring.patches.alarm import Alarm, threshold_for
from sparring.patches.record import AlarmFacts
from sparring.patches.victims import Victim

_IMAGES, _CHUNK = 1000, 64


def set_alarm(
    victim: Victim, meter: Meter, images: Images, false_alarms: float, ranks: Ranks
) -> AlarmFacts:
    indices = torch.tensor(images.indices)
    most = max(_IMAGES, math.ceil(20 / false_alarms))
    mine = ranks.share(indices[randomness.derive(indices, "alarm").argsort()[:most]].tolist())
    unset = Alarm(victim.model, meter)
    errors: list[float] = []
    for start in range(0, len(mine), _CHUNK):
        batch = images.batch(mine[start : start + _CHUNK])
        x = batch.x.to(device_of(victim.model))
        if batch.y is not None:
            y = batch.y.to(x.device)
            x = x[victim.answers(x, victim.task.goal(y)) == y]
        errors += filter(math.isfinite, unset.measured(x).tolist())
    errors = ranks.concatenated(errors)
    threshold = threshold_for(errors, false_alarms)
    victim.alarm = Alarm(victim.model, meter, threshold)
    raised = sum(error > threshold for error in errors)
    return AlarmFacts(threshold=threshold, samples=len(errors), false_alarms=raised)
