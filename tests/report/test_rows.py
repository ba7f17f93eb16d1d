import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.report.rows import format_rows, guard, read_rows
from sparring.report.schema import Row

TEXT = st.text(st.sampled_from(list("=+-@';,\"\\u0041 \t\r\n\x00\x85\udcffé猫")))
NUMBER = st.floats(allow_nan=False)


@given(text=TEXT, eps=NUMBER, distance=st.none() | NUMBER, guess=st.none() | st.integers(0, 9))
def test_rows_come_back_exactly(tmp_path_factory, text, eps, distance, guess):
    texts = dict.fromkeys(["example", "image", "label_name", "attack", "pose", "digest"], text)
    row = Row(
        index=3, eps=eps, label=-1, status="broken", distance=distance, prediction=guess, **texts
    )
    path = tmp_path_factory.getbasetemp() / "samples.csv"
    path.write_bytes(format_rows(Row, [row, row]).encode())
    assert read_rows(Row, path) == [row, row]


@given(TEXT)
def test_no_cell_starts_a_formula_whatever_the_separator(text):
    for piece in guard(text).split(";"):
        assert not piece.lstrip().startswith(("=", "+", "-", "@"))
    assert guard(text).isprintable()


@pytest.mark.parametrize("text", ["T-shirt/top", "a\\b.png", "it's", "<script>", "猫", "a; b"])
def test_ordinary_text_is_left_alone(text):
    assert guard(text) == text


def test_only_text_columns_are_guarded_and_numpy_numbers_are_plain():
    row = Row(index=np.int64(1), eps=np.float64(0.1), label=-1, status="robust", label_name="=1+1")
    assert list(csv.reader(io.StringIO(format_rows(Row, [row])))) == [
        [
            *("index", "eps", "label", "status", "example", "image", "label_name", "prediction"),
            *("fooled_as", "attack", "distance", "smallest", "pose", "digest"),
        ],
        ["1", "0.1", "-1", "robust", "", "", "'=1+1", *[""] * 7],
    ]
