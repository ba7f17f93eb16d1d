"""`sparring federate audit`, `train` and `personalize`."""

from dataclasses import asdict
from typing import Annotated, Any

import sparring
from sparring.cli.federate_flags import Shared
from sparring.cli.flags import CLIENTS, GATE_MISSED, OUTPUT, TRAINING, WORK, require_share
from sparring.cli.folders import output_folder, resumable
from sparring.core.errors import InputError
from sparring.runs.values import seconds

_USUAL = Shared()


def audit(
    model: str,
    data: str,
    /,
    *,
    fail_under: Annotated[float | None, OUTPUT] = None,
    shared: Shared = _USUAL,
) -> int:
    """Audit a model at each client, and find the least safe one.

    Parameters
    ----------
    model
        A classifier, in any form that audit takes.
    data
        Images, in any form that audit takes; a folder with one for each client; or sites:N.
    fail_under
        Exit with 1 if pooled robust accuracy is below this share at any eps, or a client failed.
    """
    require_share(fail_under, "--fail-under")
    if fail_under is not None and shared.eps is None:
        raise InputError("--fail-under compares the robust accuracy at each eps. Give --eps.")
    if fail_under is not None and shared.app is not None:
        raise InputError(
            "--app runs nothing here, so --fail-under has nothing to compare. Drop it."
        )
    return _run("audit", {"model": model, "data": data, "shared": shared}, fail_under)


def train(
    model: str,
    data: str,
    /,
    *,
    recipe: Annotated[str, TRAINING] = "pgd",
    rounds: Annotated[int | None, TRAINING] = None,
    local_epochs: Annotated[int, TRAINING] = 1,
    server: Annotated[str, TRAINING] = "average",
    server_rate: Annotated[float | None, TRAINING] = None,
    aggregate: Annotated[str, TRAINING] = "mean",
    prox: Annotated[float, TRAINING] = 0.0,
    batch_norm: Annotated[str, TRAINING] = "average",
    personal: Annotated[str, TRAINING] = "",
    area: Annotated[float | None, TRAINING] = None,
    attack_steps: Annotated[int | None, TRAINING] = None,
    clean_share: Annotated[float | None, TRAINING] = None,
    learning_rate: Annotated[float | None, TRAINING] = None,
    augment: Annotated[str, TRAINING] = "",
    freeze: Annotated[str, TRAINING] = "",
    new_head: Annotated[bool, TRAINING] = False,
    clip: Annotated[float | None, TRAINING] = None,
    cohort: Annotated[int | None, CLIENTS] = None,
    test_data: Annotated[str | None, WORK] = None,
    test_share: Annotated[float, WORK] = 0.2,
    test_limit: Annotated[int, WORK] = 2000,
    shared: Shared = _USUAL,
) -> int:
    """Train a classifier over the clients with FedAvg, and audit it at each.

    Parameters
    ----------
    model
        A classifier, in any form that train takes.
    data
        Labelled images, as for audit; a folder with one for each client; or sites:N.
    recipe
        natural, pgd (the default), trades, fast, generator, patch or FILE.py:function.
    rounds
        By default enough for 20 passes over all the images.
    local_epochs
        Passes over its images that a client makes in a round. 1 by default.
    server
        What the server does with the clients' change: average (the default), momentum or adam.
    server_rate
        The server's learning rate. By default 1, 0.3 or 0.003, for those three.
    aggregate
        mean, weighted by images (the default); or median or trimmed, which resist a bad client.
    prox
        FedProx's pull towards the server's weights, such as 0.01.
    batch_norm
        average its statistics (the default), keep it local to each client, or leave it frozen.
    personal
        Layers that each client keeps to itself, such as 'fc,*.bias'.
    area
        For the patch recipe: the share of the image that a patch covers.
    attack_steps
        For pgd, trades and patch. 5 by default.
    clean_share
        The share of the loss that comes from unchanged images. 0 by default.
    learning_rate
        The clients' peak. By default it follows the model's size, and whether it is trained.
    augment
        shift, flip or warp, with commas.
    freeze
        Weights to leave as they are, such as 'conv1,layer1,*.bias'.
    new_head
        Replace the last layer even if the data's classes are among the model's.
    clip
        The longest that each network's gradient may be.
    cohort
        Clients in each round. By default a tenth of them, and at least 10.
    test_data
        For the final audit, divided as DATA is. By default DATA's test split.
    test_share
        The share that each client holds out where there is no test split. 0.2 by default.
    test_limit
        Images in the final audit, over all clients. 2,000 by default.
    """
    return _run("train", dict(locals()))


def personalize(
    model: str,
    data: str,
    /,
    *,
    strategies: Annotated[str | None, TRAINING] = None,
    baseline: Annotated[str | None, TRAINING] = None,
    context: Annotated[str | None, TRAINING] = None,
    epochs: Annotated[int, TRAINING] = 5,
    learning_rate: Annotated[float | None, TRAINING] = None,
    max_clients: Annotated[int, CLIENTS] = 100,
    min_images: Annotated[int, CLIENTS] = 2,
    test_data: Annotated[str | None, WORK] = None,
    test_share: Annotated[float, WORK] = 0.5,
    shared: Shared = _USUAL,
) -> int:
    """Let each client fine-tune a model in several ways, and see who gains and who loses.

    Parameters
    ----------
    model
        A trained classifier, in any form that train takes.
    data
        Labelled images, as for audit; a folder with one for each client; or sites:N.
    strategies
        Of all, head, adversarial and FILE.py:function, with commas. By default the first three.
    baseline
        A strategy to compare the others with. By default the model as it is.
    context
        A JSON file with a value for each client, which your own strategies are given.
    epochs
        Of each built-in strategy. 5 by default.
    learning_rate
        The peak of the built-in strategies. By default it follows the model's size.
    max_clients
        Take a seeded sample of this many clients. 100 by default.
    min_images
        Leave out clients that have fewer images.
    test_data
        To score on, divided as DATA is. By default DATA's test split.
    test_share
        The share that each client holds out where there is no test split. 0.5 by default.
    """
    return _run("personalize", dict(locals()))


def _run(command: str, given: dict[str, Any], fail_under: float | None = None) -> int:
    from sparring.cli import terminal
    from sparring.runs.folders import check_output

    shared, model, data = given.pop("shared"), given.pop("model"), given.pop("data")
    flags = given | asdict(shared)
    for own in ("app", "devices", "config", "json"):
        del flags[own]
    flags["timeout"] = None if shared.timeout is None else seconds(shared.timeout, "--timeout")
    check_output(shared.out, shared.overwrite, shared.resume)
    if shared.app is not None:
        from sparring.runs.flower_app import write_app

        write_app(shared.app.expanduser(), command, model, data, flags)
        terminal.say(f"Start it with: sparring flower run {shared.app} CONNECTION --stream")
        return 0
    with (
        output_folder(shared.out, f"runs/federate-{command}") as folder,
        terminal.working() as screen,
        resumable(folder),
    ):
        flags |= {
            "out": folder,
            "distributed": True,
            "progress": screen.progress,
            "log": screen.say,
        }
        report = getattr(sparring, f"federate_{command}")(model, data, **flags)
    terminal.show(report, folder, as_json=shared.json)
    return GATE_MISSED if fail_under is not None and terminal.under_gate(report, fail_under) else 0
