"""What the commands' flags have in common."""

from cyclopts import Group, Parameter

from sparring.core.errors import InputError

GATE_MISSED = 1

THREAT = Parameter(group=Group("Threat", sort_key=1))
TRAINING = Parameter(group=Group("Training", sort_key=2))
CLIENTS = Parameter(group=Group("Clients", sort_key=3))
MODEL = Parameter(group=Group("Model", sort_key=4))
WORK = Parameter(group=Group("Data and work", sort_key=5))
OUTPUT = Parameter(group=Group("Output", sort_key=6))


def require_share(value: float | None, flag: str) -> None:
    if value is not None and not 0 <= value <= 1:
        mend = f" For {value:g}%, write {value / 100:g}." if 1 < value <= 100 else ""
        raise InputError(f"{flag} is {value:g}, but it is a share from 0 to 1.{mend}")
