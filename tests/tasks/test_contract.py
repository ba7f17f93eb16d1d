"""What every task gets from the design. A new task adds a row to `subjects.SUBJECTS`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import sparring
from sparring import InputError
from sparring.cli.terminal import show
from sparring.commands.inputs import open_data
from tests import processes
from tests.tasks import subjects
from tests.tasks.subjects import DISTANCES, EPS, SUBJECTS, audit

KNOWN = ["broken" if distance < EPS else "robust" for distance in DISTANCES]


@pytest.fixture(scope="module", params=SUBJECTS)
def key(request):
    return request.param


@pytest.fixture
def subject(key):
    return SUBJECTS[key]()


@pytest.fixture(scope="module")
def whole(key):
    return audit(SUBJECTS[key]())


def statuses(report):
    return [row.status for row in report.rows]


def figures(report):
    """A model's own outputs round differently in batches of other sizes."""
    metrics = [
        {k: round(v, 5) for k, v in each.metrics.items()} for each in (report, *report.results)
    ]
    results = [each.model_dump(exclude={"metrics"}) for each in report.results]
    return report.samples, report.clean, metrics, results, report.detection


@pytest.fixture
def shows_metric(subject, capsys):
    """Whether the terminal and the page both name the task's metric."""

    def shows(report):
        show(report, Path("run"), as_json=False)
        page = report.to_html().partition("<main")[2]
        return all(
            subject.metric.upper() in text.upper() for text in (capsys.readouterr().out, page)
        )

    return shows


@pytest.mark.few_queries
def test_the_audit_is_exact(subject, whole):
    assert (whole.task, statuses(whole)) == (subject.name, KNOWN)
    assert whole.metrics[subject.metric] == pytest.approx(subject.clean)
    assert whole.results[0].metrics[subject.metric] == pytest.approx(subject.attacked, abs=1e-3)


@pytest.mark.parametrize(("norm", "eps"), [("l2", 8 * EPS), ("l1", 64 * EPS)])
def test_it_is_exact_in_other_norms(subject, norm, eps):
    assert statuses(audit(subject, norm=norm, eps=eps)) == KNOWN


def test_three_pixels_break_only_the_nearest_images(subject):
    """A pixel moves the mean by about 0.5 / 64."""
    report = audit(subject, norm="l0", eps=3)
    assert statuses(report) == ["broken" if each < 0.02 else "robust" for each in DISTANCES]


class Wrapped(nn.Module):
    def __init__(self, network, before):
        super().__init__()
        self.network, self.before = network, before

    def forward(self, x):
        return self.network(self.before(x))


@pytest.mark.parametrize(
    ("before", "code"),
    [
        (lambda x: (255 * x).round() / 255, "masked-gradients"),
        (lambda x: x + 0.003 * torch.randn_like(x), "random-model"),
    ],
)
def test_awkward_forms_get_the_same_verdicts(subject, before, code):
    few = tuple(each[:6] for each in subject.data)
    report = audit(subject._replace(model=Wrapped(subject.model, before), data=few))
    assert statuses(report) == KNOWN[:6]
    assert code in [warning.code for warning in report.warnings]


def test_queries_alone_break_what_is_near_within_their_cap(subject):
    report = audit(subject, queries=60)
    assert statuses(report)[int(DISTANCES.argmin())] == "broken"
    for status, known in zip(statuses(report), KNOWN, strict=True):
        assert status in ("inconclusive", known.replace("robust", "inconclusive"))
    assert report.results[0].broken_within[-1] == (60, report.results[0].broken)
    assert report.cost.forward <= 60 * report.samples
    assert report.cost.backward == 0


@pytest.mark.few_queries
def test_a_surrogate_breaks_what_has_no_gradient(subject):
    class Opaque(nn.Module):
        def forward(self, x):
            answer = subject.model(torch.tensor(x.tolist()))
            return answer.detach() if torch.is_tensor(answer) else answer

    first = tuple(each[2:3] for each in subject.data)
    report = audit(subject._replace(model=Opaque(), data=first), surrogate=subject.model)
    assert statuses(report) == ["broken"]
    assert report.cost.forward < 500


