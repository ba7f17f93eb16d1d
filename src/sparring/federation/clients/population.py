"""Which client holds which images: those to train on, and those to be scored on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparring.core.errors import InputError, Note
from sparring.data import LabelOptions, Source, open_source
from sparring.data.columns import as_names
from sparring.data.paths import list_folder
from sparring.data.splits import SPLIT_NAMES, Split, are_alike
from sparring.federation.clients.splitting import FOLDERS, Positions, Simulated, by_owner
from sparring.report.record import Record
from sparring.report.text import counted

_FILES = (".npz", ".csv", ".tsv", ".parquet")


class ClientImages(NamedTuple):
    source: Source
    positions: Positions  # ascending


Holdings = dict[str, ClientImages]
Division = str | Sequence[object] | None  # `--clients`, or each image's client


class DataNeeds(Record):
    """What a run needs of each client's data."""

    test_share: float | None = None  # held out where there is no test split; None: no training
    limit: int | None = None  # images to train on or, with no training, to score on
    test_limit: int | None = None
    seed: int = 0
    labels: LabelOptions = LabelOptions()


@dataclass(frozen=True)
class Population:
    name: str
    training: Holdings
    test: Holdings
    sources: list[Source]  # whole, as they were opened
    notes: list[Note]


def open_population(
    data: object, test_data: object, clients: Division, wanted: DataNeeds
) -> Population:
    """All the clients of a simulation."""

    def holdings(given: object, split: Split) -> Holdings:
        own = wanted.labels if given is data else wanted.labels.replaced(labels=None)
        return _divided(given, split, clients, wanted.seed, own)

    if wanted.test_share is None:
        return _population(data, {}, holdings(data, "test"), wanted)
    test = holdings(data if test_data is None else test_data, "test")
    return _population(data, holdings(data, "train"), test, wanted)


def open_one_client(name: str, data: object, test_data: object, wanted: DataNeeds) -> Population:
    """A real site's own images. No request may name a file."""
    options, scored = wanted.labels.replaced(labels=None), data if test_data is None else test_data
    training = {} if wanted.test_share is None else {name: _whole(data, "train", options)}
    test = {name: _whole(scored, "test", options)}
    return _population(data, training, test, wanted)


def sizes_of(holdings: Holdings) -> dict[str, int]:
    return {name: len(each.positions) for name, each in holdings.items()}


def sources_of(*groups: Holdings) -> list[Source]:
    return list(dict.fromkeys(each.source for holdings in groups for each in holdings.values()))


def _divided(
    data: object, split: Split, clients: Division, seed: int, options: LabelOptions
) -> Holdings:
    if isinstance(clients, str) and clients.lower() == FOLDERS:
        return _folder_each(data, split, options)
    rule = Simulated.parsed(clients) if isinstance(clients, str) else None
    if clients is None and _has_folder_each(data, options):
        return _folder_each(data, split, options)
    source = open_source(data, split=split, options=options)
    if rule is not None:
        owners = rule.owners(source, seed)
    elif clients is not None:
        owners = as_names(clients, f"The clients of {source.name}")
    elif source.read_clients is not None:
        owners = as_names(source.read_clients(), f"The clients of {source.name}")
    else:
        raise InputError(
            f"{source.name} does not say which client holds each image. Give it a 'client' column, "
            f"or choose --clients iid:N, dirichlet:N:ALPHA or {FOLDERS}."
        )
    return {name: ClientImages(source, own) for name, own in by_owner(owners, source).items()}


def _members(folder: Path) -> dict[str, Path]:
    folders, files = list_folder(folder)
    members = {name: folder / name for name in folders}
    return members or {Path(f).stem: folder / f for f in files if f.lower().endswith(_FILES)}


def _has_folder_each(data: object, options: LabelOptions) -> bool:
    """Whether each member has labels of its own, which a class's folder has not."""
    if not (isinstance(data, str | Path) and (folder := Path(data).expanduser()).is_dir()):
        return False
    members = _members(folder)
    if len(members) < 2 or any(name.lower().split("-")[0] in SPLIT_NAMES for name in members):
        return False
    try:
        first = next(iter(members.values()))
        return open_source(first, options=options.replaced(no_labels=False)).labelled
    except InputError:
        return False


