import pytest

from sparring.commands.compare.pairing import compare_reports


@pytest.fixture
def compare(make_audit):
    return lambda old, new: compare_reports({"old": make_audit(old), "new": make_audit(new)})


def test_headline_takes_the_widest_gap(compare):
    comparison = compare({0.1: "rrbb" * 10, 0.2: "bbbb" * 10}, {0.1: "rrrm" * 10, 0.2: "rrbm" * 10})
    assert comparison.headline() == (
        "When an attacker may change each pixel by up to 0.2, new stays right on 50.0% of "
        "40 images and old on 0% (75.0% and 100% with no attack)."
    )


def test_a_gap_within_chance_is_called_so(compare):
    assert "could be chance" in compare({0.1: "rbbb"}, {0.1: "rrbb"}).headline()


def test_a_gain_does_not_hide_a_fall_elsewhere(compare):
    comparison = compare({0.1: "rrrr" * 10, 0.2: "bbbb" * 10}, {0.1: "rrrb" * 10, 0.2: "rrrb" * 10})
    assert "but new falls behind at 0.1" in comparison.headline()


def test_runs_without_an_eps_compare_their_clean_accuracy(compare):
    comparison = compare({0.0: "rr" * 20}, {0.0: "rm" * 20})
    assert comparison.headline() == (
        "With no attack, new is right on 50.0% of 40 images and old on 100%."
    )
    assert "<svg" not in comparison.to_html()


def test_the_page_has_each_curve_and_difference_and_a_few_pictures(make_audit, make_gallery_item):
    old = make_audit({0.1: "rrbb", 0.2: "bbbb"}, gallery=[make_gallery_item()] * 8)
    runs = {"old": old, "new": make_audit({0.1: "rrrr", 0.2: "rrrb"})}
    page = compare_reports(runs).to_html()
    assert page.count('class="line"') == 4  # two runs in two layouts
    assert '<b class="unclear">+50.0</b>' in page
    assert page.count("<img") == 9
    assert page.count("left out of this report on request") == 1
