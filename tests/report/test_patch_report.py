import re
import shutil
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sparring import InputError, load_report
from sparring.patches.files import as_pdf, as_png
from sparring.report.written import record

STORED = Path(__file__).parent / "format-1" / "patch"


def test_a_stored_patch_run_opens():
    report = load_report(STORED)
    assert [(each.area, each.samples, each.success) for each in report.results] == [
        (0.1, 2, 1),
        (0.3, 2, 2),
    ]
    assert [row.status for row in report.rows[::2]] == ["left-out", "fooled", "held", "left-out"]
    assert report.headline() == (
        'A patch over 30% of the image makes the model say "red" for 100% of 2 images, against 0% '
        "for a random patch."
    )


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("report.json", b'"success": 1', b'"success": 3', "contradict"),
        ("report.json", b'"patch-0.1.png"', b'"../patch.png"', "not the run's own"),
        ("samples.csv", b"held", b"fooled", "do not add up"),
        ("samples.csv", b"held", b"sturdy", "samples.csv is damaged"),
        ("patch-0.1.png", b"IDAT", b"XXXX", "patch-0.1.png is damaged"),
    ],
)
def test_an_edited_run_is_refused(tmp_path, name, old, new, message):
    path = shutil.copytree(STORED, tmp_path / "run") / name
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        load_report(path.parent)


def test_a_patch_may_not_link_out_of_the_run(tmp_path):
    path = shutil.copytree(STORED, tmp_path / "run") / "patch-0.1.png"
    path.symlink_to(path.rename(tmp_path / "private.png"))
    with pytest.raises(InputError, match="leads out"):
        load_report(path.parent)


def test_names_stay_text_and_saving_replaces_the_earlier_patches(tmp_path, hostile_names):
    stored, text = load_report(STORED), "".join(hostile_names)
    report = stored.model_copy(
        update={
            "target_name": "<script>",
            "rows": [replace(row, image=text, label_name="=1+1") for row in stored.rows],
            "gallery": [each.model_copy(update={"answer_name": text}) for each in stored.gallery],
        }
    )
    folder = shutil.copytree(STORED, tmp_path / "run")
    (folder / "patch.pdf").touch()
    record(folder, ["patch.pdf"])
    assert load_report(report.save(folder, overwrite=True)) == report
    assert "<script" not in (folder / "report.html").read_text()
    assert not (folder / "patch.pdf").exists()


@pytest.mark.parametrize(("width", "page"), [(8, 21), (50, 52)])
def test_the_pdf_has_the_size_that_was_asked_for(width, page):
    rgba = np.random.default_rng(0).integers(0, 256, (10, 20, 4), np.uint8)
    pdf = as_pdf(as_png(rgba, {}), width)
    content = zlib.decompress(re.search(rb"stream\n(.*?)\nendstream", pdf, re.DOTALL)[1])
    matrices = re.findall(rb"((?:\S+\s+){6})cm", content.partition(b" Do")[0])
    scales = np.array([each.split() for each in matrices], float)[:, [0, 3]]
    assert np.abs(scales.prod(0)) * 2.54 / 72 == pytest.approx([width, width / 2], rel=1e-3)
    points = float(re.search(rb"MediaBox \[ 0 0 (\S+)", pdf)[1])
    assert points * 2.54 / 72 == pytest.approx(page)
    assert b"/Width 20" in pdf
