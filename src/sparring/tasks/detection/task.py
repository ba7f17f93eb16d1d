"""The task of finding objects. It is graded: how many are lost matters, and not only whether."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from sparring.boxes.geometry import area, clipped, iou
from sparring.core.dense import DIFFICULT, EDGES, LOG_VARIANCE, ODDS, Dense, fields_of, packed
from sparring.core.errors import InputError
from sparring.core.model import Model
from sparring.core.pictures import unfitted
from sparring.core.stats import Stats
from sparring.options.shared import Aim, BoxGoalName
from sparring.report.gallery import as_base64
from sparring.report.text import counted as in_numbers
from sparring.tasks.detection import record as schema
from sparring.tasks.detection.decoding import MOST_BOXES, NOTHING, Detections, decoded
from sparring.tasks.detection.goals import MIN_SCORE, BoxGoal, Scene, padded
from sparring.tasks.detection.matching import MATCH, NINETY, counted, edge_errors, matched
from sparring.tasks.detection.pictures import LONGEST_SIDE, drawn, in_words, marked
from sparring.tasks.detection.precision import (
    average_precision,
    precision_stats,
    precisions_by_class,
)
from sparring.tasks.goal import Goal
from sparring.tasks.task import BuiltIn, Columns, Summary, Trial

if TYPE_CHECKING:
    from sparring.data import Images

_EDGES = ("left", "top", "right", "bottom")
_FATES = ("vanished", "relabelled", "moved")
_PARTS = 10**6  # a sum of logarithms is kept as a whole number of these, to add up exactly
_FAINT = -12.0  # log-odds below which a runtime's sigmoid is mostly rounding, or exactly 0
_FEWEST_EDGES = 100  # to set the sigmas by


@dataclass(frozen=True)
class Detection(BuiltIn):
    names: Sequence[str]
    reading: Dense
    size: tuple[int, int]
    kind: BoxGoalName = "any"
    target: int | None = None
    min_score: float = MIN_SCORE
    only: int | None = None

    name, noun, labels = "detect", "detector", "boxes"
    returns, implied, scored = "boxes, as --head and --decode read them", True, False
    graded = True
    refused = (
        *("minimal", "rotate", "shift", "certify", "smooth", "tolerance", "threshold"),
        *("others", "loss", "confidence", "false_alarms", "locator", "resize"),
    )
    refused_recipes = ("trades", "certified", "noise")
    batch_size = 8
    often_padded = True
    augment = ("flip", "light", "zoom")

    @classmethod
    def fits(cls, trial: Trial) -> bool:
        return trial.dense is not None

    @classmethod
    def class_count(cls, trial: Trial) -> int:
        return trial.output.shape[-1] - ODDS.start

    @classmethod
    def of(cls, model: Model) -> Self:
        assert model.dense is not None
        min_score = model.dense.min_score or MIN_SCORE
        return cls(model.classes.names, model.dense, model.preprocessing.size, min_score=min_score)

    def read(self, returned: object, x: Tensor) -> Tensor:
        return packed(fields_of(returned) or {})

    def aimed(self, aim: Aim) -> Self:
        kind = aim.goal or ("any" if aim.target is None else "relabel")
        if kind == "vanish" and aim.target is not None:
            raise InputError(
                "--target is for the goals relabel and appear. Choose one, or drop it."
            )
        if kind == "relabel" and len(self.names) < 2:
            raise InputError(
                "The detector has one class, so nothing can be relabelled. Use --goal appear."
            )
        own, min_score = self.reading, aim.min_score or self.min_score
        least, limit = min(own.least_score, min_score), aim.max_boxes or own.limit
        reading = replace(own, least_score=least, limit=limit)
        if aim.nms_iou is not None:
            reading = replace(reading, nms_iou=aim.nms_iou, distinct=False)
        return replace(self, reading=reading, kind=kind, target=aim.target, min_score=min_score)

    def confined(self, label: int) -> Self:
        return replace(self, only=label)

    def goal(self, labels: Tensor | None, outputs: Tensor | None = None) -> BoxGoal:
        """Without labels, the detector's own confident boxes stand in."""
        shown = [] if outputs is None else self._shown(outputs)
        if labels is None:
            assert outputs is not None
            labels = padded([boxes.as_truth() for boxes in shown]).to(outputs.device)
        if self.only is not None:
            others, labels = counted(labels) & (labels[..., 4] != self.only), labels.clone()
            labels[..., 5].masked_fill_(others, DIFFICULT)
        found, candidate = counted(labels), torch.zeros_like(labels[..., 0], dtype=torch.int64)
        false_boxes = [labels[0, :0]] * len(labels)
        for row, boxes in enumerate(shown):
            matching = matched(boxes, labels[row].cpu(), self.min_score)
            found[row], false_boxes[row] = matching.found, matching.false_boxes
            candidate[row] = F.pad(boxes.candidates, (0, 1))[matching.box]
        return BoxGoal(
            labels,
            reading=self.reading,
            size=self.size,
            kind=self.kind,
            target=self.target,
            min_score=self.min_score,
            found=found,
            false_boxes=padded(false_boxes).to(labels.device),
            candidate=candidate,
            spread=candidate if outputs is None else _spread(outputs, candidate),
            covered=torch.zeros_like(found),
            scored=outputs is not None,
            ridden=self.only is not None,
        )

    def stats(self, outputs: Tensor, goal: Goal) -> list[Stats]:
        assert isinstance(goal, BoxGoal)
        # For each object that was found, the log-ratio of the sigmas of the candidate that did.
        changes = (_spread(outputs, goal.candidate) - goal.spread).nan_to_num(0, 0, 0) * goal.found
        pixels = [None] * len(outputs)
        if goal.frames is not None:
            pixels = (goal.frames[:, 4:].prod(1) / area(goal.frames)).tolist()
        return [
            precision_stats(each.truth, each.detections.as_table(), pixel).add(_counts(each, own))
            for each, own, pixel in zip(goal.scenes(outputs), changes.cpu(), pixels, strict=True)
        ]

    def metrics(self, stats: Stats) -> dict[str, float]:
        return average_precision(stats)

    def merit(self, stats: Stats) -> float:
        return average_precision(stats).get("ap", 0.0)

    def summaries(self) -> Sequence[Summary]:
        def presence(dense: Tensor) -> Tensor:
            odds = dense[..., ODDS]
            usual = odds[..., :1].logaddexp(odds.new_tensor(_FAINT)).mean(1)
            return torch.cat([odds.logsumexp(1), usual], 1)

        def placement(dense: Tensor) -> Tensor:  # the boxes may lack a gradient that scores have
            return F.pad(dense[..., EDGES].mean(1) @ dense.new_tensor([[1], [2], [3], [5]]), (0, 1))

        return presence, placement

    def named_answers(self, outputs: Tensor, goal: Goal) -> list[tuple[int, int]]:
        """An object is taken for the class of the surest candidate that fits it."""
        odds, classes = outputs[..., ODDS].max(2)
        fits = iou(goal.label[:, :, None, :4], outputs[:, None, :, EDGES]) >= MATCH
        best = torch.where(fits, odds[:, None], -math.inf).argmax(2)
        taken, real = classes.gather(1, best).masked_fill(~fits.any(2), -1), counted(goal.label)
        return list(zip(goal.label[real][:, 4].long().tolist(), taken[real].tolist(), strict=True))

    def mark_name(self, mark: int) -> str:
        return "objects" if mark else "no objects"

    def clean_columns(self, outputs: Tensor, goal: Goal) -> list[Columns]:
        assert isinstance(goal, BoxGoal)
        counts = torch.stack([counted(goal.label).sum(1), goal.found.sum(1)], 1).tolist()
        return [
            row | {"objects": objects, "found": found}
            for row, (objects, found) in zip(
                super().clean_columns(outputs, goal), counts, strict=True
            )
        ]

    def attacked_columns(self, outputs: Tensor, goal: Goal) -> list[Columns]:
        assert isinstance(goal, BoxGoal)
        return [{"lost": int(scene.harm.lost.sum())} for scene in goal.scenes(outputs)]

    def predicted_columns(self, outputs: Tensor, goal: Goal, labelled: bool) -> list[Columns]:
        """An image's own row only says whether it has any box."""
        rows: list[Columns] = []
        for boxes in decoded(outputs, self.reading, self.size):
            scores = [] if boxes is None else boxes.above(self.min_score).scores[:1].tolist()
            rows.append(
                {"prediction": None}
                if boxes is None
                else {"prediction": len(scores), "prediction_name": self.mark_name(len(scores))}
                | {"confidence": round(scores[0], 7) if scores else None}
            )
        return rows

    def predicted_units(self, output: Tensor, index: int, images: "Images") -> list[Columns]:
        rows = []
        columns = (each.tolist() for each in self._as_stored(output, index, images))
        for edges, sigmas, score, label, _ in zip(*columns, strict=True):
            row = {"label": label, "name": self.names[label], "score": round(score, 5)}
            for name, edge, sigma in zip(_EDGES, edges, sigmas, strict=True):
                row[name] = round(edge, 2)
                row[f"sigma_{name}"] = round(sigma, 3) if math.isfinite(sigma) else None
            rows.append(row)
        return rows

    def predicted_picture(
        self, output: Tensor, index: int, images: "Images", *, whole: bool
    ) -> Image.Image:
        stored = torch.tensor(images.source.read(index))
        x = stored / 255 if stored.dtype == torch.uint8 else stored
        longest = max(LONGEST_SIDE, *x.shape[1:]) if whole else LONGEST_SIDE
        return drawn(x, self._as_stored(output, index, images), self.names, longest)

    def picture(self, image: Tensor, output: Tensor, goal: Goal) -> str:
        assert isinstance(goal, BoxGoal)
        assert goal.frames is not None
        scene = goal.scenes(output[None])[0]
        return as_base64(marked(*unfitted(image, goal.frames[0]), scene, self.names))

    def as_shown(self, image: Tensor, goal: Goal) -> Tensor:
        assert goal.frames is not None
        return unfitted(image, goal.frames[0])[0]

    def captions(self, output: Tensor, goal: Goal) -> tuple[str, str]:
        assert isinstance(goal, BoxGoal)
        found = f"{in_numbers(int(goal.found.sum()), 'object')} found"
        return found, in_words(goal.scenes(output[None])[0].harm)

    def sections(
        self, clean: Stats, attacked: Sequence[Stats] | None, control: Sequence[Stats] = ()
    ) -> dict[str, Any]:
        # Against its own boxes it would score perfectly.
        scored = attacked is not None or not clean["unlabelled"]
        versions = [clean, *(attacked or ())]
        by_class = [precisions_by_class(each) for each in versions]
        objects = {int(label): count for label, count in clean.within("objects").items()}
        section = schema.Detection(
            goal=None if attacked is None else self.kind,
            min_score=self.min_score,
            nms_iou=None if self.reading.distinct else self.reading.nms_iou,
            max_boxes=self.reading.limit or MOST_BOXES,
            objects=sum(objects.values()),
            clean=self._scores(clean, None, scored),
            attacked=[self._scores(each, clean, scored) for each in attacked or ()],
            control=[self._scores(each, clean, scored) for each in control],
            classes=[
                schema.ObjectClass(
                    label=label,
                    name=self.names[label],
                    objects=count,
                    ap50=[float(each[label][0]) if scored else None for each in by_class],
                    ap=[float(each[label].mean()) if scored else None for each in by_class],
                )
                for label, count in sorted(objects.items())
            ],
            # Progress that was stored without sizes has none to add.
            sizes=_by_size(versions) if scored and clean["sized"] == clean["images"] else [],
        )
        return {"detection": section}

    def calibrate(
        self,
        network: nn.Module,
        held_out: Iterable[tuple[Tensor, Goal]],
        summed: Callable[[Stats], Stats],
    ) -> None:
        """Scale every sigma so that the 90% intervals hold 90% of these edges.

        Sigmas are learnt on images that the network has partly memorised, and so come out small.
        """
        if not (self.reading.variances and hasattr(network, "calibration")):
            return
        errors = Stats()
        for outputs, goal in held_out:
            for scene in cast(BoxGoal, goal).scenes(outputs):
                for error in edge_errors(scene.matching, scene.truth).tolist():
                    errors[repr(error)] += 1
        errors = summed(errors)
        every = np.repeat(list(map(float, errors)), list(errors.values()))
        if len(every) >= _FEWEST_EDGES and (reach := float(np.quantile(every, 0.9))) > 0:
            network.get_buffer("calibration").add_(2 * math.log(reach / NINETY))

    def _shown(self, outputs: Tensor) -> list[Detections]:
        answers = decoded(outputs, self.reading, self.size)
        return [(NOTHING if each is None else each).above(self.min_score) for each in answers]

    def _as_stored(self, output: Tensor, index: int, images: "Images") -> Detections:
        (boxes,) = self._shown(output[None])
        scale, shift = torch.tensor(images.to_stored(index)).view(2, 2).repeat(1, 2)
        edges = clipped(boxes.boxes * scale + shift, images.source.size(index))  # of padding
        return boxes._replace(boxes=edges, sigmas=boxes.sigmas * scale)

    def _scores(self, stats: Stats, clean: Stats | None, scored: bool) -> schema.BoxScores:
        """`clean` is None where `stats` are themselves those with no attack."""
        names = ["found", "false_boxes", *(_FATES if clean else ())]
        if self.reading.variances:
            names += ["covered"] * scored + ["sigma_rose"] * bool(clean)
        fields = dict.fromkeys(("ap", "ap50", "ap75", "ap90")) | {n: stats[n] for n in names}
        if clean and clean["found"] and self.reading.variances:
            fields["sigma_ratio"] = math.exp(min(stats["sigma_sum"] / _PARTS / clean["found"], 700))
        return schema.BoxScores.model_validate(fields | (self.metrics(stats) if scored else {}))


def _by_size(versions: Sequence[Stats]) -> list[schema.ObjectGroup]:
    groups = []
    for name in schema.SIZES:
        if objects := sum(versions[0].within(f"{name}/objects").values()):
            own = [average_precision(each.within(name)) for each in versions]
            ap50, ap = ([each.get(metric) for each in own] for metric in ("ap50", "ap"))
            groups.append(schema.ObjectGroup(name=name, objects=objects, ap50=ap50, ap=ap))
    return groups


def _spread(dense: Tensor, candidate: Tensor) -> Tensor:
    return (dense[..., LOG_VARIANCE].mean(2) / 2).gather(1, candidate)


def _counts(scene: Scene, changes: Tensor) -> dict[str, float]:
    matching = scene.matching
    counts = {
        "found": matching.found.sum(),
        "false_boxes": matching.false.sum(),
        "covered": (edge_errors(matching, scene.truth) <= NINETY).sum(),
        "sigma_rose": (changes > 0).sum(),
        "sigma_sum": _PARTS * changes.sum(),
        **{name: getattr(scene.harm, name).sum() for name in _FATES},
    }
    return {name: int(count) for name, count in counts.items()}
