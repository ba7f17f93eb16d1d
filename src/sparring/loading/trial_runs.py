"""Trying a model on synthetic images, to find the shape that it takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparring.core.borrowing import borrowed, full_precision, kept_random_state
from sparring.core.dense import EDGES, ODDS, Dense, fields_of, packed, reading_of
from sparring.core.errors import InputError, RunError
from sparring.core.masks import classes_second
from sparring.core.model import Model, device_of, dtype_of
from sparring.core.outputs import unwrap
from sparring.loading.configuration import Opened
from sparring.loading.detectors.heads import Head, LayoutError
from sparring.loading.graphs.fixed_batch import InGroups
from sparring.loading.options import LoadOptions, Shape
from sparring.loading.partial_outputs import FromListing, FromMasks, Listing, has_masks, listing_in
from sparring.tasks.task import BuiltIn, Task

CHECKED_ROWS = (1, 5)  # not the batches that a graph is recorded or exported from
_COMMON_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384)


@dataclass
class Probe:
    """Makes images, sends them through modules without changing those, and counts the passes."""

    mean: Sequence[float] | None
    std: Sequence[float] | None
    task: Task | None = None  # the user's own
    passes: int = 0
    dense: Dense | None = None  # once a module has answered as a detector
    find_head: Callable[[object, Tensor], Head | None] | None = None
    head: Head | None = None  # that it found
    read_listing: Callable[[Listing], FromListing] | None = None
    read_masks: Callable[[], FromMasks] | None = None
    listing: FromListing | FromMasks | None = None  # once a module has given only its classes
    flags: bool = False  # or only True and False

    @classmethod
    def of(cls, model: Model) -> "Probe":
        return cls(*model.normalisation(), None if isinstance(model.task, BuiltIn) else model.task)

    def images(self, rows: int, shape: Shape) -> Tensor:
        """Normalised blotches with more or less grain, which differ from row to row."""
        generator = torch.Generator().manual_seed(rows)
        coarse = torch.rand(rows, shape[0], 4, 4, generator=generator, dtype=torch.float32)
        grain = torch.rand(rows, *shape, generator=generator, dtype=torch.float32)
        share = torch.linspace(0.1, 0.7, rows, dtype=torch.float32).view(-1, 1, 1, 1)
        x = functional.interpolate(coarse, shape[1:], mode="bilinear").lerp(grain, share)
        if self.mean is not None and len(self.mean) in (1, shape[0]):
            x = x - x.new_tensor(self.mean).view(-1, 1, 1)
        if self.std is not None and len(self.std) in (1, shape[0]):
            x = x / x.new_tensor(self.std).view(-1, 1, 1)
        return x

    def run(self, module: nn.Module, x: Tensor, *, gradient: bool = False) -> Tensor:
        """The raw scores or candidates. A random module draws the same numbers every time."""
        with (
            borrowed(module),
            kept_random_state(0),
            full_precision(),
            torch.set_grad_enabled(gradient),
        ):
            x = x.to(device_of(module), dtype_of(module))
            output = module(x.detach().requires_grad_(gradient).clone())
            self.passes += len(x)
            if self.task is not None:
                return self.task.outputs(output)
            if self.read_listing and (first := listing_in(output, len(x))):
                self.listing = self.listing or self.read_listing(first)
                return self.listing(output, len(x))
            if self.read_masks and (isinstance(self.listing, FromMasks) or has_masks(output)):
                self.listing = self.listing or self.read_masks()
                return self.listing(output, len(x))
            if self.head is None and self.find_head is not None:
                self.head = self.find_head(output, x)
            if (fields := self.head(output, x) if self.head else fields_of(output)) is None:
                self.flags = isinstance(output, Tensor) and output.dtype == torch.bool
                return classes_second(unwrap(output, len(x), maps=True), x)
            self.dense, dense = reading_of(fields), packed(fields)
            if len(dense) != len(x):
                raise InputError(
                    f"For {len(x)} images the detector returns the boxes of {len(dense)}."
                )
            return dense

    def comparable(self, output: Tensor) -> Tensor:
        """On one scale. A detector's pixels and far-off log-odds would swamp its scores."""
        if self.dense is None:
            return output
        boxes, odds = output[..., EDGES].detach(), output[..., ODDS].detach()
        # A tenth, as of so many scores some lie where rounding moves them most.
        scores = torch.stack([odds.amax(2), odds[..., 0], odds[..., -1]], 2).sigmoid() / 10
        if self.head is not None and self.head.ranked:
            return functional.pad(scores[..., 0], (0, 1), value=1)
        return torch.cat([boxes / boxes.abs().max().clamp_min(1), scores], 2)


