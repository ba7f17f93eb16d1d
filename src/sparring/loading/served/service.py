"""A service as a module: a batch becomes overlapping requests, and their answers one output."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from sparring.core.errors import InputError, RunError, require_counts
from sparring.core.pictures import as_picture
from sparring.core.traffic import Traffic
from sparring.loading.served.retries import Rejected, Sender

# For one image: a class name; an array of scores, a mask or a class index; or a dict with
# "labels" and perhaps "scores", as lists for the top few, or as tensors beside "boxes".
Answer = Any


class Remote(nn.Module):
    """It returns what a module might: see `collated`."""

    eight_bit = True

    def __init__(self, in_flight: int = 4) -> None:
        super().__init__()
        self.sender, self.traffic, self.in_flight = Sender(), Traffic(), in_flight
        self.most_rows = 64  # in a request; it falls to what the service is found to take

    def rows(self, x: Tensor) -> int:
        """How many such images a request may hold."""
        return 1

    def request(self, x: Tensor) -> list[Answer]:
        """One try. Any error but Sparring's own may lead to another."""
        raise NotImplementedError

    def limit_rate(self, rate: float | None) -> None:
        self.sender.rate = rate and rate / int(os.environ.get("WORLD_SIZE", 1))

    def forward(self, x: Tensor) -> Any:
        x = x.detach().cpu()
        self.sender.stopped.clear()
        with ThreadPoolExecutor(self.in_flight) as pool:
            try:
                parts = x.split(min(self.rows(x), self.most_rows))
                jobs = [pool.submit(self._answers, part) for part in parts]
                for job in as_completed(jobs):
                    job.result()
            finally:
                self.sender.stopped.set()
        try:
            return collated([answer for job in jobs for answer in job.result()])
        except (ValueError, TypeError, LookupError):
            raise RunError("The service's answers are not all of one form.") from None

    def _answers(self, x: Tensor) -> list[Answer]:
        def counted() -> list[Answer]:
            with self.traffic.request(len(x)):
                return self.request(x)

        if len(x) <= self.most_rows:
            try:
                return self.sender.send(counted, divisible=len(x) > 1)
            except Rejected:
                if len(x) == 1:
                    raise
        half = min(self.most_rows, (len(x) + 1) // 2)
        answers = [answer for part in x.split(half) for answer in self._answers(part)]
        self.most_rows = min(self.most_rows, half)
        return answers

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self  # there is one service, with one rate


class Service(Remote):
    """A model that is reached through a function, which takes one PIL image and returns its answer.

    That is a class name or index, a `(class, confidence)` pair, a dict from classes to scores, all
    the scores, a mask, or a dict of `boxes`, `scores` and `labels`. It is called from `in_flight`
    threads at once, and called again if it raises.
    """

    def __init__(self, function: Callable[[Image.Image], Any], *, in_flight: int = 4) -> None:
        require_counts(in_flight=in_flight)
        if not callable(function):
            raise InputError(f"A Service takes a function, not a {type(function).__name__}.")
        super().__init__(in_flight)
        self.function = function

    def request(self, x: Tensor) -> list[Answer]:
        answer = self.function(picture_of(x[0]))
        if isinstance(answer, Mapping) and "boxes" in answer:
            own = (torch.as_tensor(answer[key]) for key in ("boxes", "scores", "labels"))
            return [detections(*(each.detach().cpu().double().numpy() for each in own))]
        is_pair = isinstance(answer, tuple) and len(answer) == 2
        if is_pair and np.asarray(answer[0]).dtype.kind != "f":
            answer = dict([answer])
        if isinstance(answer, Mapping) and answer:
            labels = sorted(answer, key=lambda label: -float(answer[label]))
            return [{"labels": labels, "scores": [float(answer[label]) for label in labels]}]
        array = np.asarray(answer)
        if array.dtype.kind not in "Ufiu" or not array.size:
            raise ValueError(f"the function returned a {type(answer).__name__}, which is no answer")
        return [plain_answer(array)]


def picture_of(image: Tensor) -> Image.Image:
    if len(image) not in (1, 3):
        raise InputError("This service takes grey or colour pictures. Give --channels 1 or 3.")
    return as_picture(image.clamp(0, 1))


def plain_answer(array: np.ndarray[Any, Any]) -> Answer:
    """Of one image, from a single array. A list of names or indices is a ranking."""
    if array.dtype.kind == "f" or (array.ndim > 1 and array.size > max(array.shape)):
        return array
    labels = array.ravel().tolist()
    indices = [label for label in labels if isinstance(label, int) and label >= 0]
    if len(set(indices)) < len(indices):  # such as one-hot flags, or votes
        raise ValueError("its whole numbers repeat, so they rank no classes; give scores as floats")
    return {"labels": labels} if len(labels) > 1 else labels[0]


def detections(boxes: Any, scores: Any, labels: Any, count: Any = None) -> Answer:
    """Of one image, from arrays, without the padding that makes every image's list equally long."""
    has_corners = boxes.size == 4 * scores.size and (boxes.ndim < 2 or boxes.shape[-1] == 4)
    if scores.size != labels.size or not (has_corners or boxes.size == scores.size == 0):
        raise ValueError("it does not give four corners, a score and a class for each box")
    if labels.dtype.kind == "U" or (labels != labels.round()).any():
        raise ValueError("boxes come with no class indices")
    if count is not None and count.item() not in range(scores.size + 1):
        raise ValueError("its count does not fit its boxes")
    table = np.column_stack([boxes.reshape(-1, 4), scores.ravel(), labels.ravel()])
    rows = torch.tensor(table[: None if count is None else int(count.item())]).float()
    kept = rows[~(rows[:, 4] <= 0) & (rows[:, 5] >= 0)]  # a NaN is no vanished object
    return {"boxes": kept[:, :4], "scores": kept[:, 4], "labels": kept[:, 5].long()}


def collated(answers: Sequence[Answer]) -> Any:
    """Names or boxes as a list; the top few as a dict of N x k; anything else as one tensor."""
    if len({type(answer) for answer in answers}) > 1:
        raise TypeError
    if isinstance(first := answers[0], dict) and "labels" not in first:  # a detector's candidates
        return {name: torch.stack([answer[name] for answer in answers]) for name in first}
    if isinstance(first, str) or (isinstance(first, dict) and "boxes" in first):
        return list(answers)
    if isinstance(first, dict):
        most = max(len(answer["labels"]) for answer in answers)
        filled = {k: [a[k] + a[k][-1:] * (most - len(a[k])) for a in answers] for k in first}
        return {k: v if isinstance(v[0][0], str) else torch.tensor(v) for k, v in filled.items()}
    stacked = np.stack(answers)
    return torch.from_numpy(stacked.astype(np.float32 if stacked.dtype.kind == "f" else np.int64))
