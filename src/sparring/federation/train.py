"""`sparring.federate_train`."""

import math

from sparring.commands.calls import with_keywords
from sparring.commands.train.inputs import fitted_head, rate_by_size, refuse_frozen_head
from sparring.commands.train.recipes import recipe_settings
from sparring.commands.train.record import TrainingData
from sparring.core.errors import InputError, RunError, require
from sparring.core.model import Model
from sparring.core.modes import set_mode
from sparring.core.plans import changed_error
from sparring.data import Images
from sparring.federation.clients.population import Population, sources_of
from sparring.federation.record import Round
from sparring.federation.report import FederationReport
from sparring.federation.run import FederatedRun
from sparring.federation.server.aggregation import SERVER_RATES, Aggregator
from sparring.federation.server.privacy import Mechanism, planned
from sparring.federation.server.requests import require_answers
from sparring.federation.server.rounds import Rounds
from sparring.federation.settings import (
    FEWEST_MASKED,
    LOCAL_BATCH,
    FederatedTrainOptions,
    PrivacyOptions,
    RoundSettings,
    sites_in,
)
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
_UNCOVERED = (
    "privacy-covers-the-weights",
    "Epsilon covers the model's weights and nothing else. It takes the number of clients, the "
    "classes and the images' shape as public. This report, with its exact audit of each client, "
    "the log and the folder's other files are not covered: share only the model.",
)
_HIDDEN = (
    "clients-failed-privately",
    "Some clients failed in training, and counted as no change. Only the log names them, as that "
    "shows who was in a round.",
)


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
        self.open_clients()
        if not (self.clients.training and self.clients.test):
            name = self.clients.held_by.name
            raise InputError(f"{name} leaves no images to train on, or none to test on.")
        model, options, clients = trainable_copy(self.open_model()), self.options, self.clients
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
        everyone = sites_in(options.data) or len(clients.training)
        own = self.training = _settled(
            self.training, everyone, rate_by_size(model, knows=not is_new)
        )
        if own.secure_aggregation:
            asked = len(clients.training) + len(clients.absent)
            require_answers(FEWEST_MASKED, asked, clients.absent)
        self.privacy = planned(own, everyone, model, is_new=is_new) if own.dp_epsilon else None
        self.connect(model, own.plan() | {"privacy": self.privacy and self.privacy.model_dump()})

    def work(self) -> FederationReport:
        settings, privacy = self.training, self.privacy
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
            mechanism=Mechanism(privacy, settings.cohort, self.ranks) if privacy else None,
        )
        if state := self.state():
            self._refuse_late_privacy()
            rounds.load_state_dict(state["rounds"])
        resumed_from = len(rounds.history) if state else None
        self.save(state or {"rounds": rounds.state_dict()})

        self._take(rounds, trainer)
        trained = self._saved(rounds, trainer)
        self.accepted = rounds.accepted
        self.notes += [_UNCOVERED] * bool(privacy) + [_HIDDEN] * rounds.hid_failures
        state |= {"rounds": rounds.state_dict()}
        facts = {"without_loss": settings.secure_aggregation}
        pooling = self.audit(rounds.aggregator.weights, list(self.clients.test), state, facts)
        return federation_report(
            self,
            trained,
            pooling,
            personal_rounds=rounds.accepted,
            rounds=rounds.history,
            training=settings,
            privacy=privacy,
            training_data=self._training_data(),
            model_folder=self.home,
            resumed_from_round=resumed_from,
            trained_model=trained,
        )

    def _training_data(self) -> TrainingData | None:
        """By which an exported file knows it again."""
        clients = self.clients.held_by
        if self.privacy or not (self.cache and isinstance(clients, Population)):
            return None
        if len(sources_of(clients.training)) > 1:
            return None
        source = clients.sources[0]  # with the images that were kept for testing
        return TrainingData(
            sha256=Images.for_model(self.model, source, skip_damaged=True).fingerprint(),
            limit=None,
            seed=self.options.seed,
            available=len(source),
            trained_on=sum(len(each.positions) for each in clients.training.values()),
        )

    def _refuse_late_privacy(self) -> None:
        """A resume compares only what the saved plan has, and an older one has none of these."""
        before = self.checkpoints.loaded_plan if self.checkpoints else {}
        late = [name for name in PrivacyOptions.offered() if self.plan[name] and name not in before]
        if late:
            raise changed_error(self.home, late)

    def _take(self, rounds: Rounds, trainer: LocalTrainer) -> None:
        total = rounds.settings.rounds

        def after_round(last: Round) -> None:
            self.save({"rounds": rounds.state_dict()})
            self.progress("Training", last.number, total)
            if last.number % max(1, total // 20) == 0:
                clients = f": {counted(last.clients, 'client')}" if last.clients else ""
                loss = "" if last.loss is None else f", loss {last.loss:.3f}"
                self.log(f"Round {last.number:,}{clients}{loss}")

        self.progress("Training", len(rounds.history), total)
        try:
            rounds.run(after_round)
        except RunError as error:
            last = self.server.failed[-2:]
            if last and all("not finite" in each.reason for each in last):
                error.add_note(
                    "If the training diverges, start afresh with a lower --learning-rate."
                )
            # If it was the checkpoint that failed, a resume would release this round twice.
            if rounds.history and self.folder and not self.privacy:
                self._saved(rounds, trainer)
                error.add_note(f"The model of round {len(rounds.history):,} is in {self.folder}.")
            raise

    def _saved(self, rounds: Rounds, trainer: LocalTrainer) -> Model:
        assign(trainer.state(), rounds.aggregator.weights)
        name = str(self.folder or f"{trainer.model.name}, trained")
        trained, home = renewed(trainer.model, name), self.home
        # The hashes tell of each image whether it was trained on. A real site's never leave it.
        if self.cache and isinstance(self.clients.held_by, Population) and not self.privacy:
            trained.trained_on = trained.trained_on.union(
                *(
                    self.cache.images(source).digests(positions.tolist())
                    for source, positions in self.clients.held_by.training.values()
                )
            )
        notes = self.ranks.on_first(lambda: save_model(trained, home))
        set_mode(trained, False)  # after saving, as undoing a merge leaves rounding errors
        self.notes += [(code, message) for code, message in notes]
        return trained


def _settled(settings: RoundSettings, clients: int, rate: float) -> RoundSettings:
    usual = clients if settings.dp_epsilon and settings.secure_aggregation else clients // 10
    cohort = min(settings.cohort or max(10, usual), clients)
    rounds = settings.rounds or math.ceil(_PASSES * clients / cohort / settings.local_epochs)
    local = settings.local
    if local.recipe in RECIPES and local.learning_rate is None:
        local = local.replaced(learning_rate=rate)
    return settings.replaced(cohort=cohort, rounds=rounds, local=local)
