"""What the three federated commands share: the clients, the model, the audit and the report."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

from torch import Tensor

from sparring.attacks.oracle import Meter
from sparring.commands.audit.summary import model_facts
from sparring.commands.folders import (
    begin_afresh,
    entered,
    scratch_folder,
    stored_report,
)
from sparring.commands.identity import Identity, gets_right
from sparring.commands.input_checks import check_labels
from sparring.commands.inputs import ModelLike, suited
from sparring.commands.leaks import run_folder_of
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.payloads import Payload
from sparring.core.plans import refuse_changes
from sparring.data.labels.to_classes import match_labels
from sparring.federation.flower.models import model_for_sites
from sparring.federation.flower.transport import Sites
from sparring.federation.image_cache import ImageCache
from sparring.federation.participants import Participants, open_participants
from sparring.federation.pooling import Pooling
from sparring.federation.record import ClientResult, Failure, Federation
from sparring.federation.report import FederationReport
from sparring.federation.server import Server, Transport
from sparring.federation.settings import Job
from sparring.federation.simulator import Simulator
from sparring.federation.site import Site
from sparring.parallel.ranks import Ranks
from sparring.report.base import write_report
from sparring.report.gates import LEAK
from sparring.report.names import FEDERATION_FILES, MODEL_FILES, OUTPUTS, PERSONAL, REPORT
from sparring.report.text import counted, short_name
from sparring.training.checkpoints import Checkpoints

_SAVE_EVERY = 30.0  # seconds, while clients are audited
_SHAPE = ("classes", "channels", "size", "resize", "interpolation", "mean", "std")
_RECHECKED = 8  # of the clients whose counts a run has saved


@dataclass(kw_only=True)
class Session(Participants):
    job: Job
    ranks: Ranks
    folder: Path | None
    stack: ExitStack
    server: Server = field(init=False)
    plan: dict[str, Any] = field(init=False)
    started: float = field(init=False)
    identity: Identity = field(init=False)
    cache: ImageCache | None = None  # the simulator's
    checkpoints: Checkpoints | None = None
    personal: Path | None = None  # where the simulator's clients have their personal layers
    accepted: dict[str, int] = field(default_factory=dict)  # the round of each one's layers

    def open_model(self, model: ModelLike) -> Model:
        options, seed, clients = (
            self.job.options.of_the_model(),
            self.job.options.seed,
            self.clients,
        )
        sources = [] if isinstance(clients, Sites) else clients.sources  # sites check their own
        opened = (options.open if len(sources) == 1 else options.load)(model, self.outline, seed)
        if opened.task and isinstance(clients, Sites):
            raise InputError("A task of your own is code, which is never sent to real sites.")
        needs_labels = self.outline.labelled or self.job.kind != "federate-audit"
        if suited(self.outline, opened, needs_labels=needs_labels) is not self.outline:
            raise InputError(
                f"{self.outline.name} reads as classes. Give its boxes as VOC or COCO."
            )
        meter = Meter()
        for source in sorted(sources, key=len)[-_RECHECKED:] if len(sources) > 1 else ():
            check_labels(opened, source, seed, meter)
        opened = opened.replaced(probe_passes=opened.probe_passes + meter.forward)
        self.started = time.monotonic()
        if self.job.trains:
            self.personal = self.home / PERSONAL
        elif isinstance(origin := self.job.options.weights or model, str | PathLike):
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
            and any(name in self.test for each in run.clients for name in each.names)
        ):
            message = (
                "The model was trained over clients of these names, on data with no test split. If "
                "these are the same images, it has seen many of them, and the figures are too good."
            )
            self.notes.insert(0, (LEAK, message))
        self.personal, self.accepted = folder / PERSONAL, run.personal_rounds

    def connect(self, model: Model, context: Mapping[str, Any] | None = None) -> Model:
        """Check the clients' images against the model. It returns that with the data's classes."""
        options, clients = self.job.options, self.clients
        if (labels := self.outline.labels(range(len(self.outline)))) is not None:
            match = match_labels(labels, model.classes, self.outline.name, self.outline.numbering)
            model, self.notes = model.replaced(classes=match.classes), [*self.notes, *match.notes]
        self.job.try_metrics(model)
        transport: Transport
        images = None
        if isinstance(clients, Sites):
            clients.shared |= {"model": model_for_sites(model)}
            transport, digest = clients, clients.name  # a resumed run may meet other sites
        else:
            cache = ImageCache(model, options.skip_damaged)
            self.cache = cache
            images = cache.images(next(iter(clients.test.values())).source)
            digest, notes = cache.check(clients, options.report_progress)
            self.notes = sorted([*self.notes, *notes], key=lambda note: note[0] != LEAK)
            site = Site(
                model=model,
                population=clients,
                cache=cache,
                functions=self.job.functions,
                context=context or {},
                keep=self.personal,
            )
            transport = Simulator(site, self.ranks, options.workers, options.timeout)
            self.stack.callback(transport.close)
        self.server = Server(transport, options.quorum, self._say_failed)
        self.identity = Identity({"model": model}, images)
        self.plan = {
            "model": model_facts(model).model_dump(exclude={"name"}),
            "data": digest,
            **self.job.plan(),
            "task": model.task and model.task.described(),
        }
        self.job.audit = self.job.audit.model_copy(
            update={"device": str(device_of(model)), "ranks": self.ranks.size}
        )
        return model

    def training_digests(self) -> frozenset[str]:
        """Those of simulated clients' images. A real site's never leave it."""
        if self.cache is None or isinstance(self.clients, Sites):
            return frozenset()
        return frozenset().union(
            *(
                self.cache.images(source).digests(positions.tolist())
                for source, positions in self.clients.training.values()
            )
        )

    @cached_property
    def home(self) -> Path:
        """Where a trained model goes."""
        return self.folder or scratch_folder(self.ranks)

    def finished(self) -> FederationReport | None:
        """The report, if the run that is to be resumed has one already."""
        folder = self.folder
        if not (
            folder and self.job.options.resume and self.ranks.on_first((folder / REPORT).exists)
        ):
            return None
        report = stored_report(folder, FederationReport, self.ranks)
        # A run that kept no outputs hashed its model's code into its plan.
        if self.ranks.on_first((folder / OUTPUTS).exists):
            is_same = report.plan == self.plan_hash
        else:
            refuse_changes(folder, _plan_of(report), self.plan)
            is_same = all(
                sum(self.test.get(name, 0) for name in each.names) >= each.samples
                for each in report.clients
            )
        if not is_same:
            raise InputError(
                f"The run in {folder} has finished, with another model, other data or other "
                "settings. Choose another --out."
            )
        self._refuse_other_model(
            folder, None if report.training else report.pooled.model.sha256, report.clients
        )
        Checkpoints(folder, self.plan, self.ranks).remove()
        return report

    @property
    def plan_hash(self) -> str:
        """Without what `Identity` settles, and without what is not set, as new settings are not."""
        model = {name: self.plan["model"][name] for name in _SHAPE}
        stated = {name: value for name, value in self.plan.items() if value is not None}
        content = json.dumps(stated | {"model": model}, sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def _refuse_other_model(
        self, folder: Path, sha256: str | None, saved: Sequence[ClientResult]
    ) -> None:
        def as_then() -> bool:
            cache, clients, model = self.cache, self.clients, self.identity.models["model"]
            is_changed = (
                self.job.trains or self.accepted or self.plan.get("strategies", {}).get("baseline")
            )
            if cache is None or isinstance(clients, Sites) or is_changed:
                return True
            single = [each for each in saved if not each.members][:_RECHECKED]
            holdings = [(clients.test[each.id], each.clean) for each in single]
            return all(
                gets_right(model, cache.images(holding.source), cache.sound(holding), clean)
                for holding, clean in holdings
            )

        self.ranks.on_first(lambda: self.identity.refuse_others(folder, sha256, as_then))

    def begin(self) -> dict[str, Any]:
        """The state to go on from, which is empty once the folder has been made ready afresh."""
        options, folder = self.job.options, self.folder
        if folder is None:
            return {}
        self.checkpoints = Checkpoints(folder, self.plan, self.ranks)
        if options.resume and (state := self.checkpoints.load()):
            saved = state.get("pooling", {}).get("clients", ())
            sha256 = self.checkpoints.loaded_plan["model"]["sha256"]
            self._refuse_other_model(folder, sha256, list(map(ClientResult.model_validate, saved)))
            self.started -= state["seconds"]
            return state
        asked = options.overwrite, options.resume, MODEL_FILES if self.job.trains else ()
        self.ranks.on_first(partial(begin_afresh, folder, *asked, self.identity))
        return {}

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
        pooling, saved_at = Pooling(len(self.job.audit.eps), strategies), time.monotonic()
        if "pooling" in state:
            pooling.load_state_dict(state["pooling"])
        done = {each.id for each in pooling.clients}
        left = [client for client in clients if client not in done]
        asked: dict[str, Any] = {
            "audit": self.job.audit.model_dump(),
            "metrics": self.job.settings.metrics,
        }
        if self.accepted:
            asked["accepted"] = self.accepted
            own = sum(client in self.accepted for client in clients)
            message = (
                f"{own:,} of {counted(len(clients), 'client')} had personal layers of their own. "
                "The saved model, and any other client, has them as they were at the start."
            )
            self.notes.append(("personal-layers", message))
        title, progress = (
            "Personalising" if strategies else "Auditing",
            self.job.options.report_progress,
        )
        progress(title, len(done), len(clients))
        try:
            replies = self.server.ask(
                Payload({"task": "audit", **asked, **facts}, weights), left, pooling.add
            )
            for count, _ in enumerate(replies, len(done) + 1):
                progress(title, count, len(clients))
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    self.save(state | {"pooling": pooling.state_dict()})
                    saved_at = time.monotonic()
            self.server.require_quorum(len(clients))
        finally:  # the report may yet fail to be written
            if pooling.clients:
                self.save(state | {"pooling": pooling.state_dict()})
        self.server.failed += self.absent
        return pooling

    def finish(self, report: FederationReport) -> FederationReport:
        if (folder := self.folder) and self.checkpoints:
            self.ranks.on_first(lambda: write_report(report, folder))
            self.checkpoints.remove()
        return report

    def _say_failed(self, failure: Failure) -> None:
        when = f" in round {failure.round:,}" if failure.round else ""
        self.job.options.say(
            f"The client '{short_name(failure.id)}' failed{when}. {failure.reason}"
        )


def _plan_of(report: Federation) -> dict[str, Any]:
    """As much of a run's plan as its report shows."""
    plan = {
        "command": report.kind,
        **report.pooled.settings.model_dump(include={"eps", "norm", "effort", "seed", "certify"}),
        **report.settings.model_dump(
            include={"clients", "metrics", "test_share", "limit", "test_limit"}
        ),
    }
    if training := report.training:
        plan |= training.model_dump(exclude={"local"}) | training.local.model_dump()
    if report.personalize:
        plan["strategies"] = report.personalize.model_dump()
    return plan | {"model": report.pooled.model.model_dump()}


@contextmanager
def session(job: Job, given: Mapping[str, Any]) -> Iterator[Session]:
    """`given` are the command's arguments."""
    writes = (*FEDERATION_FILES, *(MODEL_FILES if job.trains else ()))
    with ExitStack() as stack:
        ranks, folder = stack.enter_context(entered(given, writes, job.options.seed))
        participants = open_participants(job, given["data"], given.get("test_data"))
        yield Session(job=job, ranks=ranks, folder=folder, stack=stack, **vars(participants))
