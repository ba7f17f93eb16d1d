import pytest

from sparring.patches.record import PatchCheck
from sparring.patches.watching import doubt_about, is_as_good


@pytest.mark.parametrize(
    ("leads", "words"),
    [
        ([-8, -5, -4, -4, -4], None),
        ([-8, -7, -6, -5, -4], "still improving"),
        ([-8, -4, -6, -6, -6], "grew worse"),
        ([-8, -8, -9, -9, -9], "did not improve"),
    ],
)
def test_only_a_curve_that_levels_off_at_its_best_has_converged(leads, words):
    checks = [PatchCheck(gradients=0, samples=16, success=0, lead=lead) for lead in leads]
    doubt = doubt_about(checks, steps=500, success=0.5)
    assert words in doubt if words else doubt is None


@pytest.mark.parametrize(
    ("success", "lead", "wins"),
    [(7, -1, True), (9, -3, False), (4, 5, False), (12, -3, True), (8, -2, True), (8, None, False)],
)
def test_a_lucky_image_does_not_choose_the_pixels(success, lead, wins):
    best = PatchCheck(gradients=0, samples=16, success=8, lead=-2)
    assert is_as_good(best.model_copy(update={"success": success, "lead": lead}), best) is wins
