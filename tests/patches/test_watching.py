import pytest

from sparring.patches.course import Course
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


def test_trials_are_no_part_of_the_curve_but_none_may_be_far_ahead_of_its_end():
    def doubt(*trials):
        leads = [(-8, False), *((lead, True) for lead in trials), *[(-4, False)] * 2]
        usual = {"gradients": 0, "samples": 16, "success": 0}
        return doubt_about([PatchCheck(**usual, lead=a, trial=b) for a, b in leads], 600, 0.5)

    assert doubt(-7, -6, -7) is None
    assert "grew worse" in doubt(-7, -1, -7)


@pytest.mark.parametrize(("steps", "trials"), [(16, 0), (562, 0), (563, 3), (1000, 5), (9999, 8)])
def test_every_descent_slows_to_a_halt_and_ends_in_a_check(steps, trials):
    course = Course.within(steps)
    rates = [course.at((step + 0.5) / steps).rate for step in range(steps)] + [float("inf")]
    ends = [step for step in range(1, steps + 1) if rates[step] > rates[step - 1]]
    checked = [step for step in range(1, steps + 1) if course.is_checked_after(step)]
    assert ends == [*range(75, 75 * trials + 1, 75), steps] == [*checked[:trials], checked[-1]]
    assert len(checked) == trials + 8
    assert all(0 < rates[end - 1] < rates[0] / 30 for end in ends)


@pytest.mark.parametrize(
    ("success", "lead", "wins"),
    [(7, -1, True), (9, -3, False), (4, 5, False), (12, -3, True), (8, -2, True), (8, None, False)],
)
def test_a_lucky_image_does_not_choose_the_pixels(success, lead, wins):
    best = PatchCheck(gradients=0, samples=16, success=8, lead=-2)
    assert is_as_good(best.model_copy(update={"success": success, "lead": lead}), best) is wins
