"""`model.json`: what a saved folder says about its model."""

import json
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat, ValidationError

from sparring.core.errors import InputError, damaged_file, first_line
from sparring.core.preprocessing import Classes
from sparring.core.text import read_text
from sparring.loading.configuration import Configuration, StoredPreprocessing
from sparring.loading.saved.architectures import Blueprint
from sparring.loading.saved.trained_on import read_trained_on
from sparring.report.names import CHECKPOINT, MODEL

_FORMAT = 2  # which adds the task and the fit


class Description(Blueprint):
    format: Literal[1, 2]
    preprocessing: StoredPreprocessing
    mean: list[FiniteFloat] | None = None
    std: list[Annotated[FiniteFloat, Field(gt=0)]] | None = None
    classes: Classes
    probabilities: bool = False
    task: str | None = None  # None for a classifier or a detector
    own_task: str | None = None  # the name of the user's own

    def configuration(self, folder: Path) -> Configuration:
        return Configuration(
            self.preprocessing,
            self.mean,
            self.std,
            self.classes,
            self.probabilities,
            task=self.task,
            own_task=self.own_task,
            trained_on=read_trained_on(folder),
        )

    def to_json(self) -> str:
        fields = self.model_dump(mode="json", exclude={"format"})
        stated = {key: value for key, value in fields.items() if value is not None}
        first = {"format": _FORMAT, "architecture": self.architecture}
        return json.dumps(first | stated, indent=2, ensure_ascii=False) + "\n"


def read_description(folder: Path) -> Description:
    path = folder / MODEL
    if not path.is_file():
        if (folder / CHECKPOINT).is_file():
            raise InputError(
                f"The training in '{folder}' is unfinished, so it has no model yet. "
                f"Repeat its train command with --out {folder} --resume."
            )
        is_transformer = (folder / "config.json").is_file()
        mend = f"Did you mean hf:{folder}?" if is_transformer else "MODEL comes before DATA."
        raise InputError(f"The folder '{folder}' has no {MODEL}, so it is no model. {mend}")
    try:
        fields = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise damaged_file(path, first_line(error, 80)) from error
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > _FORMAT:
        raise InputError(
            f"'{path}' has format {version}, and this Sparring reads format {_FORMAT}. "
            "Upgrade Sparring."
        )
    try:
        saved = Description.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise damaged_file(path, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    names = len(saved.classes)
    if not names or len(saved.classes.aliases) not in (0, names):
        raise damaged_file(path, "its classes' names are missing, or do not fit their aliases")
    if saved.outputs is not None and names not in (saved.outputs, max(saved.outputs, 2)):
        raise damaged_file(path, f"{names} class names do not fit {saved.outputs} outputs")
    return saved
