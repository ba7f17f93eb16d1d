"""The public names, arguments and flags may grow, and never shrink.

`make reference` adds what is new to `public_surface.txt`.
"""

import importlib
import inspect
from pathlib import Path

import pytest

from sparring.cli.commands import COMMANDS, flags_of

LISTING = Path(__file__).with_name("public_surface.txt")
MODULES = (
    "sparring",
    "sparring.attacks",
    "sparring.boxes",
    "sparring.federation",
    "sparring.flower",
    "sparring.nets",
    "sparring.parallel",
    "sparring.training",
)
# Other methods of the public classes are for Sparring's own use.
METHODS = (
    *("__call__", "forward", "noise", "class_capsules", "reconstruct", "hidden"),
    *("close", "is_finished", "run", "stream"),
    *("audited", "headline", "model_card", "save", "to_html", "to_json", "worst_drop"),
)


def arguments(name, function):
    """A line for each argument: its kind, its place if that matters, and whether it is needed."""
    parameters = inspect.signature(function).parameters.values()
    for place, each in enumerate(p for p in parameters if p.name != "self"):
        kind = each.kind.description
        if each.kind <= each.POSITIONAL_OR_KEYWORD:
            kind += f" {place}"
        variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        required = each.default is each.empty and not variadic
        yield f"{name}({each.name}): {kind}{', required' * required}"


def methods_of(thing):
    found = {name: getattr(thing, name, None) for name in METHODS}
    return {
        name: function
        for name, function in found.items()
        if inspect.isfunction(function) and function.__module__.startswith("sparring")
    }


def members(name, thing):
    yield name
    if inspect.isfunction(thing):
        yield from arguments(name, thing)
    elif inspect.isclass(thing) and not issubclass(thing, Exception):
        if hasattr(thing, "model_fields"):  # a report is read, and never built
            yield from (f"{name}.{field}" for field in thing.model_fields)
        else:
            yield from arguments(name, thing)
        for method, function in methods_of(thing).items():
            yield from members(f"{name}.{method}", function)


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield from members(f"{module.__name__}.{name}", getattr(module, name))
    for command in COMMANDS:
        yield f"sparring {command}"
        for place, argument in enumerate(flags_of(command).values()):
            flags = [name for name in argument.names if name.startswith("-")]
            for word in flags or [f"{argument.name} {place}"]:
                yield f"sparring {command} {word}{', required' * bool(argument.required)}"


def listed():
    return LISTING.read_text().splitlines()


def test_nothing_public_is_removed_renamed_or_reordered():
    if lost := sorted(set(listed()) - set(surface())):
        pytest.fail("Programs may rely on these. Put them back:\n" + "\n".join(lost))


def test_all_that_is_public_is_listed():
    if new := sorted(set(surface()) - set(listed())):
        mend = "If these are meant to be public, run `make reference` to list them:\n"
        pytest.fail(mend + "\n".join(new))


if __name__ == "__main__":
    # A line that is lost stays listed, so that only an edit by hand can give it up.
    LISTING.write_text("\n".join(sorted({*listed(), *surface()})) + "\n")
