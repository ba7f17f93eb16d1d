"""The commands. Each is one call, and printing."""

from collections.abc import Callable, Sequence

from cyclopts import App, Argument, Parameter

import sparring
from sparring.cli import federate
from sparring.cli.audit import audit
from sparring.cli.compare import compare
from sparring.cli.demo import demo
from sparring.cli.export import export
from sparring.cli.flower import flower
from sparring.cli.patch import patch
from sparring.cli.predict import predict
from sparring.cli.train import train

# By the words that name each.
COMMANDS: dict[str, Callable[..., object]] = {
    **{each.__name__: each for each in (demo, audit, compare, patch, train, predict, export)},
    **{f"federate {f.__name__}": f for f in (federate.audit, federate.train, federate.personalize)},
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
        (federated if " " in name else app).command(command, sort_key=place)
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
    return {each.name.removeprefix("--"): each for each in taken if each.name != "*"}
