"""`sparring.federate_train`."""

import math

from sparring.commands.calls import with_keywords
from sparring.commands.train.inputs import fitted_head, rate_by_size, refuse_frozen_head
from sparring.commands.train.recipes import recipe_settings
from sparring.core.errors import InputError, RunError, require
from sparring.core.model import Model
from sparring.core.modes import set_mode
from sparring.federation.flower.transport import Sites
from sparring.federation.record import Round
from sparring.federation.report import FederationReport
from sparring.federation.run import FederatedRun
from sparring.federation.server.aggregation import SERVER_RATES, Aggregator
from sparring.federation.server.rounds import Rounds
from sparring.federation.settings import LOCAL_BATCH, FederatedTrainOptions, RoundSettings
from sparring.federation.site.local_training import LocalTrainer
from sparring.federation.summary import federation_report
from sparring.federation.weights import assign
from sparring.loading import renewed, save_model, trainable_copy
from sparring.options.training import CUSTOM, HardeningOptions, LoopOptions
from sparring.report.names import MODEL_FILES
from sparring.report.text import counted
from sparring.training.losses import require_own_loss
from sparring.training.recipes import RECIPES

_PASSES = 20  # over all clients, unless --rounds says otherwise


@with_keywords(FederatedTrainOptions, "eps")
def federate_train(options: FederatedTrainOptions) -> FederationReport:
    """Train a copy of the model over the clients, and audit the result at each.

    `recipe` is as for `train`. The trained model is `report.trained_model`.
    """
    return FederatedTraining(options).carry_out()


class FederatedTraining(FederatedRun[FederatedTrainOptions]):
    kind = "federate-train"
    products = MODEL_FILES

    def __init__(self, options: FederatedTrainOptions) -> None:
        super().__init__(options, test_share=options.test_share, test_limit=options.test_limit)
        recipe = name = options.recipe
        if not isinstance(recipe, str) or ":" in recipe:
            name = self.functions.add(recipe, "--recipe", ("model",))
            wanted = "your function a name that is not built in"
            require(name not in RECIPES, "--recipe", name, wanted)
            recipe, name = self.functions[name], name + CUSTOM
        threat = {"eps": options.eps or None, "norm": options.norm}
        local = HardeningOptions.checked(
            **dict(LoopOptions.of(options)), **threat, average=False, seed=options.seed
        )
        local = recipe_settings(local, recipe, options.augment)
        # 0 rounds, a cohort of 0 and no learning rate are filled in once the clients are known.
        self.training = RoundSettings.of(
            options,
            local=local.replaced(recipe=name, batch_size=options.batch_size or LOCAL_BATCH),
            rounds=options.rounds or 0,
            cohort=options.cohort or 0,
            server_learning_rate=options.server_learning_rate or SERVER_RATES[options.server],
        )

    def prepare(self) -> None:
        options, clients = self.options, self.open_clients()
        if not (clients.training and clients.test):
            raise InputError(
                f"{clients.held_by.name} leaves no images to train on, or none to test on."
            )
        model = trainable_copy(self.open_model())
        require_own_loss(model, options.recipe if self.training.local.recipe in RECIPES else None)
        is_new = any(code == "untrained-model" for code, _ in model.notes)
        model, self.head, notes = fitted_head(
            model,
            clients.outline,
            forced=options.new_head,
            seed=options.seed,
            recipe=options.recipe,
        )
        self.notes += notes
        is_real = isinstance(options.data, Sites)
        everyone = options.data.expected if is_real else len(clients.training)
        own = self.training = _settled(
            self.training, everyone, rate_by_size(model, knows=not is_new)
        )
        self.connect(model, own.model_dump(exclude={"local"}) | own.local.model_dump())

    def work(self) -> FederationReport:
        settings = self.training
        trainer = LocalTrainer(self.model, self.functions, settings, self.head)
        refuse_frozen_head(trainer.model, self.head)
        start = {key: value.to("cpu", copy=True) for key, value in trainer.state().items()}
        rounds = Rounds(
            server=self.server,
            aggregator=Aggregator(start, trainer.trained, trainer.buffers, settings),
            settings=settings,
            clients=list(self.clients.training),
            facts={"settings": settings.model_dump(), "head": self.head},
            has_personal_layers=bool(trainer.personal),
        )
        if state := self.state():
            rounds.load_state_dict(state["rounds"])
        resumed_from = len(rounds.history) if state else None
        self.save(state or {"rounds": rounds.state_dict()})

        self._take(rounds, trainer)
        trained = self._saved(rounds, trainer)
        self.accepted = rounds.accepted
        state |= {"rounds": rounds.state_dict()}
        pooling = self.audit(rounds.aggregator.weights, list(self.clients.test), state, {})
        return federation_report(
            self,
            trained,
            pooling,
            personal_rounds=rounds.accepted,
            rounds=rounds.history,
            training=settings,
            model_folder=self.home,
            resumed_from_round=resumed_from,
            trained_model=trained,
        )

    def _take(self, rounds: Rounds, trainer: LocalTrainer) -> None:
        total = rounds.settings.rounds

        def after_round(last: Round) -> None:
            self.save({"rounds": rounds.state_dict()})
            self.progress("Training", last.number, total)
            if last.number % max(1, total // 20) == 0:
                clients = counted(last.clients, "client")
                self.log(f"Round {last.number:,}: {clients}, loss {last.loss:.3f}")

        self.progress("Training", len(rounds.history), total)
        try:
            rounds.run(after_round)
        except RunError as error:
            if all("not finite" in each.reason for each in self.server.failed[-2:]):
                error.add_note(
                    "If the training diverges, start afresh with a lower --learning-rate."
                )
            if rounds.history and self.folder:
                self._saved(rounds, trainer)
                error.add_note(f"The model of round {len(rounds.history):,} is in {self.folder}.")
            raise

    def _saved(self, rounds: Rounds, trainer: LocalTrainer) -> Model:
        assign(trainer.state(), rounds.aggregator.weights)
        name = str(self.folder or f"{trainer.model.name}, trained")
        trained, home = renewed(trainer.model, name), self.home
        trained.trained_on |= self.training_digests()
        notes = self.ranks.on_first(lambda: save_model(trained, home))
        set_mode(trained, False)  # after saving, as undoing a merge leaves rounding errors
        self.notes += [(code, message) for code, message in notes]
        return trained


def _settled(settings: RoundSettings, clients: int, rate: float) -> RoundSettings:
    cohort = min(settings.cohort or max(10, clients // 10), clients)
    rounds = settings.rounds or math.ceil(_PASSES * clients / cohort / settings.local_epochs)
    local = settings.local
    if local.recipe in RECIPES and local.learning_rate is None:
        local = local.replaced(learning_rate=rate)
    return settings.replaced(cohort=cohort, rounds=rounds, local=local)
