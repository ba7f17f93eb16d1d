import sys

import pytest

from sparring.core.errors import InputError
from sparring.core.factories import call_factory, is_factory


@pytest.fixture(autouse=True)
def _own_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "spec", ["net.py:make", "a b/my-net.py:Net", r"C:\nets\net.py:make", "pkg.mod:Net.tiny"]
)
def test_factory_forms(spec):
    assert is_factory(spec)


@pytest.mark.parametrize(
    "spec", ["net.py", "net.py:", "timm:resnet18", "hf:org/name", r"C:\data", "http://a", "cnn"]
)
def test_other_forms(spec):
    assert not is_factory(spec)


def test_a_file_imports_its_siblings_and_the_current_folder(tmp_path):
    write(tmp_path / "here.py", "A = 3")
    write(tmp_path / "code" / "beside.py", "B = 4")
    text = "import here\ndef make():\n    import beside\n    return here.A * beside.B"
    write(tmp_path / "code" / "my-net.py", text)
    assert call_factory("code/my-net.py:make") == 12


def test_a_package_works_by_name_and_by_file(tmp_path):
    write(tmp_path / "zoo" / "__init__.py", "")
    write(tmp_path / "zoo" / "parts.py", "WIDTH = 7")
    write(tmp_path / "zoo" / "net.py", "from .parts import WIDTH\nclass Net:\n    width = WIDTH")
    assert call_factory("zoo/net.py:Net").width == 7
    assert call_factory("zoo.net:Net").width == 7


def test_an_edited_file_is_read_again_and_shadows_no_module(tmp_path):
    for value in (1, 2):
        write(tmp_path / "json.py", f"def make(): return {value}")
        assert call_factory("json.py:make") == value
    assert hasattr(sys.modules["json"], "dumps")


def test_prints_stay_off_standard_output(tmp_path, capsys):
    write(tmp_path / "loud.py", "print('a')\ndef make(): print('b')")
    call_factory("loud.py:make")
    assert capsys.readouterr() == ("", "a\nb\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def maker(): pass", "nothing named 'make'. Did you mean maker"),
        ("make = 3", "cannot be called with no arguments"),
        ("def make(width): pass", "cannot be called with no arguments"),
        ("from torch import nn\nmake = nn.ReLU()", "cannot be called with no arguments"),
        ("def make():\n    return 1 / 0", "net.py, line 2: ZeroDivisionError"),
        ("import json\ndef make():\n    json.loads('')", "net.py, line 3: JSONDecodeError"),
        ("\nimport absent_package", "net.py, line 2: ModuleNotFoundError"),
        ("def make(:", "net.py, line 1: SyntaxError"),
        ("raise SystemExit(2)", "exited at net.py, line 1"),
    ],
)
def test_faults_in_the_users_code_are_named(tmp_path, text, message):
    write(tmp_path / "net.py", text)
    with pytest.raises(InputError, match=message):
        call_factory("net.py:make")


def test_a_missing_file_or_module_is_named():
    with pytest.raises(InputError, match=r"no file 'absent\.py'"):
        call_factory("absent.py:make")
    with pytest.raises(InputError, match=r"no module 'absent\.net'"):
        call_factory("absent.net:make")
