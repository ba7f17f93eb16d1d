"""Choosing between the splits that a source has of its own."""

import re
from collections.abc import Callable, Sequence
from typing import Literal

from sparring.core.borrowing import kept_random_state
from sparring.core.errors import InputError
from sparring.data.source import Source

Split = Literal["train", "test"]

TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "t10k", "val", "valid", "validation")  # the best first
SPLIT_NAMES = TRAIN_NAMES + TEST_NAMES


def split_in(path: str) -> str | None:
    """The split that a name such as 'data/test-00000-of-00002.parquet' belongs to."""
    words = re.split(r"[^a-z0-9]+", path.lower())
    return next((word for word in reversed(words) if word in SPLIT_NAMES), None)


def split_of(name: str) -> str | None:
    """As `split_in`, also for 'trainLabels', 'Xtest' and 'val2017'."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-zA-Z]{3})(?=[0-9])", " ", name).lower()
    return split_in(re.sub(r"(?<![a-z])[xy]|([xy]|labels?|images?)(?![a-z])", " ", spaced))


def is_of_split(name: str, split: str) -> bool:
    """Whether `name` names `split`, in any of its spellings, such as 'val' and 'valid'."""
    return (split_of(name) or "")[:3] == split[:3]


def open_split(
    parts: Sequence[tuple[str, Callable[[], Source]]], split: Split, *, labelled: bool = True
) -> Source:
    """Open the best of `parts`, each a split's name and the way to open it.

    A test split often comes without labels, so where labels are wanted, a validation split that
    has them goes before it.
    """
    wanted = TRAIN_NAMES if split == "train" else TEST_NAMES
    ranked = sorted(parts, key=lambda part: (part[0] not in wanted, SPLIT_NAMES.index(part[0])))
    found, open_best = ranked[0]
    source = open_best()
    for name, open_other in ranked[1:]:
        if labelled and not source.labelled and (name in wanted) == (found in wanted):
            other = open_other()
            source = other if other.labelled else source
    if found not in wanted:
        message = f"The data has no {split} split, so its {found} split was used."
        source.notes.append(("other-split", message))
    return source


def are_alike(one: Source, other: Source) -> bool:
    def sample(source: Source) -> list[bytes]:
        try:
            with kept_random_state(0):  # a Dataset may draw
                return [source.stored_bytes(place * (len(source) - 1) // 4) for place in range(5)]
        except InputError:
            return [source.name.encode()]

    return len(one) == len(other) and sample(one) == sample(other)
