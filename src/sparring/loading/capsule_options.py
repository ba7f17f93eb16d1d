"""The options of `capsules`, as a MODEL string or a saved folder gives them."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from sparring.core.errors import InputError

_Count = Annotated[int, Field(ge=1, le=1024)]


class _Options(BaseModel):
    """None leaves the choice to `CapsuleNet`. The limits keep a slip from filling memory."""

    model_config = ConfigDict(extra="forbid")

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


def options_in(text: str) -> dict[str, str]:
    """From 'iterations=3,decoder=true'."""
    pairs = (part.partition("=") for part in text.split(",") if part.strip())
    return {name.strip(): value.strip() for name, _, value in pairs}


def checked_options(given: Mapping[str, object]) -> dict[str, Any]:
    try:
        return _Options.model_validate(given).model_dump(exclude_none=True)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])[:80]
        if name not in _Options.model_fields:
            known = ", ".join(_Options.model_fields)
            raise InputError(f"capsules has no option '{name}'. It has {known}.") from None
        raise InputError(f"The option '{name}' of capsules: {problem['msg']}.") from None
