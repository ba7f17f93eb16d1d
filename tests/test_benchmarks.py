"""Which benchmarks run with which data, and that the manual leads to each."""

import json
import os
import re
import subprocess
import sys

import pytest

from benchmarks import needs
from benchmarks.__main__ import TABLES
from benchmarks.tables import DOCS


def test_every_measured_table_stands_once_among_the_evidence():
    marks = [
        (table, page.parent.name)
        for page in DOCS.rglob("*.md")
        for table in re.findall(r"(?m)^<!-- ([\w-]+) -->$", page.read_text("utf-8"))
    ]
    assert sorted(marks) == [(table, "evidence") for table in sorted(TABLES)]


def test_every_table_says_what_it_needs():
    long = {"growth", "capsule-speed", "frame-memory", "pipeline"}
    assert {table for table in TABLES if not needs.needs(table)} == {*needs.QUICK, *long}


@pytest.fixture
def only(monkeypatch):
    def have(*folders):
        monkeypatch.setattr(type(needs.PUBLIC), "is_dir", lambda path: path in folders)

    return have


def test_without_the_public_data_only_the_quick_tables_run_unasked(only):
    only(needs.FASHION)
    plans = {name: needs.measurable(name, rows, named=False) for name, (rows, _) in TABLES.items()}
    assert {name for name, (rows, _) in plans.items() if rows} == set(needs.QUICK)
    assert plans["voting"][1] == f"Skipped voting: missing {needs.PUBLIC / 'bccd'}"
    assert needs.measurable("recipes", ["fast"], named=True) == (["fast"], None)


def test_a_row_without_its_data_leaves_the_rest_of_its_table(only):
    only(needs.PUBLIC, needs.CLASSIFIERS)
    rows, line = needs.measurable("l2", ["wk17a", "cnn-small, pgd"], named=False)
    assert (rows, line) == (["wk17a"], f"Skipped 1 of the rows of l2: missing {needs.FASHION}")


@pytest.mark.slow
def test_the_gpu_check_runs_at_a_toy_size(tmp_path):
    words = ["make", "gpu-check", f"PYTHON={sys.executable}", f"CHECK=--out {tmp_path / 'it.json'}"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(words, cwd=DOCS.parent, env=environment, check=True)
    found = json.loads((tmp_path / "it.json").read_text())
    assert (found["tests"]["passed"], len(found["networks"])) == (True, 2)
    for each in found["networks"].values():
        assert each["audit"]["standing"] <= each["apgd"]["standing"]
        assert each["audit"]["passes"] < each["images"] * 2000
        assert each["audit"]["device_busy"] is None
