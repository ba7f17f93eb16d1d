"""The options of the built-in networks, as a MODEL string or a saved folder gives them."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sparring.core.errors import InputError

_Count = Annotated[int, Field(ge=1, le=1024)]


class _Options(BaseModel):
    """None leaves the choice to the network. The limits keep a slip from filling memory."""

    model_config = ConfigDict(extra="forbid")


class _Capsules(_Options):
    iterations: Annotated[int, Field(ge=1, le=100)] | None = None
    features: _Count | None = None
    primary: _Count | None = None
    first: _Count | None = None
    second: _Count | None = None
    floor: float | None = None
    coordinates: bool | None = None
    affine: bool | None = None
    dropout: float | None = None
    standardise: bool | None = None
    decoder: bool | None = None


class _Detector(_Options):
    backbone: str | None = None  # a name in timm
    variance: bool | None = None


OPTIONS: dict[str, type[_Options]] = {"capsules": _Capsules, "detector": _Detector}


def options_in(text: str) -> dict[str, str]:
    """From 'iterations=3,decoder=true'."""
    pairs = (part.partition("=") for part in text.split(",") if part.strip())
    return {name.strip(): value.strip() for name, _, value in pairs}


def checked_options(network: str, given: Mapping[str, object]) -> dict[str, Any]:
    if (kind := OPTIONS.get(network)) is None:
        return {}
    try:
        return kind.model_validate(given).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])[:80]
        if name not in kind.model_fields:
            known = ", ".join(kind.model_fields)
            raise InputError(f"{network} has no option '{name}'. It has {known}.") from None
        raise InputError(f"The option '{name}' of {network}: {problem['msg']}.") from None
