"""`sparring.verify`."""

import math
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sparring.attacks.meter import Meter
from sparring.commands.audit.grouping import WHOLE, Grouping
from sparring.commands.audit.report import AuditReport
from sparring.commands.audit.settings import AuditOptions
from sparring.commands.calls import with_keywords
from sparring.commands.facts import model_facts
from sparring.commands.inputs import model_for, open_data, open_model, read_images, suited
from sparring.commands.kept_for_tests import named_part, only_part
from sparring.commands.train.report import TrainReport
from sparring.commands.verify.record import Verification
from sparring.commands.verify.replay import Replay
from sparring.commands.verify.settings import VerifyOptions
from sparring.core.borrowing import borrowed, full_precision, kept_random_state
from sparring.core.errors import InputError, flag_of
from sparring.core.factories import is_factory
from sparring.core.model import Model
from sparring.data import Images
from sparring.options.declaring import option_in
from sparring.options.shared import DataOptions, ModelOptions, TaskOptions
from sparring.report.judging import judged
from sparring.report.policy import read_policy
from sparring.report.reading import DamagedRunError, read_report
from sparring.report.schema import rows_by_group
from sparring.report.text import counted, short_name
from sparring.search.auditor import Auditor
from sparring.search.tallies import classes_in, tallied, verdicts_in
from sparring.tasks.built_in import TASKS

_KINDS: list[type[AuditReport | TrainReport]] = [AuditReport, TrainReport]
_COUNTS = ("samples", "clean", "robust", "broken", "inconclusive", "certified")
_ROUNDING = 2e-3  # of a metric
_CHANCE = 0.1  # of a random model's answers, and of its metrics


@with_keywords(VerifyOptions)
def verify(options: VerifyOptions) -> Verification:
    """Replay a report's clean answers and saved examples, and say what does not match.

    The report's own settings are used, but never a path or code that it names. No attack is run.
    """
    found = Verification()
    try:
        run = read_report(options.run, _KINDS, _refusal)
    except DamagedRunError as error:
        found.note(False, "", str(error))
        return found
    report = run.audited() if isinstance(run, TrainReport) else run
    _check_policy(report, options, found)
    given = _as_audited(run, report, options)
    with kept_random_state(given.seed % 2**32):
        kept, source = named_part(given), open_data(given)
        try:
            model = model_for(given, source, checks=False)
            if model.presumed_size and model.preprocessing.size != report.model.size:
                model = model_for(given.replaced(size=report.model.size), source, checks=False)
        except InputError as error:
            # What is no model at all is bad input. One that opens in its own way is another model.
            open_model(options.model, source, **dict(ModelOptions.of(options)))
            found.note(False, "", f"The model cannot be opened as the run had it. {error}")
            return found
        if model.original is not None and _is_runs_own(options):
            found.unchecked.append(
                "The model's hash, as the run's own folder opens through its ONNX. To check it, "
                "name the network, and give the folder as --weights."
            )
        else:
            _check_model(report, model, found)
        try:
            source = only_part(kept, given, model, suited(source, model))
            listed = sorted({row.index for row in report.rows})
            images = read_images(model, source, given, report.settings.limit)
            if run is not report and images.indices != listed and listed[-1] < len(source):
                images = read_images(model, source.only(listed), given, None)  # a held-out part
            _check_data(report, images, found)
            with borrowed(model), full_precision():
                _check_answers(report, model, images, options, found)
        except InputError as error:
            found.note(False, "", f"The images cannot be replayed as the run had them. {error}")
    return found


def _is_runs_own(options: VerifyOptions) -> bool:
    model, run = options.model, options.run
    are_paths = isinstance(model, str | Path) and isinstance(run, str | Path)
    return are_paths and Path(model).resolve() == Path(run).resolve()


def _refusal(kind: str) -> str:
    return f"A report of the kind '{short_name(kind)}' cannot be replayed. Name an audit."


