"""`sparring.audit`."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from sparring.attacks.oracle import Meter
from sparring.commands.audit.chunks import (
    GALLERY_SIZE,
    Auditing,
    Progress,
    chunks_of,
    evenly_measured,
)
from sparring.commands.audit.journal import Journal, Part, from_text, to_text
from sparring.commands.audit.report import AuditReport
from sparring.commands.audit.settings import checked_settings
from sparring.commands.audit.summary import model_facts, summarise
from sparring.commands.folders import (
    begin_afresh,
    check_output,
    entered,
    scratch_folder,
    stored_report,
)
from sparring.commands.identity import Identity
from sparring.commands.inputs import (
    DataOptions,
    Location,
    ModelLike,
    ModelOptions,
    chosen_from,
    open_beside,
    suited,
)
from sparring.commands.leaks import own_training_data
from sparring.commands.repeating import command_line, exact_eps
from sparring.commands.values import Duration, Numbers, Size, seconds
from sparring.core.borrowing import borrowed, full_precision
from sparring.core.errors import InputError
from sparring.core.model import device_of
from sparring.core.plans import refuse_changes
from sparring.data import Images
from sparring.data.labels.to_classes import find_class
from sparring.parallel.ranks import Ranks
from sparring.report.base import write_report
from sparring.report.names import EXAMPLE_FILES, JOURNAL_FILES, REPORT, REPORT_FILES
from sparring.report.schema import AuditSettings, Row
from sparring.search.auditor import Auditor
from sparring.tasks.built_in import task_of
from sparring.tasks.detection.goals import check_goal
from sparring.tasks.task import Task

# Settings that change how a run goes, but not what it asks.
_FREE_ON_RESUME = {"time_limit", "batch_size", "device", "ranks"}


def audit(
    model: ModelLike,
    data: object,
    eps: Numbers | None = None,
    *,
    norm: str = "linf",
    effort: str = "standard",
    target: int | str | None = None,
    goal: str | None = None,
    min_score: float | None = None,
    surrogate: ModelLike | None = None,
    minimal: bool = False,
    rotate: float = 0.0,
    shift: float = 0.0,
    corruptions: bool = False,
    certify: bool = False,
    smooth: float | None = None,
    smooth_draws: int | None = None,
    smooth_risk: float | None = None,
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
    time_limit: Duration | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    save_examples: bool = False,
    no_images: bool = False,
    distributed: bool = False,
    progress: Progress | None = None,
) -> AuditReport:
    """Find how many images the model still gets right when each may be changed by eps.

    `model` is a MODEL string or a module that takes images in [0, 1]; `data` is a DATA string,
    `(x, y)` or a Dataset. The keywords are the flags of `sparring audit`. With `out`, the run
    folder is written as the work goes, and `resume` can continue it. With `distributed`, every
    rank of `torchrun` must make this call, and they share the images. `progress` is called with
    a title, the work done, and its total.

    The model, the data and the global random state are left as they were. Raises `InputError`
    for anything that the caller can mend.
    """
    given = dict(locals())
    check_goal(goal, target, min_score)
    settings = checked_settings(
        eps=eps,
        norm=norm,
        effort=effort,
        goal=goal,
        min_score=min_score,
        minimal=minimal,
        rotate=rotate,
        shift=shift,
        corruptions=corruptions,
        certify=certify,
        smooth=smooth,
        smooth_draws=smooth_draws,
        smooth_risk=smooth_risk,
        limit=limit,
        seed=seed,
        batch_size=batch_size,
        time_limit=seconds(time_limit, "--time-limit"),
        save_examples=save_examples,
        no_images=no_images,
    )
    folder = None if out is None else Path(out).expanduser()
    check_output(folder, overwrite, resume)
    if save_examples and no_images:
        raise InputError("--save-examples writes images and --no-images forbids them. Choose one.")
    if smooth is not None and target is not None:
        raise InputError("--smooth certifies against every class at once. Drop it, or --target.")
    options, reading = chosen_from(ModelOptions, given), chosen_from(DataOptions, given)

    with ExitStack() as stack:
        writes = (*REPORT_FILES, *JOURNAL_FILES, *(EXAMPLE_FILES if save_examples else ()))
        ranks, folder = stack.enter_context(entered(given, writes, settings.seed))
        source = reading.open(data)
        # A training has checked its inputs, and hands its own over as a Source.
        loaded = (options.load if data is source else options.open)(model, source, settings.seed)
        task_of(loaded).refuse_foreign(**dict(settings) | {"target": target})
        source = suited(source, loaded)
        helper = (
            None if surrogate is None else open_beside(loaded, surrogate, source, "--surrogate")
        )

        started = time.monotonic()
        pictures = Images(
            source,
            loaded.preprocessing,
            loaded.classes,
            limit=settings.limit,
            seed=settings.seed,
            skip_damaged=skip_damaged,
            fit_arrays=loaded.configured,
        )
        aim = None if target is None else find_class(target, pictures.classes, "--target")
        settings = settings.model_copy(
            update={
                "task": loaded.task and loaded.task.described(),
                "target": aim,
                "target_name": None if aim is None else pictures.classes.names[aim],
                "surrogate": None if helper is None else helper.name,
                "surrogate_sha256": None if helper is None else helper.digest,
                "device": str(device_of(loaded)),
                "ranks": ranks.size,
            }
        )
        fingerprint = pictures.fingerprint()
        plan = _plan(model_facts(loaded).model_dump(), fingerprint, settings)
        identity = Identity({"model": loaded} | ({"surrogate": helper} if helper else {}), pictures)
        if folder is not None and resume and (whole := _finished(folder, plan, identity, ranks)):
            return whole
        leak = own_training_data(weights or model, loaded, pictures, fingerprint)

        for module in filter(None, (loaded, helper)):
            stack.enter_context(borrowed(module))
        stack.enter_context(full_precision())
        meter = Meter(settings.batch_size)
        auditor = Auditor(loaded.replaced(classes=pictures.classes), settings, meter, helper)
        meter.deadline = started + (settings.time_limit or math.inf)

        journal, earlier, is_resumed = None, list[Part](), False
        if folder is not None:
            is_resumed = resume and ranks.on_first(Journal(folder).exists)
            journal, earlier = _begin(folder, plan, identity, overwrite, resume, ranks)
        done = {index for part in earlier for index in part.indices}
        chunks = chunks_of(pictures.indices, auditor.chunk_size, ranks.size, settings.seed)
        chunks = [left for chunk in chunks if (left := [i for i in chunk if i not in done])]
        examples_folder = (folder or scratch_folder(ranks)) if save_examples else None
        work = Auditing(
            auditor,
            pictures,
            journal=journal,
            examples_folder=examples_folder,
            gallery_room=0
            if no_images
            else GALLERY_SIZE - sum(len(each.gallery) for each in earlier),
            progress=progress or (lambda title, done, total: None),
            clock=started,
            is_resumed=is_resumed,
        )
        work.run(ranks.share(chunks))
        parts, finished = _gathered(work, ranks)

        report = summarise(
            evenly_measured([*earlier, *parts]),
            model=loaded,
            images=pictures,
            fingerprint=fingerprint,
            settings=settings,
            auditor=auditor,
            seconds=time.monotonic() - started + sum(part.seconds for part in earlier),
            command=command_line("audit", given, eps=exact_eps(settings.eps, settings.norm)),
            examples_folder=examples_folder,
        )
        report = report.model_copy(update={"warnings": [*leak, *report.warnings]})
        if folder is not None:
            ranks.on_first(lambda: _finish(report, folder, finished))
        return report


def _plan(model: dict[str, Any], fingerprint: str, settings: AuditSettings) -> dict[str, Any]:
    """All that must stay the same for two stretches of work to be one audit."""
    unnamed = {key: value for key, value in model.items() if key != "name"}
    return {"model": unnamed, "data": fingerprint, **settings.model_dump(exclude=_FREE_ON_RESUME)}


def _finished(
    folder: Path, plan: dict[str, Any], identity: Identity, ranks: Ranks
) -> AuditReport | None:
    if not ranks.on_first(lambda: (folder / REPORT).exists() and not Journal(folder).exists()):
        return None
    report = stored_report(folder, AuditReport, ranks)
    before = _plan(report.model.model_dump(), report.data.sha256, report.settings)
    refuse_changes(folder, before, plan)
    ranks.on_first(
        lambda: _refuse_others(folder, identity, report.model.sha256, report.rows, report.settings)
    )
    return report


def _begin(
    folder: Path,
    plan: dict[str, Any],
    identity: Identity,
    overwrite: bool,
    resume: bool,
    ranks: Ranks,
) -> tuple[Journal, list[Part]]:
    """Make the folder ready. It returns what an earlier stretch of this audit finished, too."""

    def begin() -> tuple[str | None, list[str]]:
        journal, parts = Journal(folder), []
        if resume and journal.exists():
            parts = journal.read(plan)
            rows = [row for part in parts for row in part.rows]
            settings = {name: plan[name] for name in ("eps", "goal", "min_score")}
            _refuse_others(
                folder, identity, journal.model_sha256(), rows, AuditSettings(**settings)
            )
        else:
            begin_afresh(folder, overwrite, resume, (), identity)
            journal.begin(plan)
        return journal.plan_id, list(map(to_text, parts))

    plan_id, texts = ranks.on_first(begin)
    return Journal(folder, plan_id), list(map(from_text, texts))


def _refuse_others(
    folder: Path, identity: Identity, sha256: str, rows: Sequence[Row], settings: AuditSettings
) -> None:
    def as_then() -> bool:
        if identity.models["model"].dense is not None:
            return identity.finds_objects({row.index: row.found for row in rows}, settings)
        return identity.gives_answers("model", {row.index: row.prediction for row in rows})

    identity.refuse_others(folder, sha256, as_then)


def _gathered(work: Auditing, ranks: Ranks) -> tuple[list[Part], bool]:
    """Every rank's parts, and whether all ranks finished."""
    if ranks.size == 1:
        return work.parts, work.finished
    mine = json.dumps([work.finished, [to_text(part) for part in work.parts]])
    shares = [json.loads(text) for text in ranks.gather(mine)]
    parts = [from_text(text) for _, texts in shares for text in texts]
    return parts, all(finished for finished, _ in shares)


def _finish(report: AuditReport, folder: Path, finished: bool) -> None:
    write_report(report, folder)
    if finished:
        Journal(folder).remove()
