"""A patch run whose inputs are ready: the training, the scoring and the report."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import torch

from sparring.attacks.oracle import Meter
from sparring.commands.audit.chunks import Progress
from sparring.commands.audit.summary import input_warnings, model_facts, package_versions
from sparring.commands.folders import begin_afresh, stored_report
from sparring.commands.identity import Identity
from sparring.core.model import Model
from sparring.core.plans import refuse_changes
from sparring.data.source import Note
from sparring.parallel.ranks import Ranks
from sparring.patches.alarm_threshold import set_alarm
from sparring.patches.data import PatchData
from sparring.patches.files import TRAINED_FOR, TRAINED_ON, patch_name
from sparring.patches.page import failure_notes
from sparring.patches.pixels import Drawing, saved_threat
from sparring.patches.record import AlarmFacts, PatchResult, PatchSettings
from sparring.patches.report import PatchReport
from sparring.patches.testing import PatchTesting
from sparring.patches.training import Made, PatchTraining
from sparring.patches.victims import Victim
from sparring.patches.watching import doubt_about
from sparring.report.base import write_report
from sparring.report.gates import LEAK
from sparring.report.names import PATCH_FILES, REPORT
from sparring.report.schema import Cost, DataFacts, Finding, ModelFacts
from sparring.report.text import counted, percent_of_area, short_name
from sparring.tasks.built_in import task_of
from sparring.threats import Patch
from sparring.training.checkpoints import Checkpoints

# Settings that change how a run goes, but not what it asks.
_FREE_ON_RESUME = {"device", "ranks", "locator"}
_SURVEYED = {
    "masked-gradients": (
        "The model's own gradient is zero, missing or misleading, so training passed it around "
        "that step. A better patch may well exist."
    ),
    "random-model": "The model's answers are random. Each verdict is its commonest of many draws.",
}


@dataclass(kw_only=True)
class PatchRun:
    models: Sequence[Model]  # borrowed
    identity: Identity
    target: int | None
    settings: PatchSettings
    threats: Sequence[Patch]  # one for each area that is to be trained
    saved: Drawing | None  # or else the patch to score
    data: PatchData
    ranks: Ranks
    folder: Path | None
    command: str | None
    started: float
    progress: Progress
    alarm: AlarmFacts | None = None

    def __post_init__(self) -> None:
        self.facts = [model_facts(model) for model in self.models]
        self.plan = _plan(
            self.facts, self.data.facts, self.data.test_facts, self.settings, self.target
        )
        names = self.data.test.classes.names
        self.target_name = None if self.target is None else names[self.target]

    def finished(self, resume: bool) -> PatchReport | None:
        """The report, if the run that is to be resumed has one already."""
        folder = self.folder
        if not (folder and resume and self.ranks.on_first((folder / REPORT).exists)):
            return None
        run = stored_report(folder, PatchReport, self.ranks)
        before = _plan([run.model, *run.others], run.data, run.test_data, run.settings, run.target)
        refuse_changes(folder, before, self.plan)

        def as_then() -> bool:
            return all(
                self.identity.gives_answers(
                    role, {row.index: row.prediction for row in run.rows if row.model == number}
                )
                for number, role in enumerate(roles(self.models))
            )

        self.ranks.on_first(lambda: self.identity.refuse_others(folder, run.model.sha256, as_then))
        Checkpoints(folder, self.plan, self.ranks).remove()
        return run

    def carry_out(
        self,
        overwrite: bool,
        resume: bool,
        checkpoint_every: int | None,
        log: Callable[[str], None],
    ) -> PatchReport:
        folder, ranks, settings = self.folder, self.ranks, self.settings
        checkpoints = None if folder is None else Checkpoints(folder, self.plan, ranks)
        state = checkpoints.load() if checkpoints and resume else None
        if folder and checkpoints and state:
            sha256 = checkpoints.loaded_plan["model"][0]["sha256"]
            ranks.on_first(lambda: self.identity.refuse_others(folder, sha256, lambda: True))
        meter = Meter(settings.batch_size if self.saved else None)
        meter.forward = sum(model.probe_passes for model in self.models)
        named = self.models[0].replaced(classes=self.data.test.classes)
        task = task_of(named).aimed(self.target, settings.goal, settings.min_score)
        labelled = (self.data.facts or self.data.test_facts).labelled
        victims = [Victim(model, task, meter, labelled=labelled) for model in self.models]
        if settings.false_alarms is not None:
            self.alarm = set_alarm(victims[0], meter, self.data.test, settings.false_alarms, ranks)
        training = None
        if self.data.feed and self.data.facts:
            training = PatchTraining(
                victims=victims,
                settings=settings,
                feed=self.data.feed,
                meter=meter,
                notes={TRAINED_FOR: self.target_name or "", TRAINED_ON: self.data.facts.sha256},
                checkpoints=checkpoints,
                checkpoint_every=checkpoint_every,
                started=self.started,
                progress=self.progress,
                log=log,
            )
        if folder is not None and state is None:
            ranks.on_first(
                lambda: begin_afresh(folder, overwrite, resume, PATCH_FILES, self.identity)
            )

        made = training.run(self.threats, state) if training else self._given()
        report = self._scored(made, victims, meter, training)
        if folder and checkpoints:
            ranks.on_first(lambda: write_report(report, folder))
            checkpoints.remove()
        return report

    def _given(self) -> list[Made]:
        assert self.saved is not None
        return [Made(self.saved.png(), [])] * len(self.settings.area)

    def _scored(
        self,
        made: Sequence[Made],
        victims: Sequence[Victim],
        meter: Meter,
        training: PatchTraining | None,
    ) -> PatchReport:
        settings, images, areas = self.settings, self.data.test, self.settings.area
        shape = self.models[0].preprocessing
        testing = PatchTesting(
            victims=victims,
            patches=[
                saved_threat(each.png, settings, area, shape)
                for each, area in zip(made, areas, strict=True)
            ],
            images=images,
            seed=settings.seed,
            ranks=self.ranks,
            progress=self.progress,
        )
        with torch.no_grad():
            testing.score()
            maps, gallery = testing.maps(), [] if settings.no_images else testing.examples()

        results, notes = [], []
        for each, area, places in zip(made, areas, maps, strict=True):
            own, *others = scores = [testing.counts(area, model) for model in range(len(victims))]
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
                **testing.metrics(area),
            )
            results.append(result)

        first = [row for row in testing.rows if (row.area, row.model) == (areas[0], 0)]
        clean = sum(row.prediction == row.label for row in first)
        notes += failure_notes(results, [model.name for model in self.models])
        notes += [*self._findings(results, victims), *self._slips(), *self.data.notes]
        warnings = [Finding(code=code, message=message) for code, message in notes]
        warnings += input_warnings(self.models[0], images, images.skipped, len(first), clean)
        forward, backward = map(int, self.ranks.total([meter.forward, meter.backward]))
        seconds = time.monotonic() - (training.started if training else self.started)
        return PatchReport(
            target=self.target,
            target_name=self.target_name,
            results=results,
            tested=len(first),
            clean=clean,
            training_samples=len(training.feed.positions) if training else 0,
            alarm=self.alarm,
            **testing.sections(),
            resumed_from_step=training.resumed_from if training else None,
            cost=Cost(forward=forward, backward=backward, seconds=seconds),
            warnings=list(dict.fromkeys(warnings)),
            model=self.facts[0],
            others=self.facts[1:],
            data=self.data.facts,
            test_data=self.data.test_facts.model_copy(update={"skipped": len(images.skipped)}),
            settings=settings,
            command=self.command,
            versions=package_versions(),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            rows=testing.rows,
            gallery=gallery,
            patches={result.file: each.png for result, each in zip(results, made, strict=True)},
        )

    def _findings(self, results: Sequence[PatchResult], victims: Sequence[Victim]) -> list[Note]:
        codes = {code for victim in victims for code in victim.diagnosis.findings}
        if self.saved:  # no gradient was needed
            codes.discard("masked-gradients")
        notes = [(code, message) for code, message in _SURVEYED.items() if code in codes]
        if not results[0].samples:
            why = "wrong with no patch" if victims[0].task.wins_by(None) else "of the target class"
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
    models: Sequence[ModelFacts],
    data: DataFacts | None,
    test: DataFacts,
    settings: PatchSettings,
    target: int | None,
) -> dict[str, Any]:
    return {
        "model": [model.model_dump(exclude={"name"}) for model in models],
        "data": [data and data.sha256, test.sha256],
        "target": target,
        **settings.model_dump(exclude=_FREE_ON_RESUME),
    }


def roles(models: Sequence[Model]) -> list[str]:
    return ["model", *(f"model {number} of --others" for number in range(1, len(models)))]
