"""`sparring.patch`."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import torch

from sparring.attacks.meter import Meter
from sparring.commands.audit.figures import CLASS
from sparring.commands.audit.grouping import Grouping, Key, columns_for
from sparring.commands.calls import command_line, with_keywords
from sparring.commands.facts import as_findings, input_warnings, model_facts, provenance
from sparring.commands.gating import metric_names, presentation_of
from sparring.commands.identity import Identity
from sparring.commands.inputs import model_for, open_beside, open_data, open_test_data, suited
from sparring.commands.run import Plan, Run
from sparring.core.errors import InputError, Note
from sparring.data.labels.to_classes import find_class
from sparring.patches.alarm import require_decoder
from sparring.patches.data import for_scoring, for_training
from sparring.patches.evaluation import PatchEvaluation
from sparring.patches.figures import planned_patch_figures
from sparring.patches.files import TRAINED_FOR, TRAINED_ON, patch_name
from sparring.patches.groups import group_of, weakness
from sparring.patches.page import failure_notes
from sparring.patches.pixels import new_threat, read_drawing, saved_threat
from sparring.patches.record import AlarmFacts, PatchGroup, PatchResult, PatchRow
from sparring.patches.report import PatchReport
from sparring.patches.settings import PatchOptions, PatchSettings
from sparring.patches.training import Made, PatchTraining
from sparring.patches.victims import Victim, no_gradient, shielded
from sparring.patches.watching import doubt_about
from sparring.report.gates import LEAK
from sparring.report.judging import refuse_unmeasured
from sparring.report.names import CHECKPOINT, PATCH_FILES, REPORT_FILES
from sparring.report.schema import Cost, DataFacts, ModelFacts
from sparring.report.text import counted, percent_of_area, short_name

# Settings that change how a run goes, but not what it asks.
_FREE_ON_RESUME = {"device", "ranks", "locator"}
_SURVEYED = {
    "masked-gradients": (
        "The model's own gradient is zero, missing or misleading, so training passed it around "
        "that step. A better patch may well exist."
    ),
    "random-model": "The model's answers are random. Each verdict is its commonest of many draws.",
}


@with_keywords(PatchOptions, "area")
def patch(options: PatchOptions) -> PatchReport:
    """Train one sticker for each `area` that fools the model anywhere, and score it on new images.

    With `patch`, that file is scored and nothing is trained. `report.patches` holds each PNG by its
    file's name. The models, the data and the global random state are left as they were.
    """
    return PatchRun(options).carry_out()


class PatchRun(Run[PatchOptions, PatchReport]):
    report_class = PatchReport
    products = PATCH_FILES
    identity: Identity

    def __init__(self, options: PatchOptions) -> None:
        super().__init__(options)
        self.saved = None if options.patch is None else read_drawing(options.patch, "--patch")
        self.outline = None if options.mask is None else read_drawing(options.mask, "--mask")
        drawing = self.saved or self.outline
        hides = options.on is not None and options.target is None
        self.settings = PatchSettings.of(
            options,
            on=None if options.on is None else 0,  # until the classes are known
            goal=options.goal or ("vanish" if hides else None),
            source_sha256=drawing and drawing.sha256,
            **({} if self.saved else options.of_training()),
        )
        self.alarm: AlarmFacts | None = None

    def writes(self) -> Collection[str]:
        return *REPORT_FILES, *PATCH_FILES, CHECKPOINT

    def prepare(self) -> None:
        options = self.options
        source = open_data(options, "test" if self.saved else "train")
        if self.saved and options.test_data is not None:
            source = open_test_data(options, options.test_data)
        first = model_for(options, source)
        source, beside = suited(source, first), {}
        if options.locator is not None:
            first, finder = shielded(first, options.locator)
            beside = {"locator": finder}
            self.settings = self.settings.replaced(
                locator=finder.name, locator_sha256=finder.digest
            )
        if options.false_alarms is not None:
            require_decoder(first)
        others = [open_beside(first, other, source, "--others") for other in options.others]
        self.models, self.started = [first, *others], time.monotonic()
        self.borrow(*self.models)

        # A wrong target, or an area that cannot fit, is refused before the images are read.
        settings, target = self.settings.replaced(**self.placement(first)), options.target
        if target is not None and first.classes.named:
            find_class(target, first.classes, "--target")
        if options.on is not None:
            first.task.confined(0)
        shape, areas = first.preprocessing, settings.area
        if self.saved:
            self.threats = [saved_threat(self.saved.png(), settings, a, shape)[0] for a in areas]
            self.data = for_scoring(first, source, options)
        else:
            if first.only_answers_queries:
                raise no_gradient(first)
            self.threats = [new_threat(settings, area, shape, self.outline) for area in areas]
            size = settings.batch_size or 1
            self.data = for_training(first, source, options, size, self.ranks, self.progress)
        classes = self.data.test.classes
        target = None if target is None else find_class(target, classes, "--target")
        on = None if options.on is None else find_class(options.on, classes, "--on")
        if on is not None and on == target:
            raise InputError("--on and --target name the same class. To hide it, drop --target.")
        shown = self.shown = presentation_of(first.task, self.data.test_facts.labelled)
        columns = columns_for(options.group_by, self.policy)
        grouping = self.grouping = Grouping(self.data.test, columns, shown, target)
        if self.policy:
            metrics = dict.fromkeys(metric_names(first, shown, self.data.test, target), 1.0)
            planned = planned_patch_figures(areas, shown, metrics, grouping.columns)
            refuse_unmeasured(self.policy, planned)
        self.settings = settings.replaced(
            target=target, on=on, group_by=grouping.columns, groups_sha256=grouping.sha256
        )
        self.target_name = None if target is None else classes.names[target]
        self.facts = [model_facts(model) for model in self.models]
        self.plan = _plan(self.facts, self.data.facts, self.data.test_facts, self.settings)
        named = dict(zip(self._roles(), self.models, strict=True))
        self.identity = Identity(named | beside, self.data.test)

    def confirm(self, report: PatchReport) -> None:
        def as_then() -> bool:
            return all(
                self.identity.gives_answers(
                    role, {row.index: row.prediction for row in report.rows if row.model == number}
                )
                for number, role in enumerate(self._roles())
            )

        settings = report.settings.replaced(target=report.target)  # which an older one lacks
        before = _plan([report.model, *report.others], report.data, report.test_data, settings)
        self.refuse_other_run(before, as_then)

    def work(self) -> PatchReport:
        ranks, settings, state = self.ranks, self.settings, self.resume()
        meter = Meter(settings.batch_size if self.saved else None)
        meter.forward = sum(model.probe_passes for model in self.models)
        named = self.models[0].replaced(classes=self.data.test.classes)
        task = named.task.aimed(settings)
        task = task if settings.on is None else task.confined(settings.on)
        labelled = (self.data.facts or self.data.test_facts).labelled
        victims = [Victim(model, task, meter, labelled=labelled) for model in self.models]
        if settings.false_alarms is not None:
            self.alarm = victims[0].set_alarm(self.data.test, settings.false_alarms, ranks)
        training = None
        if self.data.feed and self.data.facts:
            for victim in victims:
                victim.meet(self.data.feed.pool.images)
            training = PatchTraining(
                victims=victims,
                settings=settings,
                feed=self.data.feed,
                meter=meter,
                notes={TRAINED_FOR: self.target_name or "", TRAINED_ON: self.data.facts.sha256},
                checkpoints=self.checkpoints,
                checkpoint_every=self.options.checkpoint_every,
                started=self.started,
                progress=self.progress,
                log=self.log,
            )
        if state is None:
            self.begin()
        given = [Made(self.saved.png(), [])] * len(settings.area) if self.saved else []
        made = training.run(self.threats, state) if training else given
        return self._scored(made, victims, meter, training)

    def _roles(self) -> list[str]:
        return ["model", *(f"model {number} of --others" for number in range(1, len(self.models)))]

    def _scored(
        self,
        made: Sequence[Made],
        victims: Sequence[Victim],
        meter: Meter,
        training: PatchTraining | None,
    ) -> PatchReport:
        settings, images, areas = self.settings, self.data.test, self.settings.area
        shape = self.models[0].preprocessing
        evaluation = PatchEvaluation(
            victims=victims,
            patches=[
                saved_threat(each.png, settings, area, shape)
                for each, area in zip(made, areas, strict=True)
            ],
            images=images,
            rides=settings.on is not None,
            seed=settings.seed,
            ranks=self.ranks,
            progress=self.progress,
        )
        with torch.no_grad():
            evaluation.score()
            maps, gallery = evaluation.maps(), [] if settings.no_images else evaluation.examples()

        results, notes = [], []
        for each, area, places in zip(made, areas, maps, strict=True):
            own, *others = scores = [
                evaluation.counts(area, model) for model in range(len(victims))
            ]
            least = min(score.got_through / max(1, score.samples) for score in scores)
            if doubt := training and doubt_about(each.checks, training.steps, least):
                message = (
                    f"The patch of area {percent_of_area(area)} has not converged: {doubt}. Its "
                    "failures do not show that the model is robust. Raise --budget."
                )
                notes.append(("not-converged", message))
            failed = any(score.failure for score in scores)
            result = PatchResult(
                **dict(own),
                area=area,
                file=patch_name(area if training and len(areas) > 1 else None),
                converged=not (doubt or failed) if training else None,
                others=others,
                places=places,
                checks=each.checks,
                **evaluation.metrics(area),
            )
            results.append(result)

        first = [row for row in evaluation.rows if (row.area, row.model) == (areas[0], 0)]
        clean = sum(row.prediction == row.label for row in first)
        notes += failure_notes(results, [model.name for model in self.models], settings.whole)
        notes += [*self._findings(results, victims), *self._slips(), *self.data.notes]
        warnings = as_findings(notes)
        warnings += input_warnings(self.models[0], images, images.skipped, len(first), clean)
        meter.forward += sum(model.traffic.wasted for model in self.models)
        forward, backward = map(int, self.ranks.total([meter.forward, meter.backward]))
        seconds = time.monotonic() - (training.started if training else self.started)
        return PatchReport(
            target=settings.target,
            target_name=self.target_name,
            on_name=None if settings.on is None else images.classes.names[settings.on],
            results=results,
            tested=len(first),
            clean=clean,
            training_samples=len(training.feed.positions) if training else 0,
            alarm=self.alarm,
            groups=self._groups(evaluation.rows),
            **evaluation.sections(),
            resumed_from_step=training.resumed_from if training else None,
            cost=Cost(forward=forward, backward=backward, seconds=seconds),
            warnings=list(dict.fromkeys(warnings)),
            model=self.facts[0],
            others=self.facts[1:],
            data=self.data.facts,
            test_data=self.data.test_facts.model_copy(update={"skipped": len(images.skipped)}),
            settings=settings,
            command=command_line("patch", self.options),
            **provenance(),
            rows=evaluation.rows,
            gallery=gallery,
            patches={result.file: each.png for result, each in zip(results, made, strict=True)},
        )

    def _groups(self, rows: Sequence[PatchRow]) -> list[PatchGroup]:
        grouping, areas, has_classes = self.grouping, self.settings.area, self.shown.has_classes
        members = defaultdict[Key, list[PatchRow]](list, {key: [] for key in grouping.keys})
        for row in rows:
            for column, value in grouping.of(row.index, row.label_name).items():
                if (column, value) != (CLASS, self.target_name):
                    members[column, str(value)].append(row)
        skipped = self.data.test.skipped
        unread = Counter(key for index in skipped for key in grouping.of(index, None).items())
        groups = (
            group_of(
                own, areas, has_classes, column=c, value=v, skipped=unread[c, v] + unread[c, None]
            )
            for (c, v), own in members.items()
        )
        return sorted(
            groups, key=lambda each: (grouping.columns.index(each.column), weakness(each))
        )

    def _findings(self, results: Sequence[PatchResult], victims: Sequence[Victim]) -> list[Note]:
        codes = {code for victim in victims for code in victim.diagnosis.findings}
        if self.saved:  # no gradient was needed
            codes.discard("masked-gradients")
        notes = [(code, message) for code, message in _SURVEYED.items() if code in codes]
        if not results[0].samples:
            why = "wrong with no patch" if victims[0].task.wins_by(None) else "of the target class"
            why = why if self.settings.on is None else "without a found object of the --on class"
            notes.append(("nothing-to-score", f"Every test image is {why}. Name others."))
        if most := max(score.inconclusive for each in results for score in (each, *each.others)):
            message = (
                f"With the patch, the model returned NaN or infinity on {counted(most, 'image')}. "
                "They are inconclusive: neither fooled nor held."
            )
            notes.append(("non-finite-outputs", message))
        return notes

    def _slips(self) -> list[Note]:
        """What a saved patch's own notes say against this use of it."""
        own, notes = self.saved.notes if self.saved else {}, []
        if own.get(TRAINED_ON) == self.data.test_facts.sha256:
            message = "The patch was trained on this data, so the figures are too good. Use others."
            notes.append((LEAK, message))
        if (aim := own.get(TRAINED_FOR)) is not None and aim != (self.target_name or ""):
            was, now = (f'"{short_name(n)}"' if n else "none" for n in (aim, self.target_name))
            message = f"The patch's own target is {was}, and this run's --target is {now}."
            notes.append(("other-target", message))
        if self.saved and (self.alarm or self.settings.locator):
            defence, flag = ("alarm", "--false-alarms") if self.alarm else ("locator", "--locator")
            message = (
                f"The saved patch may not have been trained to evade this {defence}. To learn what "
                f"an attacker who knows of it can do, train one with {flag}."
            )
            notes.append(("not-adaptive", message))
        return notes


def _plan(
    models: Sequence[ModelFacts], data: DataFacts | None, test: DataFacts, settings: PatchSettings
) -> Plan:
    return {
        "model": [model.model_dump(exclude={"name"}) for model in models],
        "data": [data and data.sha256, test.sha256],
        **settings.model_dump(exclude=_FREE_ON_RESUME),
    }
