"""`sparring.audit`."""

import math
import time
from collections.abc import Collection
from functools import cached_property

from sparring.attacks.meter import Meter
from sparring.commands.audit.advice import advice_on
from sparring.commands.audit.chunks import GALLERY_SIZE, Auditing, chunks_of, evenly_measured
from sparring.commands.audit.figures import CLASS
from sparring.commands.audit.grouping import Grouping, columns_for
from sparring.commands.audit.journal import Journal, Part, from_text, to_text
from sparring.commands.audit.report import AuditReport
from sparring.commands.audit.settings import AuditOptions
from sparring.commands.audit.summary import summarise
from sparring.commands.calls import command_line, with_keywords
from sparring.commands.facts import as_findings, model_facts
from sparring.commands.gating import metric_names, planned_figures, presentation_of
from sparring.commands.identity import Identity, most_passes
from sparring.commands.inputs import model_for, open_beside, open_data, read_images, suited
from sparring.commands.kept_for_tests import named_part, only_part
from sparring.commands.leaks import own_training_data
from sparring.commands.run import Plan, Run
from sparring.core.errors import InputError, Note
from sparring.data import Source
from sparring.data.labels.to_classes import find_class
from sparring.options.search import AuditSettings
from sparring.report.judging import refuse_unmeasured
from sparring.report.names import CARD, EXAMPLE_FILES, JOURNAL_FILES, PLAN, REPORT, REPORT_FILES
from sparring.report.schema import ModelFacts
from sparring.report.written import stored
from sparring.search.auditor import Auditor
from sparring.tasks.presentation import Presentation
from sparring.threats.corruptions import corruption_names

# Settings that change how a run goes, but not what it asks.
_FREE_ON_RESUME = {"time_limit", "batch_size", "device", "ranks"}


@with_keywords(AuditOptions, "eps")
def audit(options: AuditOptions) -> AuditReport:
    """Find how many images the model still gets right when each may be changed by eps.

    `model` is a MODEL string or a module that takes images in [0, 1]; `data` is a DATA string,
    `(x, y)` or a Dataset. With `out`, the run folder is written as the work goes, and `resume` can
    continue it.

    The model, the data and the global random state are left as they were. Raises `InputError`
    for anything that the caller can mend.
    """
    return AuditRun(options).carry_out()


