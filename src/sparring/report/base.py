"""What every kind of report can do: become JSON, a page, a notebook cell and a run folder."""

import html
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self, get_args

from pydantic import Field, TypeAdapter

from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.report.documents import as_junit, as_summary
from sparring.report.folder import (
    check_examples_stay_inside,
    claim_folder,
    copy_between_runs,
    has_model,
    locked,
    model_files,
    refuse_links_out,
    refuse_occupied,
)
from sparring.report.judging import Figure
from sparring.report.names import (
    EXAMPLES,
    GALLERY,
    JUNIT,
    MODEL_FILES,
    PAGE,
    REPORT,
    SAMPLES,
    STANDALONE,
    SUMMARY,
    VERDICT_FILES,
)
from sparring.report.paths import scrubbed_fields
from sparring.report.policy import Verdict
from sparring.report.reading import blaming, read_json
from sparring.report.record import RunRecord
from sparring.report.rendering import render
from sparring.report.rows import format_rows, read_rows
from sparring.report.schema import Finding
from sparring.report.tables import Table
from sparring.report.written import found, refuse_foreign, remove, stored, written


class Page(Protocol):
    """A command's module `page`, which has its template `page.html` beside it."""

    __name__: str

    def headline(self, report: Any, /) -> str: ...

    def values(self, report: Any, /) -> dict[str, object]:
        """For the template."""

    def summary(self, report: Any, /) -> Iterable[Table | str]:
        """What the terminal shows under the headline."""


