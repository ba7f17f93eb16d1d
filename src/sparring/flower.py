"""The two halves of the app that `sparring federate --app` writes. It needs the `flwr` extra."""

import os
from pathlib import Path
from typing import Any

from sparring.core.quiet_flower import QUIET

os.environ.update(QUIET)  # read only at Flower's first import; see `sparring flower`

from flwr.app import Message
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from sparring.cli.flower_jobs import serve
from sparring.federation.flower.site import answer
from sparring.federation.flower.transport import packed, unpacked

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
