"""The options of the three federated commands, and those that their reports store."""

import re
from typing import Any, Literal

from sparring.commands.train.settings import TrainOptions
from sparring.core.errors import InputError, flag_of, require
from sparring.options.checks import above_zero, count, duration, from_zero, must, part
from sparring.options.declaring import (
    CLIENTS,
    COMMON,
    DATA,
    THREAT,
    TRAINING,
    WORK,
    Options,
    argument,
    like,
    option,
)
from sparring.options.policy import GateOptions, GroupOptions
from sparring.options.search import Norm, ThreatOptions
from sparring.options.shared import BoxGoalName, GoalOptions, InputOptions, TaskOptions
from sparring.options.training import LoopOptions, TrainSettings
from sparring.options.values import names, seconds

LOCAL_BATCH = 32
FEWEST_MASKED = 3  # sites in a masked sum: of two, each could work out the other's change


def sites_in(data: object) -> int:
    """The N of sites:N, or of the `Sites` that stand for it. 0 for any other DATA."""
    found = re.fullmatch(r"sites:([1-9]\d{0,5})", data) if isinstance(data, str) else None
    return int(found[1]) if found else getattr(data, "site_count", 0)


class _Patience(Options):
    quorum: float = option(
        CLIENTS,
        "The share of the clients asked that must answer.",
        0.5,
        check=must(lambda share: 0 < share <= 1, "a share, such as 0.5"),
    )
    timeout: float | None = option(
        CLIENTS,
        "How long a client may take, such as 90s or 15m. No limit by default; 1h for real sites.",
        parse=seconds,
        check=duration,
    )


class FederatedOptions(_Patience, InputOptions, TaskOptions, ThreatOptions):
    """Those of all three."""

    data: Any = argument(
        "Images, in any form that audit takes; a folder with one for each client; or sites:N."
    )
    eps: list[float] = like(
        ThreatOptions,
        "eps",
        help="How far an image in [0, 1] may be changed, such as 8/255. With none, nothing is "
        "attacked.",
    )
    limit: int | None = like(
        InputOptions, "limit", help="Use a seeded sample of this many images, over all clients."
    )
    clients: Any = option(
        COMMON,
        "iid:N, dirichlet:N:ALPHA or folders. By default DATA's client column, or a folder each.",
    )
    metrics: Any = option(
        THREAT,
        "FILE.py:function, from (model, x, y) to a value for each image under each name.",
        is_path=True,
    )
    workers: int | None = option(
        CLIENTS, "Processes that simulate clients. By default one for each core.", check=count
    )
    batch_size: int | None = option(
        WORK,
        f"Of a client's training, {LOCAL_BATCH} by default. For an audit, the most images in one "
        "pass.",
        check=count,
    )


class FederatedAuditOptions(GroupOptions, GateOptions, FederatedOptions):
    """Audit a model at each client, and find the least safe one."""

    goal: BoxGoalName | None = like(GoalOptions, "goal", help="Against a detector, by default any.")


class FederationSettings(_Patience):
    transport: Literal["simulator", "flower"] = "simulator"
    clients: str | None = None  # as --clients gave it
    metrics: str | None = None  # the function's name
    test_share: float | None = None  # None where nothing is trained
    limit: int | None = None
    test_limit: int | None = None


class _HeldOut(FederatedOptions):
    """Those of the commands in which clients train."""

    model: Any = argument("A model, in any form that train takes.")
    test_data: Any = option(DATA, "To score on, divided as DATA is. By default DATA's test split.")
    test_share: float = option(
        DATA,
        "The share that each client holds out where there is no test split.",
        0.2,
        check=part(0.2),
    )


class _Rounds(Options):
    local_epochs: int = option(
        TRAINING, "Passes over its images that a client makes in a round.", 1, check=count
    )
    server: Literal["average", "momentum", "adam"] = option(
        TRAINING, "What the server does with the clients' change.", "average"
    )
    aggregate: Literal["mean", "median", "trimmed"] = option(
        TRAINING, "The mean is weighted by images, and the others resist a bad client.", "mean"
    )
    prox: float = option(
        TRAINING, "FedProx's pull towards the server's weights, such as 0.01.", 0.0, check=from_zero
    )
    batch_norm: Literal["average", "local", "frozen"] = option(
        TRAINING, "What becomes of its statistics. Local ones stay with each client.", "average"
    )
    personal: list[str] = option(
        TRAINING, "Layers that each client keeps to itself, such as 'fc,*.bias'.", [], parse=names
    )


