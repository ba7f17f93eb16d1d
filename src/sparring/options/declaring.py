"""`option` declares one, and `Options` is a frozen group of them."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, ClassVar, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.fields import FieldInfo

from sparring.core.errors import InputError, flag_of, require

# Each is given a value and its flag, and raises `InputError` with the mend.
Parse = Callable[[Any, str], object]
Check = Callable[[Any, str], None]

REQUIRED: Any = ...


class Section(Enum):
    """Of `--help`, in order."""

    COMMON = "Most used"
    THREAT = "Threat"
    TRAINING = "Training"
    CLIENTS = "Clients"
    MODEL = "Model"
    DATA = "Data"
    WORK = "Work"
    OUTPUT = "Output"
    PYTHON = "Python only"


COMMON, THREAT, TRAINING, CLIENTS, MODEL, DATA, WORK, OUTPUT, PYTHON = Section


class UnknownOptionError(InputError, TypeError):
    """A TypeError too, as Python's own is for a wrong keyword."""


@dataclass(frozen=True)
class Option:
    section: Section
    help: str  # without the choices and the default, which `help_of` adds
    parse: Parse | None  # from what people type to the field's type
    check: Check | None  # of the typed value, unless that is None
    is_path: bool  # whether it may name a file


def option(
    section: Section,
    help: str,
    default: Any = None,
    *,
    parse: Parse | None = None,
    check: Check | None = None,
    is_path: bool = False,
) -> Any:
    """A field of `Options`. A `Literal` needs no check, and takes its choices in any case."""
    return _field(default, Option(section, help, parse, check, is_path))


def argument(help: str) -> Any:
    """One that must be given, and has no flag, such as MODEL."""
    return option(COMMON, help, REQUIRED, is_path=True)


def like(group: type["Options"], name: str, **changes: Any) -> Any:
    """Another group's option, with another `help`, `section` or `default`."""
    field = group.model_fields[name]
    return _field(changes.pop("default", field.default), replace(option_in(field), **changes))


def _field(default: Any, declared: Option) -> Any:
    field = Field(default)
    field.metadata.append(declared)
    return field


def option_in(field: FieldInfo) -> Option:
    return next(each for each in field.metadata if isinstance(each, Option))


def help_of(field: FieldInfo) -> str:
    """With its choices and its default."""
    text, default = option_in(field).help, field.default
    if choices := _choices(field):
        named = [f"{each} (the default)" if each == default else each for each in choices]
        return f"{text} One of {_either(named)}."
    if isinstance(default, str) or (type(default) in (int, float) and default):
        return f"{text} {default if isinstance(default, str) else f'{default:,g}'} by default."
    return text


def _choices(field: FieldInfo) -> list[str]:
    kinds = (field.annotation, *get_args(field.annotation))
    return [each for kind in kinds if get_origin(kind) is Literal for each in get_args(kind)]


def _either(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} or {words[-1]}"


class Options(BaseModel):
    """A group of options. `checked` makes one from what a user gave.

    A report's settings inherit the groups that they store, and add what the run settled as plain
    fields. They are read back by their types alone, so a stricter check never shuts an old report.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, protected_namespaces=(), defer_build=True
    )

    WITHOUT: ClassVar[tuple[str, ...]] = ()  # inherited options that a command does not offer

    def check(self) -> None:
        """Refuse options that contradict each other. Every base class's own runs too."""

    @classmethod
    def offered(cls) -> dict[str, FieldInfo]:
        """The arguments, and then the options by section."""
        fields = [
            (name, field)
            for name, field in cls.model_fields.items()
            if name not in cls.WITHOUT and any(isinstance(each, Option) for each in field.metadata)
        ]
        order = list(Section)
        fields.sort(key=lambda f: (not f[1].is_required(), order.index(option_in(f[1]).section)))
        return dict(fields)

    @classmethod
    def checked(cls, **given: Any) -> Self:
        """From flags or keywords. None stands for an option's default."""
        fields = cls.offered()
        for name in (name for name in given if name not in fields):
            close = closest(name, fields)
            mend = f"Did you mean '{close}'?" if close else "`help` lists those that there are."
            raise UnknownOptionError(f"There is no option '{name}'. {mend}")
        values = {
            name: _parsed(value, fields[name], flag_of(name))
            for name, value in given.items()
            if value is not None or fields[name].is_required()
        }
        try:
            options = cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{flag_of(str(problem['loc'][0]))}: {problem['msg']}.") from None
        for name in values:
            if check := option_in(fields[name]).check:
                check(getattr(options, name), flag_of(name))
        for group in reversed(cls.__mro__):
            if "check" in vars(group):
                vars(group)["check"](options)
        return options

    @classmethod
    def of(cls, other: "Options", **facts: Any) -> Self:
        """With the options that it shares with `other`, and these values."""
        own = cls.offered()
        return cls.model_validate({name: value for name, value in other if name in own} | facts)

    def replaced(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


def closest(name: str, known: Mapping[str, object]) -> str | None:
    meant = "learning_rate" if name == "lr" else name
    return next(iter(difflib.get_close_matches(meant, known, 1)), None)


def _parsed(value: Any, field: FieldInfo, flag: str) -> object:
    if choices := _choices(field):
        require(str(value).lower() in choices, flag, value, _either(choices))
        return str(value).lower()
    parse = option_in(field).parse
    return parse(value, flag) if parse else value
