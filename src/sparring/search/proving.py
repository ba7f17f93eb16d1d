"""`--certify`: which images get which bounds, and the check that no proved image breaks."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from sparring.attacks.meter import OutOfTime
from sparring.core import randomness
from sparring.core.errors import RunError
from sparring.core.model import Model
from sparring.core.rows import Mask, Rows, on_device
from sparring.proofs.prover import INTERVAL_PASSES, Method, Prover
from sparring.proofs.tracing import Unsupported
from sparring.search.aims import AimSearch
from sparring.search.diagnosis import Diagnosis
from sparring.search.efforts import Effort
from sparring.search.problem import Originals
from sparring.search.stage_log import StageLog
from sparring.threats import Ball

SPOT_CHECKS = 1 / 16  # the share of images that are attacked in full, whatever is proved
# A method is tried where the bound so far is below 0 by at most this many times the clean lead.
_WITHIN: dict[Method, float] = {"linear bounds": math.inf, "tuned bounds": 4.0, "branching": 2.0}


def prover_for(model: Model, diagnosis: Diagnosis, stage_log: StageLog) -> Prover:
    """Raises `Unsupported`. A trace is one pass, and cannot show what the diagnosis's many have."""
    if diagnosis.judge.random:
        raise Unsupported("it draws random numbers")
    if model.quantised:
        raise Unsupported("it is quantised, and bounds on its float twin leave out the rounding")
    if "batch-dependent" in diagnosis.findings:
        raise Unsupported("its answers depend on the rest of the batch")
    return Prover(model, stage_log.meter.require_time)


class Proofs:
    """One batch's. It is taken through the balls from the largest down."""

    def __init__(
        self, prover: Prover, originals: Originals, effort: Effort, stage_log: StageLog
    ) -> None:
        self._prover, self._originals = prover, originals
        self._effort, self._stage_log = effort, stage_log
        with stage_log.stage("proofs"):
            scores = prover.scores(originals.x)
            stage_log.meter.count_forward(len(scores))
        self._goal = originals.goal.linear()
        self._rivals = originals.goal.margins(torch.zeros_like(scores)).isfinite()  # N x aims
        self._clean = -self._goal.margins(scores)
        self._needed = prover.needed(scores)
        self.faithful = prover.agrees(scores, originals.judged)  # the only images that get bounds
        self.cut_short = torch.zeros_like(self.faithful)
        self._spot_checked = (
            randomness.uniform(randomness.derive(originals.keys, "spot")) < SPOT_CHECKS
        )
        # The least lead over each aim. What holds in one ball holds in the smaller ones.
        self._leads = torch.full_like(self._clean, -math.inf).masked_fill(~self._rivals, math.inf)
        self._bounded = torch.zeros_like(self.faithful)  # by linear bounds, in the present ball
        stage_log.add("proofs", "tried", int(self.faithful.sum()))
        stage_log.add("finding", "trace-differs", int((~self.faithful).sum()))

    @property
    def proved(self) -> Tensor:
        return self._beaten.all(1)

    @property
    def _beaten(self) -> Tensor:
        return self._leads > self._needed[:, None]

    def begin(self, ball: Ball) -> None:
        """Intervals, which are cheap enough for all."""
        self._bounded.fill_(False)
        if not len(images := (self.faithful & ~self.proved).nonzero()[:, 0]):
            return
        if self._stage_log.meter.is_late:
            self.cut_short[images] = True
            return
        with self._stage_log.stage("proofs"):
            leads = self._prover.by_intervals(
                self._originals.x[images], self._goal.select(images), ball
            )
            self._stage_log.meter.count_forward(INTERVAL_PASSES * len(images))
        self._leads[images] = self._leads[images].maximum(leads)

    def relieve(self, search: AimSearch, images: Rows, *, tighten: bool) -> None:
        """Take what is proved out of the search of these images; after bounds, if `tighten`."""
        if tighten:
            standing = on_device(images[search.standing], self._leads)
            self._attempt(standing, search.ball, ("linear bounds",))
            self._bounded[standing] = True
        beaten = self._beaten[images] & ~self._spot_checked[images, None]
        search.drop_proved(*search.meter.read(beaten, -self._leads[images]))

    def finish(self, ball: Ball, standing: Mask, on_share: Callable[[float], None]) -> None:
        """The dear methods, for the `standing` images, which no attack has broken."""
        images = (on_device(standing, self._leads) & ~self.proved).nonzero()[:, 0]
        for done, image in enumerate(images.split(1) if len(images) else ()):
            on_share(done / len(images))
            if not self._bounded[image] or self._is_promising(int(image), "tuned bounds"):
                self._attempt(image, ball, tuple(_WITHIN))

    def check(self, ball: Ball, broken: Mask, outputs: Tensor) -> None:
        """`outputs` are the judge's, at the examples of the images that are `broken`."""
        reached = self._originals.goal.margins(outputs) > 0
        fell = on_device(broken, self._leads)
        if (fell & ((self._beaten & reached).any(1) | self.proved)).any():
            raise RunError(
                f"An attack at eps {ball.eps:g} did to an image what a proof had ruled out. "
                "That is a bug in Sparring, and no proof of this run can be trusted. Please report "
                "it with the model, and meanwhile audit without --certify."
            )

    def _is_promising(self, image: int, method: Method) -> bool:
        leads, left = self._leads[image], ~self._beaten[image]
        is_near = _WITHIN[method] == math.inf or bool(
            (-leads[left] <= _WITHIN[method] * self._clean[image, left]).all()
        )
        return bool(left.any()) and is_near and self._effort.proof_work.get(method, 0) > 0

    def _attempt(self, images: Tensor, ball: Ball, methods: tuple[Method, ...]) -> None:
        """An image's boxes are large, so only one image's are kept at a time."""
        prover, originals = self._prover, self._originals
        for image in images[self.faithful[images]].tolist():
            if not self._is_promising(image, methods[0]):
                continue
            if self._stage_log.meter.is_late:
                self.cut_short[image] = True
                continue
            goal, needed = self._goal.select(slice(image, image + 1)), float(self._needed[image])
            attempt = prover.attempt(originals.x[image], goal, ball, needed)
            rivals = self._rivals[image].nonzero()[:, 0]
            try:
                for method in methods:
                    if not self._is_promising(image, method):
                        break
                    work = self._effort.proof_work[method]
                    self._leads[image] = attempt.improved(method, self._leads[image], rivals, work)
            except OutOfTime:
                self.cut_short[image] = True
            with self._stage_log.stage("proofs"):
                self._stage_log.meter.count_forward(prover.passes_of(attempt))
