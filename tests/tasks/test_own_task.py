"""What users write in a task of their own, by design or by mistake."""

import pytest
import torch

import sparring
from sparring import InputError
from tests.tasks.subjects import DISTANCES, EPS, Regression, audit, regress


def with_margins(change):
    class Changed(Regression):
        def margins(self, outputs, labels):
            return change(super().margins(outputs, labels))

    return Changed(0.125, graded=False)


def test_one_margin_for_each_image_needs_no_axis_of_aims():
    report = audit(regress(graded=False), task=with_margins(lambda margins: margins.amax(1)))
    assert report.results[0].robust == (DISTANCES > EPS).sum()


@pytest.mark.parametrize(
    "change", [lambda m: m > 0, lambda m: m.mean(), lambda m: m.mean(0, keepdim=True), torch.unbind]
)
def test_margins_of_another_form_are_refused(change):
    with pytest.raises(InputError, match="floats with a row for each image"):
        audit(regress(graded=False), task=with_margins(change))


@pytest.mark.few_queries
def test_an_image_whose_margins_are_nan_is_not_right():
    subject = regress(graded=False)
    subject.data[1][0] = torch.nan
    report = audit(subject)
    assert (report.clean, report.rows[0].status) == (report.samples - 1, "inconclusive")


def test_a_class_or_missing_labels_are_named():
    subject = regress(graded=False)
    with pytest.raises(InputError, match="an instance of it"):
        audit(subject, task=Regression)
    with pytest.raises(InputError, match="task needs labels"):
        audit(subject._replace(data=subject.data[0]))


@pytest.mark.parametrize(
    "setting",
    [float, torch.tensor, lambda n: torch.tensor([0] * 2000 + [n]).numpy(), lambda n: {"a": [n]}],
)
def test_a_changed_setting_makes_another_task(setting):
    def in_its_class(number):
        return type("Own", (sparring.Task,), {"limit": setting(number)})()

    for make in (in_its_class, lambda number: Regression(setting(number), graded=False)):
        assert make(1).described() == make(1).described() != make(2).described()
        assert len(make(1).described()) < 100


@pytest.mark.blank_charts
def test_the_page_does_not_pass_its_metrics_for_a_worst_case():
    assert "no worst case" in audit(regress(graded=False)).to_html()
