"""Writing a federated command as a Flower app, and carrying it out on the SuperLink."""

import json
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import sparring
from sparring.commands.inputs import open_model
from sparring.core.errors import InputError, flag_of, import_extra, require
from sparring.core.files import write_atomically
from sparring.federation.audit import FederatedAudit
from sparring.federation.flower.transport import Sites
from sparring.federation.personalize import Personalizing
from sparring.federation.report import FederationReport
from sparring.federation.run import FederatedRun
from sparring.federation.settings import (
    FederatedAuditOptions,
    FederatedOptions,
    FederatedTrainOptions,
    PersonalizeOptions,
    sites_in,
)
from sparring.federation.train import FederatedTraining
from sparring.loading.built_in import is_built_in
from sparring.options.declaring import option_in
from sparring.report.folder import refuse_occupied
from sparring.report.names import MODEL

_FORMAT = 2  # which adds gates and privacy
_JOB = "job.json"
_COMMANDS: dict[str, tuple[type[FederatedOptions], Callable[[Any], FederatedRun[Any]]]] = {
    "audit": (FederatedAuditOptions, FederatedAudit),
    "train": (FederatedTrainOptions, FederatedTraining),
    "personalize": (PersonalizeOptions, Personalizing),
}
_FACTORY = re.compile(r"\.py:[\w.]+$")
_OF_THE_SIMULATOR = ("clients", "test_data", "workers", "context", "labels", "group_by")

_PROJECT = """\
[project]
name = "sparring-federate"
version = "1.0.0"
description = "A federated command of Sparring"
license = "Apache-2.0"
dependencies = []

[tool.flwr.app]
publisher = "sparring"

[tool.flwr.app.components]
serverapp = "sparring_job:server"
clientapp = "sparring_job:client"
"""
_MODULE = f"""\
from pathlib import Path

from sparring.flower import client_app, server_app

server = server_app(Path(__file__).with_name("{_JOB}"))
client = client_app()
"""


def write_app(folder: Path, command: str, keywords: Mapping[str, Any]) -> None:
    """`keywords` are those of the command's function, as the command line gave them."""
    given = dict(keywords)
    data = given.pop("data")
    import_extra("sparring.flower", extra="flwr", needed_for="--app")
    require(sites_in(data), "With --app, DATA", data, "sites:N, the number of sites to wait for")
    for name in _OF_THE_SIMULATOR:
        if name in given:
            raise InputError(f"{flag_of(name)} is for the simulator. Each site names its own data.")
    if "out" not in given:
        raise InputError("--app needs --out, the run folder on the SuperLink's machine.")
    given["out"] = str(Path(given["out"]).expanduser().absolute())
    kind, run = _COMMANDS[command]
    paths = [name for name, field in kind.offered().items() if option_in(field).is_path]
    given |= {name: _absolute(given[name]) for name in paths if given.get(name)}
    options = run(kind.checked(data=data, **given)).options
    refuse_occupied(Path(given["out"]), overwrite=options.overwrite or options.resume)
    _check_model(given["model"])

    is_free = not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))
    if not (is_free or (folder / "sparring_job.py").exists()):
        raise InputError(f"{folder} holds something else. Name a new folder with --app.")
    job = {"format": _FORMAT, "command": command, "sites": sites_in(data), "arguments": given}
    write_atomically(folder / "pyproject.toml", _PROJECT)
    write_atomically(folder / "sparring_job.py", _MODULE)
    write_atomically(folder / _JOB, json.dumps(job, indent=2) + "\n")


def is_sent(model: str) -> bool:
    """Whether sites can rebuild this MODEL. Code and stored graphs are never sent."""
    return not (_FACTORY.search(model) or os.path.isfile(model))  # noqa: PTH113


def carry_out(
    file: Path, grid: object, log: Callable[[str], None] | None = None
) -> tuple[FederationReport, Path]:
    """The job's report, and its run folder."""
    job = json.loads(file.read_bytes())
    if job["format"] > _FORMAT or job["command"] not in _COMMANDS:
        raise InputError("This app is from a newer Sparring. Upgrade the SuperLink's machine.")
    function = getattr(sparring, f"federate_{job['command']}")
    report = function(data=Sites(grid, job["sites"]), **job["arguments"], log=log)
    return report, Path(job["arguments"]["out"])


def _check_model(model: str) -> None:
    """As far as can be done without the sites' images, on which most models' size depends."""
    is_unknown = not (os.path.exists(model) or ":" in model or is_built_in(model))  # noqa: PTH110
    if is_unknown or os.path.isfile(f"{model}/{MODEL}"):  # noqa: PTH113
        open_model(model)


def _absolute(text: str) -> str:
    """The SuperLink starts the app in a folder of its own."""

    def one(part: str) -> str:
        file = part.rpartition(":")[0] if _FACTORY.search(part) else part
        is_path = os.path.exists(file := os.path.expanduser(file))  # noqa: PTH110, PTH111
        return str(Path(part).expanduser().absolute()) if is_path else part

    return ",".join(map(one, text.split(","))) if ".py:" in text else one(text)
