"""A seeded, short run of fuzzing.py, in a process of its own so that its memory can be capped."""

import json
import sys
from pathlib import Path

import pytest

from tests import processes


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap on memory")
def test_every_parser_gives_a_result_or_a_refusal(tmp_path):
    printed = processes.run(Path(__file__).with_name("fuzzing.py"), 30, 0, folder=tmp_path)
    counts = [json.loads(line) for line in printed.splitlines()]
    # Input that is always refused, or always read, would reach little of a parser.
    assert counts
    assert [each for each in counts if not (each["read"] and each["refused"])] == []
