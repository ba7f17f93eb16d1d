"""A detector on the held-out images: its average precision, and the scale of its sigmas."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparring.attacks.climb import Pace, climb_for
from sparring.attacks.driver import walk
from sparring.attacks.oracle import Oracle
from sparring.attacks.state import State
from sparring.attacks.stem import with_quick_stem
from sparring.core.borrowing import deterministic_cudnn
from sparring.core.model import Model, device_of
from sparring.core.modes import in_mode
from sparring.nets import Detector
from sparring.tasks.detection.decoding import NOTHING, Detections, decoded
from sparring.tasks.detection.goals import MIN_SCORE, BoxGoal
from sparring.tasks.detection.matching import NINETY, edge_errors, matched
from sparring.tasks.detection.precision import Precision, average_precision
from sparring.threats import Ball
from sparring.training.watching import Merit, ModelWatcher

_PACE = Pace(4, reach=1.0, softness=0.3)
_LEAST_FOR_ALARM = 0.2
_FEWEST_EDGES = 100  # to set the sigmas by


class DetectorWatcher(ModelWatcher):
    def finish(self) -> None:
        super().finish()
        self._calibrate(self.model)

    def _examine(self) -> tuple[Merit, dict[str, Any]]:
        clean = self._precision(self._shadow, None)
        attacked = self._precision(self._shadow, self.ball) if self.hardens else Precision()
        fields = {"clean": 0, "robust": None, "ap50": clean.ap50, "ap50_attacked": attacked.ap50}
        return Merit(True, attacked.ap or 0, clean.ap or 0), fields

    def _alarm(self, merit: Merit) -> str | None:
        best = self._merit.clean
        collapsed = best >= _LEAST_FOR_ALARM and merit.clean < best / 2
        return f"held-out AP fell from {best:.2f} to {merit.clean:.2f}" if collapsed else None

    def _precision(self, model: Model, ball: Ball | None) -> Precision:
        mine = [
            [truth[truth[:, 4] >= 0].tolist(), boxes.as_table().tolist()]
            for boxes, truth in self._answers(model, ball)
        ]
        pairs = [
            pair for text in self.feed.ranks.gather(json.dumps(mine)) for pair in json.loads(text)
        ]
        tables = (
            [np.array(pair[side], np.float32).reshape(-1, 6) for pair in pairs] for side in (0, 1)
        )
        return average_precision(*tables)

    def _calibrate(self, model: Model) -> None:
        """Scale every sigma so that the 90% intervals hold 90% of these edges.

        Sigmas are learnt on images that the network has partly memorised, and so come out small.
        """
        if not (isinstance(model.network, Detector) and model.dense and model.dense.variances):
            return
        with in_mode(model, False), deterministic_cudnn():
            mine = [
                error
                for boxes, truth in self._answers(model, None)
                for error in edge_errors(matched(boxes, truth, MIN_SCORE), truth).tolist()
            ]
        errors = [
            each for text in self.feed.ranks.gather(json.dumps(mine)) for each in json.loads(text)
        ]
        if len(errors) >= _FEWEST_EDGES and (reach := float(np.quantile(errors, 0.9))) > 0:
            model.network.calibration += 2 * math.log(reach / NINETY)

    def _answers(self, model: Model, ball: Ball | None) -> Iterator[tuple[Detections, Tensor]]:
        assert model.dense is not None
        oracle, ranks = Oracle(with_quick_stem(model)), self.feed.ranks
        mine = torch.tensor(ranks.share(self.held_out), dtype=torch.int64)
        for positions in (
            mine.split(max(1, self.feed.batch_size // ranks.size)) if len(mine) else ()
        ):
            x, truth = (each.to(device_of(model)) for each in self.feed.pool.take(positions))
            if ball is not None:
                rows = torch.arange(len(x), device=x.device)
                x = walk(
                    climb_for(ball, _PACE), oracle, State(rows, x, BoxGoal.against(truth), rows, x)
                )
            answers = decoded(oracle.scores(x), model.dense, model.preprocessing.size)
            for boxes, own in zip(answers, truth.cpu(), strict=True):
                yield NOTHING if boxes is None else boxes, own