@pytest.mark.parametrize(
    ("kind", "count", "images"),
    [("basic", 5, 6), pytest.param("imagenet-c", 15, 2, marks=pytest.mark.slow)],
)
def test_corruptions_have_the_tasks_metrics(subject, shows_metric, kind, count, images):
    few = tuple(each[:images] for each in subject.data)
    rule = {"metric": subject.metric, "corruption": "mean", "min": 0}
    given = {"corruptions": True, "corruption_set": kind, "policy": [rule]}
    report = audit(subject._replace(data=few), eps=None, **given)
    values = [own[subject.metric] for each in report.corruptions for own in each.metrics]
    assert len(values) == 5 * count
    assert report.policy.rules[0].value == pytest.approx(np.mean(values))
    brightness = next(each for each in report.corruptions if each.name == "brightness")
    assert [subject.metric in each for each in brightness.metrics] == [True] * 5
    assert len({count for each in report.corruptions for count in each.correct}) > 1
    assert shows_metric(report)


@pytest.mark.few_queries
@pytest.mark.blank_charts
def test_it_resumes_to_the_same_figures(subject, whole, tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.search.auditor.Auditor.chunk_size", 6)

    def interrupt(title, done, total):
        if done > 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        audit(subject, out=tmp_path, progress=interrupt)
    assert len(list(tmp_path.glob("progress/part-*"))) == 1
    resumed = audit(subject, out=tmp_path, resume=True)
    assert (figures(resumed), resumed.rows) == (figures(whole), whole.rows)


@pytest.fixture(scope="module")
def on_two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    processes.run(subjects.__file__, folder, folder=folder, ranks=2)
    return folder


@pytest.mark.few_queries
def test_two_ranks_give_the_same_figures(key, whole, on_two_ranks):
    shared = sparring.load_report(on_two_ranks / key)
    assert (figures(shared), statuses(shared)) == (figures(whole), KNOWN)
    assert shared.settings.ranks == 2


@pytest.mark.few_queries
def test_two_clients_give_the_same_figures(subject, whole, shows_metric):
    given = {"clients": "iid:2", "workers": 1, "effort": "quick", **subject.options}
    given["policy"] = [{"metric": subject.metric, "min": 0}]
    report = sparring.federate_audit(subject.model, subject.data, EPS, **given)
    assert figures(report.pooled) == figures(whole)
    assert report.policy.rules[0].value == pytest.approx(whole.metrics[subject.metric])
    assert [client.samples for client in report.clients] == [9, 9]
    assert shows_metric(report)


@pytest.mark.few_queries
def test_it_trains_alone_and_over_clients(subject, tmp_path, shows_metric):
    given = {"test_data": subject.data, "test_limit": 4, "attack_steps": 1, **subject.options}
    given["recipe"] = subject.recipe
    alone = sparring.train(subject.trainee, subject.data, EPS, steps=3, out=tmp_path, **given)
    clients = {"clients": "iid:2", "workers": 1, "rounds": 1, "effort": "quick"}
    shared = sparring.federate_train(subject.trainee, subject.data, EPS, **clients, **given)
    for report, audited in ((alone, alone.audit), (shared, shared.pooled)):
        assert (audited.task, subject.metric in audited.metrics) == (subject.name, True)
        assert audited.model.sha256 != alone.before.model.sha256
        assert shows_metric(report)
    assert sparring.load_report(tmp_path).audit == alone.audit


@pytest.mark.few_queries
def test_it_predicts_and_takes_a_patch(subject, whole, shows_metric):
    predicted = sparring.predict(subject.model, subject.data, **subject.options)
    has_labels = predicted.data.labelled
    assert (predicted.task, predicted.metrics) == (
        subject.name,
        whole.metrics if has_labels else {},
    )
    given = {"budget": 40, "test_data": subject.data, **subject.options}
    given["policy"] = [{"metric": subject.metric, "area": 0.1, "min": 0}]
    patched = sparring.patch(subject.model, subject.data, 0.1, **given)
    assert patched.policy.passed == patched.results[0].converged
    assert (patched.task, patched.results[0].samples) == (subject.name, len(KNOWN))
    assert patched.metrics == pytest.approx(whole.metrics)
    assert shows_metric(predicted) == has_labels
    # A classifier's patch is told in images fooled.
    assert shows_metric(patched) == (subject.metric in patched.results[0].metrics)
    assert bool(patched.results[0].metrics) == (subject.name != "classify")


@pytest.mark.few_queries
@pytest.mark.blank_charts
def test_a_comparison_has_each_runs_metrics(subject, whole, shows_metric):
    comparison = sparring.compare({"old": whole, "new": whole})
    assert [run.attacked_metrics for run in comparison.runs] == [[whole.results[0].metrics]] * 2
    assert comparison.worst_drop() == 0
    assert shows_metric(comparison)


@pytest.mark.few_queries
def test_its_saved_examples_give_its_metrics_and_its_page_shows_them(subject, tmp_path):
    report = audit(subject, out=tmp_path, save_examples=True)
    x, y = subject.data
    points = [np.load(tmp_path / r.example) if r.example else x[r.index] for r in report.rows]
    again = sparring.predict(subject.model, (np.stack(points), y), **subject.options)
    stated = report.results[0].metrics if again.data.labelled else {}
    bounds = dict.fromkeys(report.presentation.least.values(), 0)  # which no point has
    assert again.metrics | bounds == pytest.approx(stated | bounds)
    page = sparring.load_report(tmp_path).to_html()
    assert page == (tmp_path / "report.html").read_text("utf-8")
    assert subject.metric.upper() in page.upper()
    assert page.count("<img") == sum(3 + len(each.panels) for each in report.gallery) > 0


@pytest.fixture
def with_sites(subject, monkeypatch):
    """Gives any data the column `site`, by which the images that fall are 'near'."""

    def opened(*given):
        source = open_data(*given)
        source.columns = {"site": lambda: ["near" if each < EPS else "far" for each in DISTANCES]}
        source.reopen = source.reopen and (lambda kind, own=source.reopen: sited(own(kind), source))
        return source

    def sited(new, old):
        new.columns = old.columns
        return new

    for command in ("audit", "verify"):
        monkeypatch.setattr(f"sparring.commands.{command}.run.open_data", opened)


@pytest.mark.few_queries
@pytest.mark.blank_charts
def test_it_has_groups_a_policy_and_evidence(subject, whole, with_sites, tmp_path):
    own = whole.results[0].metrics[subject.metric]
    rules = [
        {"metric": "robust", "min": 0.5},
        {"metric": "robust", "min": 0.5, "each": "site"},
        {
            "metric": subject.metric,
            "eps": EPS,
            "min": own - 1e-6,
            "max": min(own + 1e-6, max(own, 1)),
        },
        {"metric": subject.metric, "min": 0, "confidence": 0.9},
    ]
    if not getattr(subject.options.get("task"), "graded", True):
        with pytest.raises(InputError, match="to its worst"):
            audit(subject, policy=rules)
        rules[2] = rules[0]
    report = audit(subject, policy=rules, save_examples=True, out=tmp_path)
    assert [rule.passed for rule in report.policy.rules[:3]] == [True, False, True]
    assert (
        report.policy.rules[3].bound
        <= report.policy.rules[3].value
        == whole.metrics[subject.metric]
    )
    counts = {each.value: (each.samples, each.results[0].robust) for each in report.groups}
    assert counts == {"near": (9, 0), "far": (9, 9)}
    assert all(subject.metric in each.results[0].metrics for each in report.groups)
    assert [each.value for each in report.groups if each.behind] == ["near"]
    if whole.presentation.has_classes or whole.presentation.has_class_metrics:
        rule = {"metric": subject.metric, "eps": EPS, "each": "class", "min": 0}
        (by_class,) = audit(subject, policy=[rule]).policy.rules
        assert (by_class.passed, by_class.value <= own, by_class.group is None) == (
            True,
            True,
            False,
        )
    with pytest.raises(InputError, match="no metric 'wer'"):
        audit(subject, policy=[{"metric": "wer", "max": 1}])

    task = {name: value for name, value in subject.options.items() if name == "task"}
    assert sparring.verify(tmp_path, subject.model, subject.data, **task).mismatches == []
    np.save(tmp_path / report.rows[0].example, subject.data[0][0].numpy())
    found = sparring.verify(tmp_path, subject.model, subject.data, **task)
    assert "does not give its row's verdict: 1 image, from index 0" in found.mismatches[0]


@pytest.mark.few_queries
@pytest.mark.blank_charts
def test_a_task_of_ones_own_is_known_again(tmp_path):
    subject = subjects.regress(graded=False)
    audit(subject, out=tmp_path / "audit")
    with pytest.raises(InputError, match="has changed: task"):
        audit(subject, out=tmp_path / "audit", resume=True, task=subjects.Regression(0.2, False))
    given = {"recipe": "natural", "steps": 1, "test_data": subject.data, **subject.options}
    sparring.train(subject.model, subject.data, out=tmp_path / "run", **given)
    with pytest.raises(InputError, match="trained for the task 'regress'"):
        sparring.load_model(subject.model, weights=tmp_path / "run")
    assert audit(subject, weights=tmp_path / "run").samples == len(KNOWN)
