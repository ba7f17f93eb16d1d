"""A real site: one request, answered from the site's own settings and images."""

import json
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import ConfigDict, Field, PositiveInt, ValidationError

import sparring
from sparring.attacks.meter import Meter
from sparring.commands.input_checks import MisreadLabelsError, check_labels
from sparring.core.errors import Note, RunError, SiteError
from sparring.core.factories import find_function
from sparring.core.payloads import Payload
from sparring.core.text import read_text
from sparring.data.overlap import Overlap
from sparring.data.source import DamagedImageError
from sparring.federation.clients.image_cache import ImageCache
from sparring.federation.clients.outline import Outline
from sparring.federation.clients.population import DataNeeds, Population, open_one_client, sizes_of
from sparring.federation.flower.models import model_at_site
from sparring.federation.flower.transport import Greeting, Refusal
from sparring.federation.functions import Functions
from sparring.federation.site.answering import Site, withholding
from sparring.options.values import names
from sparring.report.record import Record


class SiteSettings(Record):
    """A SuperNode's `--node-config`. All paths and all code come from here."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    data: str
    test_data: str | None = Field(None, alias="test-data")
    model: str | None = None
    code: str = ""  # FILE.py:function, with commas
    context: str | None = None  # a JSON file
    keep: str | None = None  # a folder for personal layers
    device: str | None = None
    floor: PositiveInt = 5  # the fewest images that it trains on, or sends a figure on


def answer(config: Mapping[str, object], request: Payload) -> Payload:
    """An error's words may name a file or hold a value, so only its kind leaves the site."""
    try:
        return _answer(config, request)
    except Exception as error:
        traceback.print_exc()
        is_safe = isinstance(error, SiteError | RunError)
        reason = str(error) if is_safe else f"It met {type(error).__name__}. Its own log says more."
    return Payload({"failed": reason})


def _answer(config: Mapping[str, object], request: Payload) -> Payload:
    facts = request.facts
    if facts["version"] != sparring.__version__:
        raise SiteError(
            f"It has Sparring {sparring.__version__}, and the server {facts['version']}."
        )
    try:
        own = SiteSettings.model_validate(dict(config))
    except ValidationError as error:
        problem = error.errors()[0]
        raise SiteError(f"Its --node-config, '{problem['loc'][0]}': {problem['msg']}.") from None
    population = open_one_client(own.name, own.data, own.test_data, DataNeeds(**facts["wanted"]))
    sizes = [*sizes_of(population.training).values(), *sizes_of(population.test).values()]
    if min(sizes, default=0) < own.floor:  # even its classes and its size would say too much
        print(reason := withholding(own.floor), file=sys.stderr)
        if facts["task"] == "greet":
            return Payload(Refusal(name=own.name, reason=reason).model_dump())
        return Payload({"failed": reason})
    if facts["task"] == "greet":
        notes = [*_copies_among(population), *population.notes]
        for code, message in notes:
            print(f"Warning ({code}): {message}", file=sys.stderr)
        greeting = Greeting(
            name=own.name,
            training=sum(sizes_of(population.training).values()),
            test=sum(sizes_of(population.test).values()),
            outlines=list(map(Outline.of, population.sources)),
            notes=[code for code, _ in notes],
        )
        return Payload(greeting.model_dump())

    model = model_at_site(facts["model"], request.tensors, own.model, own.device)
    try:
        for source in population.sources if facts.get("round", 1) == 1 else ():
            check_labels(model, source, facts["wanted"]["seed"], Meter())
    except MisreadLabelsError as error:
        raise SiteError(
            f"Its labels do not line up with the model's classes. {error.mend}"
        ) from error
    context = own.context and json.loads(read_text(Path(own.context).expanduser()))
    site = Site(
        model=model,
        population=population,
        cache=ImageCache(model, facts["skip_damaged"]),
        functions=Functions(
            {spec.rpartition(":")[2]: find_function(spec) for spec in names(own.code)}
        ),
        context={own.name: context},
        keep=None if own.keep is None else Path(own.keep).expanduser(),
        floor=own.floor,
    )
    return site.answer(request, [own.name])[0]


def _copies_among(population: Population) -> list[Note]:
    """For a real site, which greets the server before it has a model to read its images for."""
    overlap = Overlap()
    passes = [(population.test, overlap.add_test), (population.training, overlap.add_training)]
    for holdings, add in passes if population.training else ():
        for source, positions in holdings.values():
            for position in positions.tolist():
                with suppress(DamagedImageError):
                    add(position, source.stored_bytes(position))
    return overlap.notes()
