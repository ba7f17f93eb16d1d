"""Opening a run folder again. It is data that anyone may have edited, so all of it is checked."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

from pydantic import ValidationError

from sparring.core.errors import InputError, first_line
from sparring.report.names import PROGRESS, REPORT
from sparring.report.record import FORMAT, RunRecord, check_counts
from sparring.report.text import printable

if TYPE_CHECKING:
    from sparring.report.base import Report

R = TypeVar("R", bound="Report")


class DamagedRunError(InputError):
    """A run's files are missing, cannot be read, or contradict each other."""


def read_report(
    path: str | PathLike[str] | RunRecord, types: Collection[type[R]], refusal: Callable[[str], str]
) -> R:
    """A report of one of these types, with its evidence. `refusal` answers any other kind."""
    if isinstance(path, RunRecord):  # which is open already
        if not isinstance(path, tuple(types)):
            raise InputError(refusal(path.kind))
        return cast(R, path)
    file = _find_report(Path(path).expanduser())
    with blaming(file):
        content = read_json(file)
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{file} is not a Sparring report. Name a run folder.")
    if content["format"] > FORMAT:
        raise InputError(
            f"{file} has format {content['format']}, and this Sparring reads up to {FORMAT}. "
            "Upgrade Sparring."
        )
    kind = str(content.get("kind"))
    if (chosen := next((each for each in types if kind in each.kinds()), None)) is None:
        raise InputError(refusal(kind))
    with blaming(file):
        # As a record, so that the file cannot name evidence, such as a folder to copy.
        check_counts(record := chosen.record_type.model_validate(content))
    report = chosen(**dict(record))
    return report.model_copy(update=report.evidence_in(file.parent))


def _find_report(path: Path) -> Path:
    with blaming(path):
        if path.is_file() and path.suffix.lower() == ".json":
            return path
        if (path / REPORT).is_file():
            return path / REPORT
        if (path / PROGRESS).is_dir():
            raise InputError(f"The run in {path} has not finished. Finish it with --resume.")
        cause = "is not a run" if path.exists() else "does not exist"
    raise InputError(f"{path} {cause}. Name a folder that holds a {REPORT}, or that file.")


def read_json(file: Path) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not a JSON number")

    return json.loads(file.read_bytes(), parse_constant=refuse)


@contextmanager
def blaming(file: Path) -> Iterator[None]:
    """Turn any failure to read `file` into an error that names it."""
    mend = "Restore the whole run folder, or repeat the run."
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise DamagedRunError(f"Cannot read {file}: {error.strerror or error}. {mend}") from error
    except (ValueError, OverflowError, RecursionError) as error:
        cause = first_line(error)
        if isinstance(error, ValidationError):
            detail = error.errors()[0]
            cause = f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}"
        raise DamagedRunError(f"{file} is damaged ({printable(cause)}). {mend}") from error
