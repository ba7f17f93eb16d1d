"""The two halves of the app that `sparring federate --app` writes. It needs the `flwr` extra."""

import os
from pathlib import Path
from typing import Any

from sparring.core.environment import QUIET

os.environ.update(QUIET)  # read only at Flower's first import; see `sparring flower`

from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from sparring.cli.terminal import decide
from sparring.core.errors import InputError, RunError
from sparring.federation.flower.app import carry_out
from sparring.federation.flower.site import answer
from sparring.federation.flower.status import ENDED
from sparring.federation.flower.transport import packed, unpacked
from sparring.report.text import printable

__all__ = ["client_app", "server_app"]


def server_app(job: Path) -> ServerApp:
    """The app that carries out the command in `job`, a `job.json`, on the SuperLink."""
    app = ServerApp()
    app.main()(lambda grid, context: serve(job, grid))
    return app


def client_app() -> ClientApp:
    """The app that answers each request from the data that the site's `--node-config` names."""

    def reply(message: Message, context: Any) -> Message:
        return Message(packed(answer(context.node_config, unpacked(message))), reply_to=message)

    app = ClientApp()
    app.query()(reply)
    return app


def serve(job: Path, grid: object) -> None:
    """On the SuperLink: carry out the `job.json`, and log its outcome."""

    def say(line: str) -> None:
        print(printable(line), flush=True)  # so that no site's name can start a line

    status = 3
    try:
        report, folder = carry_out(job, grid, say)
        say(report.headline())
        for warning in report.warnings:
            say(f"Warning ({warning.code}): {warning.message}")
        say(f"Report: {folder / 'report.html'}")
        status = decide(report)
    except (InputError, RunError) as error:
        status = 2 if isinstance(error, InputError) else 3
        say(" ".join([f"Error: {error}", *getattr(error, "__notes__", [])]))
        raise RunError("The run failed, as said above.") from None  # Flower prints a traceback
    finally:
        say(f"{ENDED}{status}.")
