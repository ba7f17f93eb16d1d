"""Retrieval is against the whole set's clean embeddings, however the audit is divided.

Run as a script under torchrun, it audits on every rank.
"""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import sparring
from tests import processes, shortcuts
from tests.tasks.test_closed_forms import clustered

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]
EPS = 0.025


def audit(**options):
    network, x, _, _, y = clustered(2)
    return sparring.audit(network, (x, y), EPS, task="embed", effort="quick", **options)


def verdicts(report):
    return {row.index: (row.status, row.label, row.prediction) for row in report.rows}


@pytest.fixture(scope="module")
def whole():
    report = audit()
    assert 0 < report.results[0].robust < report.clean
    return report


def test_a_limit_keeps_the_whole_gallery(whole):
    some = verdicts(audit(limit=5))
    assert len(some) == 5
    assert some.items() <= verdicts(whole).items()


def test_chunks_and_a_resume_change_nothing(whole, tmp_path, monkeypatch):
    monkeypatch.setattr("sparring.search.auditor.Auditor.chunk_size", 8)

    def interrupt(title, done, total):
        if done > 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        audit(out=tmp_path, progress=interrupt)
    assert verdicts(audit(out=tmp_path, resume=True)) == verdicts(whole)


def test_a_resume_notices_a_change_beyond_the_limit(tmp_path):
    network, x, _, _, y = clustered(2)
    chosen = verdicts(audit(limit=5, out=tmp_path))
    x[min(set(range(len(x))) - set(chosen))] = 0.5
    given = {"task": "embed", "effort": "quick", "limit": 5, "out": tmp_path, "resume": True}
    with pytest.raises(sparring.InputError, match="has changed: data"):
        sparring.audit(network, (x, y), EPS, **given)


def test_ranks_and_clients_change_nothing(whole, tmp_path):
    processes.run(__file__, tmp_path / "run", folder=tmp_path, ranks=2)
    assert verdicts(sparring.load_report(tmp_path / "run")) == verdicts(whole)
    network, x, _, _, y = clustered(2)
    given = {"task": "embed", "effort": "quick", "clients": "iid:2", "workers": 1}
    pooled = sparring.federate_audit(network, (x, y), EPS, **given).pooled
    assert (pooled.clean, pooled.results[0].robust) == (whole.clean, whole.results[0].robust)


def test_the_saved_points_give_the_metrics(tmp_path):
    report, (network, _, _, clean, y) = audit(out=tmp_path, save_examples=True), clustered(2)
    points = torch.tensor(np.stack([np.load(tmp_path / row.example) for row in report.rows]))
    cosines = F.normalize(network(points)) @ F.normalize(clean).T
    found = y[(cosines - 4 * torch.eye(len(y))).argmax(1)] == y
    expected = {"cosine": cosines.diagonal().mean(), "recall_at_1": found.float().mean()}
    assert report.results[0].metrics == pytest.approx({k: float(v) for k, v in expected.items()})


def test_fare_needs_no_labels_and_keeps_the_embeddings():
    """The last pixels are steep, and always grey, so hardening costs little."""
    network, x, weight, *_ = clustered(2)
    x = torch.rand(200, 1, 6, 6)
    x[:, :, 3:], weight[:, 18:] = 0.5, 5 * weight[:, 18:]
    network[1].bias.copy_(-0.5 * weight.sum(1))
    given = {"recipe": "fare", "steps": 150, "learning_rate": 0.3, "attack_steps": 2}
    report = sparring.train(network, x, 0.02, task="embed", test_limit=8, **given)
    before, after = (each.results[0].metrics["cosine"] for each in (report.before, report.audit))
    assert 1 - after < (1 - before) / 2
    assert F.cosine_similarity(report.trained_model(x), network(x)).mean() > 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [({"task": "embed"}, "--recipe fare"), ({"task": "classify", "recipe": "fare"}, "not for a")],
)
def test_a_recipe_that_does_not_fit_is_refused(options, message):
    network, x, *_ = clustered(2)
    with pytest.raises(sparring.InputError, match=message):
        sparring.train(network, x, 0.1, **options)


if __name__ == "__main__":
    shortcuts.take_all()
    audit(distributed=True, out=Path(sys.argv[1]))


def test_a_gallery_beyond_the_cap_is_refused_before_it_is_sent():
    sent, encoder = [], torch.nn.Flatten()
    encoder.register_forward_hook(lambda _, given, __: sent.append(len(given[0])))
    data = torch.rand(400, 1, 4, 4), torch.arange(400) // 2
    with pytest.raises(sparring.InputError, match="any gallery"):
        sparring.audit(encoder, data, 0.01, task="embed", limit=2, queries=100)
    assert sum(sent) < 200


def test_a_metric_that_no_full_attack_pushed_passes_no_rule():
    data = torch.rand(4, 1, 4, 4), torch.arange(4) // 2
    given = {"task": "embed", "policy": [{"metric": "cosine", "eps": 0.1, "min": 0.1}]}
    with pytest.raises(sparring.InputError, match="does not take cosine to its worst"):
        sparring.audit(torch.nn.Flatten(), data, 0.1, **given)
    given |= {"no_labels": True, "threshold": 0.99999, "queries": 20}
    report = sparring.audit(torch.nn.Flatten(), data, 0.1, **given)
    assert (report.results[0].broken, report.policy.passed) == (4, False)
    assert "could only be queried" in report.policy.rules[0].message
