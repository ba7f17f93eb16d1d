"""The public names, from their signatures and docstrings."""

import importlib
import inspect
import re
import textwrap

import sparring
from sparring.cli.commands import ROWS
from tests.test_public_surface import MODULES, methods_of

OPENING = """\
# Python API

These names are the public surface, and [stay as they are](../architecture.md#compatibility).
Anything else in the package may change.

A command's keywords are [its flags](commands.md), and `help(sparring.audit)` explains each. A
keyword takes the flag's text, or numbers and lists in its place. `model` may also be a module that
takes images in [0, 1], and `data` may be `(x, y)` or a Dataset."""


def blocks():
    yield OPENING
    for module in map(importlib.import_module, MODULES):
        yield from (f"## `{module.__name__}`", _prose(module))
        things = {name: getattr(module, name) for name in module.__all__}
        things = {name: each for name, each in things.items() if not inspect.ismodule(each)}
        owners = {}  # of each method's text, so that an inherited one is given once
        for name, thing in things.items():
            for method, function in methods_of(thing).items():
                if function.__doc__ or method != "forward":  # or it would get torch's own words
                    owners.setdefault(_method(method, function), []).append(name)
        commands = [name.replace(" ", "_") for name in ROWS if module is sparring]
        others = sorted(things, key=lambda name: inspect.isclass(things[name]))
        for name in dict.fromkeys([*commands, *others]):
            yield from (f"### `{name}`", *_entry(name, things[name]))
            yield from (text for text, names in owners.items() if names == [name])
        for names in dict.fromkeys(tuple(each) for each in owners.values() if len(each) > 1):
            yield f"### Methods of {', '.join(f'`{name}`' for name in names)}"
            yield from (text for text, each in owners.items() if tuple(each) == names)


def _entry(name, thing):
    if fields := getattr(thing, "model_fields", None):  # a report is read, and never built
        listed = ", ".join(f"`{field}`" for field in fields)
        return [_prose(thing), textwrap.fill(f"[Fields](reports.md): {listed}.", 100)]
    if inspect.isclass(thing) and issubclass(thing, Exception):
        return [f"A `{thing.__base__.__name__}`. {_prose(thing)}"]
    call = textwrap.fill(name + _signature(thing), 96, subsequent_indent=" " * 4)
    return [f"```text\n{call}\n```", _prose(thing)]


def _method(name, function):
    return f"**`{name}{_signature(function)}`**: {_prose(function)}"


def _signature(thing):
    """Without annotations, most of which name types that are not public."""
    words = []
    for each in inspect.signature(thing).parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(word.startswith("*") for word in words):
            words.append("*")
        default = getattr(each.default, "__name__", None) or repr(each.default).replace("'", '"')
        name = "*" * (each.kind is each.VAR_POSITIONAL) + each.name
        words.append(name if each.default is each.empty else f"{name}={default}")
    return f"({', '.join(word for word in words if word != 'self')})"


def _prose(thing):
    thing = inspect.unwrap(thing)  # without the keywords, which have a table
    text = (inspect.getdoc(thing) if inspect.isfunction(thing) else thing.__doc__) or ""
    # Dataclasses and named tuples make one up from their signature.
    if not text or text.startswith(f"{thing.__name__}("):
        raise LookupError(
            f"{getattr(thing, '__qualname__', thing)} is public and needs a docstring"
        )
    return re.sub(r"(?m)^>>> ", "    ", inspect.cleandoc(text))
