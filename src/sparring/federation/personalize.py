"""`sparring.federate_personalize`."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from sparring.commands.audit.chunks import Progress
from sparring.commands.inputs import Location, ModelLike
from sparring.commands.train.preparing import rate_by_size
from sparring.commands.train.settings import names
from sparring.commands.values import Duration, Numbers, Size
from sparring.core.errors import InputError, first_line, flag_of, require, require_counts
from sparring.core.text import read_text
from sparring.federation.page import effects
from sparring.federation.population import Division
from sparring.federation.record import StrategySettings
from sparring.federation.report import FederationReport
from sparring.federation.rounds import sampled
from sparring.federation.scoring import Metrics
from sparring.federation.session import session
from sparring.federation.settings import Job
from sparring.federation.site import weights_of
from sparring.federation.strategies import BUILT_IN, Strategy, head_of
from sparring.federation.summary import federation_report
from sparring.federation.train import LOCAL_BATCH
from sparring.loading.trainable import require_trainable
from sparring.report.schema import Finding
from sparring.report.text import counted, short_name
from sparring.tasks.task import Task
from sparring.training.losses import require_own_loss

_TAKES = ("model", "train", "context")


def federate_personalize(
    model: ModelLike,
    data: object,
    eps: Numbers | None = None,
    *,
    strategies: str | Sequence[str | Strategy] | Mapping[str, Strategy] | None = None,
    baseline: str | Strategy | None = None,
    context: Location | Mapping[str, Any] | None = None,
    max_clients: int = 100,
    min_images: int = 2,
    epochs: int = 5,
    learning_rate: float | None = None,
    test_data: object = None,
    test_share: float = 0.5,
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
    """Let each client try each strategy on its own images, and audit what that gains and loses.

    A strategy is a built-in one's name, or a function of `(model, (x, y), context)` that trains the
    model in place or returns another. `context` has a value for each client. The other keywords are
    the flags of `sparring federate personalize`.
    """
    given = dict(locals())
    job, settings = checked(given)
    contexts = read_context(context)
    with session(job, given) as run:
        if not run.outline.labelled:
            raise InputError(f"{run.clients.name} has no labels, and personalising needs them.")
        loaded = run.open_model(model)
        require_trainable(loaded)
        for name in {*settings.names, settings.baseline} & {*BUILT_IN}:
            require_own_loss(loaded, name)
        if "head" in (*settings.names, settings.baseline):
            head_of(loaded)
        rate = learning_rate or rate_by_size(loaded, knows=True)
        settings = settings.model_copy(update={"learning_rate": rate})
        job.own = {
            "strategies": settings.model_dump(),
            "context": json.dumps(contexts, default=lambda _: None, skipkeys=True),
        }
        if odd := [name for name in contexts if name not in run.training | run.test]:
            message = f"--context names '{short_name(odd[0])}', which is none of the clients."
            run.notes.append(("unknown-context", message))
        sizes = {
            name: size + run.test[name] for name, size in run.training.items() if name in run.test
        }
        eligible = [name for name, size in sizes.items() if size >= min_images]
        if not eligible:
            raise InputError(
                f"No client has {min_images:,} images, with some to train on and some to test on. "
                f"The largest has {max(sizes.values(), default=0):,}. Lower --min-images."
            )
        chosen = sampled(eligible, max_clients, job.options.seed)
        if len(chosen) < (everyone := len(run.training | run.test)):
            message = (
                f"Of {counted(everyone, 'client')}, {len(eligible):,} have enough images, and "
                f"{len(chosen):,} of those took part. See --min-images and --max-clients."
            )
            run.notes.append(("clients-sampled", message))
        loaded = run.connect(loaded, contexts)
        if report := run.finished():
            return report
        facts = {"task": "personalize", "strategies": settings.model_dump()}
        pooling = run.audit(weights_of(loaded), chosen, run.begin(), facts, len(settings.names))
        report = federation_report(run, loaded, pooling, personalize=settings)
        return run.finish(report.model_copy(update={"warnings": _undone(report) + report.warnings}))


def checked(given: Mapping[str, Any]) -> tuple[Job, StrategySettings]:
    """A learning rate of 0 is filled in once the model is known."""
    job = Job.checked("federate-personalize", given)
    require_counts(
        **{flag_of(name): given[name] for name in ("max_clients", "min_images", "epochs")}
    )
    rate, eps = given["learning_rate"], max(job.audit.eps, default=0)
    require(rate is None or 0 < rate < math.inf, "--learning-rate", rate, "a number above 0")
    can_attack = eps > 0 and job.audit.norm in ("linf", "l2")

    def named(strategy: object, flag: str, name: str | None = None) -> str:
        if isinstance(strategy, str) and ":" not in strategy and name in (None, strategy):
            require(
                strategy in BUILT_IN, flag, strategy, f"{', '.join(BUILT_IN)} or FILE.py:function"
            )
            if strategy == "adversarial" and not can_attack:
                raise InputError("The adversarial strategy needs an --eps, under linf or l2.")
            return strategy
        name = job.add_function(strategy, flag, _TAKES, name)
        require(name not in BUILT_IN, flag, name, "your function a name that is not built in")
        return name

    listed = BUILT_IN[: 2 + can_attack] if given["strategies"] is None else given["strategies"]
    if isinstance(listed, Mapping):
        require(
            all(isinstance(n, str) and n for n in listed), "--strategies", list(listed), "names"
        )
        chosen = [named(each, "--strategies", name) for name, each in listed.items()]
    else:
        listed = names(listed) if isinstance(listed, str) else listed
        chosen = [
            named(each, "--strategies") for each in ([listed] if callable(listed) else listed)
        ]
    distinct = chosen and len({*chosen, "baseline"}) > len(chosen)
    require(distinct, "--strategies", chosen, "one or more, each once, and none named 'baseline'")
    return job, StrategySettings(
        names=chosen,
        baseline=None if given["baseline"] is None else named(given["baseline"], "--baseline"),
        learning_rate=rate or 0,
        batch_size=job.options.batch_size or LOCAL_BATCH,
        eps=eps,
        norm=job.audit.norm,
        seed=job.options.seed,
        **{name: given[name] for name in ("epochs", "max_clients", "min_images")},
    )


def read_context(given: Location | Mapping[str, Any] | None) -> dict[str, Any]:
    found: object = given
    if isinstance(given, str | PathLike):
        try:
            found = json.loads(read_text(Path(given).expanduser()))
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{given} is not valid JSON: {first_line(error)}. Mend it.") from error
    wanted = "a value under each client's name"
    require(found is None or isinstance(found, Mapping), "--context", given, wanted)
    return {str(key): value for key, value in found.items()} if isinstance(found, Mapping) else {}


def _undone(report: FederationReport) -> list[Finding]:
    findings = []
    for strategy in report.strategies:
        _, *attacked = effects(report, strategy)
        if fallen := [each for each in attacked if each.bounds[1] < 0]:
            worst = min(fallen, key=lambda each: each.change)
            message = (
                f'"{short_name(strategy.name)}" undoes robustness: at {worst.attack} it loses '
                f"{-100 * worst.change:.1f} points against the baseline."
            )
            findings.append(Finding(code="robustness-undone", message=message))
        if most := max((n for each in strategy.clients for n in each.inconclusive), default=0):
            message = (
                f'After "{short_name(strategy.name)}", up to {counted(most, "image")} of a client '
                "were inconclusive. They do not count as robust."
            )
            findings.append(Finding(code="inconclusive", message=message))
    return findings
