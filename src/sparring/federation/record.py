"""What a federated run's `report.json` holds. `clients.csv` is made from it."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from sparring.commands.audit.record import Audit
from sparring.commands.train.record import TrainingData
from sparring.federation.settings import FederationSettings, RoundSettings, StrategySettings
from sparring.report.policy import Verdict
from sparring.report.record import Of, Per, Record, RunRecord
from sparring.report.schema import Finding

FederationKind = Literal["federate-audit", "federate-train", "federate-personalize"]

WITHHELD = "It withholds its figures"  # starts the reason of a site with too few images


class ClientResult(Record):
    id: str
    samples: PositiveInt
    clean: Annotated[int, Of("samples")]
    robust: Annotated[int | None, Of("samples")]  # at the first eps; None with no eps
    robust_by_eps: Annotated[list[int], Of("samples")]
    inconclusive: Annotated[list[int], Per("robust_by_eps"), Of("samples")]  # at each eps
    certified: Annotated[list[int] | None, Per("robust_by_eps"), Of("robust_by_eps")] = None
    loss: float | None  # the mean cross-entropy with no attack; None if not finite
    metrics: dict[str, float | None]  # the user's own, as means
    members: list[str] = Field(default_factory=list)  # of the row that the smallest clients share

    @property
    def names(self) -> list[str]:
        return self.members or [self.id]

    @property
    def held(self) -> list[int]:
        """With no attack, and then at each eps."""
        return [self.clean, *self.robust_by_eps]

    @property
    def standing(self) -> int:
        """The count by which clients are ranked."""
        return self.clean if self.robust is None else self.robust


class Outcome(ClientResult):
    """A client after a strategy. Each list is against the baseline, in the order of `held`."""

    gained: list[int]
    lost: list[int]

    def follows(self, baseline: ClientResult) -> bool:
        columns = (baseline.held, self.held, self.gained, self.lost)
        return (
            (self.id, self.samples) == (baseline.id, baseline.samples)
            and len(set(map(len, columns))) == 1
            and all(
                before + gained - lost == after
                and lost <= before
                and gained <= self.samples - before
                for before, after, gained, lost in zip(*columns, strict=True)
            )
        )


class StrategyResult(Record):
    name: str
    clients: list[Outcome]  # lined up with `Federation.clients`


class Round(Record):
    number: int  # from 1
    # Differential privacy withholds all three, and secure aggregation the last two.
    clients: int | None  # whose weights were used
    samples: int | None  # their training images
    loss: float | None  # the mean over those; None in a report if they are too few


class Privacy(Record):
    """The (epsilon, delta) of the trained weights, for all the images of any one client."""

    epsilon: float  # of all rounds, by Opacus's Renyi accountant
    delta: float
    noise_multiplier: float  # the noise's standard deviation on a round's sum, against the clip
    sampling_rate: float  # each client's chance to be in a round
    clip: float  # the longest L2 length of a client's change


class Failure(Record):
    id: str
    round: int | None  # None outside the rounds of a training
    reason: str

    @property
    def is_withheld(self) -> bool:
        return self.reason.startswith(WITHHELD)


class Federation(RunRecord):
    """The content of a federated run's `report.json`."""

    kind: FederationKind
    pooled: Audit  # of the final weights after training; of the baseline in personalising
    clients: list[ClientResult]  # those that answered
    failed: list[Failure]
    worst: list[str]  # the clients that are clearly below the rest, the worst first
    spread: float | None  # the standard deviation between clients, less chance; None for one
    loss: float | None
    metrics: dict[str, float | None]
    rounds: list[Round]
    privacy: Privacy | None = None
    training_data: TrainingData | None = None  # of a simulation on one set, without privacy
    resumed_from_round: int | None
    personal_rounds: dict[str, int] = Field(default_factory=dict)  # of each client's own layers
    strategies: list[StrategyResult]
    warnings: list[Finding]  # those of `pooled` included
    policy: Verdict | None = None
    settings: FederationSettings
    training: RoundSettings | None
    personalize: StrategySettings | None
    plan: str  # a hash of the model, the data and the settings, by which a resumed run is known
    command: str | None

    def check(self) -> None:
        pooled, clients = self.pooled, self.clients
        totals = [pooled.samples, pooled.clean, *(result.robust for result in pooled.results)]
        columns = zip(*([each.samples, *each.held] for each in clients), strict=True)
        if list(map(sum, columns)) != totals or not {each.id for each in clients} >= {*self.worst}:
            raise ValueError("its clients do not add up to the pooled counts")
        for strategy in self.strategies:
            pairs = zip(strategy.clients, clients, strict=True)
            if self.personalize is None or not all(own.follows(before) for own, before in pairs):
                raise ValueError("its strategies do not line up with its clients")
