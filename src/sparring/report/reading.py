"""Opening a run folder again. It is data that anyone may have edited, so all of it is checked."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, NoReturn

from pydantic import TypeAdapter, ValidationError

from sparring.core.errors import InputError, first_line
from sparring.report.audit_report import AuditReport
from sparring.report.comparison_report import ComparisonReport
from sparring.report.folder import (
    EXAMPLES,
    GALLERY,
    PROGRESS,
    REPORT,
    SAMPLES,
    check_examples_stay_inside,
)
from sparring.report.samples import read_paired_rows, read_rows
from sparring.report.schema import FORMAT, STANDING, Audit, Comparison, Exhibit, Row
from sparring.report.text import printable


def load_report(path: str | PathLike[str]) -> AuditReport | ComparisonReport:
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
    if content.get("kind") == "audit":
        return _load_audit(file, content)
    if content.get("kind") == "compare":
        return _load_comparison(file, content)
    raise InputError(
        f"{file} is a report of kind {content.get('kind')!r}. Name an audit or a comparison."
    )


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


def _load_audit(file: Path, content: dict[str, Any]) -> AuditReport:
    folder = file.parent
    with _blaming(file):
        audit = Audit.model_validate(content)
        _check_audit(audit)
    with _blaming(folder / SAMPLES):
        rows = read_rows(folder / SAMPLES)
        _check_rows(audit, rows)
    check_examples_stay_inside(folder, (row.example for row in rows if row.example))
    return AuditReport(
        **dict(audit),
        rows=rows,
        gallery=_read_gallery(folder, TypeAdapter(list[Exhibit])) or [],
        examples_folder=folder.resolve() if (folder / EXAMPLES).is_dir() else None,
    )


def _load_comparison(file: Path, content: dict[str, Any]) -> ComparisonReport:
    folder = file.parent
    with _blaming(file):
        comparison = Comparison.model_validate(content)
        _check_comparison(comparison)
    with _blaming(folder / SAMPLES):
        rows = read_paired_rows(folder / SAMPLES, [run.name for run in comparison.runs])
        if len(rows) != comparison.samples * len(comparison.eps):
            raise ValueError(f"its rows do not add up to the counts in {REPORT}")
    gallery = _read_gallery(folder, TypeAdapter(dict[str, list[Exhibit]]))
    return ComparisonReport(**dict(comparison), rows=rows, gallery=gallery or {})


def _read_gallery(folder: Path, shape: TypeAdapter[Any]) -> Any:
    if not (folder / GALLERY).exists():
        return None
    with _blaming(folder / GALLERY):
        return shape.validate_python(_read_json(folder / GALLERY))


def _check_audit(audit: Audit) -> None:
    if not audit.results or any(len(item.robust) != len(audit.results) for item in audit.classes):
        raise ValueError("it does not have a count for each eps")
    _check_counts(audit.samples, audit.clean, audit.pose.robust if audit.pose else 0)
    for result in audit.results:
        _check_counts(audit.clean, result.robust, result.inconclusive, result.broken)
        _check_counts(audit.clean, result.robust + result.inconclusive + result.broken)
        _check_counts(result.broken, result.broken_8bit, result.broken_jpeg)
    for tally in audit.classes:
        _check_counts(tally.samples, tally.clean, *tally.robust)
    for corruption in audit.corruptions or []:
        _check_counts(audit.samples, *corruption.correct)


def _check_rows(audit: Audit, rows: list[Row]) -> None:
    at_eps = Counter(row.eps for row in rows)
    standing = Counter(row.eps for row in rows if row.status in STANDING)
    if len(rows) != audit.samples * len(audit.results) or any(
        at_eps[result.eps] != audit.samples or standing[result.eps] != result.robust
        for result in audit.results
    ):
        raise ValueError(f"its rows do not add up to the counts in {REPORT}")


def _check_comparison(comparison: Comparison) -> None:
    runs, eps = comparison.runs, comparison.eps
    expected = [(run.name, at) for run in runs[1:] for at in [None, *eps]]
    if (
        not (expected and eps and comparison.samples)
        or [(item.run, item.eps) for item in comparison.differences] != expected
        or any(not len(run.robust) == len(run.inconclusive) == len(eps) for run in runs)
    ):
        raise ValueError("it does not have a count for each run and eps")
    for run in runs:
        _check_counts(comparison.samples, run.clean, *run.robust, *run.inconclusive)


def _check_counts(total: int, *counts: int) -> None:
    if not all(0 <= count <= total for count in counts):
        raise ValueError("its counts contradict each other")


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
