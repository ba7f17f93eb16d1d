"""`sparring federate audit`, `train` and `personalize`."""

from typing import Annotated, Any

from sparring.cli import flags
from sparring.cli.federate_flags import USUAL_FEDERATION, FederationFlags
from sparring.cli.flags import CLIENTS, OUTPUT, TRAINING, USUAL_MODEL, WORK, ModelFlags
from sparring.cli.gates import check_fail_under
from sparring.cli.running import carry_out, keywords


def audit(
    model: str,
    data: str,
    /,
    *,
    fail_under: Annotated[float | None, OUTPUT] = None,
    of_model: ModelFlags = USUAL_MODEL,
    run: FederationFlags = USUAL_FEDERATION,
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
    check_fail_under(fail_under, run.eps)
    return _run("audit", locals())


def train(
    model: str,
    data: str,
    /,
    *,
    recipe: Annotated[str, TRAINING] = "pgd",
    rounds: Annotated[int | None, TRAINING] = None,
    local_epochs: Annotated[int, TRAINING] = 1,
    server: Annotated[str, TRAINING] = "average",
    server_learning_rate: Annotated[float | None, TRAINING] = None,
    aggregate: Annotated[str, TRAINING] = "mean",
    prox: Annotated[float, TRAINING] = 0.0,
    batch_norm: Annotated[str, TRAINING] = "average",
    personal: Annotated[str | None, TRAINING] = None,
    area: Annotated[float | None, TRAINING] = None,
    attack_steps: flags.AttackSteps = None,
    clean_share: flags.CleanShare = None,
    learning_rate: Annotated[float | None, TRAINING] = None,
    augment: Annotated[str | None, TRAINING] = None,
    freeze: flags.Freeze = None,
    new_head: flags.NewHead = False,
    clip: flags.Clip = None,
    cohort: Annotated[int | None, CLIENTS] = None,
    test_data: Annotated[str | None, WORK] = None,
    test_share: Annotated[float, WORK] = 0.2,
    test_limit: Annotated[int, WORK] = 2000,
    of_model: ModelFlags = USUAL_MODEL,
    run: FederationFlags = USUAL_FEDERATION,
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
    server_learning_rate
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
    learning_rate
        The clients' peak. By default it follows the model's size, and whether it is trained.
    augment
        shift, flip or warp, with commas.
    cohort
        Clients in each round. By default a tenth of them, and at least 10.
    test_data
        For the final audit, divided as DATA is. By default DATA's test split.
    test_share
        The share that each client holds out where there is no test split. 0.2 by default.
    test_limit
        Images in the final audit, over all clients. 2,000 by default.
    """
    return _run("train", locals())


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
    of_model: ModelFlags = USUAL_MODEL,
    run: FederationFlags = USUAL_FEDERATION,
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
    return _run("personalize", locals())


def _run(command: str, given: dict[str, Any]) -> int:
    if (app := given["run"].app) is None:
        return carry_out(f"federate-{command}", given)
    from sparring.cli import terminal
    from sparring.federation.flower.app import is_sent, write_app

    write_app(app.expanduser(), command, keywords(given), given.get("fail_under"))
    if not is_sent(given["model"]):
        terminal.say(
            "This MODEL is not sent. Each site names its copy as `model` in --node-config."
        )
    terminal.say(f"Start it with: sparring flower run {app} CONNECTION")
    return 0
