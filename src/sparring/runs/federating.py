"""What the three federated commands share: the clients, the model, the audit and the report."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.core.model import Model, device_of
from sparring.core.parcels import Parcel
from sparring.data import Source
from sparring.data.labels import natural_key
from sparring.data.matching import match_labels
from sparring.data.source import Note
from sparring.federation.flower import Sites
from sparring.federation.outline import Outline, stand_in
from sparring.federation.pooling import Pooling
from sparring.federation.population import Population, open_population, sizes_of
from sparring.federation.server import Server, Transport
from sparring.federation.shelf import Shelf
from sparring.federation.simulator import Simulator
from sparring.federation.site import Site
from sparring.parallel.ranks import Ranks, joined
from sparring.report import FederationReport, write_report
from sparring.report.federation_schema import Failure
from sparring.report.folder import PERSONAL, REPORT, holds_training, remove_model
from sparring.report.text import short_name
from sparring.runs.federation_settings import Job
from sparring.runs.flower_models import model_for_sites
from sparring.runs.folders import agreed_folder, begin_afresh, scratch_folder, stored_report
from sparring.runs.inputs import ModelLike
from sparring.runs.summary import model_facts
from sparring.training.checkpoints import Checkpoints

_SAVE_EVERY = 30.0  # seconds, while clients are audited


@dataclass(kw_only=True)
class Session:
    job: Job
    ranks: Ranks
    folder: Path | None
    stack: ExitStack
    clients: Population | Sites
    outline: Source  # stands for all the data, to size a model and to meet its classes
    training: dict[str, int]  # each client's images
    test: dict[str, int]
    notes: list[Note]
    absent: dict[str, str] = field(default_factory=dict)  # sites that never joined, and why
    server: Server = field(init=False)
    plan: dict[str, Any] = field(init=False)
    started: float = field(init=False)
    checkpoints: Checkpoints | None = None

    def open_model(self, model: ModelLike) -> Model:
        opened = self.job.options.of_the_model().open(model, self.outline, self.job.options.seed)
        self.started = time.monotonic()
        return opened

    def connect(self, model: Model, context: Mapping[str, Any] | None = None) -> Model:
        """Check the clients' images against the model. It returns that with the data's classes."""
        options, clients = self.job.options, self.clients
        if (labels := self.outline.labels(range(len(self.outline)))) is not None:
            match = match_labels(labels, model.classes, self.outline.name)
            model, self.notes = model.replaced(classes=match.classes), [*self.notes, *match.notes]
        self.job.try_metrics(model)
        transport: Transport
        if isinstance(clients, Sites):
            clients.shared |= {"model": model_for_sites(model)}
            transport, digest = clients, ""
        else:
            shelf = Shelf(model, options.skip_damaged)
            digest, notes = shelf.check(clients, options.report_progress)
            self.notes += notes
            site = Site(
                model=model,
                population=clients,
                shelf=shelf,
                functions=self.job.functions,
                context=context or {},
                keep=self.home / PERSONAL if self.job.trains else None,
            )
            transport = Simulator(site, self.ranks, options.workers, options.timeout)
            self.stack.callback(transport.close)
        self.server = Server(transport, options.quorum, self._say_failed)
        sizes = hashlib.sha256(ascii([self.training, self.test]).encode()).hexdigest()
        self.plan = {
            "model": model_facts(model).model_dump(exclude={"name"}),
            "data": [digest, sizes],
            **self.job.plan(),
        }
        self.job.audit = self.job.audit.model_copy(
            update={"device": str(device_of(model)), "ranks": self.ranks.size}
        )
        return model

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
        if report.plan != self.plan_hash:
            raise InputError(
                f"The run in {folder} has finished, with another model, other data or other "
                "settings. Choose another --out."
            )
        Checkpoints(folder, self.plan, self.ranks).remove()
        return report

    @property
    def plan_hash(self) -> str:
        return hashlib.sha256(ascii(self.plan).encode()).hexdigest()

    def begin(self) -> dict[str, Any]:
        """The state to go on from, which is empty once the folder has been made ready afresh."""
        options, folder = self.job.options, self.folder
        if folder is None:
            return {}
        self.checkpoints = Checkpoints(folder, self.plan, self.ranks)
        if options.resume and (state := self.checkpoints.load()):
            self.started -= state["seconds"]
            return state

        def clear() -> None:
            had_model = holds_training(folder) or (
                self.checkpoints and self.checkpoints.path.exists()
            )
            begin_afresh(folder, options.overwrite, options.resume)
            if had_model and self.job.trains:
                remove_model(folder)

        self.ranks.on_first(clear)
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
        asked = {"audit": self.job.audit.model_dump(), "metrics": self.job.settings.metrics}
        self.server.failed += [Failure(id=k, round=None, reason=v) for k, v in self.absent.items()]
        title, progress = (
            "Personalising" if strategies else "Auditing",
            self.job.options.report_progress,
        )
        progress(title, len(done), len(clients))
        try:
            replies = self.server.ask(
                Parcel({"task": "audit", **asked, **facts}, weights), left, pooling.add
            )
            for count, _ in enumerate(replies, len(done) + 1):
                progress(title, count, len(clients))
                if time.monotonic() - saved_at > _SAVE_EVERY:
                    self.save(state | {"pooling": pooling.state_dict()})
                    saved_at = time.monotonic()
            self.server.require_quorum(len(clients) + len(self.absent))
        except BaseException:
            if pooling.clients:
                self.save(state | {"pooling": pooling.state_dict()})
            raise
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


@contextmanager
def session(job: Job, data: object, test_data: object = None) -> Iterator[Session]:
    options = job.options
    with ExitStack() as stack:
        ranks = stack.enter_context(joined(options.distributed))
        folder = options.folder
        if folder is not None:
            folder = agreed_folder(folder, ranks, may_exist=options.overwrite or options.resume)
        stack.enter_context(kept_random_state(options.seed % 2**32))  # a Dataset may draw
        own = _of_sites(job, data) if isinstance(data, Sites) else _simulated(job, data, test_data)
        yield Session(job=job, ranks=ranks, folder=folder, stack=stack, **own)


def _simulated(job: Job, data: object, test_data: object) -> dict[str, Any]:
    if isinstance(data, str) and data.startswith("sites:"):
        raise InputError(
            f"{data} stands for real sites. Add --app FOLDER to write their Flower app."
        )
    population = open_population(data, test_data, job.options.clients, job.wanted)
    sources = population.sources
    outline = sources[0]
    if len(sources) > 1:
        outline = stand_in(population.name, [Outline.of(source) for source in sources])
    return {
        "clients": population,
        "outline": outline,
        "training": sizes_of(population.training),
        "test": sizes_of(population.test),
        "notes": list(population.notes),
    }


def _of_sites(job: Job, sites: Sites) -> dict[str, Any]:
    job.settings = job.settings.model_copy(update={"transport": "flower"})
    sites.timeout = job.options.timeout or sites.timeout
    sites.shared = job.facts_for_sites(sites.expected)
    greetings, absent = sites.greet()
    greetings.sort(key=lambda each: natural_key(each.name))
    server = Server(sites, job.options.quorum, lambda _: None)
    server.failed = [Failure(id=name, round=None, reason=why) for name, why in absent.items()]
    server.require_quorum(len(greetings) + len(absent))
    noted = dict.fromkeys(code for each in greetings for code in each.notes)
    return {
        "clients": sites,
        "outline": stand_in(sites.name, [o for each in greetings for o in each.outlines]),
        "training": {each.name: each.training for each in greetings if each.training},
        "test": {each.name: each.test for each in greetings if each.test},
        "notes": [(code, "A site's data gave this warning. Its own log has it.") for code in noted],
        "absent": absent,
    }
