"""Auditing a run again, where it lacks the eps or the images of the others."""

from collections.abc import Mapping
from pathlib import Path

from sparring.commands.audit.report import AuditReport
from sparring.commands.audit.run import audit
from sparring.commands.compare.settings import PairingOptions
from sparring.commands.facts import model_facts
from sparring.commands.inputs import open_data, open_model
from sparring.core.errors import InputError
from sparring.core.factories import is_factory
from sparring.data import Source
from sparring.options.shared import DataOptions, GoalOptions, InputOptions
from sparring.report.text import short_name


def audited_like(
    name: str,
    run: AuditReport,
    folder: Path,
    example: AuditReport,
    eps: list[float],
    options: PairingOptions,
) -> AuditReport:
    """The model of `run` on the images of `example`, and with its settings.

    A report may name a saved folder and a path of images, but never code to run.
    """
    source, settings = _images_of(example, options), example.settings
    model = open_model(folder, source)
    if model.digest != run.model.sha256:
        raise InputError(f"The model in {folder} is no longer that of {name}. Audit it again.")
    if other := run.model.fed_unlike(model_facts(model)):
        raise InputError(f"{name} fed the model in another way ({other}). Audit it again.")
    show = options.progress or (lambda title, done, total: None)
    again = audit(
        model,
        source,
        eps,
        **dict(GoalOptions.of(settings)),
        **settings.model_dump(include={"norm", "effort", "seed"}),
        no_images=settings.no_images or run.settings.no_images,
        progress=lambda title, done, total: show(f"Auditing {short_name(name)}", done, total),
    )
    if _digests(again) != _digests(example):
        raise InputError(f"{source.name} no longer has the runs' images. Name them with --data.")
    return again


def _images_of(example: AuditReport, options: PairingOptions) -> Source:
    data = options.data or example.data.name
    if options.data is None and (
        is_factory(data) or not (data == "fashion-mnist" or Path(data).exists())
    ):
        raise InputError(
            f"The runs differ in eps or in images, and their data '{short_name(data)}' is not in "
            "this folder to audit them again. Name it with --data."
        )
    given = dict(DataOptions.of(options)) | {"no_labels": not example.data.labelled}
    source = open_data(InputOptions(model=None, data=data, **given))
    if max(positions := _digests(example)) >= len(source):
        raise InputError(f"{source.name} has fewer images than the runs had. Check --data.")
    return source.only(list(positions))


def _digests(report: AuditReport) -> Mapping[int, str]:
    return {row.index: row.digest for row in report.rows}