@dataclass(frozen=True)
class Fit:
    """A shape that the model takes, and its answer to two images of that shape."""

    shape: Shape
    module: nn.Module  # takes a batch of any size
    rows: int | None  # the batch size that the graph inside `module` is fixed to
    output: Tensor


def find_shape(
    opened: Opened, options: LoadOptions, probe: Probe, check: Callable[[Tensor], object]
) -> Fit:
    """The first likely shape for which the model returns outputs that pass the `check`."""
    layout = opened.layout if opened.in_torch else None  # a service groups its own images
    failures: list[tuple[Shape, Exception]] = []
    doubtful: list[Fit] = []
    for shape in _likely_shapes(opened, options):
        attempts = [(layout.rows(shape) if layout else None) or opened.configuration.rows]
        if opened.in_torch and attempts == [None]:
            attempts.append(1)  # a batch of one may be baked into a graph that does not declare it
        for rows in attempts:
            module = opened.module if rows is None else InGroups(opened.module, rows)
            try:
                check(output := probe.run(module, probe.images(2, shape)))
                fit = Fit(shape, module, rows, output)
                is_odd = output.ndim == 4 and (bool(doubtful) or _is_leftover(fit))
                if options.data_labels not in (None, "classes") or not is_odd:
                    return fit
                doubtful.append(fit)
            except LayoutError:
                raise
            except Exception as error:
                if type(error) is RunError:  # a service that is down, whatever the shape
                    raise
                failures.append((shape, error))
    if doubtful:
        return doubtful[0]
    # A model that ran, but fits no task, is refused for that.
    shape, cause = next((f for f in failures if isinstance(f[1], InputError)), failures[0])
    if isinstance(cause, InputError):
        raise InputError(f"{cause} (The images were {_spelled(shape)}.)") from cause
    others = len({shape for shape, _ in failures}) - 1
    also = f", nor on {others} other shape{'s' * (others > 1)}" if others else ""
    raise InputError(
        f"The model does not run on {_spelled(shape)} images (channels x height x width){also}. "
        f"It says: {type(cause).__name__}: {last_words(cause).rstrip('.')}. "
        "Give the shape that it takes with --size and --channels."
    ) from cause


def _is_leftover(fit: Fit) -> bool:
    """A map at no usual stride, as a convolutional classifier's is on too large an image."""
    side, own = fit.shape[1], fit.output.shape[2]
    return all(abs(side / 2**halvings - own) >= 1 for halvings in range(6))


def agree(scores: Tensor, expected: Tensor, precision: torch.dtype) -> bool:
    """Whether two runs gave the same scores, to a share of the largest that `precision` allows."""
    scores, expected = scores.detach().cpu().double(), expected.detach().cpu().double()
    share = 2e-2 if precision in (torch.float16, torch.bfloat16) else 1e-3
    gap = share * float(expected.nan_to_num(0, 0, 0).abs().max())
    is_alike = scores.shape == expected.shape
    return is_alike and torch.allclose(scores, expected, rtol=0, atol=gap, equal_nan=True)


def last_words(error: Exception) -> str:
    """An error on one line. TorchScript puts the cause last, after a listing of its code."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if lines and "TorchScript" in lines[0]:
        lines = lines[-1:]
    return " ".join(lines)[:240] or type(error).__name__


def _likely_shapes(opened: Opened, options: LoadOptions) -> list[Shape]:
    layout = opened.layout
    if (stated := opened.configuration.preprocessing) is not None:
        channels, sizes = [stated.channels], [stated.size]
    else:
        hints = [options.data_shape] if options.data_shape else []
        hints += layout.shapes() if layout else []
        per_channel = [len(v) for v in (options.mean, options.std) if v is not None and len(v) > 1]
        declared = layout.channels() if layout else []
        channels = [*declared, *per_channel, *(hint[0] for hint in hints), 3, 1]
        sizes = [*((hint[1], hint[2]) for hint in hints), *((n, n) for n in _COMMON_SIDES)]
    if options.channels is not None:
        channels = [options.channels]
    if options.size is not None:
        sizes = [options.size]
    shapes = list(dict.fromkeys((c, height, width) for height, width in sizes for c in channels))
    if layout is None:
        return shapes
    if fitting := [shape for shape in shapes if layout.place(shape)]:
        return fitting
    raise InputError(
        f"The model's input is fixed at {layout.describe()}, which {_spelled(shapes[0])} images "
        "do not fit. Set --size and --channels to match it."
    )


def _spelled(shape: Shape) -> str:
    return " x ".join(map(str, shape))
