"""`--pipeline`: its settings, each rank's part in the run, and what the report says of it."""

import io
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import torch

from sparring.commands.train.record import PipelineFacts, StageFacts
from sparring.commands.train.settings import PipelineOptions
from sparring.core.errors import InputError, require
from sparring.options.training import TrainSettings
from sparring.parallel.ranks import Ranks
from sparring.parallel.ring import Ring
from sparring.training.attacking import AttackingRecipe
from sparring.training.loop import Loop, Tally, deferred_interrupts
from sparring.training.pipeline import Head, StageTimes, serve, stage_name, under_way


def check_pipeline(options: PipelineOptions, settings: TrainSettings, stages: int) -> None:
    steps, shares = settings.attack_steps, options.stage_steps
    if steps is None or settings.recipe == "fare":
        raise InputError(
            f"The {settings.recipe} recipe has no attack steps that --pipeline can spread. "
            "Choose pgd, trades or patch, or drop --pipeline and let the ranks share the batch."
        )
    if shares is not None:
        sound = math.isclose(sum(shares), steps) and min(shares[:-1], default=1) >= 1
        wanted = f"counts that add up to {steps} (--attack-steps); only the last may be below 1"
        require(sound and shares[-1] >= 0, "--stage-steps", shares, wanted)
    if stages < 2:
        raise InputError(
            "--pipeline needs a rank for each stage. Add --devices 2, or start it with "
            "torchrun (in Python, with distributed=True)."
        )
    wanted = f"{stages - 1} or more for {stages} stages, or fewer ranks"
    require(steps >= stages - 1, "--attack-steps", steps, wanted)
    fits = shares is None or len(shares) == stages
    require(fits, "--stage-steps", shares, f"a count for each of the {stages} ranks")


def run_pipeline(
    options: PipelineOptions,
    steps: int,
    loop: Loop,
    ranks: Ranks,
    state: dict[str, Any] | None,
    on_start: Callable[[], None],
) -> tuple[Tally, PipelineFacts]:
    """`loop` is that of one rank alone. Every rank ends with the first one's watcher."""
    recipe, watcher, result = loop.recipe, loop.watcher, io.BytesIO()
    assert isinstance(recipe, AttackingRecipe)
    assert watcher is not None
    ring = Ring(ranks, under_way(ranks.size), options.stage_timeout, stage_name)
    if ranks.rank:
        with deferred_interrupts(True) as signalled, ring.running(), loop.updating() as updater:
            if state is None:
                on_start()
            finished = serve(ring, ranks.rank, recipe.attacker, updater, signalled)
    else:
        head = loop.head = Head(
            ring, recipe.attacker, steps, ranks.size, options.sync_every, options.stage_steps
        )
        with ring.running():
            with suppress(KeyboardInterrupt):
                tally = asdict(loop.run(state, on_start))
                torch.save([tally, head.state_dict(), watcher.state_dict()], result)
            head.finish(finished := bool(result.tell()))
    if not finished:
        raise KeyboardInterrupt
    shared = io.BytesIO(ranks.from_first(result.getvalue()))
    tally, times, watched = torch.load(shared, "cpu", weights_only=True)
    watcher.load_state_dict(watched)
    return Tally(**tally), _facts(StageTimes(**times), options.sync_every)


def _facts(totals: StageTimes, sync_every: int) -> PipelineFacts:
    # A stage works ahead of the clock's start, so in a short run its seconds may exceed those.
    busy = [min(1.0, each / totals.seconds) if totals.timed else None for each in totals.busy]
    stages = zip([*range(1, len(busy)), 0], totals.shares, busy, strict=True)
    return PipelineFacts(
        stages=[StageFacts(rank=rank, steps=steps, busy=own) for rank, steps, own in stages],
        sync_every=sync_every,
        mean_staleness=totals.staleness / max(1, totals.batches),
        most_staleness=totals.stalest,
    )
