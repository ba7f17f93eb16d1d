"""Knowing a model again by what it computes: its weights, and its outputs on a few images."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from pydantic import ValidationError
from torch import Tensor

from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.core import randomness
from sparring.core.batch import Batch
from sparring.core.borrowing import borrowed, full_precision, kept_random_state
from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.core.model import Model, device_of, dtype_of
from sparring.core.pictures import resized
from sparring.core.plans import changed_error
from sparring.data import Images
from sparring.options.shared import Aim
from sparring.report.folder import has_progress
from sparring.report.names import OUTPUTS, WRITTEN
from sparring.report.record import Record
from sparring.report.schema import Row
from sparring.report.written import stored
from sparring.tasks.goal import Goal
from sparring.tasks.task import Task

_FORMAT = 1
_IMAGES = 4  # of the run's own; half of them are tried with noise too
_VALUES = 64  # of an image's outputs, beyond which they are pooled
_DRAWS = 32  # of a random model
_RECHECKED = 256  # of a run's saved answers
_TIE = 0.01  # of the spread of the scores: a lead that another device may reverse


class Outputs(Record):
    sha256: str  # of the weights
    device: str  # its type
    values: list[float]  # for a random model, the mean of many draws
    error: float  # the largest standard error among those
    repeats: bool  # whether the global seed settles the draws

    def agree(self, other: "Outputs", precision: float) -> bool:
        if self.sha256 != other.sha256 or len(self.values) != len(other.values):
            return False
        values, same_device = torch.tensor(self.values), self.device == other.device
        share = max(1e-3 if same_device else 1e-2, 8 * precision)
        room = share * (values.max() - values.min()) + 8 * precision * values.abs().max()
        if not (same_device and self.repeats and other.repeats):
            room += 6 * math.hypot(self.error, other.error)
        return bool((values - torch.tensor(other.values)).abs().max() <= room)


@dataclass(frozen=True)
class Identity:
    """A run's models, each under the option that named it. For the first rank alone."""

    models: Mapping[str, Model]
    images: Images | None  # None where they are at the sites, and noise stands in

    def save(self, folder: Path) -> None:
        models = {role: self._outputs(model).model_dump() for role, model in self.models.items()}
        write_atomically(folder / OUTPUTS, json.dumps({"format": _FORMAT, "models": models}))

    def refuse_others(
        self, folder: Path, sha256: str | None, gives_saved_answers: Callable[[], bool]
    ) -> None:
        """Refuse to resume the run in `folder` with other models than its own.

        Where it kept no outputs, the first model's hash and the answers that it saved must do.
        """
        if (folder / OUTPUTS).exists():
            kept = _read(folder / OUTPUTS)
            for role, model in self.models.items():
                precision = torch.finfo(dtype_of(model.network)).eps
                if role not in kept or not kept[role].agree(self._outputs(model), precision):
                    raise changed_error(folder, [role])
            return
        model = self.models["model"]
        # A run with no list of its files hashed a module's code along with its weights.
        is_comparable = (folder / WRITTEN).exists() or os.path.isfile(model.name)  # noqa: PTH113
        if (is_comparable and sha256 not in (None, model.digest)) or not gives_saved_answers():
            raise changed_error(folder, ["model"])
        if has_progress(folder):
            self.save(folder)

    def gives_answers(self, role: str, saved: Mapping[int, int | None]) -> bool:
        """Whether a model predicts these classes, by position in the data, with no attack."""
        model = self.models[role]
        if model.task.chance() is None or self.images is None:
            return True
        answers = _possible_answers(model, self.images, spread(sorted(saved), _RECHECKED))
        return all(saved[index] in (None, *possible) for index, _, possible in answers)

    def gives_rows(self, saved: Sequence[Row], aim: Aim) -> bool:
        """Whether the model bears out what an audit's rows say of it with no attack."""
        model, rows = self.models["model"], {row.index: row for row in saved}
        task = model.task.aimed(aim)
        if task.chance() is not None or self.images is None or not rows:
            return self.gives_answers("model", {at: row.prediction for at, row in rows.items()})
        batch = self.images.batch(spread(sorted(rows), _RECHECKED // 8))
        with evaluating(model):
            outputs, goal = answered(model, task, batch)
        differing = sum(
            any(getattr(rows[index], name) != own[name] for name in own.keys() - {"label_name"})
            for index, own in zip(batch.index, task.clean_columns(outputs, goal), strict=True)
        )
        return 16 * differing <= len(batch)  # rounding may sway a few

    def _outputs(self, model: Model) -> Outputs:
        x = self._probes(model)

        def draws(count: int) -> Tensor:
            """count x values. Images go singly, so that no batch size bears on them."""
            model.probe_passes += count * len(x)
            with kept_random_state(0):
                scores = [model.judge(image[None].clone()) for _ in range(count) for image in x]
            pooled = [_pooled(each, model) for each in scores]
            return torch.cat(pooled).view(count, -1)

        with evaluating(model):
            drawn = draws(2)
            repeats = True
            if not torch.equal(*drawn):
                first, drawn = drawn, draws(_DRAWS)
                repeats = torch.equal(first, drawn[:2])
        return Outputs(
            sha256=model.digest,
            device=x.device.type,
            values=drawn.mean(0).tolist(),
            error=float(drawn.std(0).max()) / math.sqrt(len(drawn)),
            repeats=repeats,
        )

    def _probes(self, model: Model) -> Tensor:
        shape = model.preprocessing.shape
        x = noise = randomness.uniform(torch.arange(_IMAGES), shape)
        if self.images is not None:
            sound = [index for index in self.images.indices if index not in self.images.skipped]
            with kept_random_state(0):  # a Dataset may draw
                x = self.images.batch(spread(sound, _IMAGES)).x
            x = resized(x, model.preprocessing.shape) if len(x) else noise
        # An attack leaves the data's own pixel values, and so may a defence's effect.
        return torch.cat([x, x[::2].lerp(noise[: len(x) : 2], 0.1)]).to(device_of(model))


def most_passes(*, random: bool) -> int:
    """That saving a model's identity takes, or checking it."""
    return (_IMAGES + _IMAGES // 2) * (2 + _DRAWS * random)


def gets_right(model: Model, images: Images, positions: Sequence[int], clean: int) -> bool:
    """Whether the model gets `clean` of these images right with no attack."""
    if model.task.chance() is None or not images.source.labelled:
        return True
    answers = list(_possible_answers(model, images, positions))
    surely = sum(possible == {label} for _, label, possible in answers)
    return surely <= clean <= sum(label in possible for _, label, possible in answers)


def _possible_answers(
    model: Model, images: Images, positions: Sequence[int]
) -> Iterator[tuple[int, int | None, set[int]]]:
    """Each image's position and label, and the classes that rounding or chance may put first."""
    tie = max(_TIE, 8 * torch.finfo(dtype_of(model.network)).eps)
    for start in range(0, len(positions), 16):
        with kept_random_state(0), evaluating(model):
            if not len(batch := images.batch(positions[start : start + 16])):
                continue
            x = resized(batch.x, model.preprocessing.shape).to(device_of(model))
            draws = [model.judge(x.clone()) for _ in range(2)]
            draws += [model.judge(x.clone()) for _ in range(0 if torch.equal(*draws) else _DRAWS)]
        scores = torch.stack(draws).float().nan_to_num(0, 0, 0).cpu()  # draws x images x classes
        mean, room = scores.mean(0), 4 * scores.std(0).amax(1, keepdim=True)
        room += tie * (mean.max() - mean.min())
        near = mean >= mean.amax(1, keepdim=True) - room
        for at, index in enumerate(batch.index):
            label = None if batch.y is None else int(batch.y[at])
            yield index, label, set(near[at].nonzero()[:, 0].tolist())


def answered(
    model: Model, task: Task, batch: Batch, meter: Meter | None = None
) -> tuple[Tensor, Goal]:
    """The model's own outputs on a batch as it is, and the task's goal for them."""
    device = device_of(model)
    outputs = Oracle(model.judge, meter).scores(batch.x.to(device))
    return outputs, task.goal(None if batch.y is None else batch.y.to(device), outputs)


@contextmanager
def evaluating(model: Model) -> Iterator[None]:
    with borrowed(model), full_precision(), torch.no_grad():
        yield


def spread(items: Sequence[int], most: int) -> Sequence[int]:
    return items[:: max(1, math.ceil(len(items) / most))]


def _pooled(scores: Tensor, model: Model) -> Tensor:
    flat = scores.detach().float().cpu().nan_to_num(0, 0, 0).reshape(1, -1)
    if model.task.summaries():  # or large outputs, such as coordinates, would swamp the rest
        flat = flat.asinh()
    if flat.numel() > _VALUES:
        pools = F.adaptive_avg_pool1d(flat, _VALUES), F.adaptive_max_pool1d(flat, _VALUES)
        flat = torch.cat(pools)
    return flat.flatten()


def _read(path: Path) -> dict[str, Outputs]:
    content = stored(path)
    if content.get("format", 0) > _FORMAT:
        raise InputError(f"{path} was written by a newer Sparring. Upgrade to resume.")
    try:
        return {role: Outputs.model_validate(each) for role, each in content["models"].items()}
    except (KeyError, AttributeError, ValidationError) as error:
        raise InputError(f"{path} is damaged. Start again with --overwrite.") from error
