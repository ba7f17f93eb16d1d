import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.report.text import capitalised, format_eps, format_points, percent, printable


@pytest.mark.parametrize(
    ("count", "total", "expected"),
    [
        (199, 200, "99.5%"),
        (1, 5000, "0.02%"),
        (99_999, 100_000, "99.999%"),
        (1, 2, "50.0%"),
        (0, 9, "0%"),
        (9, 9, "100%"),
        (0, 0, "n/a"),
    ],
)
def test_percent(count, total, expected):
    assert percent(count, total) == expected


@given(st.integers(1, 10**7), st.integers(1, 10**7))
def test_some_is_never_shown_as_none_or_all(count, rest):
    assert 0 < float(percent(count, count + rest)[:-1]) < 100


@pytest.mark.parametrize(
    ("eps", "norm", "expected"),
    [
        (8 / 255, "linf", "8/255"),
        (float(np.float32(2 / 255)), "linf", "2/255"),
        (0.5 / 255, "linf", "0.5/255"),
        (0.1 / 255, "linf", "0.1/255"),
        (0.1, "linf", "0.1"),
        (0.2, "linf", "0.2"),
        (0.031, "linf", "0.031"),
        (0.0, "linf", "0"),
        (8 / 255, "l2", "0.03137"),
        (1e-5, "l2", "0.00001"),
        (12.0, "l0", "12"),
        (12345.0, "l0", "12345"),
    ],
)
def test_format_eps(eps, norm, expected):
    assert format_eps(eps, norm) == expected


def test_points_carry_their_sign():
    assert [format_points(x) for x in (0.125, -0.0002, 0, -1)] == ["+12.5", "-0.02", "0", "-100"]


def test_printable_spells_out_controls_and_keeps_other_scripts():
    assert printable("猫 é\x1b[2J\n\udcff") == r"猫 é\x1b[2J\n\udcff"


def test_a_sentence_keeps_a_metrics_own_spelling():
    assert capitalised("mIoU at Linf 2/255") == "mIoU at Linf 2/255"
    assert capitalised("accuracy at Linf 2/255") == "Accuracy at Linf 2/255"
