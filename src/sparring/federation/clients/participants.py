"""Who the clients are, whether simulated or real."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import sparring
from sparring.core.errors import InputError, Note
from sparring.data import Source
from sparring.data.labels.parsing import natural_key
from sparring.federation.clients.outline import Outline, stand_in
from sparring.federation.clients.population import DataNeeds, Population, open_population, sizes_of
from sparring.federation.disclosure import FLOOR
from sparring.federation.flower.transport import Sites
from sparring.federation.record import Failure
from sparring.federation.server.requests import needed, require_answers
from sparring.federation.settings import FederatedOptions
from sparring.report.text import counted


@dataclass(kw_only=True)
class Participants:
    held_by: Population | Sites
    outline: Source  # stands for all the data, to size a model and to meet its classes
    training: dict[str, int]  # each client's images
    test: dict[str, int]
    notes: list[Note]
    absent: list[Failure] = field(default_factory=list)  # sites that never joined


def open_participants(
    options: FederatedOptions, wanted: DataNeeds, log: Callable[[str], None]
) -> Participants:
    if isinstance(options.data, Sites):
        participants = _of_sites(options.data, options, wanted, log)
    else:
        participants = _simulated(options, wanted)
    require_reportable(sum(participants.test.values()))
    said = wanted.labels
    participants.outline.no_labels, participants.outline.numbering = said.no_labels, said.numbering
    return participants


def require_reportable(images: int) -> None:
    if 0 < images < FLOOR:
        raise InputError(
            f"That leaves {counted(images, 'image')} to score, and a federated report holds no "
            f"figure on fewer than {FLOOR}. Give it more images or clients, or a higher --limit, "
            "--test-limit or --test-share."
        )


def _simulated(options: FederatedOptions, wanted: DataNeeds) -> Participants:
    data, test_data = options.data, dict(options).get("test_data")
    if isinstance(data, str) and data.startswith("sites:"):
        raise InputError(
            f"{data} stands for real sites. Add --app FOLDER to write their Flower app."
        )
    population = open_population(data, test_data, options.clients, wanted)
    sources = population.sources
    outline = sources[0]
    if len(sources) > 1:
        outline = stand_in(population.name, [Outline.of(source) for source in sources])
    return Participants(
        held_by=population,
        outline=outline,
        training=sizes_of(population.training),
        test=sizes_of(population.test),
        notes=list(population.notes),
    )


def _of_sites(
    sites: Sites, options: FederatedOptions, wanted: DataNeeds, log: Callable[[str], None]
) -> Participants:
    limits = {"limit": wanted.limit, "test_limit": wanted.test_limit}
    even = {name: limit and math.ceil(limit / sites.site_count) for name, limit in limits.items()}
    sites.timeout = options.timeout or sites.timeout
    sites.shared = {
        "version": sparring.__version__,
        "wanted": wanted.model_dump() | even,  # each takes an even part of any limit
        "skip_damaged": options.skip_damaged,
    }
    greetings, absent = sites.greet(log)
    greetings.sort(key=lambda each: natural_key(each.name))
    failed = [Failure(id=name, round=None, reason=why) for name, why in absent.items()]
    asked = len(greetings) + len(failed)
    require_answers(needed(options.quorum, asked), asked, failed)
    noted = dict.fromkeys(code for each in greetings for code in each.notes)
    return Participants(
        held_by=sites,
        outline=stand_in(sites.name, [o for each in greetings for o in each.outlines]),
        training={each.name: each.training for each in greetings if each.training},
        test={each.name: each.test for each in greetings if each.test},
        notes=[(code, "A site's data gave this warning. Its own log has it.") for code in noted],
        absent=failed,
    )
