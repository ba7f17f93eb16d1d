import dataclasses
import html
import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sparring import load_report
from sparring.core.errors import InputError
from sparring.report import base
from sparring.report.base import write_report
from sparring.report.written import record


def contents(folder):
    files = [path for path in folder.rglob("[!.]*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def with_examples(make_audit, tmp_path):
    folder = tmp_path / "work"
    (folder / "examples" / "eps-0").mkdir(parents=True)
    (folder / "examples" / "eps-0" / "1.npy").write_bytes(b"array")
    (folder / "examples" / "eps-0" / "1.png").write_bytes(b"picture")
    rows = make_audit({0.1: "rb"}).rows
    rows[1] = dataclasses.replace(rows[1], example="examples/eps-0/1.npy")
    return make_audit({0.1: "rb"}, rows=rows, examples_folder=folder)


def test_json_has_the_counts_and_none_of_the_evidence(make_audit, make_gallery_item):
    report = make_audit(gallery=[make_gallery_item()], settings={"time_limit": math.inf})
    content = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert [content[key] for key in ("format", "kind", "samples", "clean")] == [1, "audit", 10, 9]
    assert [result["robust"] for result in content["results"]] == [6, 2]
    assert content["settings"]["time_limit"] is None
    assert not {"rows", "gallery", "examples_folder"} & set(content)


def test_the_report_is_written_last(make_audit, make_gallery_item, tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(base, "write_atomically", lambda path, _: written.append(path.name))
    assert make_audit(gallery=[make_gallery_item()]).save(str(tmp_path)) == tmp_path
    assert written == ["samples.csv", "gallery.json", "model-card.md", "report.html", "report.json"]


def test_examples_travel_and_saving_again_loses_nothing(with_examples, tmp_path):
    run = with_examples.save(tmp_path / "run")
    first = contents(run)
    assert first["examples/eps-0/1.npy"] == b"array"
    assert first["examples/eps-0/1.png"] == b"picture"
    with pytest.raises(InputError, match="--overwrite"):
        with_examples.save(run)
    with_examples.save(run, overwrite=True)
    load_report(run).save(run, overwrite=True)
    assert contents(run) == first


def test_examples_that_vanished_do_not_cost_the_saved_copy(with_examples, tmp_path):
    first = contents(with_examples.save(tmp_path / "run"))
    shutil.rmtree(with_examples.examples_folder)
    with pytest.raises(InputError, match="no longer in"):
        with_examples.save(tmp_path / "run", overwrite=True)
    assert contents(tmp_path / "run") == first


def test_write_keeps_progress_and_drops_a_stale_gallery(make_audit, tmp_path):
    (tmp_path / "progress").mkdir()
    (tmp_path / "progress" / "state").write_text("kept")
    (tmp_path / "gallery.json").write_text("[]")
    record(tmp_path, ["gallery.json"])
    write_report(make_audit(), tmp_path)
    assert set(contents(tmp_path)) == {
        "model-card.md",
        "progress/state",
        "report.json",
        "report.html",
        "samples.csv",
    }


def test_a_notebook_gets_the_page_in_a_frame_and_a_prompt_gets_one_line(make_audit):
    report = make_audit()
    frame = report._repr_html_()
    assert frame.startswith("<iframe sandbox ")
    assert frame.count("<") == 2
    assert html.unescape(frame.split('srcdoc="')[1].split('"')[0]) == report.to_html()
    assert repr(report) == f"<AuditReport: {report.headline()}>"
    assert str(report) == report.headline()


def test_every_kind_opens_and_makes_its_page_without_torch():
    code = """
import sys, pathlib, sparring
reports = list(map(sparring.load_report, pathlib.Path(sys.argv[1]).iterdir()))
print({'torch', 'matplotlib', 'scipy', 'jinja2'} & set(sys.modules))
print(sum('</html>' in each.to_html() for each in reports), 'torch' in sys.modules)
"""
    stored = Path(__file__).with_name("format-1")
    shown = subprocess.check_output([sys.executable, "-c", code, stored], text=True)
    assert shown == f"set()\n{len(list(stored.iterdir()))} False\n"