def _as_audited(
    run: AuditReport | TrainReport, report: AuditReport, options: VerifyOptions
) -> AuditOptions:
    """The user's options, and then those of the run's command that name no file and no code."""
    try:
        words = shlex.split(run.command or "")
    except ValueError:
        words = []
    fields = DataOptions.offered() | (ModelOptions.offered() if run is report else {})
    recalled: dict[str, Any] = {"no_labels": report.data.no_labels}
    for word, value in zip(words, [*words[1:], ""], strict=False):
        for name, field in fields.items():
            if word == flag_of(name) and not (option_in(field).is_path or is_factory(value)):
                recalled[name] = True if field.annotation is bool else value
    if report.task in TASKS:
        recalled["task"] = report.task
    elif options.task is None:
        raise InputError("The run had a task of its own. Pass it to `sparring.verify` as `task`.")
    own = {name: getattr(options, name) for name in options.model_fields_set - {"policy"}}
    return AuditOptions.of(
        VerifyOptions.checked(**recalled | own),
        **dict(TaskOptions.of(report.settings)),
        seed=report.settings.seed,
        skip_damaged=bool(report.data.skipped),
    )


def _check_policy(report: AuditReport, options: VerifyOptions, found: Verification) -> None:
    verdict = report.policy
    if options.policy is not None:
        policy = read_policy(options.policy)
        ran = verdict and (verdict.sha256, verdict.policy().rules[: len(policy.rules)])
        is_same = ran == (policy.sha256, policy.rules)
        found.note(is_same, "The policy is the run's.", f"{policy.name} is not the run's policy.")
    if verdict is not None:
        again = judged(verdict.policy(), report.figures())
        pairs = zip(verdict.rules, again.rules, strict=True)
        other = [
            was.name for was, now in pairs if (was.passed, was.value) != (now.passed, now.value)
        ]
        match = f"The figures give its verdict: {verdict.word.lower()}."
        found.note(not other, match, f"The figures give another outcome for: {', '.join(other)}.")


def _check_model(report: AuditReport, model: Model, found: Verification) -> None:
    was, now = report.model, model_facts(model)
    # Reports that name no fit are from a release that hashed a module's code with its weights.
    if was.sha256 != now.sha256 and was.fit is None and not os.path.isfile(model.name):  # noqa: PTH113
        found.unchecked.append("The model's hash, which an earlier release took in another way.")
    else:
        hint = " Give its --weights." * (" --weights " in (report.command or ""))
        mismatch = f"The model's SHA-256 is {now.sha256}, and the report has {was.sha256}.{hint}"
        found.note(was.sha256 == now.sha256, "The model has the report's SHA-256.", mismatch)
    other = was.fed_unlike(now)
    found.note(not other, "It is fed in the same way.", f"It is fed differently: {other}.")


def _check_data(report: AuditReport, images: Images, found: Verification) -> None:
    was, now = report.data.sha256, images.fingerprint()
    mismatch = f"The SHA-256 of the images and labels is {now}, and the report has {was}."
    mismatch += " Give its --test-part-of." * (" --test-part-of " in (report.command or ""))
    found.note(was == now, "The images and their labels have the report's SHA-256.", mismatch)
    if columns := report.settings.group_by:
        grouping = Grouping(images, columns, report.presentation, report.settings.target)
        moved = [row.index for row in report.rows if grouping.marked(row).groups != row.groups]
        found.note_images(moved, "Each image is in its groups.", "The data has other groups")
        stated = {(group.column, group.value) for group in report.groups}
        lost = [short_name(key[1]) for key in grouping.keys if key not in stated][:5]
        found.note(not lost, "No group is left out.", f"Groups are left out: {', '.join(lost)}.")


