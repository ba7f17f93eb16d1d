"""From docstrings and comments to Markdown."""

import importlib
import inspect
import re

MARK = "<!-- `make reference` writes this page from the code. -->"


def page(blocks):
    return "\n\n".join(filter(None, [MARK, *blocks])) + "\n"


def table(header, rows):
    lines = [[str(cell).replace("|", "&#124;") for cell in row] for row in (header, *rows)]
    first, *rest = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def in_code(names):
    return ", ".join(f"`{name}`" for name in names)


def sentence(text):
    """Plain text, with its flags as code and nothing else taken for markup."""
    text = re.sub(r"`([^`]*)`|(--[a-z][a-z-]*)", r"`\1\2`", " ".join(text.split()))
    return text.replace("*", "&ast;").replace("<", "&lt;")


def module(name):
    return importlib.import_module(f"sparring.{name}")


def docstring(name):
    """Of a module of Sparring's."""
    return inspect.getdoc(module(name))


def details(name):
    """The same without its summary, for which a heading stands."""
    return docstring(name).partition("\n\n")[2]


def comments(thing):
    """For each field of a class or constant of a module, the comment at the end of its line."""
    if inspect.isclass(thing):
        owners = [each for each in thing.__mro__[::-1] if each.__module__.startswith("sparring")]
        source, start = "".join(map(inspect.getsource, owners)), r" {4}([a-z]\w*):"
    else:
        source, start = inspect.getsource(thing), r"([A-Z]\w*) ="
    return dict(re.findall(rf"(?m)^{start} .*  # (?:noqa: \w+ - |(?!noqa|type:))(.+)", source))
