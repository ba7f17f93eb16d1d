"""What every federated command takes, checked before any client starts."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch

import sparring
from sparring.commands.audit.chunks import Progress
from sparring.commands.audit.settings import checked_settings
from sparring.commands.folders import check_output
from sparring.commands.inputs import DataOptions, Location, ModelOptions, chosen_from
from sparring.commands.repeating import command_line
from sparring.commands.values import Numbers, Size, seconds
from sparring.core.borrowing import borrowed
from sparring.core.errors import InputError, require, require_counts
from sparring.core.factories import find_function, is_factory
from sparring.core.model import Model, device_of
from sparring.federation.flower.transport import Sites
from sparring.federation.population import DataNeeds, Division
from sparring.federation.record import FederationKind, FederationSettings
from sparring.federation.scoring import Metrics, measured
from sparring.federation.splitting import FOLDERS, Simulated
from sparring.report.schema import AuditSettings
from sparring.tasks.built_in import task_of
from sparring.tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords that the three commands share."""

    clients: Division
    norm: str
    effort: str
    metrics: str | Metrics | None
    quorum: float
    timeout: float | None
    workers: int | None
    weights: Location | None
    mean: Numbers | None
    std: Numbers | None
    size: Size | None
    channels: int | None
    classes: Location | Sequence[str] | None
    task: str | Task | None
    fit: str | None
    image_column: str | None
    label_column: str | None
    labels: Location | None
    no_labels: bool
    label_shift: int
    class_order: str | None
    limit: int | None
    skip_damaged: bool
    seed: int
    device: str | None
    batch_size: int | None
    out: Location | None
    overwrite: bool
    resume: bool
    distributed: bool
    progress: Progress | None
    log: Callable[[str], None] | None
    certify: bool

    @property
    def folder(self) -> Path | None:
        return None if self.out is None else Path(self.out).expanduser()

    def of_the_model(self) -> ModelOptions:
        return chosen_from(ModelOptions, vars(self))

    def report_progress(self, title: str, done: float, total: int) -> None:
        if self.progress is not None:
            self.progress(title, done, total)

    def say(self, line: str) -> None:
        if self.log is not None:
            self.log(line)


@dataclass(kw_only=True)
class Job:
    kind: FederationKind
    options: Options
    audit: AuditSettings
    settings: FederationSettings
    command: str | None
    functions: dict[str, Callable[..., Any]] = field(default_factory=dict)  # the user's own
    own: dict[str, Any] = field(default_factory=dict)  # the command's settings, for the plan

    @classmethod
    def checked(cls, kind: FederationKind, given: Mapping[str, Any]) -> "Job":
        """From the arguments of the command's function."""
        shared = {each.name: given[each.name] for each in fields(Options)}
        shared["timeout"] = seconds(given["timeout"], "--timeout")
        options = Options(**shared)
        check_output(options.folder, options.overwrite, options.resume)
        test_limit, share = (
            given.get("test_limit", options.limit if "test_share" in given else None),
            given.get("test_share"),
        )
        counts = {"--workers": options.workers, "--test-limit": test_limit}
        require_counts(**counts, **{"--limit": options.limit, "--batch-size": options.batch_size})
        require(0 < options.quorum <= 1, "--quorum", options.quorum, "a share, such as 0.5")
        patience = options.timeout
        require(
            patience is None or 0 < patience < math.inf, "--timeout", patience, "a time above 0"
        )
        require(share is None or 0 < share < 1, "--test-share", share, "a share, such as 0.2")
        rule = options.clients if isinstance(options.clients, str) else None
        if rule is not None and rule.lower() != FOLDERS:
            Simulated.parsed(rule)
        audit = checked_settings(
            eps=0 if given["eps"] is None else given["eps"],
            norm=options.norm,
            effort=options.effort,
            certify=options.certify,
            seed=options.seed,
            batch_size=options.batch_size if kind == "federate-audit" else None,
        )
        settings = FederationSettings(
            clients=rule,
            test_share=share,
            limit=options.limit,
            test_limit=test_limit,
            quorum=options.quorum,
            timeout=options.timeout,
        )
        audit = audit.model_copy(update={"eps": []} if given["eps"] is None else {})
        data = given["data"].name if isinstance(given["data"], Sites) else given["data"]
        as_app = {"app": "app", "out": "run"} if isinstance(given["data"], Sites) else {}
        job = cls(
            kind=kind,
            options=options,
            audit=audit,
            settings=settings,
            command=command_line(kind, {**given, "data": data}, **as_app),
        )
        if options.metrics is not None:
            name = job.add_function(options.metrics, "--metrics", ("model", "x", "y"))
            job.settings = settings.model_copy(update={"metrics": name})
        return job

    @property
    def trains(self) -> bool:
        return self.kind == "federate-train"

    @property
    def wanted(self) -> DataNeeds:
        own = self.settings
        labels = asdict(chosen_from(DataOptions, vars(self.options)))
        return DataNeeds(own.test_share, own.limit, own.test_limit, self.options.seed, labels)

    def add_function(
        self, given: object, flag: str, takes: Sequence[str], name: str | None = None
    ) -> str:
        """A function, or FILE.py:function. It returns the name that requests know it by."""
        require(not isinstance(given, str) or is_factory(given), flag, given, "FILE.py:function")
        function = find_function(given) if isinstance(given, str) else given
        try:
            if not callable(function):
                raise TypeError
            inspect.signature(function).bind(*takes)
        except TypeError:
            raise InputError(
                f"{flag} has {name or given!r}, which is no function of ({', '.join(takes)})."
            ) from None
        except ValueError:  # it has no signature to check
            assert callable(function)
        if isinstance(given, str):
            name = name or given.rpartition(":")[2]
        name = name or str(getattr(function, "__name__", type(function).__name__))
        if self.functions.setdefault(name, function) is not function:
            raise InputError(f"Two of the functions are named '{name}'. Name each differently.")
        return name

    def try_metrics(self, model: Model) -> None:
        if self.settings.metrics is not None and task_of(model).labels == "classes":
            x = torch.full((2, *model.preprocessing.shape), 0.5, device=device_of(model))
            with borrowed(model):
                measured(self.functions[self.settings.metrics], model, x, x.new_zeros(2).long())

    def plan(self) -> dict[str, Any]:
        return {
            "command": self.kind,
            **self.audit.model_dump(include={"eps", "norm", "effort", "seed", "certify"}),
            **self.settings.model_dump(exclude={"quorum", "timeout"}),
            **self.own,
        }

    def facts_for_sites(self, count: int) -> dict[str, Any]:
        """Each takes an even part of any limit."""
        limits = {name: getattr(self.wanted, name) for name in ("limit", "test_limit")}
        even = {name: limit and math.ceil(limit / count) for name, limit in limits.items()}
        return {
            "version": sparring.__version__,
            "wanted": asdict(replace(self.wanted, **even)),
            "skip_damaged": self.options.skip_damaged,
        }
