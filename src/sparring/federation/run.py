"""What the three federated commands share: the clients, the model, and the audit at each."""

import hashlib
import json
import time
from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from sparring.attacks.meter import Meter
from sparring.commands.audit.grouping import Grouping, Key
from sparring.commands.calls import command_line
from sparring.commands.facts import model_facts
from sparring.commands.identity import Identity, gets_right
from sparring.commands.input_checks import check_labels
from sparring.commands.inputs import label_options, model_for, suited
from sparring.commands.leaks import run_folder_of
from sparring.commands.run import Plan, Run
from sparring.core.borrowing import borrowed
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.payloads import Payload
from sparring.core.plans import refuse_changes
from sparring.data import Source
from sparring.data.labels.to_classes import match_labels
from sparring.federation.clients.image_cache import ImageCache
from sparring.federation.clients.participants import open_participants
from sparring.federation.clients.population import DataNeeds, Population
from sparring.federation.clients.splitting import FOLDERS, Simulated
from sparring.federation.flower.models import model_for_sites
from sparring.federation.flower.transport import Sites
from sparring.federation.functions import Functions
from sparring.federation.record import ClientResult, Failure, Federation, FederationKind
from sparring.federation.report import FederationReport
from sparring.federation.server.pooling import Pooling
from sparring.federation.server.requests import Server, Transport
from sparring.federation.server.simulator import Simulator
from sparring.federation.settings import FederatedOptions, FederationSettings
from sparring.federation.site.answering import Site
from sparring.federation.site.scoring import measured
from sparring.options.search import AuditSettings, ThreatOptions
from sparring.options.shared import TaskOptions
from sparring.report.gates import LEAK
from sparring.report.names import FEDERATION_FILES, OUTPUTS, PERSONAL, REPORT
from sparring.report.text import counted, short_name
from sparring.tasks.task import BuiltIn

_SAVE_EVERY = 30.0  # seconds, while clients are audited
_SHAPE = ("classes", "channels", "size", "resize", "interpolation", "mean", "std")
_RECHECKED = 8  # of the clients whose counts a run has saved
_ASKED = {
    *ThreatOptions.offered(),
    *TaskOptions.offered(),
    "goal",
    "seed",
}  # of audit settings

Given = TypeVar("Given", bound=FederatedOptions)