class PrivacyOptions(Options):
    dp_epsilon: float | None = option(
        CLIENTS,
        "Train with client-level differential privacy, on this budget for all rounds, such as 8. "
        "It has nothing to do with the attack's --eps.",
        check=must(lambda budget: 0 < budget <= 1000, "a budget up to 1000, such as 8"),
    )
    dp_delta: float | None = option(
        CLIENTS,
        "The delta of --dp-epsilon. By default 1e-5, or 0.1 / the number of clients if less.",
        check=part(1e-5),
    )
    dp_clip: float | None = option(
        CLIENTS,
        "Under --dp-epsilon, the longest L2 length of a client's change in a round. The noise "
        "grows with it. By default the noise of all rounds comes to twice the size of a new "
        "model's weights, or a twentieth of a trained one's.",
        check=above_zero,
    )
    secure_aggregation: bool = option(
        CLIENTS, "On real sites: the server gets only the sum of their changes, by SecAgg+.", False
    )


class FederatedTrainOptions(_HeldOut, _Rounds, PrivacyOptions, LoopOptions):
    """Train a model over the clients with FedAvg, and audit it at each."""

    recipe: Any = like(
        TrainOptions,
        "recipe",
        help="natural, pgd, trades, fast, generator, patch, fare or FILE.py:function.",
        is_path=True,
    )
    rounds: int | None = option(
        COMMON, "By default enough for 20 passes over all the images.", check=count
    )
    server_learning_rate: float | None = option(
        TRAINING, "By default 1 for average, 0.3 for momentum and 0.003 for adam.", check=above_zero
    )
    augment: list[str] = like(
        TrainOptions, "augment", help="shift, flip or warp, with commas.", default=[]
    )
    cohort: int | None = option(
        CLIENTS,
        "Clients in each round; on average, under --dp-epsilon. By default a tenth of them, and "
        "at least 10.",
        check=count,
    )
    test_limit: int = option(
        DATA, "Images in the final audit, over all clients.", 2000, check=count
    )

    def check(self) -> None:
        if self.dp_epsilon is None:
            for name in ("dp_delta", "dp_clip"):
                if getattr(self, name) is not None:
                    raise InputError(f"{flag_of(name)} needs the budget, --dp-epsilon.")
        else:
            self._check_private()
        if self.dp_epsilon or self.secure_aggregation:
            wanted = "mean, as noise and masks work on a sum"
            require(self.aggregate == "mean", "--aggregate", self.aggregate, wanted)
        sites = sites_in(self.data)
        if self.secure_aggregation and min(sites, self.cohort or sites) < FEWEST_MASKED:
            raise InputError(
                f"--secure-aggregation needs {FEWEST_MASKED} or more real sites in each round. "
                "Give sites:N as DATA, and no smaller --cohort."
            )

    def _check_private(self) -> None:
        if self.personal or self.batch_norm == "local":
            raise InputError(
                "Personal layers get no noise, and show who was in each round. Under --dp-epsilon, "
                "drop --personal and --batch-norm local, and personalise afterwards."
            )
        if self.secure_aggregation and self.cohort:
            raise InputError(
                "Under --dp-epsilon a cohort is drawn by chance, and may be too small for "
                "--secure-aggregation. Drop --cohort, and every site is in every round."
            )
        is_dealt = isinstance(self.clients, str) and ":" in self.clients
        if self.limit and not (is_dealt or sites_in(self.data)):
            raise InputError(
                "--limit samples over all clients, so one client's images would decide which of "
                "another's are used, and --dp-epsilon would not hold. Drop --limit."
            )


class RoundSettings(_Rounds, PrivacyOptions):
    local: TrainSettings  # of each client's loop; its steps vary, and are given as 0
    rounds: int
    cohort: int  # clients in each round
    server_learning_rate: float = 1.0

    def plan(self) -> dict[str, Any]:
        unset = {"secure_aggregation": self.secure_aggregation or None}  # as in older plans' hashes
        return self.model_dump(exclude={"local"}) | self.local.model_dump() | unset


class _Strategies(Options):
    epochs: int = option(TRAINING, "Of each built-in strategy.", 5, check=count)
    max_clients: int = option(
        CLIENTS, "Take a seeded sample of this many clients.", 100, check=count
    )
    min_images: int = option(CLIENTS, "Leave out clients that have fewer images.", 2, check=count)


class PersonalizeOptions(_HeldOut, _Strategies):
    """Let each client fine-tune a model in several ways, and see who gains and who loses."""

    strategies: Any = option(
        COMMON,
        "Of all, head, adversarial and FILE.py:function, with commas. By default the first three.",
        is_path=True,
    )
    baseline: Any = option(
        TRAINING,
        "A strategy to compare the others with. By default the model as it is.",
        is_path=True,
    )
    context: Any = option(
        TRAINING, "A JSON file with a value for each client, which your own strategies are given."
    )
    learning_rate: float | None = like(
        LoopOptions,
        "learning_rate",
        help="The peak of the built-in strategies. By default it follows the model's size.",
    )
    test_share: float = like(_HeldOut, "test_share", default=0.5)


class StrategySettings(_Strategies):
    names: list[str]
    baseline: str | None  # None for the model as it is
    learning_rate: float
    batch_size: int
    eps: float  # that the adversarial strategy trains at
    norm: Norm
    seed: int
