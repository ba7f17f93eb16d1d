"""The base of everything that a run stores, and the rules by which its counts agree."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict

FORMAT = 1


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, protected_namespaces=())

    def check(self) -> None:
        """Raise `ValueError` for any fault that `Of` and `Per` cannot state."""


class RunRecord(Record):
    """The content of a `report.json`. Counts are stored, and rates derived when they are shown."""

    format: int = FORMAT
    kind: str


@dataclass(frozen=True)
class Of:
    """Annotates counts that lie between 0 and the count of this name, less those `besides`.

    A name is looked up in the record, and then in those that hold it. Lists compare entry by entry.
    """

    name: str
    besides: tuple[str, ...] = ()


@dataclass(frozen=True)
class Per:
    """Annotates a list that has an entry for each in the list of this name, and `more`."""

    name: str
    more: int = 0


def check_counts(record: Record, *holders: Record) -> None:
    """Raise `ValueError` unless the record and all within it keep their rules."""

    def named(name: str) -> Any:
        return next((getattr(each, name) for each in (record, *holders) if hasattr(each, name)), ())

    for name, field in type(record).model_fields.items():
        value = getattr(record, name)
        for rule in () if value is None else field.metadata:
            if isinstance(rule, Per) and len(value) != len(named(rule.name)) + rule.more:
                raise ValueError(f"{name} has too many entries, or too few")
            if isinstance(rule, Of):
                counts, whole = np.array(value, float), np.array(named(rule.name) or 0, float)
                room = whole - sum(named(each) or 0 for each in rule.besides)
                if ((counts < 0) | (counts > room)).any():
                    raise ValueError(f"its counts contradict each other, at {name}")
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, Record):
                check_counts(each, record, *holders)
    record.check()
