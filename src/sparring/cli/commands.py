"""The commands. Each is a row here, and the function of the same name in `sparring`."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, NoReturn

from cyclopts import App, Argument, Parameter

import sparring
from sparring.cli import running
from sparring.cli.flags import with_flags
from sparring.cli.running import ShellOptions
from sparring.commands.audit.settings import AuditOptions
from sparring.commands.compare.settings import CompareOptions
from sparring.commands.demo.settings import DemoOptions
from sparring.commands.export.settings import ExportOptions
from sparring.commands.predict.settings import PredictOptions
from sparring.commands.train.settings import TrainOptions
from sparring.commands.verify.settings import VerifyOptions
from sparring.federation.settings import (
    FederatedAuditOptions,
    FederatedTrainOptions,
    PersonalizeOptions,
)
from sparring.options.declaring import Options
from sparring.options.shared import InputOptions
from sparring.patches.settings import PatchOptions

_USUAL = ("as_json", "devices")


class Row(NamedTuple):
    options: type[Options]  # whose docstring sums the command up
    shell: tuple[str, ...] = _USUAL  # its `ShellOptions`, besides --config
    action: Callable[[str, type[Options], dict[str, Any], ShellOptions], int] = running.run


# By the words that name each.
ROWS = {
    "demo": Row(DemoOptions, ("as_json",)),
    "audit": Row(AuditOptions),
    "compare": Row(CompareOptions, ("as_json",), running.compare),
    "verify": Row(VerifyOptions, ("as_json",), running.verify),
    "patch": Row(PatchOptions),
    "train": Row(TrainOptions),
    "predict": Row(PredictOptions),
    "export": Row(ExportOptions, (), running.export),
    "federate audit": Row(FederatedAuditOptions, (*_USUAL, "app")),
    "federate train": Row(FederatedTrainOptions, (*_USUAL, "app")),
    "federate personalize": Row(PersonalizeOptions, (*_USUAL, "app")),
}


def _command(name: str, row: Row) -> Callable[..., int]:
    shell = {each: ShellOptions.model_fields[each] for each in (*row.shell, "config")}

    def action(given: dict[str, Any]) -> int:
        own = {each: given.pop(each, None) for each in shell}
        return row.action(name, row.options, given, ShellOptions.checked(**own))

    # In each section of --help, a command's own flags come before those that all have.
    fields = row.options.offered()
    for each in InputOptions.offered():
        if each in fields and not fields[each].is_required():
            fields[each] = fields.pop(each)
    return with_flags(fields | shell, row.options.__doc__ or "", action)


def flower(*words: Annotated[str, Parameter(allow_leading_hyphen=True)]) -> NoReturn:
    """Start one of Flower's programs, with its telemetry, update check and installs off.

    Parameters
    ----------
    words
        link for flower-superlink or node for flower-supernode, and then that program's flags.
        run APP CONNECTION carries out a job, and exits with its status. Anything else goes to flwr.
    """
    from sparring.federation.flower.programs import start

    start(words)


COMMANDS: dict[str, Callable[..., object]] = {
    **{name: _command(name, row) for name, row in ROWS.items()},
    "flower": flower,
}


def application() -> App:
    app = App(
        name="sparring",
        help="Find out how easily a vision model is fooled, and make it harder to fool.",
        help_format="markdown",
        version=sparring.__version__,
        default_parameter=Parameter(negative=(), show_default=False),
    )
    about = "Audit, train or personalise over clients whose images stay at home."
    federated = App(name="federate", help=about, sort_key=len(COMMANDS) - 2)
    app.command(federated)
    for place, (name, command) in enumerate(COMMANDS.items()):
        (federated if " " in name else app).command(command, name.split()[-1], sort_key=place)
    return app


def command_in(words: Sequence[str]) -> str | None:
    return next((name for name in COMMANDS if name.split() == words[: name.count(" ") + 1]), None)


def flags_of(command: str) -> dict[str, Argument]:
    """By name, without the dashes; MODEL and DATA as they are."""
    app = own = application()
    for word in command.split():
        own = own[word]
    taken = own.assemble_argument_collection(
        default_parameter=app.default_parameter, parse_docstring=True
    )
    return {each.name.removeprefix("--"): each for each in taken}