class FederatedRun(Run[Given, FederationReport]):
    kind: ClassVar[FederationKind]
    report_class = FederationReport
    identity: Identity

    def __init__(self, options: Given, **held_out: Any) -> None:
        """`held_out` are `test_share` and `test_limit`, where clients train."""
        super().__init__(options)
        rule = options.clients if isinstance(options.clients, str) else None
        if rule is not None and rule.lower() != FOLDERS:
            Simulated.parsed(rule)
        self.functions, metrics = Functions(), options.metrics
        if metrics is not None:
            metrics = self.functions.add(metrics, "--metrics", ("model", "x", "y"))
        self.settings = FederationSettings.of(
            options,
            transport="flower" if isinstance(options.data, Sites) else "simulator",
            clients=rule,
            metrics=metrics,
            limit=options.limit,
            **held_out,
        )
        self.audit_settings = AuditSettings.of(options, limit=None, batch_size=None)
        self.cache: ImageCache | None = None  # the simulator's
        self.personal: Path | None = None  # where the simulator's clients have their own layers
        self.group_keys: list[Key] = []
        self.accepted: dict[str, int] = {}  # the round of each one's layers

    @property
    def trains(self) -> bool:
        return self.kind == "federate-train"

    def writes(self) -> Collection[str]:
        return *FEDERATION_FILES, *self.products

    def command(self) -> str | None:
        name, options = self.kind.replace("-", " "), self.options
        if isinstance(options.data, Sites):
            return command_line(name, options, data=options.data.name, app="app", out="run")
        return command_line(name, options)

    def open_clients(self) -> None:
        sizes = self.settings.model_dump(include={"test_share", "limit", "test_limit"})
        wanted = DataNeeds(**sizes, seed=self.options.seed, labels=label_options(self.options))
        self.clients = open_participants(self.options, wanted, self.log)
        self.notes = self.clients.notes

    def open_model(self) -> Model:
        """It reads the `clients` again if only the model shows what their labels are."""
        options, clients, outline = self.options, self.clients.held_by, self.clients.outline
        sources = [] if isinstance(clients, Sites) else clients.sources  # sites check their own
        opened = model_for(options, outline, checks=len(sources) == 1)
        if not isinstance(opened.task, BuiltIn) and isinstance(clients, Sites):
            raise InputError("A task of your own is code, which is never sent to real sites.")
        if (
            outline.labelled
            and outline.label_kind != opened.task.labels
            and opened.task.described()
        ):
            if options.task is not None or isinstance(clients, Sites):
                raise InputError(
                    f"The labels of {outline.name} were not read as a {opened.task.noun} takes "
                    f"them. Check them, and give --task {opened.task.name}."
                )
            self.options = options.replaced(task=opened.task.name)
            self.open_clients()
            return self.open_model()
        needs_labels = outline.labelled or (
            self.kind != "federate-audit" and dict(options).get("recipe") != "fare"
        )
        if suited(outline, opened, needs_labels=needs_labels) is not outline:
            raise InputError(f"{outline.name} reads as classes. Give its boxes as VOC or COCO.")
        meter = Meter()
        for source in sorted(sources, key=len)[-_RECHECKED:] if len(sources) > 1 else ():
            check_labels(opened, source, options.seed, meter)
        opened = opened.replaced(probe_passes=opened.probe_passes + meter.forward)
        self.started = time.monotonic()
        if self.trains:
            self.personal = self.home / PERSONAL
        elif isinstance(origin := options.weights or options.model, str | PathLike):
            self._recall_training(
                run_folder_of(origin), knows_images=bool(opened.trained_on and sources)
            )
        return opened

    def _recall_training(self, folder: Path, *, knows_images: bool) -> None:
        """What a model's own federated training means for clients of the same names."""
        try:
            run = Federation.model_validate_json((folder / REPORT).read_bytes())
        except (OSError, ValueError):  # it had none
            return
        if run.training is None:
            return
        held_out = any(each.code == "test-data-held-out" for each in run.warnings)
        if (
            held_out
            and not knows_images
            and any(name in self.clients.test for each in run.clients for name in each.names)
        ):
            message = (
                "The model was trained over clients of these names, on data with no test split. If "
                "these are the same images, it has seen many of them, and the figures are too good."
            )
            self.notes.insert(0, (LEAK, message))
        self.personal, self.accepted = folder / PERSONAL, run.personal_rounds

    def connect(
        self, model: Model, plan: Plan | None = None, context: Mapping[str, Any] | None = None
    ) -> None:
        """Check the clients' images against the model. `plan` has the command's own settings."""
        options, clients, outline = self.options, self.clients.held_by, self.clients.outline
        if (labels := outline.labels(range(len(outline)))) is not None:
            match = match_labels(labels, model.classes, outline.name, outline.numbering)
            model, self.notes = model.replaced(classes=match.classes), [*self.notes, *match.notes]
        if self.settings.metrics is not None and model.task.labels == "classes":
            x = torch.full((2, *model.preprocessing.shape), 0.5, device=device_of(model))
            with borrowed(model):  # a faulty function is refused before any client meets it
                measured(self.functions[self.settings.metrics], model, x, x.new_zeros(2).long())
        transport: Transport
        images = None
        if isinstance(clients, Sites):
            clients.shared |= {"model": model_for_sites(model, options)}
            transport, digest = clients, clients.name  # a resumed run may meet other sites
        else:
            cache = ImageCache(model, options.skip_damaged)
            self.cache = cache
            images = cache.images(next(iter(clients.test.values())).source)
            digest, notes = cache.check(clients, self.progress)
            self.notes = sorted([*self.notes, *notes], key=lambda note: note[0] != LEAK)
            site = Site(
                model=model,
                population=clients,
                cache=cache,
                functions=self.functions,
                context=context or {},
                keep=self.personal,
                groupings=self.groupings(model, cache, clients),
            )
            transport = Simulator(site, self.ranks, options.workers, options.timeout)
            self.stack.callback(transport.close)
        self.server = Server(transport, options.quorum, self._say_failed)
        self.identity = Identity({"model": model}, images)
        self.plan = {
            "model": model_facts(model).model_dump(exclude={"name"}),
            "data": digest,
            "command": self.kind,
            **self.audit_settings.model_dump(include=_ASKED),
            **self.settings.model_dump(exclude={"quorum", "timeout"}),
            **(plan or {}),
            "task": model.task.described(),
            "groups": self.audit_settings.groups_sha256,
        }
        self.audit_settings = self.audit_settings.replaced(**self.placement(model))
        self.model = model

    def groupings(
        self, model: Model, cache: ImageCache, clients: Population
    ) -> dict[Source, Grouping]:
        """For each source of the simulator's test images. It also settles `group_keys`."""
        return {}

    def confirm(self, report: FederationReport) -> None:
        folder = self.home
        # A run that kept no outputs hashed its model's code into its plan.
        if self.ranks.on_first((folder / OUTPUTS).exists):
            is_same = report.plan == self.plan_hash
        else:
            refuse_changes(folder, _plan_of(report), self.plan)
            is_same = all(
                sum(self.clients.test.get(name, 0) for name in each.names) >= each.samples
                for each in report.clients
            )
        if not is_same:
            raise InputError(
                f"The run in {folder} has finished, with another model, other data or other "
                "settings. Choose another --out."
            )
        sha256 = None if report.training else report.pooled.model.sha256
        self.refuse_other_models(sha256, lambda: self._gives(report.clients))

    @property
    def plan_hash(self) -> str:
        """Without what `Identity` settles, and without what is not set, as new settings are not."""
        model = {name: self.plan["model"][name] for name in _SHAPE}
        stated = {name: value for name, value in self.plan.items() if value is not None}
        content = json.dumps(stated | {"model": model}, sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def _gives(self, saved: Sequence[ClientResult]) -> bool:
        """Whether the model gets as many right with no attack as these saved clients say."""
        cache, clients = self.cache, self.clients.held_by
        is_changed = self.trains or self.accepted or self.plan.get("strategies", {}).get("baseline")
        if cache is None or isinstance(clients, Sites) or is_changed:
            return True
        single = [each for each in saved if not each.members][:_RECHECKED]
        holdings = [(clients.test[each.id], each.clean) for each in single]
        return all(
            gets_right(self.model, cache.images(holding.source), cache.sound(holding), clean)
            for holding, clean in holdings
        )

    def state(self) -> dict[str, Any]:
        """To go on from. It is empty once the folder has been made ready afresh."""

        def as_then(state: dict[str, Any]) -> bool:
            saved = state.get("pooling", {}).get("clients", ())
            return self._gives(list(map(ClientResult.model_validate, saved)))

        if (state := self.resume(as_then)) is None:
            self.begin()
            return {}
        self.started -= state["seconds"]
        return dict(state)

    def save(self, state: dict[str, Any]) -> None:
        if self.checkpoints is not None:
            self.checkpoints.save(state | {"seconds": time.monotonic() - self.started})

    def audit(
        self,
        weights: dict[str, Tensor],
        clients: Sequence[str],
        state: dict[str, Any],
        facts: Mapping[str, Any],
        strategies: int = 0,
    ) -> Pooling:
        """Ask each client that has not answered yet. `state` is saved along with the answers."""
        pooling, saved_at = Pooling(len(self.audit_settings.eps), strategies), time.monotonic()
        if "pooling" in state:
            pooling.load_state_dict(state["pooling"])
        done = {each.id for each in pooling.clients}
        left = [client for client in clients if client not in done]
        asked: dict[str, Any] = {
            "audit": self.audit_settings.model_dump(),
            "metrics": self.settings.metrics,
        }
        if self.accepted:
            asked["accepted"] = self.accepted
            own = sum(client in self.accepted for client in clients)
            message = (
                f"{own:,} of {counted(len(clients), 'client')} had personal layers of their own. "
                "The saved model, and any other client, has them as they were at the start."
            )
            self.notes.append(("personal-layers", message))
        title = "Personalising" if strategies else "Auditing"
        self.progress(title, len(done), len(clients))
        try:
            replies = self.server.ask(
                Payload({"task": "audit", **asked, **facts}, weights), left, pooling.add
            )
            for count, _ in enumerate(replies, len(done) + 1):
                self.progress(title, count, len(clients))
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    self.save(state | {"pooling": pooling.state_dict()})
                    saved_at = time.monotonic()
            self.server.require_quorum(len(clients))
        finally:  # the report may yet fail to be written
            if pooling.clients and pooling.is_whole:
                self.save(state | {"pooling": pooling.state_dict()})
        self.server.failed += self.clients.absent
        return pooling

    def _say_failed(self, failure: Failure) -> None:
        when = f" in round {failure.round:,}" if failure.round else ""
        self.log(f"The client '{short_name(failure.id)}' failed{when}. {failure.reason}")


def _plan_of(report: Federation) -> dict[str, Any]:
    """As much of a run's plan as its report shows."""
    plan = {
        "command": report.kind,
        **report.pooled.settings.model_dump(include=_ASKED),
        **report.settings.model_dump(
            include={"clients", "metrics", "test_share", "limit", "test_limit"}
        ),
    }
    if training := report.training:
        plan |= training.plan()
    if report.personalize:
        plan["strategies"] = report.personalize.model_dump()
    return plan | {"model": report.pooled.model.model_dump()}
