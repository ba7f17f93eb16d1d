import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from sparring.report.intervals import interval, paired_interval


@given(st.integers(0, 300), st.integers(0, 300))
def test_wilson_matches_scipy(count, rest):
    if count + rest == 0:
        assert interval(0, 0) is None
        return
    expected = stats.binomtest(count, count + rest).proportion_ci(method="wilson")
    assert interval(count, count + rest) == pytest.approx(tuple(expected), abs=1e-12)


def test_wilson_ends_exactly_at_none_and_all():
    assert interval(0, 7)[0] == 0
    assert interval(7, 7)[1] == 1


@pytest.mark.parametrize(
    ("gained", "lost", "total"), [(1, 7, 21), (0, 0, 50), (12, 0, 40), (30, 25, 500), (3, 4, 7)]
)
def test_paired_ends_are_where_a_brute_force_score_test_rejects(gained, lost, total):
    for difference in paired_interval(gained, lost, total):

        def misfit(loss, difference=difference):
            chances = [loss + difference, loss, 1 - 2 * loss - difference]
            return -special.xlogy([gained, lost, total - gained - lost], chances).sum()

        limits = (max(0, -difference), (1 - difference) / 2)
        loss = optimize.minimize_scalar(misfit, bounds=limits, options={"xatol": 1e-12}).x
        spread = np.sqrt(total * (2 * loss + difference - difference**2))
        assert abs(gained - lost - total * difference) / spread == pytest.approx(1.96, abs=1e-3)


@pytest.mark.parametrize("chances", [(0.1, 0.1), (0.3, 0.02), (0.02, 0.0), (0.05, 0.6), (0.8, 0.0)])
def test_paired_interval_covers_the_truth(chances):
    total, truth = 50, chances[0] - chances[1]
    covered = [
        (gained, lost, total - gained - lost)
        for gained, lost in itertools.product(range(total + 1), repeat=2)
        if gained + lost <= total
        and (ends := paired_interval(gained, lost, total))[0] <= truth <= ends[1]
    ]
    assert stats.multinomial.pmf(covered, total, [*chances, 1 - sum(chances)]).sum() > 0.92


@given(st.integers(0, 10**5), st.integers(0, 10**5), st.integers(0, 10**5))
def test_paired_interval_holds_its_estimate_and_mirrors(gained, lost, same):
    total = max(1, gained + lost + same)
    low, high = paired_interval(gained, lost, total)
    assert -1 <= low <= (gained - lost) / total <= high <= 1
    assert low < high
    assert paired_interval(lost, gained, total) == (-high, -low)
