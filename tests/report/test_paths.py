import dataclasses
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.report.paths import without_paths
from sparring.report.schema import Finding


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "ada l"
    (home / "my work").mkdir(parents=True)
    (home / "old models").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home / "my work")
    return home


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("{home}/my work/runs/a", "runs/a"),
        ("{home}/my work", "."),
        ("{home}", "~"),
        ("{home}/net.pt", "../net.pt"),
        ("{home}/old models/net.py:make", "net.py:make"),
        ("hf:{home}/old models/vit/", "hf:vit/"),
        ("/srv/a b/one.onnx,/srv/two.onnx", "one.onnx,two.onnx"),
        ("/home/o'neil/net, trained", "net, trained"),
        ("../../ada l/net.pt", "net.pt"),
        ("file:///home/ada/net.pt", "net.pt"),
        (r"C:\Users\Ada L\net.onnx", "net.onnx"),
        ("C:/Users/Ada L/net.onnx", "net.onnx"),
        (r"\\server\ada\photos", "photos"),
        *((same, same) for same in ("../photos", "runs/a", "hf:org/net", "8/255", "~/net.pt")),
    ],
)
def test_a_name_keeps_only_what_says_nothing_of_its_owner(text, short, home):
    assert without_paths(text.format(home=home)) == short


@pytest.mark.parametrize(
    ("text", "short"),
    [
        ("{home}/old models/a.png is off by 8/255.", "a.png is off by 8/255."),
        ("Not in '/Users/Bo B/data' or /home/bo/x.", "Not in 'data' or x."),
        (r"Denied: 'C:\\Users\\Ada L\\a.png'", "Denied: 'a.png'"),
        ('The class "/m/01g317" and/or https://host/a/b, 1 / 2', None),
    ],
)
def test_a_message_loses_its_paths_and_nothing_else(text, short, home):
    assert without_paths(text.format(home=home), is_prose=True) == (short or text)


def test_a_path_from_above_does_not_pass_through_the_home_folder(home, monkeypatch):
    monkeypatch.chdir(home.parent)
    assert without_paths(f"{home}/old models/net.pt") == "net.pt"


@given(st.text("/\\:.aC '"), st.booleans())
def test_any_text_is_taken_and_none_grows(text, is_prose):
    assert len(without_paths(text, is_prose=is_prose)) <= len(text)


def test_a_report_holds_no_path_and_keeps_its_classes(make_audit, home):
    report = make_audit({0.1: "r"})
    row = dataclasses.replace(report.rows[0], image="/srv/ada/cat/1.png", label_name="/usr/cat")
    words = ["sparring", "audit", f"{home}/old models/a b.pt", "--target", "/usr/cat"]
    changes = {
        "rows": [row],
        "command": shlex.join(words),
        "warnings": [Finding(code="any", message=f"See {home}/old models/a.png.")],
        "settings": report.settings.model_copy(
            update={"surrogate": "/srv/ada/b.pt", "target_name": "/usr/cat"}
        ),
    }
    report = report.model_copy(update=changes)
    assert (report.rows[0].image, report.rows[0].label_name) == ("1.png", "/usr/cat")
    assert report.command == "sparring audit 'a b.pt' --target /usr/cat"
    assert (report.settings.surrogate, report.settings.target_name) == ("b.pt", "/usr/cat")
    assert report.warnings[0].message == "See a.png."
