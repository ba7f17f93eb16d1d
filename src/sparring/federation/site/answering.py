"""Where clients' images lie: a real site with one client, or a simulator's process with many.

A request and its replies are `Payload`s, and nothing else passes. A request names functions, but
can only choose among those that the site was given.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from sparring.commands.audit.grouping import Grouping
from sparring.core.copies import private_copy
from sparring.core.errors import InputError, SiteError
from sparring.core.model import Model
from sparring.core.modes import loading_weights
from sparring.core.payloads import Payload
from sparring.data import Source
from sparring.federation.clients.image_cache import ImageCache
from sparring.federation.clients.population import Population
from sparring.federation.disclosure import without_rare_classes
from sparring.federation.record import WITHHELD
from sparring.federation.settings import RoundSettings, StrategySettings
from sparring.federation.site.local_training import MODEL, LocalTrainer
from sparring.federation.site.personal_layers import PersonalLayers
from sparring.federation.site.scoring import Score, Scorer
from sparring.federation.site.strategies import BUILT_IN, personalised
from sparring.federation.weights import assign
from sparring.loading.saved.architectures import own_network, own_state
from sparring.loading.trainable import is_trainable
from sparring.options.search import AuditSettings


def shares_batches(request: Payload) -> bool:
    """Whether it pays to hand a site many clients at once."""
    return request.facts["task"] == "audit" and not request.facts.get("accepted")


def withholding(floor: int) -> str:
    return (
        f"{WITHHELD}, which would be on fewer than {floor:,} images, the `floor` of its "
        "--node-config. It needs more images, or a higher --limit, --test-limit or --test-share."
    )


@dataclass(kw_only=True)
class Site:
    model: Model  # never changed
    population: Population
    cache: ImageCache
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)  # by client
    keep: Path | None = None  # for personal layers
    floor: int = 1  # images: nothing that rests on fewer is answered
    groupings: Mapping[Source, Grouping] = field(default_factory=dict)  # never at a request's word

    def __post_init__(self) -> None:
        self._trainer: LocalTrainer | None = None
        self._scorer: tuple[Payload, Scorer] | None = None  # with the request that it serves

    def answer(self, request: Payload, clients: Sequence[str]) -> list[Payload]:
        replies = self._answer(request, clients)
        for reply in replies if request.facts.get("without_loss") else ():
            reply.facts["sums"].pop("loss", None)
        return replies

    def _answer(self, request: Payload, clients: Sequence[str]) -> list[Payload]:
        if shares_batches(request):
            if self._scorer is None or self._scorer[0] is not request:
                self._scorer = request, self._new_scorer(request, self._loaded(request.tensors))
            return [Payload(self._sent(each)) for each in self._scores(self._scorer[1], clients)]
        tasks = {"audit": self._audit, "train": self._train, "personalize": self._personalize}
        return [tasks[request.facts["task"]](request, client) for client in clients]

    def _audit(self, request: Payload, client: str) -> Payload:
        return Payload(self._sent(self._score(request, self._own_model(request, client), client)))

    def _train(self, request: Payload, client: str) -> Payload:
        facts, holding = request.facts, self.population.training[client]
        if self._trainer is None:
            settings = RoundSettings.model_validate(facts["settings"])
            self._trainer = LocalTrainer(self.model, self.functions, settings, facts["head"])
        trainer, weights = self._trainer, request.tensors
        if trainer.personal:
            layers = PersonalLayers(self.keep, client)
            weights = weights | layers.read(facts["accepted"].get(client))
        pool = self.cache.pool(holding.source)
        if not (positions := self.cache.sound(holding)):
            raise InputError("None of its images can be read.")
        self._require_enough(len(positions))
        loss, state = trainer.train(weights, pool, positions, facts["round"]), trainer.state()
        if trainer.personal:
            layers.write(facts["round"], {name: state[name] for name in trainer.personal})
        shared = {
            name: state[name].to("cpu", copy=True) for name in trainer.trained + trainer.buffers
        }
        return Payload({"samples": len(positions), "loss": loss}, shared)

    def _personalize(self, request: Payload, client: str) -> Payload:
        facts, holding = request.facts, self.population.training[client]
        settings = StrategySettings.model_validate(facts["strategies"])
        model = self._own_model(request, client)
        data = self.cache.pool(holding.source), self.cache.sound(holding)
        self._require_enough(len(data[1]))

        def score(name: str | None) -> Score:
            if name is None:
                return self._score(request, model, client)
            strategy = name if name in BUILT_IN else self.functions[name]
            context = copy.deepcopy(self.context.get(client))
            try:
                own = personalised(model, strategy, name, data, context, settings)
            except Exception as error:
                error.add_note(f"It was in the strategy '{name}'.")
                raise
            return self._score(request, own, client)

        baseline, outcomes = score(settings.baseline), []
        before = np.array(baseline.held, bool)
        for each in map(score, settings.names):
            after = np.array(each.held, bool)
            changes = {"gained": after & ~before, "lost": before & ~after}
            outcomes.append(self._sent(each) | {k: v.sum(0).tolist() for k, v in changes.items()})
        return Payload(self._sent(baseline) | {"outcomes": outcomes})

    def _sent(self, score: Score) -> dict[str, Any]:
        self._require_enough(score.counts["samples"])
        counts = without_rare_classes(score.counts, self.floor)
        return {"counts": counts, "sums": score.sums, "sha256": score.hasher.hexdigest()}

    def _require_enough(self, images: int) -> None:
        """`images` are those that could be read. Having none is a failure of another kind."""
        if 0 < images < self.floor:
            raise SiteError(withholding(self.floor))

    def _own_model(self, request: Payload, client: str) -> Model:
        """With the client's personal layers, if it has any."""
        accepted = request.facts.get("accepted", {}).get(client)
        own = {} if accepted is None else PersonalLayers(self.keep, client).read(accepted)
        return self._loaded(request.tensors | own)

    def _loaded(self, weights: Mapping[str, Tensor]) -> Model:
        """A stored graph has none that could be sent."""
        if not weights:
            return self.model
        model = self.model.replaced(network=private_copy(self.model.network))
        with loading_weights(model):
            state = own_network(model).state_dict()
            assign({k: v for k, v in state.items() if isinstance(v, Tensor)}, of_the_model(weights))
        return model

    def _new_scorer(self, request: Payload, model: Model) -> Scorer:
        metrics = request.facts["metrics"] and self.functions[request.facts["metrics"]]
        settings = AuditSettings.model_validate(request.facts["audit"])
        return Scorer(model, settings, metrics, self.groupings)

    def _score(self, request: Payload, model: Model, client: str) -> Score:
        return self._scores(self._new_scorer(request, model), [client])[0]

    def _scores(self, scorer: Scorer, clients: Sequence[str]) -> list[Score]:
        holdings = [self.population.test[client] for client in clients]
        return scorer.scores(
            [(self.cache.images(h.source), h.positions.tolist()) for h in holdings]
        )


def of_the_model(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {
        name.removeprefix(MODEL): each for name, each in weights.items() if name.startswith(MODEL)
    }


def weights_of(model: Model) -> dict[str, Tensor]:
    """None of a stored graph's, which each site must hold itself."""
    state = own_state(model) if is_trainable(model) else {}
    return {MODEL + name: tensor for name, tensor in state.items()}
