import inspect
import shlex

import numpy as np
import pytest

import sparring
from sparring.cli.commands import COMMANDS, flags_of
from sparring.cli.running import COMMAND_LINE_ONLY
from sparring.commands.repeating import command_line


def repeated(kind, model="net.onnx", data="my photos", **keywords):
    function = getattr(sparring, kind.replace("-", "_"))
    call = inspect.signature(function).bind(model, data, **keywords)
    call.apply_defaults()
    return command_line(kind, call.arguments)


def test_only_what_was_changed_is_written():
    given = {"eps": "8/255", "mean": np.array([0.5, 0.25]), "average": False, "compile": True}
    line = repeated("train", **given, norm="linf", freeze=[], out="run", device="cpu")
    wanted = "sparring train net.onnx 'my photos' --eps 8/255 --no-average --compile"
    assert shlex.split(line) == [*shlex.split(wanted), "--mean", "0.5,0.25"]


@pytest.mark.parametrize(
    ("kind", "keywords"),
    [
        ("audit", {"data": (np.zeros((1, 1, 2, 2)), [0])}),
        ("predict", {"classes": ["cat", "dog"]}),
        ("patch", {"others": ["other.onnx", object()]}),
        ("federate-audit", {"metrics": len}),
        ("federate-personalize", {"context": {"north": 1}}),
    ],
)
def test_what_only_python_can_give_has_no_command(kind, keywords):
    assert repeated(kind, **keywords) is None


@pytest.mark.parametrize("command", sorted(set(COMMANDS) - {"compare", "flower"}))
def test_flags_and_keywords_have_the_same_names_and_defaults(command):
    parameters = inspect.signature(getattr(sparring, command.replace(" ", "_"))).parameters
    keywords = {name: each.default for name, each in parameters.items()}
    flags = {
        name.lower().replace("-", "_"): flag.field_info.default
        for name, flag in flags_of(command).items()
    }
    if "no_average" in flags:
        flags["average"] = not flags.pop("no_average")
    assert flags.keys() - COMMAND_LINE_ONLY == keywords.keys() - {"distributed", "progress", "log"}
    stated = {name for name in flags.keys() & keywords.keys() if flags[name] is not None}
    assert {name: flags[name] for name in stated} == {name: keywords[name] for name in stated}
