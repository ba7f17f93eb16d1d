"""Every warning's code and message, read from the source where it is raised."""

import ast
import re
from pathlib import Path

import sparring
from scripts.reference.markdown import sentence, table

SOURCE = Path(sparring.__file__).parent
CODE = re.compile(r"[a-z]+(-[a-z]+)*")
GAP = "…"
OPENING = f"""\
# Warnings

Each of a report's `warnings` has a `code`, which is stable, and a `message`, which is not.
Below, {GAP} stands for a part that depends on the run."""
AREAS = {
    "The search": ("search",),
    "Models": ("loading",),
    "Data": ("data",),
    "Patches": ("patches",),
    "Federation": ("federation",),
}
# The codes whose messages are put together as the run goes, so that no one line shows them.
ASSEMBLED = {
    "Models": {
        "onnx-not-converted": "The file has no gradients, for the reason given.",
        "quantised-not-converted": "The model has no float twin, for the reason given.",
        "stored-normalisation": "The weights file has a mean and std, which were used or not.",
        "weights-chosen": "The file has several sets of weights, and this one was taken.",
    },
    "Data": {
        "resized": "The first image does not have the model's size.",
        "skipped-images": "--skip-damaged left images out.",
    },
    "Federation": {
        "clients-failed": "Some clients failed at least once, and were left out then.",
        "clients-withheld": "Some clients had too few images, and withheld their figures.",
    },
    "Commands": {
        "different-efforts": "The compared runs have different efforts.",
        "different-goals": "The compared runs have different goals.",
        "different-targets": "The compared runs have different targets.",
    },
}


def blocks():
    yield OPENING
    areas = {title: dict(ASSEMBLED.get(title, {})) for title in (*AREAS, "Commands")}
    for file in sorted(SOURCE.rglob("*.py")):
        package = file.relative_to(SOURCE).parts[0]
        title = next((title for title, own in AREAS.items() if package in own), "Commands")
        for code, text in raised_in(file.read_text("utf-8")):
            areas[title].setdefault(code, text)
    for title, own in areas.items():
        rows = [(f"`{code}`", sentence(text)) for code, text in sorted(own.items())]
        yield from (f"## {title}", table(("Code", "Message"), rows))


def raised_in(source):
    """Each code that is paired with a message: in a tuple, in a call or in a dict."""
    tree = ast.parse(source)
    assigned = sorted(
        (node for node in ast.walk(tree) if isinstance(node, ast.Assign)), key=lambda n: -n.lineno
    )

    def text(node):
        match node:
            case ast.Constant(str(value)):
                return re.sub(r"\{\w+\}", GAP, value)
            case ast.JoinedStr(parts):
                return "".join(map(text, parts))
            case ast.BinOp(left, ast.Add(), right):
                return text(left) + text(right)
            case ast.IfExp():
                return text(node.body)
            case ast.Name(name):
                for each in assigned:
                    if each.lineno < node.lineno and ast.unparse(each.targets[0]) == name:
                        return text(each.value)
        return GAP

    for node in ast.walk(tree):
        for first, second in _pairs(node):
            code, message = text(first), re.sub(f"{GAP}( ?{GAP})+", GAP, text(second))
            is_named = isinstance(second, ast.Name) and second.id in ("message", "note", "text")
            is_sentence = message.count(" ") > 3 and re.match(f"[A-Z{GAP}]", message)
            is_code = CODE.fullmatch(code) and code != "message"
            if is_code and (is_named or (is_sentence and "-" in code)):
                yield code, message


def _pairs(node):
    match node:
        case ast.Tuple([first, second]):
            yield first, second
        case ast.Dict(keys, values):
            yield from zip(keys, values, strict=True)
        case ast.Call(keywords=[ast.keyword("code", code), ast.keyword("message", message)]):
            yield code, message