def _folder_each(data: object, split: Split, options: LabelOptions) -> Holdings:
    if options.labels is not None:
        raise InputError("--labels is one file. Put each client's labels beside its images.")
    folder = Path(data).expanduser() if isinstance(data, str | Path) else None
    if folder is None or not folder.is_dir() or not (members := _members(folder)):
        raise InputError(f"--clients {FOLDERS} needs DATA to be a folder that holds one for each.")
    _allow_open_files(4 * len(members) + 256)  # an array's file stays open, for each split
    return {name: _whole(path, split, options) for name, path in members.items()}


def _allow_open_files(count: int) -> None:
    with suppress(ImportError, OSError, ValueError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (count if hard < 0 else min(count, hard), hard)
            )


def _whole(data: object, split: Split, options: LabelOptions) -> ClientImages:
    source = open_source(data, split=split, options=options)
    return ClientImages(source, np.array(source.positions, np.int64))


def _population(data: object, training: Holdings, test: Holdings, wanted: DataNeeds) -> Population:
    sources = sources_of(training, test)
    notes = [note for source in sources for note in source.notes]
    pairs = {(own.source, test[name].source) for name, own in training.items() if name in test}
    alike = {pair for pair in pairs if are_alike(*pair)}
    for name, own in list(training.items()) if alike else ():
        if name in test and (own.source, test[name].source) in alike:
            assert wanted.test_share is not None
            order = np.random.default_rng([wanted.seed % 2**64, 2]).permutation(own.positions)
            count = min(max(1, round(wanted.test_share * len(order))), len(order) - 1)
            test[name] = own._replace(positions=np.sort(order[:count]))
            training[name] = own._replace(positions=np.sort(order[count:]))
    if alike:
        message = (
            f"The data has no test split, so each client kept {wanted.test_share:.0%} of its "
            "images out of training, to be scored on."
        )
        notes = [("test-data-held-out", message), *(n for n in notes if n[0] != "other-split")]
    everyone = len(training | test)
    limits = (wanted.limit, wanted.test_limit) if training else (None, wanted.limit)
    training, test = (
        _thinned(*each, wanted.seed) for each in zip((training, test), limits, strict=True)
    )
    if missing := everyone - len(test):
        message = (
            f"{missing:,} of {counted(everyone, 'client')} had no images to be scored on, or none "
            "within the limit. The report says nothing of them."
        )
        notes.append(("clients-not-audited", message))
    name = str(data) if isinstance(data, str | Path) else sources[0].name
    return Population(name, training, test, sources, list(dict(reversed(notes)).items())[::-1])


def _thinned(holdings: Holdings, limit: int | None, seed: int) -> Holdings:
    """A seeded sample over all clients: for one source, that of a central run.

    Each source is narrowed to the images in use, and a client with none is dropped.
    """
    parts: dict[Source, list[Positions]] = {}
    for source, positions in holdings.values():
        parts.setdefault(source, []).append(positions)
    used = {source: np.sort(np.concatenate(each)) for source, each in parts.items()}
    kept = np.ones(sum(map(len, used.values())), bool)
    if limit is not None and limit < len(kept):
        kept[np.random.default_rng(seed % 2**64).permutation(len(kept))[limit:]] = False
    narrowed, start = {}, 0
    for source, positions in used.items():
        is_kept = np.zeros(len(source), bool)
        is_kept[positions] = kept[start : start + len(positions)]
        narrowed[source] = source.only(is_kept.nonzero()[0].tolist()), is_kept
        start += len(positions)
    own = {
        name: ClientImages(narrowed[source][0], positions[narrowed[source][1][positions]])
        for name, (source, positions) in holdings.items()
    }
    return {name: each for name, each in own.items() if len(each.positions)}
