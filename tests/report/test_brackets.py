"""Proved, undecided and broken: in words, on the pages and in the terminal."""

import re
from pathlib import Path

import pytest

from sparring.cli.terminal import show
from sparring.commands.audit.proof_wording import bracket_lines
from sparring.commands.compare.pairing import compare_reports
from sparring.report.record import check_counts

VERDICTS = {0.1: "cccccccbbm", 0.2: "ccrribbbbm"}


@pytest.fixture
def proved(make_audit):
    def make(verdicts=VERDICTS):
        audit = make_audit(verdicts, settings={"certify": True})
        results = [
            result.model_copy(update={"certified": letters.count("c")})
            for result, letters in zip(audit.results, verdicts.values(), strict=True)
        ]
        return audit.model_copy(update={"results": results})

    return make


def test_the_bracket_in_words(proved, make_audit):
    exact, wide = bracket_lines(proved())
    assert "exactly 70.0%" in exact
    assert "between 20.0% (proved) and 50.0% (not broken): 3 undecided" in wide
    assert proved().headline().endswith("; 70.0% are proved to hold at 0.1.")
    assert proved({0.1: "rrb"}).headline().endswith("; none could be proved to hold.")
    assert not bracket_lines(make_audit())


def test_the_page_draws_the_bracket_at_each_eps(proved, make_audit):
    page = proved().to_html()
    cells = re.findall(r'data-label="(?:Proved|Undecided|Broken)">(\d+)', page)
    assert cells[:6] == ["7", "0", "2", "2", "3", "4"]
    assert re.findall(r'<i class="proved" style="width: ([\d.]+)%', page) == ["70.00", "20.00"]
    assert '<g class="proved"' in page
    assert '<g class="proved"' in proved({0.1: "ccrb"}).to_html()
    assert "proved" not in make_audit().to_html().split("</style>")[1].lower()


def test_a_comparison_counts_proofs_on_the_shared_images(proved, make_audit, capsys):
    plain = make_audit({0.1: "rrrrb", 0.2: "rbbbb"})
    comparison = compare_reports({"plain": plain, "proved": proved()})
    assert [run.certified for run in comparison.runs] == [None, [5, 2]]
    assert "40.0% proved" in comparison.to_html()
    show(comparison, Path("run"), as_json=False)
    assert re.search(r"Linf 0.2 +20.0% +80.0% \(40.0% proved\)", capsys.readouterr().out)

    comparison.runs[1].certified[1] = 5
    with pytest.raises(ValueError, match="contradict"):
        check_counts(comparison)
