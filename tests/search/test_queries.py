"""Audits by queries alone, on a linear model whose true distances are known."""

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from sparring.core.errors import InputError

pytestmark = pytest.mark.blank_charts
NAMES = ["ant", "bee", "cat"]


class Counted(nn.Module):
    """Gives a form of the model's scores, and keeps what it was sent."""

    def __init__(self, model, form=lambda scores: scores.argmax(1)):
        super().__init__()
        self.model, self.form, self.sent = model, form, []

    def forward(self, x):
        self.sent.append(x.detach().clone())
        return self.form(self.model(x))

    @property
    def queries(self):
        return sum(map(len, self.sent))


def top(count):
    return lambda scores: dict(
        zip(("scores", "labels"), scores.softmax(1).topk(count), strict=True)
    )


def bent(scores):
    """The nearer a mistake, the surer it claims to be."""
    first, second = scores.topk(2).values.unbind(1)
    top_class = nn.functional.one_hot(scores.argmax(1), 3)
    return scores + top_class * (20 - 2 * (first - second))[:, None]


FORMS = {
    "scores": lambda scores: scores,
    "top two": top(2),
    "one confidence": top(1),
    "rounded": lambda scores: scores.softmax(1).round(decimals=2),
    "index": lambda scores: scores.argmax(1),
    "name": lambda scores: [NAMES[each] for each in scores.argmax(1)],
    "bent": bent,
}


def broken(report):
    return torch.tensor([row.status == "broken" for row in report.rows])


@pytest.mark.parametrize(
    ("form", "norm", "eps"),
    [
        *((form, "linf", 0.02) for form in FORMS),
        *((form, "l2", 0.2) for form in ("scores", "index")),
        *((form, "l1", 0.8) for form in ("scores", "index")),
        *((form, "l0", 2) for form in ("scores", "index")),
    ],
)
def test_whatever_the_model_gives_breaks_all_that_is_well_within_reach(linear, form, norm, eps):
    model = linear(3, count=16)
    served, distance = Counted(model, FORMS[form]), model.distance(norm)
    report = sparring.audit(served, (model.x, model.y), eps, norm=norm, queries=250, classes=NAMES)
    assert (within := distance <= (0.3 if norm == "l1" else 0.6) * eps).sum() >= 3
    missed = 1 if (form, norm) == ("index", "l0") else 0  # an answer says little of one pixel
    assert (~broken(report)[within]).sum() <= missed
    assert not broken(report)[distance > eps].any()
    assert report.results[0].robust == 0
    assert report.results[0].inconclusive == 16 - report.results[0].broken
    assert served.queries == report.cost.forward <= 16 * 250


@pytest.mark.parametrize(
    "extra", [{}, {"corruptions": True, "corruption_set": "basic"}, {"batch_size": 8}]
)
def test_the_cap_holds_with_every_check_and_is_said_beforehand(linear, tmp_path, extra):
    model, lines = linear(3, count=3), []
    served = Counted(model)

    def log(line):
        lines.append((line, served.queries))

    data = (model.x, model.y)
    report = sparring.audit(served, data, 1e-6, queries=60, out=tmp_path, log=log, **extra)
    assert 3 * 50 < served.queries == report.cost.forward <= 3 * 60
    assert "at most 180 queries" in lines[0][0]
    assert lines[0][1] < 20


def test_a_cap_that_leaves_nothing_or_cannot_hold_is_refused(linear):
    model = linear(3, count=1)
    data = (model.x, model.y)
    with pytest.raises(InputError, match="leaves none for the attack"):
        sparring.audit(model, data, 0.02, queries=10)
    with pytest.raises(InputError, match="cannot cap what --minimal needs"):
        sparring.audit(model, data, 0.02, queries=100, minimal=True)


def test_an_image_falls_at_the_same_query_in_any_batch(linear):
    model = linear(3, count=24)
    whole = sparring.audit(Counted(model), (model.x, model.y), 0.02, queries=100, classes=NAMES)
    data = (model.x[:16], model.y[:16])
    part = sparring.audit(Counted(model), data, 0.02, queries=100, batch_size=8, classes=NAMES)
    falls = [[r.queries for r in each.rows[:16] if r.status == "broken"] for each in (whole, part)]
    assert falls[0] == falls[1]
    assert max(falls[0]) > 24  # past the opening


def test_the_report_leads_with_the_share_broken_against_queries(linear, tmp_path):
    model = linear(3, count=16)
    sparring.audit(Counted(model), (model.x, model.y), [0.01, 0.02], queries=120, out=tmp_path)
    report = sparring.load_report(tmp_path)
    for result in report.results:
        falls = [r.queries for r in report.rows if r.status == "broken" and r.eps == result.eps]
        expected = [(most, sum(n <= most for n in falls)) for most in (1, 3, 10, 30, 100, 120)]
        assert result.broken_within == expected
    page = (tmp_path / "report.html").read_text()
    assert "With 120 queries for each image, an attacker" in page
    assert page.index("never as robust") < page.index("Accuracy under attack")


def test_a_surrogate_cuts_the_queries_and_its_passes_are_counted_apart(linear):
    model, similar = linear(3), linear(3)
    similar[1].weight.data += 0.3 * torch.randn(3, 108)
    data, served = (model.x, model.y), Counted(model)
    helped = sparring.audit(served, data, 0.02, queries=15, surrogate=similar)
    alone = sparring.audit(Counted(model), data, 0.02, queries=75)
    assert helped.results[0].broken > alone.results[0].broken
    assert (helped.cost.forward, helped.cost.backward) == (served.queries, 0)
    assert helped.cost.surrogate_backward > 0 == alone.cost.surrogate_backward


@pytest.mark.parametrize(("norm", "eps"), [("linf", 5.6 / 255), ("l2", 0.2)])
def test_a_model_that_takes_bytes_is_searched_on_their_grid(linear, tmp_path, norm, eps):
    model = linear(3, count=12)
    model.x = (255 * model.x).round() / 255
    model.y, served = model(model.x).argmax(1), Counted(model)
    opened = sparring.load_model(served, size=6, classes=NAMES).replaced(eight_bit=True)
    given = {"norm": norm, "queries": 300, "save_examples": True, "out": tmp_path}
    report = sparring.audit(opened, (model.x, model.y), eps, **given)
    assert broken(report)[model.distance(norm) < 0.5 * eps].all()
    examples = [np.load(tmp_path / row.example) for row in report.rows if row.example]
    levels = 255 * torch.cat([torch.from_numpy(np.stack(examples)), *served.sent[20:]])
    torch.testing.assert_close(levels, levels.round(), atol=1e-3, rtol=0)
    assert max(row.distance or 0 for row in report.rows) <= eps + 1e-6


def test_a_random_model_stays_within_the_cap_and_its_examples_mostly_work(linear):
    model = linear(3, count=8)
    served = Counted(model, lambda scores: (scores + 0.1 * torch.randn_like(scores)).argmax(1))
    report = sparring.audit(served, (model.x, model.y), 0.03, queries=500)
    assert "random-model" in {each.code for each in report.warnings}
    assert report.results[0].broken
    assert not broken(report)[model.distance("linf") > 0.033].any()
    assert served.queries <= 8 * 500
