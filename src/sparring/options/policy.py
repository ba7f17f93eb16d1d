"""What a run must achieve. The rules themselves are read in `report/policy.py`."""

from typing import Any

from sparring.core.errors import InputError
from sparring.options.checks import share
from sparring.options.declaring import COMMON, DATA, Options, option
from sparring.options.values import names


class PolicyOptions(Options):
    policy: Any = option(
        COMMON, "A TOML file of rules. If one is missed, the exit status is 1.", is_path=True
    )


class GroupOptions(Options):
    group_by: list[str] = option(
        DATA,
        "Also give every figure for each value of these columns, such as site or site,class.",
        [],
        parse=names,
    )


class GateOptions(PolicyOptions):
    fail_under: float | None = option(
        COMMON,
        "A policy of one rule: robust accuracy at every eps is at least this share, such as 0.4.",
        check=share,
    )

    def check(self) -> None:
        if self.fail_under is not None and not dict(self)["eps"]:
            raise InputError("--fail-under compares the robust accuracy at each eps. Give --eps.")