class AuditRun(Run[AuditOptions, AuditReport]):
    report_class = AuditReport
    identity: Identity

    def writes(self) -> Collection[str]:
        examples = EXAMPLE_FILES if self.options.save_examples else ()
        return *REPORT_FILES, CARD, *JOURNAL_FILES, *examples

    def prepare(self) -> None:
        options = self.options
        kept, source = named_part(options), open_data(options)
        # A training has checked its inputs, and hands its own over as a Source.
        model = self.model = model_for(
            options,
            source,
            checks=options.data is not source,
            trained=True,
            metered=bool(options.queries),
        )
        source = only_part(kept, options, model, suited(source, model))
        other = options.surrogate
        helper = None if other is None else open_beside(model, other, source, "--surrogate")

        self.started, self.surrogate = time.monotonic(), helper
        images = self.images = read_images(model, source, options, options.limit)
        target = options.target
        target = None if target is None else find_class(target, images.classes, "--target")
        shown = presentation_of(model.task, source.labelled)
        grouping = self.grouping = self._grouping(shown, target)
        self.notes: list[Note] = []
        self.settings = AuditSettings.of(
            options,
            imagenet_c=options.corruptions and self._has_imagenet_c(),
            group_by=grouping.columns if grouping else [],
            groups_sha256=grouping and grouping.sha256,
            task=model.task.described(),
            queries=options.queries,
            target=target,
            target_name=None if target is None else images.classes.names[target],
            surrogate=helper and helper.name,
            surrogate_sha256=helper and helper.digest,
            **options.smoothing(),
            **self.placement(model),
        )
        if self.policy:
            metrics = dict.fromkeys(
                ["", *self.settings.group_by], metric_names(model, shown, images, target)
            )
            planned = planned_figures(self.settings, shown, metrics, has_errors=True)
            refuse_unmeasured(self.policy, planned)
        self.fingerprint = images.fingerprint()
        self.plan = _plan(model_facts(model), self.fingerprint, self.settings)
        further = {"surrogate": helper} if helper else {}
        self.identity = Identity({"model": model} | further, images)

    def _grouping(self, shown: Presentation, target: int | None) -> Grouping | None:
        """By the columns of --group-by and of the rules; by none, if only intervals are needed."""
        rules = self.policy.rules if self.policy else []
        columns = columns_for(self.options.group_by, self.policy, CLASS * shown.has_class_metrics)
        if not (columns or any(rule.confidence for rule in rules)):
            return None
        return Grouping(self.images, columns, shown, target)

    def _has_imagenet_c(self) -> bool:
        """A resumed run keeps its own set, whatever is installed now."""

        def begun() -> str | None:
            plan, report = stored(self.home / PLAN), stored(self.home / REPORT)
            if not isinstance(before := plan.get("plan") or report.get("settings"), dict):
                return None
            return "imagenet-c" if before.get("imagenet_c") else "basic"

        chosen: str | None = self.options.corruption_set
        if chosen is None and self.options.resume:
            chosen = self.ranks.on_first(begun)
        try:
            return chosen != "basic" and bool(corruption_names(imagenet_c=True))
        except InputError as error:
            if chosen:
                raise
            self.notes.append(("basic-corruptions", f"Five basic corruptions were tried. {error}"))
            return False

    def judged(self, report: AuditReport, *, is_late: bool = False) -> AuditReport:
        report = super().judged(report, is_late=is_late)
        if isinstance(self.options.data, Source):  # of another command, which has its own advice
            return report
        return report.model_copy(update={"advice": advice_on(report, self.options, self.model)})

    def confirm(self, report: AuditReport) -> None:
        before = _plan(report.model, report.data.sha256, report.settings)
        self.refuse_other_run(before, lambda: self.identity.gives_rows(report.rows, self.settings))

    @cached_property
    def saved_work(self) -> Journal | None:
        return Journal(self.folder, self.plan, self.ranks) if self.folder else None

    def work(self) -> AuditReport:
        options, settings, model, images = self.options, self.settings, self.model, self.images
        leak = own_training_data(options.weights or options.model, model, images, self.fingerprint)
        self.borrow(model, self.surrogate)
        meter = Meter(settings.batch_size)
        auditor = Auditor(model.replaced(classes=images.classes), settings, meter, self.surrogate)
        if auditor.unprovable and self.policy:
            for rule in (each for each in self.policy.rules if each.metric == "certified"):
                why = f"Nothing can be proved, as {auditor.unprovable}. Drop the rule."
                raise InputError(f"'{rule.name}' cannot be checked. {why}")
        if is_queried := not auditor.diagnosis.routes:
            self._announce(auditor)
        auditor.meet(images, self.progress)
        if is_queried:
            self._ration(auditor)  # by what the gallery did take
        meter.deadline = self.started + (settings.time_limit or math.inf)

        saved = self.resume(
            lambda parts: self.identity.gives_rows([r for p in parts for r in p.rows], settings)
        )
        if saved is None and self.saved_work:
            self.begin()
            self.saved_work.begin()
        size = self.ranks.on_first(lambda: auditor.chunk_size)  # their free memory differs
        chunks = chunks_of(images.indices, size, self.ranks.size, settings.seed)
        # In the order of an unbroken run, which the gallery and the sums' rounding follow.
        place = {index: at for at, chunk in enumerate(chunks) for index in chunk}
        earlier: list[Part] = sorted(saved or [], key=lambda part: place[part.indices[0]])
        done = {index for part in earlier for index in part.indices}
        chunks = [left for chunk in chunks if (left := [i for i in chunk if i not in done])]
        room = 0 if settings.no_images else GALLERY_SIZE
        auditing = Auditing(
            auditor,
            images,
            journal=self.saved_work,
            examples_folder=self.home if settings.save_examples else None,
            gallery_room=room - sum(len(part.gallery) for part in earlier),
            progress=self.progress,
            clock=self.started,
            is_resumed=saved is not None,
            grouping=self.grouping,
        )
        auditing.run(self.ranks.share(chunks))
        parts, self.is_whole = self._gathered(auditing)

        report = summarise(
            evenly_measured([*earlier, *parts]),
            auditing,
            model=model,
            fingerprint=self.fingerprint,
            seconds=time.monotonic() - self.started + sum(part.seconds for part in earlier),
            command=command_line("audit", options),
        )
        warnings = [*leak, *report.warnings, *as_findings(self.notes)]
        return report.model_copy(update={"warnings": warnings})

    def _ration(self, auditor: Auditor, to_come: int = 0) -> int:
        """The most queries in all. `to_come` are further ones of this rank, for no one image."""
        traffic, saved = self.model.traffic, most_passes(random=auditor.diagnosis.judge.random)
        sent = self.model.probe_passes + auditor.stage_log.meter.forward + traffic.wasted
        trials = sum(self.ranks.gather(sent + to_come))
        trials += saved * traffic.fixed_rows * bool(self.folder)
        return auditor.ration(len(self.images), trials)

    def _announce(self, auditor: Auditor) -> None:
        source = self.images.source
        most = self._ration(auditor, len(source) * (auditor.task.has_gallery and source.labelled))
        more = ", plus any retries and blanks" * (self.model.remote and not self.options.queries)
        if not self.ranks.rank:
            self.log(
                f"This audit sends the model at most {most:,} queries, of one image each{more}. "
                f"The attack takes up to {auditor.queries:,} for each image and eps; see --queries."
            )

    def _gathered(self, auditing: Auditing) -> tuple[list[Part], bool]:
        """Every rank's parts, and whether all ranks finished."""
        if self.ranks.size == 1:
            return auditing.parts, auditing.finished
        texts = self.ranks.concatenated(map(to_text, auditing.parts))
        return list(map(from_text, texts)), all(self.ranks.gather(auditing.finished))


def _plan(model: ModelFacts, fingerprint: str, settings: AuditSettings) -> Plan:
    return {
        "model": model.model_dump(exclude={"name"}),
        "data": fingerprint,
        **settings.model_dump(exclude=_FREE_ON_RESUME),
    }
