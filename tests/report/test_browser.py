"""The pages in a real browser."""

import os
import re
import shutil
from pathlib import Path

import pytest

from sparring import audit, load_report
from sparring.commands.compare.pairing import compare_reports
from sparring.report.schema import CorruptionTally, SmallestPerturbations, WorstPose

pytestmark = pytest.mark.slow

# The charts that each page shows.
CHARTS = {
    "audit": 1,
    "hostile audit": 1,
    "hostile comparison": 1,
    "training": 2,
    "hostile training": 6,
    "hostile prediction": 0,
    "patch": 3,
    "detector-audit": 1,
    "detector-predict": 0,
}
OVERFLOWING = """[...document.querySelectorAll("body *:not(svg *)")]
    .filter(element => element.getBoundingClientRect().right > innerWidth)
    .map(element => element.outerHTML.slice(0, 80))"""
SMALLEST_CHART_TEXT = """Math.min(...[...document.querySelectorAll("svg text")]
    .map(text => text.getBoundingClientRect().height).filter(Boolean))"""


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=quiet)


@pytest.fixture(scope="module")
def pages(
    tmp_path_factory,
    make_audit,
    make_gallery_item,
    make_training,
    hostile_audit,
    hostile_names,
    hostile_training,
    hostile_prediction,
):
    everything = make_audit(
        {8 / 255: "rrrbbbbbbm" * 10},
        smallest=SmallestPerturbations(found=90, median=0.02, curve=[(0.01, 70), (0.02, 30)]),
        pose=WorstPose(rotate=30, shift=3, poses=125, robust=12),
        corruptions=[CorruptionTally(name="brightness", correct=[90, 80, 70, 60, 50])],
        gallery=[
            make_gallery_item(shape=shape) for shape in [(3, 8, 64), (1, 64, 8), (3, 224, 224)]
        ],
    )
    reports = {
        "audit": everything,
        "training": make_training(gallery=[make_gallery_item()]),
        "hostile training": hostile_training,
        "hostile prediction": hostile_prediction,
        **{
            name: load_report(Path(__file__).parent / "format-1" / name)
            for name in ("patch", "detector-audit", "detector-predict")
        },
        "hostile audit": hostile_audit,
        "hostile comparison": compare_reports(dict.fromkeys(hostile_names[::-1], hostile_audit)),
    }
    return {
        name: (report.save(tmp_path_factory.mktemp("run")) / "report.html").as_uri()
        for name, report in reports.items()
    }


@pytest.mark.parametrize("width", [390, 720, 1280])
@pytest.mark.parametrize("name", CHARTS)
def test_a_page_opens_offline_and_fits(browser, pages, name, width):
    requests, complaints = [], []
    with browser.new_page(viewport={"width": width, "height": 800}, offline=True) as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(pages[name])
        assert [url for url in requests if not url.startswith("data:")] == [pages[name]]
        assert complaints == []
        assert page.evaluate(OVERFLOWING) == []
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.locator("svg:visible").count() == CHARTS[name]
        assert page.evaluate(SMALLEST_CHART_TEXT) >= 11


@pytest.mark.parametrize("name", [name for name in CHARTS if "hostile" in name])
def test_hostile_names_stay_text_even_without_the_policy(browser, pages, name, hostile_names):
    with browser.new_page(bypass_csp=True, offline=True) as page:
        page.goto(pages[name])
        assert page.title() != "ran"
        assert page.locator("script, [onerror]").count() == 0
        assert all(text in page.inner_text("main") for text in hostile_names[:4])


def test_the_page_shows_in_a_notebook_without_restyling_it(browser, make_audit):
    report = make_audit()
    with browser.new_page(offline=True) as page:
        page.set_content(f"<h1>Notebook</h1>{report._repr_html_()}")
        assert page.frame_locator("iframe").locator("h1").inner_text() == report.headline()
        assert page.evaluate("getComputedStyle(document.querySelector('h1')).fontSize") == "32px"


@pytest.mark.few_queries
@pytest.mark.parametrize(("least", "word", "channel"), [(0.9, "Failed", 0), (0, "Passed", 1)])
def test_the_first_screen_is_the_decision(
    browser, linear, hostile_names, tmp_path, least, word, channel
):
    net = linear()
    data = {"x": net.x, "y": net.y, "site": [*hostile_names[:4]] * 10}
    rule = {"name": hostile_names[0], "metric": "robust", "min": least, "each": "site"}
    audit(net, data, [0.01, 0.02, 0.03, 0.04, 0.05], effort="quick", policy=[rule], out=tmp_path)
    for width, last in ((1280, ".decision"), (390, ".rules")):
        with browser.new_page(viewport={"width": width, "height": 800}, bypass_csp=True) as page:
            page.goto((tmp_path / "report.html").as_uri())
            assert page.inner_text(".verdict b") == word
            style = page.evaluate(
                "getComputedStyle(document.querySelector('header')).backgroundColor"
            )
            colour = list(map(int, re.findall(r"\d+", style)))
            assert colour.index(max(colour)) == channel
            box = page.locator(last).bounding_box()
            assert box["y"] + box["height"] < 800
            assert (page.evaluate(OVERFLOWING), page.locator("script, [onerror]").count()) == (
                [],
                0,
            )
            page.emulate_media(media="print")
            page.set_viewport_size({"width": 690, "height": 1000})  # A4, within its margins
            assert page.evaluate(OVERFLOWING) == []
