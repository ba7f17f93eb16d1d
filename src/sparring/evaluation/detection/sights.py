"""What the user's own detector reports on an image, after NMS. Every verdict rests on this."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sparring.attacks.oracle import Meter, Oracle
from sparring.attacks.stem import with_quick_stem
from sparring.core.dense import EDGES, LOG_VARIANCE, ODDS, fields_of, packed
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.evaluation import repairs
from sparring.evaluation.survey import made_up_images, survey
from sparring.tasks.detection.decoding import NOTHING, Detections, decoded
from sparring.tasks.detection.goals import MIN_SCORE, BoxGoal
from sparring.tasks.detection.matching import Harm, Matching, harm, matched


@dataclass(frozen=True)
class Sight:
    """One image, on the CPU."""

    truth: Tensor  # objects x 6
    detections: Detections  # none where the output was not finite
    matching: Matching
    finite: bool
    spread: Tensor  # each candidate's mean log-sigma

    def harm_since(self, before: "Sight", target: int | None = None) -> Harm:
        return harm(before.matching, self.matching, self.truth, target)

    def sigma_changes_since(self, before: "Sight") -> Tensor:
        """For each object found before, the log-ratio of the sigmas of the candidate that did."""
        own = before.matching.shown.candidates[before.matching.box[before.matching.found]]
        return (self.spread[own] - before.spread[own]).nan_to_num(0, 0, 0)


class Eyes:
    """Tries a detector once, and then reads it. Use it within `borrowed(model)`."""

    def __init__(
        self, model: Model, meter: Meter, min_score: float | None, *, attacks: bool = True
    ) -> None:
        self.model, self.min_score = model, min_score or MIN_SCORE
        self.survey = survey(_as_classifier(model, _Presence), meter, attacks=attacks)
        if self.survey.judge.random:
            raise InputError(
                f"{model.name} gives different boxes for the same image, so no verdict would "
                "hold. Switch off what it draws at random."
            )
        tuned = self.survey.queries.model
        assert isinstance(tuned, Model)
        private = tuned.replaced(network=tuned.network.network, dense=model.dense)
        self.judge, self.queries = Oracle(model.judge, meter), Oracle(private, meter)
        names = [route.name for route in self.survey.routes]
        if names and _moves_its_boxes(placement := _as_classifier(model, _Placement), meter):
            # The boxes may lack a gradient that the scores have.
            of_boxes = survey(placement, meter)
            needed = {names[0], *(route.name for route in of_boxes.routes[:1])} - {"exact"}
            names = [*dict.fromkeys([*sorted(needed), *names])]
            if of_boxes.incomplete or not of_boxes.routes or len(needed) > 1:
                self.survey = replace(self.survey, incomplete=True)
        self.routes = [
            Oracle(with_quick_stem(repairs.REPAIRS[name](private)), meter) for name in names
        ]

    def goal(self, truth: Tensor, aim: str, target: int | None) -> BoxGoal:
        """What to climb, by the rules that `read` judges by."""
        assert self.model.dense is not None
        return BoxGoal.against(truth, aim, target, self.min_score, self.model.dense.exclusive)

    def look(self, x: Tensor, truth: Tensor | None) -> list[Sight]:
        return self.read(self.judge.scores(x), truth) if len(x) else []

    def read(self, dense: Tensor, truth: Tensor | None) -> list[Sight]:
        """Without `truth`, the detector's own confident boxes stand in."""
        assert self.model.dense is not None
        answers = decoded(dense, self.model.dense, self.model.preprocessing.size)
        spreads = (dense[..., LOG_VARIANCE].mean(2) / 2).cpu()
        sights = []
        for row, answer in enumerate(answers):
            boxes = NOTHING if answer is None else answer
            own = boxes.above(self.min_score).as_truth() if truth is None else truth[row].cpu()
            matching = matched(boxes, own, self.min_score)
            sights.append(Sight(own, boxes, matching, answer is not None, spreads[row]))
        return sights

    def against(self, sights: list[Sight], truth: Tensor) -> list[Sight]:
        """The same, matched with the same objects after these were padded."""
        return [
            replace(sight, truth=own, matching=matched(sight.detections, own, self.min_score))
            for sight, own in zip(sights, truth.cpu(), strict=True)
        ]


class _Presence(nn.Module):
    """A detector as a classifier of whole images, so that the same self-checks serve both."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        odds = packed(fields_of(self.network(x)) or {})[..., ODDS]
        return torch.cat([odds.logsumexp(1), odds[..., :1].mean(1)], 1)


class _Placement(_Presence):
    """The same for its boxes: one score that every edge sways, and a rival of 0."""

    def forward(self, x: Tensor) -> Tensor:
        edges = packed(fields_of(self.network(x)) or {})[..., EDGES]
        return F.pad(edges.mean(1) @ edges.new_tensor([[1], [2], [3], [5]]), (0, 1))


def _as_classifier(model: Model, view: type[_Presence]) -> Model:
    return model.replaced(network=view(model.network), dense=None)


def _moves_its_boxes(placement: Model, meter: Meter) -> bool:
    first, second = Oracle(placement, meter).scores(made_up_images(placement))
    return not torch.allclose(first, second, rtol=1e-6, equal_nan=True)
