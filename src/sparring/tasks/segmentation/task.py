"""The task of giving each pixel a class. It is graded: how many are lost matters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any, Self

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sparring.core.errors import InputError, require
from sparring.core.masks import IGNORED, answered, classes_second, enlarged
from sparring.core.model import Model
from sparring.core.outputs import as_scores, find_tensor
from sparring.core.stats import Stats
from sparring.options.shared import Aim
from sparring.report.gallery import as_base64
from sparring.report.text import percent
from sparring.tasks.goal import Goal
from sparring.tasks.presentation import informedness
from sparring.tasks.segmentation.confusion import PIXELS, confusion_in, hits_and_alarms, ious
from sparring.tasks.segmentation.goal import PixelGoal
from sparring.tasks.segmentation.pictures import as_palette_picture, for_page, laid_over
from sparring.tasks.task import BuiltIn, Summary, Trial

if TYPE_CHECKING:
    from sparring.data import Images

_TOLERANCE = 0.1
_BALANCE = 0.25  # 0 would weigh pixels alike, and 1 classes
_LEAST_REGION = 0.05  # of an image, for a class's pixels to say how the classes are numbered


class _Doubt(Goal):
    """Lower the probability of each pixel's class. A pixel that is lost already gains little."""

    def margins(self, outputs: Tensor) -> Tensor:
        return 0.5 - _cross_entropies(outputs, self.label).neg().exp().mean(1, keepdim=True)


