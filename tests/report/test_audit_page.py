import re
from html.parser import HTMLParser

import matplotlib
import pytest

from sparring.commands.audit.page import weakest_classes
from sparring.report.schema import CorruptionTally, SmallestPerturbations, WorstPose


def words(page):
    return " ".join(re.sub(r"<style>.*?</style>|<[^>]*>", " ", page, flags=re.DOTALL).split())


def test_the_page_gives_the_figures_and_the_way_to_repeat_them(make_audit):
    report = make_audit()
    page = report.to_html()
    for expected in [
        report.headline(),
        "Attacks give an upper bound",
        "90.0% 9 of 10 · 95% interval 59.6% to 98.2%",
        "8/255 7 broken 20.0% 6 broken 30.0% 3 broken 60.0%",  # float, 8-bit, JPEG
        "left out of this report on request",
        report.command,
        report.model.sha256,
        report.data.sha256,
    ]:
        assert expected in words(page)
    assert 'class="line"' in page
    assert 'role="alert"' not in page


def test_one_eps_draws_no_curve_and_nothing_broken_is_said(make_audit):
    page = make_audit({0.1: "rrm"}).to_html()
    assert 'class="bar"' in page
    assert 'class="line"' not in page
    assert "No image was broken" in page


def test_doubts_come_before_any_figure(make_audit):
    report = make_audit({0.1: "riib"}, data={"skipped": 3, "labelled": False})
    text = words(report.to_html())
    order = ["Inconclusive: 2 images at eps 0.1", "3 damaged images", "Agreement under attack"]
    assert sorted(order, key=text.index) == order
    assert "Clean accuracy" not in text


def test_without_an_eps_the_other_measures_lead(make_audit):
    page = make_audit(
        {0.0: "rrrm"},
        smallest=SmallestPerturbations(found=2, median=0.02, curve=[(0.01, 2), (0.02, 1)]),
        pose=WorstPose(rotate=10, shift=1, poses=9, robust=2),
        corruptions=[CorruptionTally(name="blur", correct=[3, 3, 2, 1, 0])],
    ).to_html()
    assert 'class="steps"' in page
    assert "blur 75.0% 75.0% 50.0% 25.0% 0%" in words(page)
    assert "Robust accuracy" not in page
    assert page.index("worst rotation") < page.index("weakest classes")


@pytest.mark.parametrize("verdicts", [{0.1: "mm"}, {0.0: "mm"}, {0.1: ""}])
def test_nothing_to_attack_gives_a_page_without_a_chart(make_audit, verdicts):
    report = make_audit(verdicts, smallest=SmallestPerturbations(found=0, median=None, curve=[]))
    assert report.headline() in words(report.to_html())
    assert "<svg" not in report.to_html()


def test_classes_are_ranked_at_the_eps_that_tells_them_apart(make_audit):
    verdicts = {0.1: "rrr" * 6, 0.2: "rbr" * 3 + "rbb" * 3, 0.3: "bbb" * 6}
    weakest = weakest_classes(make_audit(verdicts, names="abc"))
    assert weakest.eps == 0.2
    assert [(tally.name, held) for tally, held in weakest.shown] == [("b", 0), ("c", 3), ("a", 6)]


def test_a_thousand_classes_of_one_image_are_not_ranked(make_audit):
    weakest = weakest_classes(make_audit({0.1: "rbbm" * 250}, names=list(map(str, range(1000)))))
    assert (weakest.ranked, weakest.fallen, len(weakest.shown)) == (0, 750, 10)


def test_classes_are_not_blamed_for_a_search_that_stopped(make_audit):
    assert weakest_classes(make_audit({0.1: "ri" * 10})) is None


def test_hostile_text_makes_no_markup(hostile_audit):
    page, tags = hostile_audit.to_html(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert "script" not in [tag for tag, _ in tags]
    assert [found["src"][:14] for tag, found in tags if tag == "img"] == ["data:image/png"] * 18
    ids = [found["id"] for _, found in tags if "id" in found]
    assert len(ids) == len(set(ids))
    assert "$x$ {{ 7 * 7 }}" in page
    assert page.replace("\n", "").isprintable()
    assert "http" not in page.replace("http-equiv", "")
    assert hostile_audit.headline().isprintable()


def test_the_callers_matplotlib_style_is_neither_used_nor_changed(make_audit):
    plain = make_audit().to_html()
    with matplotlib.rc_context({"text.usetex": True, "axes.facecolor": "black", "font.size": 30}):
        assert make_audit().to_html() == plain
        assert matplotlib.rcParams["font.size"] == 30
