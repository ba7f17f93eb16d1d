"""`sparring.federate_personalize`."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from sparring.commands.calls import with_keywords
from sparring.commands.train.inputs import rate_by_size
from sparring.core.errors import InputError, first_line, require
from sparring.core.text import read_text
from sparring.federation.page import effects
from sparring.federation.report import FederationReport
from sparring.federation.run import FederatedRun
from sparring.federation.server.rounds import sampled
from sparring.federation.settings import LOCAL_BATCH, PersonalizeOptions, StrategySettings
from sparring.federation.site.answering import weights_of
from sparring.federation.site.strategies import BUILT_IN, head_of
from sparring.federation.summary import federation_report
from sparring.loading.trainable import require_trainable
from sparring.options.shared import Location
from sparring.options.values import names
from sparring.report.schema import Finding
from sparring.report.text import counted, short_name
from sparring.training.losses import require_own_loss

_TAKES = ("model", "train", "context")


@with_keywords(PersonalizeOptions, "eps")
def federate_personalize(options: PersonalizeOptions) -> FederationReport:
    """Let each client try each strategy on its own images, and audit what that gains and loses.

    A strategy is a built-in one's name, or a function of `(model, (x, y), context)` that trains the
    model in place or returns another. `strategies` may also be a dict that names them, and
    `context` a dict with a value for each client.
    """
    return Personalizing(options).carry_out()


class Personalizing(FederatedRun[PersonalizeOptions]):
    kind = "federate-personalize"

    def __init__(self, options: PersonalizeOptions) -> None:
        super().__init__(options, test_share=options.test_share, test_limit=options.limit)
        self._can_attack = any(options.eps) and options.norm in ("linf", "l2")
        baseline = options.baseline
        self.strategies = StrategySettings.of(
            options,
            names=self._chosen(),
            baseline=None if baseline is None else self._named(baseline, "--baseline"),
            learning_rate=options.learning_rate or 0,  # filled in once the model is known
            batch_size=options.batch_size or LOCAL_BATCH,
            eps=max(options.eps, default=0),
            norm=options.norm,
            seed=options.seed,
        )
        self.contexts = read_context(options.context)

    def prepare(self) -> None:
        self.open_clients()
        if not self.clients.outline.labelled:
            data = self.clients.held_by.name
            raise InputError(f"{data} has no labels, and personalising needs them.")
        model, clients, settings = self.open_model(), self.clients, self.strategies
        require_trainable(model)
        for name in {*settings.names, settings.baseline} & {*BUILT_IN}:
            require_own_loss(model, name)
        if "head" in (*settings.names, settings.baseline):
            head_of(model)
        rate = settings.learning_rate or rate_by_size(model, knows=True)
        self.strategies = settings.replaced(learning_rate=rate)
        if odd := [name for name in self.contexts if name not in clients.training | clients.test]:
            message = f"--context names '{short_name(odd[0])}', which is none of the clients."
            self.notes.append(("unknown-context", message))
        self.sample = self._sampled()
        plan = {
            "strategies": self.strategies.model_dump(),
            "context": json.dumps(self.contexts, default=lambda _: None, skipkeys=True),
        }
        self.connect(model, plan, self.contexts)

    def work(self) -> FederationReport:
        settings, weights = self.strategies, weights_of(self.model)
        facts = {"task": "personalize", "strategies": settings.model_dump()}
        pooling = self.audit(weights, self.sample, self.state(), facts, len(settings.names))
        report = federation_report(self, self.model, pooling, personalize=settings)
        return report.model_copy(update={"warnings": _undone(report) + report.warnings})

    def _sampled(self) -> list[str]:
        training, test, options = self.clients.training, self.clients.test, self.options
        sizes = {name: size + test[name] for name, size in training.items() if name in test}
        eligible = [name for name, size in sizes.items() if size >= options.min_images]
        if not eligible:
            raise InputError(
                f"No client has {options.min_images:,} images, with some to train on and some to "
                f"test on. The largest has {max(sizes.values(), default=0):,}. Lower --min-images."
            )
        chosen = sampled(eligible, options.max_clients, options.seed)
        if len(chosen) < (everyone := len(training | test)):
            message = (
                f"Of {counted(everyone, 'client')}, {len(eligible):,} have enough images, and "
                f"{len(chosen):,} of those took part. See --min-images and --max-clients."
            )
            self.notes.append(("clients-sampled", message))
        return chosen

    def _chosen(self) -> list[str]:
        given, flag = self.options.strategies, "--strategies"
        listed = BUILT_IN[: 2 + self._can_attack] if given is None else given
        if isinstance(listed, Mapping):
            require(all(isinstance(n, str) and n for n in listed), flag, list(listed), "names")
            chosen = [self._named(each, flag, name) for name, each in listed.items()]
        else:
            listed = names(listed) if isinstance(listed, str) else listed
            chosen = [self._named(s, flag) for s in ([listed] if callable(listed) else listed)]
        distinct = chosen and len({*chosen, "baseline"}) > len(chosen)
        require(distinct, flag, chosen, "one or more, each once, and none named 'baseline'")
        return chosen

    def _named(self, strategy: object, flag: str, name: str | None = None) -> str:
        if isinstance(strategy, str) and ":" not in strategy and name in (None, strategy):
            wanted = f"{', '.join(BUILT_IN)} or FILE.py:function"
            require(strategy in BUILT_IN, flag, strategy, wanted)
            if strategy == "adversarial" and not self._can_attack:
                raise InputError("The adversarial strategy needs an --eps, under linf or l2.")
            return strategy
        name = self.functions.add(strategy, flag, _TAKES, name)
        require(name not in BUILT_IN, flag, name, "your function a name that is not built in")
        return name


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
