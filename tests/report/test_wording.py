import pytest

from sparring.report.schema import CorruptionTally, Finding, SmallestPerturbations, WorstPose
from sparring.report.wording import explain_eps


def test_headline_gives_the_first_and_the_last_eps(make_audit):
    assert make_audit().headline() == (
        "The model gets 90.0% of 10 images right, but at most 60.0% when an attacker may "
        "change each pixel by up to 4/255 (20.0% at 8/255)."
    )


@pytest.mark.parametrize(
    ("verdicts", "options", "expected"),
    [
        ({0.1: "bbbm"}, {}, "right, but none when"),
        ({0.1: "rrrr"}, {}, "right, and 100% held against"),
        ({0.1: "mmmm"}, {}, "gets none of 4 images right with no attack"),
        ({0.1: ""}, {}, "No images were audited."),
        ({1.0: "rb"}, {"settings": {"norm": "l0"}}, "replace up to 1 pixel."),
        ({0.5: "rb"}, {"settings": {"norm": "l2"}}, "up to 0.5 in L2 distance"),
        ({0.1: "rb"}, {"settings": {"target": 0, "target_name": "cat"}}, 'make it answer "cat"'),
        ({0.1: "rb"}, {"settings": {"target": 0}}, 'make it answer "class 0"'),
    ],
)
def test_headline_fits_the_audit(make_audit, verdicts, options, expected):
    assert expected in make_audit(verdicts, **options).headline()


@pytest.mark.parametrize("verdicts", [{0.1: "rrb"}, {0.1: "rib"}, {0.1: "rrr"}, {0.0: "rrr"}])
def test_without_labels_nothing_is_called_right(make_audit, verdicts):
    headline = make_audit(verdicts, data={"labelled": False}).headline()
    assert "right" not in headline
    assert "label" in headline


def test_inconclusive_images_lead_and_are_not_counted(make_audit):
    headline = make_audit({0.1: "rrrb", 0.2: "riib"}).headline()
    assert headline.startswith("This audit is incomplete (2 images inconclusive")
    assert "(25.0% at 0.2)" in headline
    assert "at most" not in headline


def test_a_run_cut_short_says_so_even_with_nothing_inconclusive(make_audit):
    report = make_audit(warnings=[Finding(code="time-limit", message="Out of time.")])
    assert report.headline().startswith("This audit is incomplete (it was cut short)")


def test_without_an_eps_the_other_measures_lead(make_audit):
    report = make_audit(
        {0.0: "rrrm"},
        smallest=SmallestPerturbations(found=3, median=2 / 255, curve=[(2 / 255, 1)]),
        pose=WorstPose(rotate=10, shift=1, poses=9, robust=2),
        corruptions=[
            CorruptionTally(name="blur", correct=[3, 3, 3, 3, 2]),
            CorruptionTally(name="noise", correct=[3, 3, 2, 2, 1]),
        ],
    )
    assert report.headline() == (
        "The model gets 75.0% of 4 images right, 50.0% in their worst pose, and 25.0% under the "
        "worst corruption (noise); an attacker who may change each pixel by up to 2/255 fools it "
        "on half of those it gets right."
    )


@pytest.mark.parametrize(
    ("eps", "norm", "expected"),
    [
        (8 / 255, "linf", "3.1% of the way"),
        (3.0, "l2", "every pixel 10% of the way"),
        (5.0, "l1", "all 900 pixel values may add up to 5"),
        (5.0, "l0", "300 pixels"),
    ],
)
def test_eps_is_explained_for_the_image_at_hand(eps, norm, expected):
    assert expected in explain_eps(eps, norm, channels=3, size=(10, 30))
