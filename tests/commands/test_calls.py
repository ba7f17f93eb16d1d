import inspect
import shlex

import numpy as np
import pytest

import sparring
from sparring.cli.commands import ROWS, flags_of
from sparring.commands.calls import command_line
from sparring.options.search import AuditSettings


def repeated(kind, model="net.onnx", data="my photos", **keywords):
    return command_line(kind, ROWS[kind].options.checked(model=model, data=data, **keywords))


def test_only_what_was_changed_is_written():
    given = {"eps": "8/255", "mean": np.array([0.5, 0.25]), "average": False, "compile": True}
    line = repeated("train", **given, norm="linf", freeze=[], out="run", device="cpu")
    wanted = "sparring train net.onnx 'my photos' --eps 8/255 --no-average --mean 0.5,0.25"
    assert shlex.split(line) == [*shlex.split(wanted), "--compile"]
    assert repeated("train", augment=[]).endswith("--augment none")


@pytest.mark.parametrize(
    ("kind", "keywords"),
    [
        ("audit", {"data": (np.zeros((1, 1, 2, 2)), [0]), "eps": 0.1}),
        ("predict", {"classes": ["cat", "dog"]}),
        ("patch", {"others": ["other.onnx", object()], "area": 0.1}),
        ("federate audit", {"metrics": len}),
        ("federate personalize", {"context": {"north": 1}}),
    ],
)
def test_what_only_python_can_give_has_no_command(kind, keywords):
    assert repeated(kind, **keywords) is None


@pytest.mark.parametrize("command", sorted(set(ROWS) - {"compare"}))
def test_flags_and_keywords_have_the_same_names(command):
    keywords = inspect.signature(getattr(sparring, command.replace(" ", "_"))).parameters
    flags = {name.lower().replace("no-average", "average") for name in flags_of(command)}
    only_flags = {"app", "config", "devices", "json"}
    only_keywords = {"distributed", "progress", "log"}
    assert flags - only_flags == {n.replace("_", "-") for n in keywords.keys() - only_keywords}


def test_python_shows_each_keyword_with_its_default_and_meaning():
    parameters = inspect.signature(sparring.audit).parameters
    assert [*parameters][:3] == ["model", "data", "eps"]
    assert (parameters["eps"].default, parameters["norm"].default) == (None, "linf")
    assert "effort: How hard to search. One of quick, standard (the" in sparring.audit.__doc__


@pytest.mark.parametrize(
    ("keywords", "mend"),
    [
        ({"nrom": "l2"}, "no option 'nrom'. Did you mean 'norm'"),
        ({"lr": 0.1}, "Did you mean 'learning_rate'"),
        ({"steps": 2.5}, "--steps: .*integer"),
        ({"precision": "fp8"}, "--precision is 'fp8'. Give fp32, bf16 or fp16"),
        ({"mean": [123.7, 116.3, 103.5]}, r"0-255 scale.*--mean 0\.4851,0\.4561,0\.4059"),
        ({"std": [58.4]}, "0-255 scale"),
        ({"std": [0.2, 0, 0.2]}, "must be above 0"),
        ({"mean": [float("nan")]}, "--mean has 'nan', which is not a number"),
        ({"mean": []}, "--mean is empty"),
        ({"size": (0, 4)}, "--size is .*HEIGHTxWIDTH"),
        ({"size": 9000}, "--size is .*1 to 8192"),
        ({"channels": 0}, "--channels is 0"),
        ({"sync_every": 1}, "--sync-every is for --pipeline"),
    ],
)
def test_a_wrong_keyword_is_refused_before_anything_is_opened(keywords, mend):
    with pytest.raises(sparring.InputError, match=mend):
        sparring.train("missing.onnx", "missing", 0.1, **keywords)


def test_an_unknown_or_missing_argument_is_a_type_error():
    for arguments, keywords in ((("net", "photos"), {"epochs": 1}), (("net",), {})):
        with pytest.raises(TypeError, match=r"'epochs'|'data'"):
            sparring.audit(*arguments, **keywords)


def test_a_stored_setting_is_not_checked_again():
    assert AuditSettings.model_validate({"eps": [1.0], "rotate": 720}).rotate == 720