@dataclass(frozen=True)
class Segmentation(BuiltIn):
    names: Sequence[str]
    size: tuple[int, int]
    probabilities: bool = False
    tolerance: float = _TOLERANCE
    ignored: Sequence[int] = ()  # classes that the masks mark pixels with no class by
    target: int | None = None
    appears: bool = False  # the target; or else it is to vanish

    name, noun, labels = "segment", "segmenter", "masks"
    returns = f"N x classes x H x W scores, for at most {IGNORED} classes"
    graded = True
    refused = (
        *("min_score", "threshold", "minimal", "rotate", "shift", "certify"),
        *("smooth", "others", "loss", "confidence", "false_alarms", "locator"),
    )
    refused_recipes = ("certified", "noise", "locator")
    batch_size, length, starts_warm = 8, 3, True
    fewest_classes = 2

    @property
    def augment(self) -> tuple[str, ...]:  # type: ignore[override]
        """A flip would turn a left lung into a right one."""
        has_sides = any(
            re.search(r"\b(left|right)\b", name.lower().replace("_", " ")) for name in self.names
        )
        return ("flip", "light", "zoom")[has_sides:]

    @classmethod
    def fits(cls, trial: Trial) -> bool:
        return not trial.dense and trial.output.ndim in (3, 4) and cls.class_count(trial) <= IGNORED

    @classmethod
    def is_shown(cls, trial: Trial) -> bool:
        return trial.output.ndim == 4 and (trial.has_classes or trial.softmax)

    @classmethod
    def class_count(cls, trial: Trial) -> int:
        return max(trial.output.shape[1], 2) if trial.output.ndim == 4 else 2

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(model.classes.names, model.preprocessing.size, model.probabilities)

    def read(self, returned: object, x: Tensor) -> Tensor:
        maps = find_tensor(returned)
        maps = maps.reshape(len(x), -1, *maps.shape[-2:]) if maps.ndim < 4 else maps
        return as_scores(classes_second(maps, x), probabilities=self.probabilities)

    def aimed(self, aim: Aim) -> Self:
        tolerance = aim.single("tolerance", _TOLERANCE)
        require(tolerance < 1, "--tolerance", tolerance, "a share below 1, such as 0.1")
        goal, target, ignored = aim.goal or "any", aim.target, aim.ignore_index or ()
        require(goal not in ("relabel", "move"), "--goal", goal, "any, vanish or appear here")
        if goal != "any" and target is None:
            raise InputError(f"Which class is to {goal}? Name it with --target.")
        require(target not in ignored, "--target", target, "a class that is not ignored")
        appears = target is not None and goal != "vanish"
        return replace(self, tolerance=tolerance, ignored=ignored, target=target, appears=appears)

    def goal(self, labels: Tensor | None, outputs: Tensor | None = None) -> PixelGoal:
        """Without labels, the segmenter's own answers stand in."""
        if labels is None:
            assert outputs is not None
            own = answered(outputs, self.size).long()
            labels = own.masked_fill(own == IGNORED, 0)  # no answer leaves no image out
            labels[torch.isin(own, own.new_tensor(self.ignored))] = IGNORED
        right = labels != IGNORED
        if outputs is not None:
            right &= answered(outputs, labels.shape[1:]) == labels
        return PixelGoal(
            labels, right=right, tolerance=self.tolerance, target=self.target, appears=self.appears
        )

    def stats(self, outputs: Tensor, goal: Goal) -> list[dict[str, float]]:
        return [
            {f"{PIXELS}{truth}/{answer}": count for truth, answer, count in cells}
            for cells in _confusions(outputs, goal)
        ]

    def metrics(self, stats: Stats) -> dict[str, float]:
        if not (confusion := confusion_in(stats)):
            return {}
        right = sum(count for (truth, answer), count in confusion.items() if truth == answer)
        return {
            "pixel_accuracy": right / sum(confusion.values()),
            "miou": fmean(ious(confusion, len(self.names), self.ignored).values()),
        }

    def merit(self, stats: Stats) -> float:
        return fmean(self.metrics(stats).values() or [0])

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Cross-entropy, with more weight on the classes that cover little of the image."""
        known, places = (labels != IGNORED).flatten(1).float(), labels.flatten(1)
        counts = known.new_zeros(len(labels), IGNORED + 1).scatter_add_(1, places, known)
        shares = counts / counts.sum(1, keepdim=True).clamp_min(1)
        weights = known * ((shares + 0.01) ** -_BALANCE).gather(1, places)
        return (weights * _cross_entropies(outputs, labels)).sum(1) / weights.sum(1).clamp_min(1)

    def training_goal(self, labels: Tensor) -> Goal:
        return _Doubt(labels)

    def summaries(self) -> Sequence[Summary]:
        return [lambda outputs: outputs.mean((2, 3))]

    def named_answers(self, outputs: Tensor, goal: Goal) -> list[tuple[int, int]]:
        """Each large region of one class is taken for what most of its pixels are."""
        least, pairs = _LEAST_REGION * goal.label[0].numel(), []
        for cells in _confusions(outputs, goal):
            commonest = {
                truth: answer
                for truth, answer, count in sorted(cells, key=lambda c: c[2])
                if count >= least
            }
            pairs += [(truth, answer) for truth, answer in commonest.items() if answer != IGNORED]
        return pairs

    def mark_name(self, mark: int) -> str:
        return "some pixels right" if mark else "no pixel right"

    def predicted_mask(self, output: Tensor, index: int, images: "Images") -> Image.Image:
        return as_palette_picture(self._as_stored(output, index, images))

    def predicted_picture(
        self, output: Tensor, index: int, images: "Images", *, whole: bool
    ) -> Image.Image:
        stored = torch.tensor(images.source.read(index))
        x = stored / 255 if stored.dtype == torch.uint8 else stored
        picture = laid_over(x, self._as_stored(output, index, images))
        return picture if whole else for_page(picture)

    def panels(self, clean: Tensor, attacked: Tensor, goal: Goal) -> dict[str, str]:
        before, after = (
            answered(each[None], goal.label.shape[1:])[0] for each in (clean, attacked)
        )
        masks = {"Truth": goal.label[0], "Answer": before, "Answer under attack": after}
        return {name: as_base64(for_page(as_palette_picture(mask))) for name, mask in masks.items()}

    def captions(self, output: Tensor, goal: Goal) -> tuple[str, str]:
        assert isinstance(goal, PixelGoal)
        (cells,) = _confusions(output[None], goal)
        total, right = sum(n for *_, n in cells), sum(n for own, other, n in cells if own == other)
        before = percent(int(goal.right.sum()), total)
        return f"{before} of its pixels are right", percent(right, total)

    def details(self, stats: Stats) -> dict[str, float]:
        confusion = confusion_in(stats)
        by_class = ious(confusion, len(self.names), self.ignored)
        figures = {f"iou/{label}": iou for label, iou in by_class.items()}
        figures |= {f"{PIXELS}{truth}/{answer}": n for (truth, answer), n in confusion.items()}
        return figures | informedness(hits_and_alarms(confusion))

    def facts(self) -> dict[str, Any]:
        aim = {"target": self.target, "goal": "appear" if self.appears else "vanish"}
        facts = {"classes": list(self.names), "tolerance": self.tolerance}
        return facts if self.target is None else facts | aim

    def _as_stored(self, output: Tensor, index: int, images: "Images") -> Tensor:
        mask = answered(output[None], self.size)[0].cpu().numpy()
        return torch.from_numpy(images.mask_as_stored(mask, index))


def _cross_entropies(outputs: Tensor, labels: Tensor) -> Tensor:
    """N x pixels; 0 for one that is ignored."""
    scores = enlarged(outputs, labels.shape[1:])
    return F.cross_entropy(scores, labels, ignore_index=IGNORED, reduction="none").flatten(1)


def _confusions(outputs: Tensor, goal: Goal) -> list[list[tuple[int, int, int]]]:
    """For each image, the pixels of each true class that get each answer."""
    masks, images = answered(outputs, goal.label.shape[1:]), []
    for truth, answer in zip(goal.label.cpu(), masks.cpu(), strict=True):
        counts = (256 * truth.long() + answer).flatten().bincount()[: 256 * IGNORED]
        cells = counts.nonzero()[:, 0]
        pairs = zip(cells.tolist(), counts[cells].tolist(), strict=True)
        images.append([(*divmod(cell, 256), count) for cell, count in pairs])
    return images
