"""A network together with all that must be known to feed it and read it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from sparring.core.dense import Dense, framed
from sparring.core.errors import Note
from sparring.core.padding import padding_of, unpadded_boxes, unpadded_sizes
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.core.traffic import Traffic

if TYPE_CHECKING:
    from sparring.options.shared import Aim
    from sparring.tasks.task import Task


@dataclass(kw_only=True, eq=False, repr=False)
class Traits:
    """What is known of a model, apart from its modules and tensors."""

    name: str
    preprocessing: Preprocessing
    classes: Classes
    probabilities: bool = False
    digest: str = ""  # SHA-256 of what was loaded, in hex
    # Whether `preprocessing` was stated, by the model's configuration or by the user,
    # rather than found by trying or fixed by a graph's input.
    configured: bool = False
    probe_passes: int = 0  # images sent through the network while loading
    notes: tuple[Note, ...] = ()
    untrainable: str | None = None  # the refusal, where its source knows a better mend
    dense: Dense | None = None
    # Whether the size is only its architecture's usual one, and the weights are from elsewhere.
    presumed_size: bool = False
    trained_on: frozenset[str] = frozenset()  # the digests of its training images, if known
    revision: str | None = None  # the commit of a hub's repository that it was loaded from
    task: "Task"  # which reads its outputs; a built-in one may be given as its class
    aim: "Aim | None" = None  # the run's options for that task
    other_tasks: tuple[str, ...] = ()  # that fit too, where nothing but labels rules them out
    quantised: bool = False  # `network` is then its float twin, which leaves out the rounding
    eight_bit: bool = False  # it rounds each pixel to one of 256 levels before it sees it
    remote: bool = False  # a service: each image is a query, and there are no gradients
    traffic: Traffic = field(default_factory=Traffic)  # that service's
    partial: bool = False  # it gives only its class, top few, mask or final boxes

    @property
    def only_answers_queries(self) -> bool:
        return self.remote or self.partial


class Model(nn.Module, Traits):
    """Maps float32 N x C x H x W images in [0, 1] to one tensor, as its task reads them.

    `network` is what gradients flow through. Where that is a conversion of the user's file,
    `original` runs the file itself, and `judge` asks it instead.
    """

    mean: Tensor | None
    std: Tensor | None

    def __init__(
        self,
        network: nn.Module,
        *,
        original: nn.Module | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        **traits: Any,
    ) -> None:
        super().__init__()
        vars(self).update(vars(Traits(**traits)))
        self.network, self.original = network, original
        self.task = self.task.of(self)
        if self.aim is not None:
            self.task = self.task.aimed(self.aim)
        self.register_buffer("mean", _per_channel(mean, device_of(network)), persistent=False)
        self.register_buffer("std", _per_channel(std, device_of(network)), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self._scores(self.network, x)

    def judge(self, x: Tensor) -> Tensor:
        """The scores of the user's own model."""
        return self._scores(self.network if self.original is None else self.original, x)

    def normalised(self, x: Tensor) -> Tensor:
        if self.mean is not None:
            x = x - self.mean
        return x if self.std is None else x / self.std

    def normalisation(self) -> tuple[list[float] | None, list[float] | None]:
        """The mean and the std of each channel."""
        mean, std = (None if t is None else t.flatten().tolist() for t in (self.mean, self.std))
        return mean, std

    def replaced(self, **changes: Any) -> "Model":
        """A Model with some of the constructor's arguments changed. It shares the rest."""
        mean, std = self.normalisation()
        kept = {each.name: getattr(self, each.name) for each in fields(Traits)}
        kept.update(network=self.network, original=self.original, mean=mean, std=std)
        if changes.get("digest", self.digest) != self.digest:  # no longer the hub's weights
            kept["revision"] = None
        model = Model(**(kept | changes))
        model.training = self.training
        return model

    def _scores(self, network: nn.Module, x: Tensor) -> Tensor:
        if self.dense is None:
            return self.read(network, x)
        shape, is_padded = self.preprocessing, self.preprocessing.fit == "letterbox"
        if shape.cuts_padding:
            dense = self._unpadded(network, x)
        else:  # padding is seen, but no attack is to spend on it
            seen = x.detach().where(padding_of(x, shape), x) if is_padded else x
            dense = self.read(network, seen)
        if not self.dense.clips_last:
            return dense
        whole = x.new_tensor([0, 0, x.shape[3], x.shape[2]])
        return framed(dense, unpadded_boxes(x, shape) if is_padded else whole)

    def _unpadded(self, network: nn.Module, x: Tensor) -> Tensor:
        sizes = unpadded_sizes(x, self.preprocessing)
        if len(set(sizes)) > 1:
            return torch.cat([self._unpadded(network, row) for row in x.split(1)])
        return self.read(network, x[..., : sizes[0][0], : sizes[0][1]] if sizes else x)

    def read(self, network: nn.Module, x: Tensor) -> Tensor:
        """With no regard to any padding."""
        output = network(self.normalised(x).to(dtype_of(network)))
        return self.task.read(output, x).to(x.device)


def device_of(module: nn.Module) -> torch.device:
    first = next(itertools.chain(module.parameters(), module.buffers()), None)
    return torch.device("cpu") if first is None else first.device


def dtype_of(module: nn.Module) -> torch.dtype:
    """The type that a module wants its input in: that of its first floating-point weight."""
    return next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)


def _per_channel(values: Sequence[float] | None, device: torch.device) -> Tensor | None:
    if values is None:
        return None
    return torch.tensor(values, dtype=torch.float32, device=device).view(1, -1, 1, 1)
