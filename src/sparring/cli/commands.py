"""The commands. Each is one call, and printing."""

from cyclopts import App, Parameter

import sparring
from sparring.cli.audit import audit
from sparring.cli.compare import compare
from sparring.cli.demo import demo
from sparring.cli.export import export
from sparring.cli.patch import patch
from sparring.cli.predict import predict
from sparring.cli.train import train

COMMANDS = {
    command.__name__: command for command in (demo, audit, compare, patch, train, predict, export)
}


def application() -> App:
    app = App(
        name="sparring",
        help="Find out how easily a vision model is fooled, and make it harder to fool.",
        help_format="markdown",
        version=sparring.__version__,
        default_parameter=Parameter(negative=(), show_default=False),
    )
    for place, command in enumerate(COMMANDS.values()):
        app.command(command, sort_key=place)
    return app
