import shutil
from pathlib import Path

import pytest

from sparring.core.errors import InputError
from sparring.core.files import write_atomically
from sparring.report.folder import claim_folder, locked
from sparring.report.names import OUTPUTS, WRITTEN
from sparring.report.written import record, written


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def claim(folder, overwrite=True):
    with locked(folder):
        claim_folder(folder, overwrite=overwrite)


def write(folder, *names):
    with locked(folder):
        for name in names:
            write_atomically(folder / name, name)


def test_a_folder_that_was_made_for_nothing_goes_again(tmp_path):
    claim(tmp_path / "a" / "b", overwrite=False)
    write(tmp_path / "c", OUTPUTS)
    assert names_in(tmp_path) == []


def test_a_folder_that_holds_anything_is_refused(tmp_path):
    fill(tmp_path, ".hidden")
    with pytest.raises(InputError, match=r"--out.*--overwrite"):
        claim_folder(tmp_path, overwrite=False)


@pytest.mark.parametrize(("name", "cause"), [("file", "is a file"), ("file/run", "Cannot write")])
def test_a_place_that_cannot_be_a_folder_is_named(tmp_path, name, cause):
    fill(tmp_path, "file")
    with pytest.raises(InputError, match=cause):
        claim(tmp_path / name)
    assert (tmp_path / "file").read_text() == "file"


def test_overwrite_removes_only_what_was_written_and_its_leftovers(tmp_path):
    write(tmp_path, "report.json", "any name", "examples/eps-0/1.npy", "progress/0.json")
    fill(tmp_path, "examples/notes.md", "samples.csv", ".report.json.0.partial", ".mine.0.partial")
    claim(tmp_path)
    assert names_in(tmp_path) == [".mine.0.partial", "examples", "samples.csv"]
    assert names_in(tmp_path / "examples") == ["notes.md"]


def test_no_write_replaces_a_file_of_the_users(tmp_path):
    write(tmp_path, "report.json")
    fill(tmp_path, "deep/mine")
    with pytest.raises(InputError, match="mine was not written by Sparring"):
        write(tmp_path, "report.json", "deep/mine")


def test_a_file_that_the_user_has_replaced_is_theirs(tmp_path):
    write(tmp_path, "samples.csv", "progress/plan.json")
    for name in ("samples.csv", "progress/plan.json"):
        (tmp_path / name).write_text(name.upper())
    claim(tmp_path)
    assert names_in(tmp_path) == [WRITTEN, "samples.csv"]
    with pytest.raises(InputError, match="not written by Sparring"):
        write(tmp_path, "samples.csv")


def test_a_name_is_the_users_again_once_its_file_is_gone(tmp_path):
    with locked(tmp_path):
        write_atomically(tmp_path / "kept", "")
        write_atomically(tmp_path / "gone", "")
        (tmp_path / "gone").unlink()
    fill(tmp_path, "gone")
    claim(tmp_path)
    assert names_in(tmp_path) == ["gone"]


def test_what_a_killed_write_left_goes_when_the_next_run_ends(tmp_path):
    write(tmp_path, "examples/1.npy")
    fill(tmp_path, "examples/.1.npy.0123abcd.partial", ".mine.0123abcd.partial")
    with locked(tmp_path):
        pass
    assert [path.name for path in tmp_path.rglob("*.partial")] == [".mine.0123abcd.partial"]


def test_neither_a_link_nor_a_forged_list_leads_out_of_the_folder(tmp_path):
    fill(tmp_path, "elsewhere/1.npy", "run/report.json")
    (tmp_path / "run/examples").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "run/link").symlink_to(tmp_path / "elsewhere/1.npy")
    outside = ["../elsewhere/1.npy", str(tmp_path / "elsewhere/1.npy"), "..", "."]
    record(tmp_path / "run", ["examples/1.npy", "link", *outside])
    claim(tmp_path / "run")
    assert names_in(tmp_path / "elsewhere") == ["1.npy"]
    assert not (tmp_path / "run/link").is_symlink()


def test_a_torn_line_loses_no_other_and_a_newer_list_is_refused(tmp_path):
    (tmp_path / WRITTEN).write_text('{"format": 1}\n"a"\n"tor')
    record(tmp_path, ["b"])
    assert written(tmp_path) == {"a", "b"}
    (tmp_path / WRITTEN).write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer Sparring"):
        claim(tmp_path)


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).with_name("format-1").iterdir()), ids=lambda path: path.name
)
def test_a_run_with_no_list_wrote_what_its_report_shows(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    fill(folder, "examples/notes.md", "examples/7.jpg", "progress/plan.json", "patch-7.png")
    fill(folder, "progress/checkpoint.pt", "model.onnx", "tensorboard/notes.md")
    assert written(folder) == set(names_in(stored))


def test_files_that_only_have_a_runs_names_are_the_users(tmp_path):
    fill(tmp_path, "samples.csv", "report.html", "progress/checkpoint.pt")
    (tmp_path / "report.json").write_text('{"kind": "audit"}')
    assert written(tmp_path) == set()
