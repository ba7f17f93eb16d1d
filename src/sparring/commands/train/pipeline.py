"""`--pipeline`: its settings, each rank's part in the run, and what the report says of it."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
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
from sparring.training.pipeline import Head, StageTimes, serve, stage_name


@dataclass(frozen=True)
class Pipelining:
    steps: int  # of the attack
    sync_every: int
    shares: Sequence[int] | None  # None: by measured cost
    patience: float

    @classmethod
    def checked(cls, options: PipelineOptions, settings: TrainSettings) -> "Pipelining":
        if settings.attack_steps is None:
            raise InputError(
                f"The {settings.recipe} recipe has no attack steps for --pipeline to spread. "
                "Choose pgd, trades or patch, or drop --pipeline and let the ranks share the batch."
            )
        shares = None
        if (given := options.stage_steps) is not None:
            sound = sum(given) == settings.attack_steps and all(each % 1 == 0 for each in given)
            wanted_steps = (
                f"a count for each stage, which add up to {settings.attack_steps} (--attack-steps)"
            )
            sound = sound and all(each > 0 for each in given[:-1]) and given[-1] >= 0
            require(sound, "--stage-steps", given, f"{wanted_steps}; only the last may be 0")
            shares = [int(each) for each in given]
        return cls(settings.attack_steps, options.sync_every, shares, options.stage_timeout)

    def check_ranks(self, stages: int) -> None:
        if stages < 2:
            raise InputError(
                "--pipeline needs a rank for each stage. Add --devices 2, or start it with "
                "torchrun (in Python, with distributed=True)."
            )
        wanted = f"{stages - 1} or more for {stages} stages, or fewer ranks"
        require(self.steps >= stages - 1, "--attack-steps", self.steps, wanted)
        fits = self.shares is None or len(self.shares) == stages
        require(fits, "--stage-steps", self.shares, f"a count for each of the {stages} ranks")

    def run(
        self,
        loop: Loop,
        ranks: Ranks,
        state: dict[str, Any] | None,
        on_start: Callable[[], None],
    ) -> tuple[Tally, PipelineFacts]:
        """`loop` is that of one rank alone. Every rank ends with the first one's watcher."""
        recipe, watcher = loop.recipe, loop.watcher
        assert isinstance(recipe, AttackingRecipe)
        assert watcher is not None
        ring, result = Ring(ranks, self.patience, stage_name), io.BytesIO()
        if ranks.rank:
            with deferred_interrupts(True) as signalled, ring.running(), loop.updating() as updater:
                if state is None:
                    on_start()
                finished = serve(ring, ranks.rank, recipe.attacker, updater, signalled)
        else:
            loop.head = Head(
                ring, recipe.attacker, self.steps, ranks.size, self.sync_every, self.shares
            )
            with ring.running():
                with suppress(KeyboardInterrupt):
                    tally = loop.run(state, on_start)
                    ending = {"tally": asdict(tally), "totals": loop.head.state_dict()}
                    torch.save(ending | {"watcher": watcher.state_dict()}, result)
                loop.head.finish(finished := bool(result.tell()))
        if not finished:
            raise KeyboardInterrupt
        shared = torch.load(
            io.BytesIO(ranks.from_first(result.getvalue())), "cpu", weights_only=True
        )
        watcher.load_state_dict(shared["watcher"])
        return Tally(**shared["tally"]), self._facts(StageTimes(**shared["totals"]))

    def _facts(self, totals: StageTimes) -> PipelineFacts:
        ranks = [*range(1, len(totals.shares)), 0]
        stages = zip(ranks, totals.shares, totals.busy, strict=True)
        return PipelineFacts(
            stages=[
                StageFacts(
                    rank=rank, steps=steps, busy=busy / totals.seconds if totals.timed else None
                )
                for rank, steps, busy in stages
            ],
            sync_every=self.sync_every,
            mean_staleness=totals.staleness / max(1, totals.batches),
            most_staleness=totals.stalest,
        )