class Report(RunRecord):
    """A record with evidence, which is in fields that the JSON excludes: `rows`, `gallery`, etc.

    However it is made, it holds no absolute path.
    """

    record_type: ClassVar[type[RunRecord]]
    page: ClassVar[Page]

    @classmethod
    def kinds(cls) -> tuple[str, ...]:
        return get_args(cls.model_fields["kind"].annotation)

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        vars(self).update(scrubbed_fields(self))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        copy.model_post_init(None)
        return copy

    def headline(self) -> str:
        """The finding in one plain sentence."""
        return self.page.headline(self)

    def to_html(self) -> str:
        """The content of `report.html`: one page that needs no network and no scripts."""
        values = {"report": self, "headline": self.headline(), "verdict": self.verdict()}
        return render(self.page.__name__, values | self.page.values(self))

    def verdict(self) -> Verdict | None:
        """`policy`, which not every kind has."""
        return vars(self).get("policy")

    def figures(self) -> Iterable[Figure]:
        """What a policy's rules choose from."""
        return ()

    def all_warnings(self) -> list[Finding]:
        return list(vars(self)["warnings"])

    def pointers(self, folder: Path) -> list[str]:
        """Lines that name the files to look at, other than the page."""
        return []

    def evidence_in(self, folder: Path) -> dict[str, Any]:
        """The fields that the JSON excludes, from the run folder."""
        with blaming(folder / SAMPLES):
            (kind,) = get_args(self._type_of("rows"))
            rows = read_rows(kind, folder / SAMPLES, self._spread_columns())
            if not self.adds_up(rows):
                raise ValueError(f"its rows do not add up to the counts in {REPORT}")
        if not (folder / GALLERY).exists():
            return {"rows": rows}
        with blaming(folder / GALLERY):
            shape = TypeAdapter(self._type_of("gallery"))
            return {"rows": rows, "gallery": shape.validate_python(read_json(folder / GALLERY))}

    def _evidence_files(self) -> dict[str, bytes | str | None]:
        """None for a file that must not be there."""
        (kind,) = get_args(self._type_of("rows"))
        gallery = TypeAdapter(self._type_of("gallery")).dump_python(vars(self)["gallery"])
        return {
            SAMPLES: format_rows(kind, vars(self)["rows"], self._spread_columns()),
            GALLERY: json.dumps(gallery) if gallery else None,
        }

    def _type_of(self, field: str) -> Any:
        return type(self).model_fields[field].annotation

    def _spread_columns(self) -> Sequence[str]:
        return ()

    def adds_up(self, rows: Sequence[Any]) -> bool:
        """Whether these rows give the record's counts."""
        raise NotImplementedError

    def _attachments(self) -> tuple[Path, list[str]] | None:
        """A folder, and the names of those of its files that travel with the report."""
        return None

    def _products(self) -> tuple[str, ...]:
        """Patterns for an earlier run's model or patches, where they would pass for this one's."""
        return ()

    def to_json(self) -> str:
        """The content of `report.json`. A number that is not finite becomes null."""
        return json.dumps(_finite(self.model_dump()), indent=2, allow_nan=False) + "\n"

    def save(self, folder: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the whole run folder. One that holds anything needs `overwrite`."""
        folder = Path(folder).expanduser()
        # All that can fail in the report itself fails before an earlier run is removed.
        files, (source, attached) = self._files(), self._attachments() or (folder, [])
        is_there = source.resolve() == folder.resolve()
        with locked(folder):
            refuse_occupied(folder, overwrite=overwrite)
            self._refuse_own_source(folder)
            refuse_foreign(folder, [*files, *(() if is_there else attached)])
            spare = attached if is_there else ()
            claim_folder(folder, overwrite=overwrite, writes=self._products(), spare=spare)
            self._write(folder, files)
        return folder

    def _refuse_own_source(self, folder: Path) -> None:
        there, fields = stored(folder / REPORT), vars(self)
        audit = there.get("audit") or there.get("pooled") or there
        model, when = audit.get("model", {}).get("sha256"), audit.get("created")
        if any((run.model.sha256, run.created) == (model, when) for run in fields.get("runs", ())):
            raise InputError(f"{folder} is one of the runs. Choose another folder with --out.")
        own = vars(fields.get("pooled", self)).get("model")
        is_training = there.get("kind") in ("train", "federate-train")
        if is_training and own and own.sha256 == model and there["kind"] != fields["kind"]:
            raise InputError(
                f"{folder} holds the training that made this report's model. Choose another folder."
            )

    def _write(self, folder: Path, files: dict[str, bytes | str | None]) -> None:
        source, attached = self._attachments() or (folder, [])
        copy_between_runs(source, folder, attached)
        for name, content in files.items():
            if content is None:
                remove(folder, {name} & written(folder, [name]))
            else:
                write_atomically(folder / name, content)

    def _files(self) -> dict[str, bytes | str | None]:
        files = self._evidence_files()
        if verdict := self.verdict():
            files[SUMMARY] = as_summary(
                verdict, self.headline(), self._tables(), self.all_warnings()
            )
            files[JUNIT] = as_junit(verdict, self.kind)
        # The report comes last: its presence says that the folder is whole.
        return files | {PAGE: self.to_html(), REPORT: self.to_json()}

    def _tables(self) -> list[Table]:
        return [each for each in self.page.summary(self) if isinstance(each, Table)]

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox title="Sparring report" srcdoc="{html.escape(self.to_html())}" '
            'style="width: 100%; height: 900px; border: 1px solid #dde2ea; border-radius: 8px">'
            "</iframe>"
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.headline()}>"

    def __str__(self) -> str:
        return self.headline()


class ExamplesReport(Report):
    """The report of a run that may have saved images, which then travel with it."""

    examples_folder: Path | None = Field(default=None, exclude=True, repr=False)

    def evidence_in(self, folder: Path) -> dict[str, Any]:
        evidence = super().evidence_in(folder)
        check_examples_stay_inside(folder, evidence["rows"])
        has_examples = (folder / EXAMPLES).is_dir()
        return evidence | {"examples_folder": folder.resolve() if has_examples else None}

    def _attachments(self) -> tuple[Path, list[str]] | None:
        if (source := self.examples_folder) is None:
            return None
        is_named = any(getattr(row, "example", "") for row in vars(self)["rows"])
        if is_named and not (source / EXAMPLES).is_dir():
            raise InputError(
                f"The examples of this report are no longer in {source / EXAMPLES}. "
                "Put them back, or load the report from a folder that has them."
            )
        names = found(source, [f"{EXAMPLES}/**/*"])
        return source, [name for name in names if (source / name).is_file()]


class ModelReport(Report):
    """The report of a run that may have saved a model, which then travels with it."""

    model_folder: Path | None = Field(default=None, exclude=True, repr=False)
    trained_model: Any = Field(default=None, exclude=True, repr=False)

    def standalone(self) -> str | None:
        """The script that runs the saved model with no Sparring installed, if there is one."""
        path = self.model_folder and self.model_folder / STANDALONE
        return path.read_text("utf-8", "replace") if path and path.is_file() else None

    def _model_in(self, folder: Path) -> dict[str, Any]:
        with blaming(folder):
            refuse_links_out(folder, model_files(folder))
        return {"model_folder": folder.resolve() if has_model(folder) else None}

    def _attachments(self) -> tuple[Path, list[str]] | None:
        if (source := self.model_folder) is None:
            return None
        if not has_model(source):
            raise InputError(
                f"The model of this report is no longer in {source}. "
                "Put it back, or load the report from a folder that has it."
            )
        return source, model_files(source)

    def _products(self) -> tuple[str, ...]:
        return MODEL_FILES


def write_report(report: Report, folder: Path) -> None:
    """Write the files into a folder that `claim_folder` has already made ready."""
    report._write(folder, dict.fromkeys(VERDICT_FILES) | report._files())  # none may be stale


def _finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
