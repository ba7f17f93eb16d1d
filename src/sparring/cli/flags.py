"""From a group of options to the signature that Cyclopts reads its flags from."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, get_args

from cyclopts import Group, Parameter
from pydantic.fields import FieldInfo

from sparring.options.declaring import PYTHON, Section, help_of, option_in

_GROUPS = {each: Group(each.value, sort_key=place) for place, each in enumerate(Section, 1)}


def with_flags(
    fields: Mapping[str, FieldInfo], summary: str, action: Callable[[dict[str, Any]], int]
) -> Callable[..., int]:
    """A function with a parameter for each field. `action` gets those that were given, by name."""
    names = {
        _flag_name(name, field): name
        for name, field in fields.items()
        if option_in(field).section is not PYTHON
    }
    parameters = [_parameter(flag, fields[name]) for flag, name in names.items()]
    signature = inspect.Signature(parameters)

    def command(*arguments: Any, **flags: Any) -> int:
        given = signature.bind(*arguments, **flags).arguments
        return action(
            {
                names[flag]: not value if fields[names[flag]].default is True else value
                for flag, value in given.items()
            }
        )

    command.__doc__ = summary
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    vars(command)["__signature__"] = signature
    return command


def _flag_name(name: str, field: FieldInfo) -> str:
    return f"no_{name}" if field.default is True else name.removeprefix("as_")


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    declared, text, kinds = option_in(field), help_of(field), inspect.Parameter
    if field.annotation == list[Path]:
        return kinds(name, kinds.VAR_POSITIONAL, annotation=Annotated[Path, Parameter(help=text)])
    if field.is_required():
        return kinds(name, kinds.POSITIONAL_ONLY, annotation=Annotated[str, Parameter(help=text)])
    # All but switches and plain numbers stay text, for the option itself to parse.
    types = () if declared.parse else (field.annotation, *get_args(field.annotation))
    own: Any = next((each for each in (bool, int, float) if each in types), str)
    shown = Parameter(help=text, group=_GROUPS[declared.section])
    hint, default = (bool, False) if own is bool else (own | None, None)
    return kinds(name, kinds.KEYWORD_ONLY, default=default, annotation=Annotated[hint, shown])
