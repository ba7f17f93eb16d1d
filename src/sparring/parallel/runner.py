"""A pipeline within one process: a thread for each stage, and a batch in each at once."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import torch

from sparring.core.errors import InputError, first_line
from sparring.core.nested import mapped

Values = dict[str, Any]


@dataclass(frozen=True)
class Stage:
    """`function(**inputs)` returns a dict of the `outputs`. Tensors reach it on its `device`."""

    function: Callable[..., Mapping[str, Any]]
    inputs: Sequence[str]
    outputs: Sequence[str]
    device: str | torch.device = "cpu"
    _: KW_ONLY
    name: str | None = None  # for messages

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"A stage's function is a {type(self.function).__name__}. Pass one.")
        for role in ("inputs", "outputs"):
            given = getattr(self, role)
            names = (given,) if isinstance(given, str) else tuple(given)
            if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
                raise InputError(f"A stage's {role} are {given!r}. Give distinct names.")
            object.__setattr__(self, role, names)


class Runner:
    """With S stages, the batch that is fed on call n comes out on call n + S - 1.

    Each stage's inputs must be the outputs of the one before, in any order, and other keys are
    dropped. Tensors are moved also within dicts, sequences and dataclasses. Stages follow the
    caller's `no_grad`, and those on the CPU share torch's threads, with at least one each.

    Use it in a `with` block, or `close` it. One thread at a time may call it.
    """

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = tuple(stages)
        if not (self.stages and all(isinstance(stage, Stage) for stage in self.stages)):
            raise InputError("A Runner takes a list of one or more Stages.")
        for number, (before, after) in enumerate(itertools.pairwise(self.stages)):
            if set(before.outputs) != set(after.inputs):
                raise InputError(
                    f"The outputs of {self._title(number)} are {list(before.outputs)}, but the "
                    f"inputs of {self._title(number + 1)} are {list(after.inputs)}. "
                    "Name them alike."
                )
        self._devices = [usable_device(stage.device) for stage in self.stages]
        self._waiting: list[Values | None] = [None] * (len(self.stages) - 1)  # between the stages
        self._threads = [ThreadPoolExecutor(1, self._title(n)) for n in range(len(self.stages))]
        self._share_the_cores()

    def run(self, batch: Mapping[str, Any] | None = None) -> Values:
        """One tick; None is a bubble. It returns the last stage's outputs, or {} if that was idle.

        A batch's other keys are ignored. A stage's error is raised here, and empties the pipeline.
        """
        if not self._threads:
            raise InputError("This Runner is closed. Build a new one.")
        given = [None if batch is None else self._first_inputs(batch), *self._waiting]
        self._waiting = [None] * len(self._waiting)
        work: dict[int, Future[Values]] = {
            number: self._threads[number].submit(self._work, number, each, torch.is_grad_enabled())
            for number, each in enumerate(given)
            if each is not None
        }
        wait(work.values())  # so that none is still running when an error is raised
        *self._waiting, last = (work[n].result() if n in work else None for n in range(len(given)))
        return last or {}

    def is_finished(self) -> bool:
        """Whether every batch that was fed has come out."""
        return all(each is None for each in self._waiting)

    def close(self) -> None:
        """End the threads, and drop any batches that have not come out."""
        threads, self._threads, self._waiting = self._threads, [], []
        for thread in threads:
            thread.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _first_inputs(self, batch: Mapping[str, Any]) -> Values:
        names = self.stages[0].inputs
        if not isinstance(batch, Mapping) or any(name not in batch for name in names):
            found = list(batch) if isinstance(batch, Mapping) else f"a {type(batch).__name__}"
            raise InputError(f"The first stage needs a dict with {list(names)}, not {found}.")
        return {name: batch[name] for name in names}

    def _work(self, number: int, inputs: Values, with_gradients: bool) -> Values:
        stage, device = self.stages[number], self._devices[number]
        current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
        try:
            with current, torch.set_grad_enabled(with_gradients):
                outputs = stage.function(**mapped(lambda tensor: tensor.to(device), inputs))
        except Exception as error:
            error.add_note(f"It happened in {self._title(number)}.")
            raise
        if not isinstance(outputs, Mapping) or any(name not in outputs for name in stage.outputs):
            found = list(outputs) if isinstance(outputs, Mapping) else type(outputs).__name__
            raise InputError(
                f"The function of {self._title(number)} returned {found}. It must return a dict "
                f"with {list(stage.outputs)}."
            )
        return {name: outputs[name] for name in stage.outputs}

    def _share_the_cores(self) -> None:
        """Or each stage would start as many threads as the whole process may use."""
        allowed = torch.get_num_threads()
        share = max(1, allowed // max(1, sum(each.type == "cpu" for each in self._devices)))
        for thread in self._threads:
            thread.submit(torch.get_num_threads)  # a thread's first use resets its count
            thread.submit(torch.set_num_threads, share).result()
        torch.set_num_threads(allowed)  # which threads that start later will read

    def _title(self, number: int) -> str:
        name = self.stages[number].name
        return f"stage {number}" + (f" ({name})" if name else "")


def usable_device(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except Exception as error:
        raise InputError(
            f"The device '{name}' cannot be used ({first_line(error, 80)}). Name cpu or cuda:N."
        ) from error
