"""Choosing between the splits that a source has of its own."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal, TypeVar

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.data.source import Source

Split = Literal["train", "val", "test"]
T = TypeVar("T")

TRAIN_NAMES = ("train", "training")
_VALIDATION_NAMES = ("val", "valid", "validation")
TEST_NAMES = ("test", "testing", "t10k", *_VALIDATION_NAMES)  # the best first
SPLIT_NAMES = TRAIN_NAMES + TEST_NAMES


def split_of(name: str) -> str | None:
    """The last split in a name such as 'data/test-00000.parquet', 'trainLabels' or 'val2017'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z]{3})(?=[0-9])", " ", name).lower()
    bare = re.sub(r"(?<![a-z])[xy]|([xy]|labels?|images?)(?![a-z])", " ", spaced)
    words = re.split(r"[^a-z0-9]+", bare)
    return next((word for word in reversed(words) if word in SPLIT_NAMES), None)


def is_of_split(name: str, split: str) -> bool:
    """Whether `name` names `split`, in any of its spellings, such as 'val' and 'valid'."""
    return (split_of(name) or "")[:3] == split[:3]


def open_split(
    parts: Iterable[tuple[str | None, T]],
    opener: Callable[[T], Source],
    split: Split,
    *,
    labelled: bool = True,
) -> Source:
    """Open the best of `parts`, each a split's name and what `opener` takes.

    A part with no name counts only where none has one. A test split often comes without labels, so
    where labels are wanted, a validation split that has them goes before it.
    """
    parts = list(parts)
    named = [(name, part) for name, part in parts if name is not None]
    if not named:
        return opener(parts[0][1])
    wanted = {"train": TRAIN_NAMES, "val": _VALIDATION_NAMES, "test": TEST_NAMES}[split]
    ranked = sorted(named, key=lambda part: (part[0] not in wanted, SPLIT_NAMES.index(part[0])))
    found, source = ranked[0][0], opener(ranked[0][1])
    for name, part in ranked[1:]:
        if labelled and not source.labelled and (name in wanted) == (found in wanted):
            other = opener(part)
            source = other if other.labelled else source
    if found not in wanted:
        message = f"The data has no {split} split, so its {found} split was used."
        source.notes.append(("other-split", message))
    return source


def open_rows(
    name: object,
    cells: Sequence[object],
    opener: Callable[[Sequence[int]], Source],
    split: Split,
    *,
    labelled: bool,
) -> Source:
    """Open a split's rows, if a column's `cells` name both a training and a test split; or all."""
    parts: dict[str | None, list[int]] = {}
    for row, own in enumerate(map(cache(split_of), map(str, cells))):
        parts.setdefault(own, []).append(row)
    if not (parts.keys() & TRAIN_NAMES and parts.keys() & TEST_NAMES):
        return opener(range(len(cells)))
    source = open_split(parts.items(), opener, split, labelled=labelled)
    if rest := parts.get(None):
        message = f"Rows of {name} in no known split were left out: {len(rest):,}."
        source.notes.append(("images-left-out", message))
    return source


def by_split(folder: Path, files: Iterable[str]) -> dict[str | None, list[Path]]:
    """`files` are relative to `folder`."""
    parts: dict[str | None, list[Path]] = {}
    for file in files:
        parts.setdefault(split_of(file), []).append(folder / file)
    return parts


def open_split_file(
    folder: Path, files: Iterable[str], opener: Callable[[Path], Source], split: Split
) -> Source:
    """Open the one of `files` whose name gives `split`, or else the only one."""
    parts = by_split(folder, files)
    for paths in [paths for name, paths in parts.items() if name] or parts.values():
        if len(paths) > 1:
            raise InputError(
                f"{folder} holds several sets of images. Name one file, such as {paths[0]}."
            )
    if not parts:
        raise InputError(f"The files of images in {folder} cannot be read. Check for broken links.")
    return open_split(parts.items(), lambda paths: opener(paths[0]), split)


def are_alike(one: Source, other: Source) -> bool:
    def sample(source: Source) -> list[bytes]:
        try:
            with kept_random_state(0):  # a Dataset may draw
                return [source.stored_bytes(place * (len(source) - 1) // 4) for place in range(5)]
        except InputError:
            return [source.name.encode()]

    return len(one) == len(other) and sample(one) == sample(other)
