"""`sparring.training.fit`: any recipe on any data."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data import Images, open_source
from sparring.data.training_pool import Pool
from sparring.options.training import FeedOptions, HardeningOptions
from sparring.parallel.ranks import joined
from sparring.report.folder import locked
from sparring.training.checkpoints import Checkpoints
from sparring.training.feeding import Feed
from sparring.training.loop import Loop
from sparring.training.options import check_augment, planned_steps
from sparring.training.recipe import Recipe, outline
from sparring.training.updating import StepOptions


def fit(
    recipe: Recipe,
    data: object,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int = 128,
    augment: Sequence[str] = (),
    accumulate: int = 1,
    clip: float | None = None,
    precision: str = "fp32",
    compile: bool = False,
    seed: int = 0,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    checkpoint_every: int | None = None,
    distributed: bool = False,
    progress: Callable[[str, float, int], None] | None = None,
) -> list[dict[str, float | None]]:
    """Train the recipe's networks in place, and return each one's mean loss in each epoch.

    `data` is a DATA string, `(x, y)`, `x` or a Dataset; images come at the first one's size. With
    `out`, checkpoints go there and `resume` continues from the last. With `distributed`, every
    rank of `torchrun` must make this call. The other keywords are flags of `sparring train`.
    """
    if not isinstance(recipe, Recipe):
        raise InputError(f"The recipe is a {type(recipe).__name__}. Pass a Recipe.")
    if out is None and (resume or checkpoint_every):
        raise InputError("Checkpoints need a folder. Name it with `out`.")
    if epochs is None and steps is None:
        raise InputError("Say how long to train, with `epochs` or `steps`.")
    progress = progress or (lambda title, done, total: None)
    FeedOptions.checked(
        epochs=epochs, steps=steps, batch_size=batch_size, checkpoint_every=checkpoint_every
    )
    HardeningOptions.checked(accumulate=accumulate, clip=clip, precision=precision)
    check_augment(augment)

    with joined(distributed) as ranks, kept_random_state(seed % 2**32), ExitStack() as stack:
        source = open_source(data, split="train")
        shape = Preprocessing(source.shape[0], source.shape[1:])
        images = Images(source, shape, source.own_classes() or Classes.numbered(2))
        pool = Pool(images, progress)
        feed = Feed(pool, pool.positions, batch_size, seed, augment, ranks)
        steps = planned_steps(feed, epochs, steps)

        checkpoints, state = None, None
        if out is not None:
            plan = {
                **outline(recipe),
                "data": images.fingerprint(),
                "steps": steps,
                "batch_size": batch_size,
                "augment": list(augment),
                "clip": clip,
                "precision": precision,
                "seed": seed,
            }
            ranks.on_first(lambda: stack.enter_context(locked(Path(out).expanduser())))
            checkpoints = Checkpoints(Path(out).expanduser(), plan, ranks)
            if not resume and ranks.on_first(checkpoints.path.exists):
                raise InputError(f"{out} holds a run. Pass resume=True, or choose another folder.")
            state = checkpoints.load()
        loop = Loop(
            recipe=recipe,
            feed=feed,
            steps=steps,
            step_options=StepOptions(accumulate, clip, precision.lower(), compile),
            checkpoints=checkpoints,
            checkpoint_every=checkpoint_every,
            progress=lambda done, total: progress("Training", done, total),
        )
        return loop.run(state).losses
