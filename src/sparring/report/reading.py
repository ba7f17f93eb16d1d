"""Opening a run folder again. It is data that anyone may have edited, so all of it is checked."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, get_args

from pydantic import TypeAdapter, ValidationError

from sparring.commands.audit.report import AuditReport
from sparring.commands.compare.record import Comparison
from sparring.commands.compare.report import ComparisonReport
from sparring.commands.predict.box_rows import read_boxes
from sparring.commands.predict.record import Drawn, Prediction
from sparring.commands.predict.report import PredictionReport
from sparring.commands.train.report import TrainReport
from sparring.core.errors import InputError, first_line
from sparring.federation.record import Federation, FederationKind
from sparring.federation.report import FederationReport
from sparring.patches.files import from_png
from sparring.patches.record import PatchExample, Patching
from sparring.patches.report import PatchReport
from sparring.report.consistency import (
    check_answers,
    check_audit,
    check_comparison,
    check_federation,
    check_patch_rows,
    check_patching,
    check_prediction,
    check_rows,
    check_training,
)
from sparring.report.folder import (
    check_examples_stay_inside,
    check_model_stays_inside,
    has_model,
)
from sparring.report.names import BOXES, EXAMPLES, GALLERY, PROGRESS, REPORT, SAMPLES
from sparring.report.samples import read_answers, read_paired_rows, read_patch_rows, read_rows
from sparring.report.schema import FORMAT, Audit, GalleryItem, Record, Row
from sparring.report.text import printable
from sparring.training.record import Training

AnyReport = (
    AuditReport | ComparisonReport | FederationReport | PatchReport | PredictionReport | TrainReport
)


def load_report(path: str | PathLike[str]) -> AnyReport:
    """Open a run folder, or its `report.json`, with its rows and gallery."""
    file = _find_report(Path(path).expanduser())
    with _blaming(file):
        content = _read_json(file)
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{file} is not a Sparring report. Name a run folder.")
    if content["format"] > FORMAT:
        raise InputError(
            f"{file} has format {content['format']}, and this Sparring reads up to {FORMAT}. "
            "Upgrade Sparring."
        )
    kind = content.get("kind")
    if not isinstance(kind, str) or kind not in KINDS:
        raise InputError(
            f"{file} is a report of kind {kind!r}, which this Sparring cannot open. "
            "Name another run, or upgrade Sparring."
        )
    with _blaming(file):
        record = KINDS[kind].record.model_validate(content)
        KINDS[kind].check(record)
    return KINDS[kind].with_evidence(record, file.parent)


def _find_report(path: Path) -> Path:
    with _blaming(path):
        if path.is_file() and path.suffix.lower() == ".json":
            return path
        if (path / REPORT).is_file():
            return path / REPORT
        if (path / PROGRESS).is_dir():
            raise InputError(f"The run in {path} has not finished. Finish it with --resume.")
        cause = "is not a run" if path.exists() else "does not exist"
    raise InputError(f"{path} {cause}. Name a folder that holds a {REPORT}, or that file.")


def _load_audit(audit: Audit, folder: Path) -> AuditReport:
    return AuditReport(
        **dict(audit),
        rows=_read_audit_rows(folder, audit),
        gallery=_read_gallery(folder, TypeAdapter(list[GalleryItem])) or [],
        examples_folder=folder.resolve() if (folder / EXAMPLES).is_dir() else None,
    )


def _load_training(training: Training, folder: Path) -> TrainReport:
    with _blaming(folder):
        check_model_stays_inside(folder)
    return TrainReport(
        **dict(training),
        rows=_read_audit_rows(folder, training.audit),
        gallery=_read_gallery(folder, TypeAdapter(list[GalleryItem])) or [],
        model_folder=folder.resolve() if has_model(folder) else None,
    )


def _load_federation(run: Federation, folder: Path) -> FederationReport:
    with _blaming(folder):
        check_model_stays_inside(folder)
    is_model = run.training is not None and has_model(folder)
    return FederationReport(**dict(run), model_folder=folder.resolve() if is_model else None)


def _read_audit_rows(folder: Path, audit: Audit) -> list[Row]:
    with _blaming(folder / SAMPLES):
        rows = read_rows(folder / SAMPLES)
        check_rows(audit, rows)
    check_examples_stay_inside(folder, (row.example for row in rows if row.example))
    return rows


def _load_comparison(comparison: Comparison, folder: Path) -> ComparisonReport:
    with _blaming(folder / SAMPLES):
        rows = read_paired_rows(folder / SAMPLES, [run.name for run in comparison.runs])
        if len(rows) != comparison.samples * len(comparison.eps):
            raise ValueError(f"its rows do not add up to the counts in {REPORT}")
    gallery = _read_gallery(folder, TypeAdapter(dict[str, list[GalleryItem]]))
    return ComparisonReport(**dict(comparison), rows=rows, gallery=gallery or {})


def _load_prediction(prediction: Prediction, folder: Path) -> PredictionReport:
    with _blaming(folder / SAMPLES):
        rows = read_answers(folder / SAMPLES)
        check_answers(prediction, rows)
    with _blaming(folder / BOXES):
        boxes = read_boxes(folder / BOXES) if prediction.detection else []
    check_examples_stay_inside(folder, ())
    return PredictionReport(
        **dict(prediction),
        rows=rows,
        boxes=boxes,
        gallery=_read_gallery(folder, TypeAdapter(list[Drawn])) or [],
        examples_folder=folder.resolve() if (folder / EXAMPLES).is_dir() else None,
    )


def _load_patching(run: Patching, folder: Path) -> PatchReport:
    with _blaming(folder / SAMPLES):
        rows = read_patch_rows(folder / SAMPLES)
        check_patch_rows(run, rows)
    patches = {}
    for path in (folder / result.file for result in run.results):
        with _blaming(path):
            if not path.resolve().is_relative_to(folder.resolve()):
                raise ValueError("it is a link that leads out of the run")
            patches[path.name] = path.read_bytes()
            from_png(patches[path.name])
    gallery = _read_gallery(folder, TypeAdapter(list[PatchExample]))
    return PatchReport(**dict(run), rows=rows, gallery=gallery or [], patches=patches)


class Kind(NamedTuple):
    record: type[Record]  # the content of `report.json`
    check: Callable[[Any], None]
    with_evidence: Callable[[Any, Path], AnyReport]


KINDS = {
    "audit": Kind(Audit, check_audit, _load_audit),
    "compare": Kind(Comparison, check_comparison, _load_comparison),
    "patch": Kind(Patching, check_patching, _load_patching),
    "train": Kind(Training, check_training, _load_training),
    "predict": Kind(Prediction, check_prediction, _load_prediction),
    **dict.fromkeys(get_args(FederationKind), Kind(Federation, check_federation, _load_federation)),
}


def _read_gallery(folder: Path, shape: TypeAdapter[Any]) -> Any:
    if not (folder / GALLERY).exists():
        return None
    with _blaming(folder / GALLERY):
        return shape.validate_python(_read_json(folder / GALLERY))


def _read_json(file: Path) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON number")

    return json.loads(file.read_bytes(), parse_constant=refuse)


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    """Turn any failure to read `file` into an error that names it."""
    mend = "Restore the whole run folder, or repeat the run."
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror or error}. {mend}") from error
    except (ValueError, RecursionError) as error:
        cause = first_line(error)
        if isinstance(error, ValidationError):
            detail = error.errors()[0]
            cause = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
        raise InputError(f"{file} is damaged ({printable(cause)}). {mend}") from error
