"""Write `docs/api.md` from the signatures, docstrings and options. `make reference` runs this."""

import importlib
import inspect
import re
import textwrap
from collections import Counter
from pathlib import Path

import sparring
from sparring.cli.commands import ROWS
from sparring.commands.calls import meaning_of
from tests.test_public_surface import MODULES, methods_of

FILE = Path(__file__).parents[1] / "docs" / "api.md"
COMMON = 4  # commands that must describe a keyword alike, for it to be listed once
OPENING = """\
<!-- `make reference` writes this page from the code. -->
# API reference

These names are the public surface, and [stay as they are](architecture.md#compatibility). Anything
else in the package may change.

## Keywords that the commands share

Each command is one function, and each of its flags is the keyword of the same name: `--batch-size`
is `batch_size`, and `--no-average` is `average=False`. A keyword takes the flag's text, or numbers
and lists in its place. `model` is also a module that takes images in [0, 1], and `data` is also
`(x, y)` or a Dataset. `--app`, `--config`, `--devices` and `--json` belong to the command line
alone.
"""


def content():
    meanings = {name.replace(" ", "_"): _meanings(name) for name in ROWS}
    uses = Counter(pair for each in meanings.values() for pair in each.items())
    common = dict(pair for pair, count in uses.items() if count >= COMMON)
    parts = [OPENING.strip(), _table(common)]
    for module in map(importlib.import_module, MODULES):
        parts += [f"## `{module.__name__}`", _prose(module)]
        things = {name: getattr(module, name) for name in module.__all__}
        things = {name: each for name, each in things.items() if not inspect.ismodule(each)}
        owners = {}  # of each method's text, so that an inherited one is given once
        for name, thing in things.items():
            for method, function in methods_of(thing).items():
                owners.setdefault(_method(method, function), []).append(name)
        commands = list(meanings) if module is sparring else []
        others = sorted(things, key=lambda name: inspect.isclass(things[name]))
        for name in dict.fromkeys([*commands, *others]):
            parts += [f"### `{name}`", *_entry(name, things[name])]
            if name in commands:
                parts += _own_keywords(name, meanings, common)
            parts += [text for text, names in owners.items() if names == [name]]
        for names in dict.fromkeys(tuple(each) for each in owners.values() if len(each) > 1):
            parts.append(f"### Methods of {', '.join(f'`{name}`' for name in names)}")
            parts += [text for text, each in owners.items() if tuple(each) == names]
    return "\n\n".join(parts) + "\n"


def _meanings(command):
    keywords = inspect.signature(getattr(sparring, command.replace(" ", "_"))).parameters
    fields = ROWS[command].options.model_fields
    return {name: meaning_of(name, fields[name]) for name in keywords}


def _own_keywords(name, meanings, common):
    follows = name in ("federate_train", "federate_personalize")
    known = common | meanings["federate_audit"] if follows else common
    own = {keyword: text for keyword, text in meanings[name].items() if text != known.get(keyword)}
    return [_table(own)] * bool(own) + ["The rest are as for `federate_audit`."] * follows


def _table(meanings):
    rows = [f"| `{name}` | {text.replace('*', '&ast;')} |" for name, text in meanings.items()]
    return "\n".join(["| Argument | Meaning |", "|---|---|", *rows])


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


if __name__ == "__main__":
    FILE.write_text(content(), "utf-8")
