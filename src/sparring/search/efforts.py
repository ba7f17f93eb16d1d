"""How much each effort spends, round by round, and on whom."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from sparring.attacks.ascent import Schedule
from sparring.proofs.prover import Method


@dataclass(frozen=True)
class Round:
    """An ascent for each (image, aim) pair that is close enough to falling.

    A pair takes part if the margin that it still misses is at most `within` times the margin
    that it has gained. The rule looks at one image alone, and at ratios alone.
    """

    name: str
    schedule: Schedule
    # "best": the pair's best point. "rim": a random one. "mutant": the best, with a part redrawn.
    # "outside": the schedule is that of a `ShrinkingAscent`, and only its last point counts.
    start: Literal["image", "best", "rim", "mutant", "outside"]
    within: float = math.inf
    rivals: int = 0  # the most pairs for an image; 0 for one row that chases the nearest class
    scouting: bool = False  # credit every pair with the image's largest gain, as none has had a go
    rough: float = 0.0  # only for images at least this rough; see `Margins.roughness`
    restarts: int = 1
    repeats: int = 1
    norms: tuple[str, ...] = ("linf", "l2", "l1", "l0")
    coarse: bool = False  # it only sorts the pairs, so that rough scores will do

    @property
    def work(self) -> float:
        """A guess at its passes for an average image, by which progress is shown."""
        return self.schedule.steps * self.restarts * self.repeats * min(self.within, 1.0)


_Sorting = partial(Round, coarse=True)


@dataclass(frozen=True)
class Effort:
    rounds: tuple[Round, ...]
    queries: int = 0  # for an image whose gradients are doubtful
    graded_steps: int = 3  # against all of an image's aims at once, in a graded task
    counting_steps: tuple[int, ...] = (3,)  # or those of each climb, where the goal is a count
    ranked_rounds: tuple[Round, ...] = ()  # in place of `rounds`, after a ranked goal's climb
    minimal_steps: int = 0
    minimal_rivals: int = 0
    carlini_wagner: bool = False
    pose_grid: tuple[int, int] = (1, 1)  # angles, and offsets on each axis
    slowness: int = 1  # divides the images between two saves of the progress
    provisional: bool = False  # skips the self-checks, so an image that stands is still in doubt
    # The multiplications that each method of proof may spend on one image at one eps.
    proof_work: Mapping[Method, float] = field(default_factory=dict)


_FAR = Schedule(20, hold=2.5, softness=0.6, momentum=0, inertia=0.6)  # crosses plateaus
_INWARD = Schedule(20, reach=0.7, hold=2.5, softness=0.25, cooling=1, momentum=0, inertia=0.9)
_LONG_INWARD = replace(_INWARD, steps=50, reach=0.5)
# Finds the few large changes that pass a threshold, such as a steep tone curve's.
_FROM_AFAR = replace(_INWARD, steps=50, softness=0.8, widest=9)
_SHARP = Schedule(30, reach=1.0, hold=1.0, softness=0.3, cooling=2)
_FINE = Schedule(40, reach=0.6, hold=0.5, softness=0.12, cooling=2, momentum=0.5)
# Smoothing leads every start to the same corner of a cube, which may be just short of the best.
_EXACT = Schedule(40, hold=1.0, softness=1e-4, cooling=0)
# An L1 example is a few values at their walls: its optima are many, and found by chance.
_JUMPY = Schedule(40, reach=8.0, hold=0.4, softness=0, momentum=0)


def _only(rounds: tuple[Round, ...], *norms: str) -> list[Round]:
    return [replace(each, norms=tuple(n for n in each.norms if n in norms)) for each in rounds]


def _refining(within: float, rivals: int = 1) -> tuple[Round, ...]:
    """Partial restarts from coarse to fine, and then one long run that settles on the kinks.

    A short run ends below its peak by more than the best peaks differ.
    """
    coarse = Schedule(50, reach=1.0, hold=0.7, softness=0.25, cooling=2, momentum=0.5)
    fine = Schedule(50, reach=0.5, hold=0.5, softness=0.05, cooling=2, momentum=0.7)
    long = Schedule(200, reach=0.4, hold=0.4, softness=0.04, cooling=2, momentum=0.85)
    settling = Schedule(400, reach=0.05, hold=0.4, softness=0.005, cooling=2, momentum=0.9)
    return (
        Round("breeding", coarse, "mutant", within, rivals, restarts=8, repeats=4),
        Round("breeding", fine, "mutant", within, rivals, restarts=8, repeats=8),
        Round("breeding", long, "mutant", within / 2, 1, restarts=4, repeats=2),
        Round("polish", settling, "best", within / 2, 1),
    )


OPENING = (
    _Sorting("opening", Schedule(1, softness=0.05), "best"),
    _Sorting("opening", Schedule(5, softness=0.6), "best"),
)
# All that follows a climb on a count: a look at its point, and a push if that nearly sufficed.
AFTER_COUNTING = (
    _Sorting("opening", Schedule(0), "best"),
    Round("polish", Schedule(6, reach=0.4, softness=0.05), "best", within=0.03, rivals=1),
)
_AFTER_RANKING = (
    AFTER_COUNTING[0],
    _Sorting("opening", Schedule(5, reach=1.5, softness=0.3), "best"),
    Round("heats", Schedule(4, reach=0.7), "best", within=0.05, rivals=1),
)
_QUICK = (
    *OPENING,
    _Sorting("scouting", Schedule(1, softness=0.2), "image", within=2, rivals=4, scouting=True),
    Round("heats", Schedule(8), "rim", within=0.4, rivals=2),
)
_DENSE = (
    _Sorting("long shots", _FAR, "rim", within=1.5, rivals=3, rough=0.15, norms=("linf",)),
    _Sorting("long shots", _INWARD, "outside", within=6, rivals=3, rough=0.15, norms=("l2",)),
    Round("heats", Schedule(8), "rim", within=0.5, rivals=6),
    Round("finals", _LONG_INWARD, "outside", within=0.08, rivals=2, rough=0.25, norms=("l2",)),
    Round("finals", Schedule(30), "rim", within=0.28, rivals=2),
    Round("finals", _SHARP, "rim", within=0.08, rivals=2, restarts=2),
    Round("polish", replace(_FINE, steps=30), "best", within=0.07, rivals=2),
    Round("breeding", replace(_FINE, steps=30), "mutant", 0.008, rivals=2, restarts=6, repeats=2),
    Round("finals", _EXACT, "rim", within=0.007, rivals=2, restarts=8, norms=("linf",)),
    Round("finals", _FROM_AFAR, "outside", within=0.8, rivals=2, rough=0.6, norms=("l2",)),
)
# A sparse change has many optima, so a margin says less of what another start will find.
_SPARSE = (
    _Sorting("long shots", _FAR, "rim", within=6, rivals=3, rough=0.15),
    Round("heats", Schedule(8), "rim", within=0.6, rivals=9),
    Round("finals", Schedule(30), "rim", within=0.22, rivals=4),
    Round("finals", _SHARP, "rim", within=0.1, rivals=3, restarts=2),
    Round("polish", _FINE, "best", within=0.08, rivals=3),
    Round("breeding", _FINE, "mutant", within=0.02, rivals=2, restarts=4, repeats=3),
    Round("finals", _JUMPY, "rim", within=0.35, rivals=2, restarts=3, norms=("l1",)),
    Round("finals", _JUMPY, "rim", within=0.15, rivals=2, restarts=12, norms=("l1",)),
    Round("finals", _JUMPY, "rim", within=0.08, rivals=1, restarts=32, repeats=3, norms=("l1",)),
    Round("polish", replace(_JUMPY, reach=0.3), "best", within=0.07, rivals=2, norms=("l1",)),
)
_STANDARD = (
    *OPENING,
    _Sorting("scouting", Schedule(1, softness=0.2), "image", within=6, rivals=12, scouting=True),
    _Sorting("heats", Schedule(3, softness=0.5, cooling=2), "best", within=5, rivals=4),
    *_only(_DENSE, "linf", "l2"),
    *_only(_SPARSE, "l1", "l0"),
)
_FINER = Schedule(150, reach=0.15, hold=0.4, softness=0.01, cooling=2, momentum=0.85)
_FINEST = Schedule(800, reach=0.01, hold=0.4, softness=0.001, cooling=1, momentum=0.95)
_LAST_DIGITS = (
    Round("breeding", _FINER, "mutant", 0.003, 1, restarts=8, repeats=4),
    Round("polish", _FINEST, "best", 0.002, 1),
)
_THOROUGH = (
    *_STANDARD,
    _Sorting("long shots", _FAR, "rim", within=12, rivals=20, scouting=True),
    _Sorting(
        "long shots", replace(_FAR, steps=40), "rim", within=6, rivals=4, rough=0.1, restarts=3
    ),
    Round("finals", _LONG_INWARD, "outside", within=2, rivals=9, norms=("l2",)),
    Round("finals", Schedule(60), "rim", within=0.6, rivals=9, restarts=2),
    Round("finals", _SHARP, "rim", within=0.3, rivals=5, restarts=12),
    Round("polish", replace(_FINE, steps=100), "best", within=0.2, rivals=5),
    *_refining(0.1, rivals=3),
    *_refining(0.03, rivals=2),
    *_refining(0.015) * 2,
    *(*_refining(0.005), *_LAST_DIGITS) * 4,
)

EFFORTS = {
    "quick": Effort(
        _QUICK,
        1000,
        graded_steps=10,
        counting_steps=(8,),
        ranked_rounds=_AFTER_RANKING,
        minimal_steps=50,
        minimal_rivals=1,
        pose_grid=(7, 3),
        proof_work={"linear bounds": 2e9, "tuned bounds": 1e9},
    ),
    "standard": Effort(
        _STANDARD,
        5000,
        graded_steps=40,
        counting_steps=(32,),
        minimal_steps=100,
        minimal_rivals=3,
        pose_grid=(15, 5),
        proof_work={"linear bounds": 1e10, "tuned bounds": 1e10, "branching": 1e10},
    ),
    "thorough": Effort(
        _THOROUGH,
        20000,
        graded_steps=200,
        counting_steps=(32, 40, 120),
        minimal_steps=400,
        minimal_rivals=9,
        carlini_wagner=True,
        pose_grid=(31, 7),
        slowness=8,
        proof_work={"linear bounds": 2e11, "tuned bounds": 2e11, "branching": 2e11},
    ),
}

# Under a time limit every image gets this first, so that the answer so far covers them all.
GLANCE = Effort(OPENING, provisional=True)
