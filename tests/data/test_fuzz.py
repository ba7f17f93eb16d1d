"""A seeded, short run of fuzzing.py, in a process of its own so that its memory can be capped."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_every_parser_gives_a_result_or_a_refusal(tmp_path):
    run = subprocess.run(
        [sys.executable, Path(__file__).with_name("fuzzing.py"), "30", "0"],
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert run.returncode == 0, run.stderr[-4000:]
    counts = [json.loads(line) for line in run.stdout.splitlines()]
    # Input that is always refused, or always read, would reach little of a parser.
    assert counts
    assert [each for each in counts if not (each["read"] and each["refused"])] == []
