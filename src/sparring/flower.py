"""The two halves of the app that `sparring federate --app` writes. It needs the `flwr` extra."""

import os
from pathlib import Path
from typing import Any

from sparring.core.environment import QUIET

os.environ.update(QUIET)  # read only at Flower's first import; see `sparring flower`

from flwr.app import Message
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters
from flwr.compat.common.recorddict_compat import fitres_to_recorddict, recorddict_to_fitins
from flwr.serverapp import ServerApp

from sparring.core.errors import InputError, RunError, SiteError
from sparring.federation.flower.status import ENDED

# The rest is imported where it is used: Flower starts a process for each message, and those that
# only exchange keys need no torch.

__all__ = ["client_app", "server_app"]


def server_app(job: Path) -> ServerApp:
    """The app that carries out the command in `job`, a `job.json`, on the SuperLink."""
    app = ServerApp()
    app.main()(lambda grid, context: serve(job, grid))
    return app


def client_app() -> ClientApp:
    """The app that answers each request from the data that the site's `--node-config` names."""
    app = ClientApp()
    app.query()(_plain)
    app.train()(_masked)
    return app


def _plain(message: Message, context: Any) -> Message:
    from sparring.federation.flower.site import answer
    from sparring.federation.flower.transport import packed, refusal, unpacked

    reply = answer(context.node_config, unpacked(message))
    failed = reply.facts.get("failed")
    return Message(packed(reply) if failed is None else refusal(failed), reply_to=message)


def _masked(message: Message, context: Any) -> Message:
    """Any stage of a round under secure aggregation."""
    try:
        return secaggplus_mod(message, context, _change)
    except SiteError as error:
        from sparring.federation.flower.transport import refusal

        return Message(refusal(str(error)), reply_to=message)


def _change(message: Message, context: Any) -> Message:
    """For Flower to mask. It has neither the site's loss nor its size."""
    from sparring.core.payloads import Payload
    from sparring.federation.flower.masking import in_units
    from sparring.federation.flower.site import answer

    request = Payload.from_bytes(recorddict_to_fitins(message.content, True).parameters.tensors[0])
    reply = answer(context.node_config, request)
    if "failed" in reply.facts:
        raise SiteError(reply.facts["failed"])
    change = ndarrays_to_parameters([in_units(request, reply.tensors).numpy()])
    result = FitRes(Status(Code.OK, ""), change, num_examples=1, metrics={})
    return Message(fitres_to_recorddict(result, False), reply_to=message)


def serve(job: Path, grid: object) -> None:
    """On the SuperLink: carry out the `job.json`, and log its outcome."""
    from sparring.cli.terminal import decide
    from sparring.federation.flower.app import carry_out
    from sparring.report.text import printable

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