def _check_answers(
    report: AuditReport, model: Model, images: Images, options: VerifyOptions, found: Verification
) -> None:
    settings = report.settings.replaced(certify=False, minimal=False)
    auditor = Auditor(model.replaced(classes=images.classes), settings, Meter(options.batch_size))
    auditor.meet(images)
    replay, size = Replay(report, auditor), auditor.chunk_size
    is_random = auditor.diagnosis.judge.random
    for start in range(0, len(images), size):
        if options.progress:
            options.progress("Replaying", start, len(images))
        if len(batch := images.batch(images.indices[start : start + size])):
            replay.add(batch)

    def beyond_chance(faulty: list[int], of: int) -> list[int]:
        return [] if is_random and len(faulty) <= math.ceil(_CHANCE * of) else faulty

    is_whole = all(warning.code != "cut-short" for warning in report.warnings)
    seen = sum(row.digest in model.trained_on for row in report.rows[:: len(report.results) or 1])
    if len(images.skipped) * is_whole > report.data.skipped or seen > report.data.trained_on:
        found.note(False, "", "More images are damaged, or were trained on, than the report says.")
    absent = {row.index for row in report.rows}.difference(images.indices)
    other = [*replay.changed, *absent, *replay.unlisted * is_whole]
    found.note_images(other, "Each image has its row.", "The rows and the images differ")
    match = f"The answers with no attack are the same, on {counted(report.samples, 'image')}."
    answered = beyond_chance(replay.answered, report.samples)
    found.note_images(answered, match, "With no attack, the label or the answer differs")
    if settings.save_examples or replay.examples or replay.missing:
        match = f"Each saved example gives its row's verdict ({replay.examples:,} replayed)."
        misjudged = beyond_chance(replay.misjudged, replay.examples)
        missing, outside = replay.missing, replay.outside
        found.note_images(missing, "No example is missing.", "An example is missing or damaged")
        found.note_images(outside, "Each is within its eps.", "An example lies outside its eps")
        found.note_images(misjudged, match, "An example does not give its row's verdict")
    elif any(settings.eps):
        found.unchecked.append("The attacks, as the run had no --save-examples.")
    slack = _CHANCE if is_random else _ROUNDING
    other_figures = [*_other_figures(report, replay, auditor, slack)]
    found.note(not other_figures, "The figures follow from these.", " ".join(other_figures[:5]))
    if is_random:
        found.unchecked.append(f"Up to {_CHANCE:.0%} of the answers, as the model is random.")
    found.unchecked.append(
        "That the attacks were as strong as stated, and any proof, pose, corruption or standard "
        "error. The report's command repeats those."
    )


def _other_figures(
    report: AuditReport, replay: Replay, auditor: Auditor, slack: float
) -> Iterator[str]:
    settings, rows = auditor.settings.replaced(certify=True), rows_by_group(report.rows)
    rows[WHOLE] = report.rows
    bounded = {"accuracy", *(m.name for m in report.presentation.metrics if m.scale != "free")}

    def differences(was: Mapping[str, Any], now: Mapping[str, Any], metrics: bool) -> Iterator[str]:
        for name in (each for each in _COUNTS if was.get(each) not in (None, now.get(each))):
            yield f"{name} is {now[name]}, not {was[name]}"
        for name, value in was["metrics"].items() if metrics else ():
            again, is_share = now["metrics"].get(name, math.nan), name in bounded
            if not math.isclose(value, again, rel_tol=slack, abs_tol=slack if is_share else 1e-6):
                yield f"{name} is {again:.4g}, not {value:.4g}"

    for group in (report.as_group(), *report.groups):
        own = sorted(rows[group.column, group.value], key=lambda row: (row.index, row.eps))
        counts = tallied(own, settings.eps).add(replay.stats[group.column, group.value])
        now = verdicts_in(counts, settings, auditor.task)
        where = f"For {group.column} '{group.value}'" if group.column else "Over all the images"
        yield from (f"{where}, {each}." for each in differences(dict(group), now, True))
        for was, again in zip(group.results, now["results"], strict=True):
            for each in differences(dict(was), dict(again), settings.save_examples):
                yield f"{where} at eps {was.eps:.4g}, {each}."
        names = {row.label: row.label_name for row in own}
        if not group.column and classes_in(counts, names, len(settings.eps)) != report.classes:
            yield "The counts by class are not those of the rows."
