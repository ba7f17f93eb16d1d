"""`sparring.federate_train`."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sparring.commands.audit.chunks import Progress
from sparring.commands.audit.settings import validated
from sparring.commands.inputs import Location, ModelLike
from sparring.commands.train.preparing import fitted_head, rate_by_size, refuse_frozen_head
from sparring.commands.train.settings import checked_train_settings, names
from sparring.commands.values import Duration, Numbers, Size
from sparring.core.errors import InputError, RunError, flag_of, require, require_counts
from sparring.core.model import Model
from sparring.core.modes import set_mode
from sparring.federation.aggregation import SERVER_RATES, Aggregator
from sparring.federation.flower.transport import Sites
from sparring.federation.local_training import LocalTrainer
from sparring.federation.population import Division
from sparring.federation.record import Round, RoundSettings
from sparring.federation.report import FederationReport
from sparring.federation.rounds import Rounds
from sparring.federation.scoring import Metrics
from sparring.federation.session import Session, session
from sparring.federation.settings import Job
from sparring.federation.summary import federation_report
from sparring.federation.weights import assign
from sparring.loading import renewed, save_model, trainable_copy
from sparring.report.text import counted
from sparring.tasks.built_in import task_of
from sparring.tasks.task import Task
from sparring.training.choosing import CUSTOM, RecipeLike
from sparring.training.losses import require_own_loss
from sparring.training.options import check_options
from sparring.training.recipes import RECIPES
from sparring.training.updating import StepOptions

LOCAL_BATCH = 32
_PASSES = 20  # over all clients, unless --rounds says otherwise
_LOCAL = ("area", "attack_steps", "clean_share", "learning_rate", "clip")


def federate_train(
    model: ModelLike,
    data: object,
    eps: Numbers | None = None,
    *,
    recipe: RecipeLike = "pgd",
    rounds: int | None = None,
    cohort: int | None = None,
    local_epochs: int = 1,
    server: str = "average",
    server_learning_rate: float | None = None,
    aggregate: str = "mean",
    prox: float = 0.0,
    batch_norm: str = "average",
    personal: str | Sequence[str] = (),
    area: float | None = None,
    attack_steps: int | None = None,
    clean_share: float | None = None,
    learning_rate: float | None = None,
    augment: str | Sequence[str] = (),
    freeze: str | Sequence[str] = (),
    new_head: bool = False,
    clip: float | None = None,
    test_data: object = None,
    test_share: float = 0.2,
    test_limit: int = 2000,
    clients: Division = None,
    norm: str = "linf",
    effort: str = "standard",
    certify: bool = False,
    metrics: str | Metrics | None = None,
    quorum: float = 0.5,
    timeout: Duration | None = None,
    workers: int | None = None,
    weights: Location | None = None,
    mean: Numbers | None = None,
    std: Numbers | None = None,
    size: Size | None = None,
    channels: int | None = None,
    classes: Location | Sequence[str] | None = None,
    task: str | Task | None = None,
    fit: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    labels: Location | None = None,
    no_labels: bool = False,
    label_shift: int = 0,
    class_order: str | None = None,
    limit: int | None = None,
    skip_damaged: bool = False,
    seed: int = 0,
    device: str | None = None,
    batch_size: int | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    distributed: bool = False,
    progress: Progress | None = None,
    log: Callable[[str], None] | None = None,
) -> FederationReport:
    """Train a copy of the model over the clients, and audit the result at each.

    The keywords are the flags of `sparring federate train`. `recipe` is as for `train`. The
    trained model is `report.trained_model`.
    """
    given = dict(locals())
    job, settings = checked(given)
    with session(job, given) as run:
        if not (run.training and run.test):
            raise InputError(
                f"{run.clients.name} leaves no images to train on, or none to test on."
            )
        trainee = trainable_copy(run.open_model(model))
        task_of(trainee).refuse_foreign(**dict(settings.local))
        require_own_loss(trainee, given["recipe"] if settings.local.recipe in RECIPES else None)
        is_new = any(code == "untrained-model" for code, _ in trainee.notes)
        trainee, head, notes = fitted_head(
            trainee, run.outline, forced=new_head, seed=job.options.seed
        )
        run.notes += notes
        everyone = data.expected if isinstance(data, Sites) else len(run.training)
        settings = _settled(settings, everyone, rate_by_size(trainee, knows=not is_new))
        job.own = settings.model_dump(exclude={"local"}) | settings.local.model_dump()
        trainee = run.connect(trainee)
        if report := run.finished():
            return report

        own = LocalTrainer(trainee, job.functions, settings, head)
        refuse_frozen_head(own.model, head)
        start = {key: value.to("cpu", copy=True) for key, value in own.state().items()}
        training = Rounds(
            server=run.server,
            aggregator=Aggregator(start, own.trained, own.buffers, settings),
            settings=settings,
            clients=list(run.training),
            facts={"settings": settings.model_dump(), "head": head},
            has_personal_layers=bool(own.personal),
        )
        return _carry_out(run, training, own)


def checked(given: Mapping[str, Any]) -> tuple[Job, RoundSettings]:
    """0 rounds, a cohort of 0 and no learning rate are filled in once the clients are known."""
    job = Job.checked("federate-train", given)
    options, recipe = job.options, given["recipe"]
    if not isinstance(recipe, str) or ":" in recipe:
        name = job.add_function(recipe, "--recipe", ("model",))
        require(name not in RECIPES, "--recipe", name, "your function a name that is not built in")
        recipe = job.functions[name]
    augment = [name for name in names(given["augment"]) if name != "none"]
    check_options(StepOptions(clip=given["clip"]), augment, epochs=None, steps=None)
    counts = ("rounds", "cohort", "local_epochs", "attack_steps")
    require_counts(**{flag_of(name): given[name] for name in counts})
    local = checked_train_settings(
        recipe,
        given["eps"],
        options.norm,
        **{name: given[name] for name in _LOCAL},
        augment=augment,
        freeze=names(given["freeze"]),
        new_head=given["new_head"],
        batch_size=options.batch_size or LOCAL_BATCH,
        average=False,
        seed=options.seed,
    )
    if callable(recipe):
        local = local.model_copy(update={"recipe": name + CUSTOM})
    rate, prox = given["server_learning_rate"], given["prox"]
    require(rate is None or 0 < rate < math.inf, "--server-learning-rate", rate, "a number above 0")
    require(0 <= prox < math.inf, "--prox", prox, "a number, 0 or more")
    own = {name: str(given[name]).lower() for name in ("server", "aggregate", "batch_norm")}
    fields = {
        "local": local,
        "rounds": given["rounds"] or 0,
        "cohort": given["cohort"] or 0,
        "local_epochs": given["local_epochs"],
        "server_learning_rate": rate or SERVER_RATES.get(own["server"], 1),
        "prox": prox,
        "personal": names(given["personal"]),
    }
    return job, validated(RoundSettings, fields | own)


def _settled(settings: RoundSettings, clients: int, rate: float) -> RoundSettings:
    cohort = min(settings.cohort or max(10, clients // 10), clients)
    rounds = settings.rounds or math.ceil(_PASSES * clients / cohort / settings.local_epochs)
    local = settings.local
    if local.recipe in RECIPES and local.learning_rate is None:
        local = local.model_copy(update={"learning_rate": rate})
    return settings.model_copy(update={"cohort": cohort, "rounds": rounds, "local": local})


def _carry_out(run: Session, training: Rounds, own: LocalTrainer) -> FederationReport:
    options, total, state = run.job.options, training.settings.rounds, run.begin()
    if state:
        training.load_state_dict(state["rounds"])
    resumed_from = len(training.history) if state else None
    run.save(state or {"rounds": training.state_dict()})

    def after_round(last: Round) -> None:
        run.save({"rounds": training.state_dict()})
        options.report_progress("Training", last.number, total)
        if last.number % max(1, total // 20) == 0:
            options.say(
                f"Round {last.number:,}: {counted(last.clients, 'client')}, loss {last.loss:.3f}"
            )

    def saved() -> Model:
        assign(own.state(), training.aggregator.weights)
        name = str(run.folder) if run.folder else f"{own.model.name}, trained"
        trained, home = renewed(own.model, name), run.home
        trained.trained_on |= run.training_digests()
        notes = run.ranks.on_first(lambda: save_model(trained, home))
        set_mode(trained, False)  # after saving, as undoing a merge leaves rounding errors
        run.notes += [(code, message) for code, message in notes]
        return trained

    options.report_progress("Training", len(training.history), total)
    try:
        training.run(after_round)
    except RunError as error:
        if all("not finite" in each.reason for each in run.server.failed[-2:]):
            error.add_note("If the training diverges, start afresh with a lower --learning-rate.")
        if training.history and run.folder:
            saved()
            error.add_note(f"The model of round {len(training.history):,} is in {run.folder}.")
        raise
    trained = saved()
    run.accepted = training.accepted
    state |= {"rounds": training.state_dict()}
    weights = training.aggregator.weights
    pooling = run.audit(weights, list(run.test), state, {})
    fields = {
        "personal_rounds": training.accepted,
        "rounds": training.history,
        "training": training.settings,
        "model_folder": run.home,
    }
    report = federation_report(
        run, trained, pooling, **fields, resumed_from_round=resumed_from, trained_model=trained
    )
    return run.finish(report)
