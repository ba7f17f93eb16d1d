import pytest

from sparring.core.errors import InputError
from sparring.report import claim_folder


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_new_or_empty_folder_is_claimed(tmp_path):
    for _ in range(2):
        claim_folder(tmp_path / "a" / "b", overwrite=False)
    assert names_in(tmp_path / "a" / "b") == []


def test_a_folder_that_holds_anything_is_refused(tmp_path):
    fill(tmp_path, ".hidden")
    with pytest.raises(InputError, match=r"--out.*--overwrite"):
        claim_folder(tmp_path, overwrite=False)


@pytest.mark.parametrize(("name", "cause"), [("file", "is a file"), ("file/run", "Cannot write")])
def test_a_place_that_cannot_be_a_folder_is_named(tmp_path, name, cause):
    fill(tmp_path, "file")
    with pytest.raises(InputError, match=cause):
        claim_folder(tmp_path / name, overwrite=True)
    assert (tmp_path / "file").read_text() == "file"


def test_overwrite_removes_only_a_runs_own_files(tmp_path):
    fill(tmp_path, "report.json", "report.html", "samples.csv", "gallery.json")
    fill(tmp_path, "examples/eps-0/1.npy", "progress/0.json", "notes.txt", "mine/report.json")
    claim_folder(tmp_path, overwrite=True)
    assert names_in(tmp_path) == ["mine", "notes.txt"]
    assert names_in(tmp_path / "mine") == ["report.json"]


def test_overwrite_does_not_follow_a_link(tmp_path):
    fill(tmp_path, "elsewhere/1.npy", "run/report.json")
    (tmp_path / "run" / "examples").symlink_to(tmp_path / "elsewhere")
    claim_folder(tmp_path / "run", overwrite=True)
    assert names_in(tmp_path / "run") == []
    assert names_in(tmp_path / "elsewhere") == ["1.npy"]


def test_a_projects_own_examples_folder_is_not_taken_for_a_runs(tmp_path):
    fill(tmp_path, "examples/tutorial.py")
    with pytest.raises(InputError, match=r"tutorial\.py was not written by Sparring"):
        claim_folder(tmp_path, overwrite=True)
    assert names_in(tmp_path / "examples") == ["tutorial.py"]
