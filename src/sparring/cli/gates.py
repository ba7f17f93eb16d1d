"""`--fail-under` and `--fail-drop`, checked before any work."""

from sparring.core.errors import InputError


def require_share(value: float | None, flag: str) -> None:
    if value is not None and not 0 <= value <= 1:
        mend = f" For {value:g}%, write {value / 100:g}." if 1 < value <= 100 else ""
        raise InputError(f"{flag} is {value:g}, but it is a share from 0 to 1.{mend}")


def check_fail_under(share: float | None, eps: str | None) -> None:
    require_share(share, "--fail-under")
    if share is not None and eps is None:
        raise InputError("--fail-under compares the robust accuracy at each eps. Give --eps.")
