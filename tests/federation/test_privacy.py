"""Differential privacy: the accountant, the mechanism that it assumes, and what a run releases."""

import logging
import math
import subprocess
import sys

import pytest
import torch
from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant
from safetensors.torch import load_file
from scipy.stats import binom, kstest, norm
from torch import nn
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

import sparring
from sparring import InputError
from sparring.core.errors import RunError
from sparring.federation.record import Privacy
from sparring.federation.server.privacy import Mechanism, calibrated
from sparring.federation.site.answering import Site
from sparring.parallel.ranks import Ranks
from sparring.training.checkpoints import Checkpoints

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

# The draws cannot be seeded, so each bound on them fails by chance less than once in 1e8 runs.


@pytest.fixture
def noise(monkeypatch):
    """Sets the noise multiplier, in place of the accountant."""

    def set_to(multiplier):
        planned = lambda budget, *_: (multiplier, budget)  # noqa: E731
        monkeypatch.setattr("sparring.federation.server.privacy.calibrated", planned)

    set_to(1.0)
    return set_to


def change(report, model):
    after, before = (parameters_to_vector(m.parameters()) for m in (report.trained_model, model))
    return (after - before).detach()


def spoil(monkeypatch, **faults):
    """Each named client's fault is done to the weights in its replies."""

    def answer(site, request, clients, usual=Site.answer):
        replies = usual(site, request, clients)
        if request.facts["task"] == "train" and clients[0] in faults:
            for name, weights in replies[0].tensors.items():
                weights.copy_(faults[clients[0]](request.tensors[name]))
        return replies

    monkeypatch.setattr(Site, "answer", answer)


def test_epsilon_bounds_that_of_a_second_accountant_closely():
    multiplier, epsilon = calibrated(2, 1e-5, 0.05, 100)
    sampled = PoissonSubsampledGaussianMechanism(0.05, multiplier)
    second = PRVAccountant([sampled], 0.05, 1e-7, [100]).compute_epsilon(1e-5, [100])
    assert 1.99 <= epsilon <= 2
    assert 0.8 * epsilon < second[0] < second[2] < epsilon


def test_with_every_client_in_every_round_it_bounds_the_exact_gaussian_delta():
    multiplier, epsilon = calibrated(8, 1e-5, 1.0, 16)
    mu = math.sqrt(16) / multiplier  # Balle and Wang, arXiv 1805.06530, theorem 8
    delta = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert 1e-6 < delta <= 1e-5
    with pytest.raises(InputError, match="No noise reaches"):
        calibrated(1e-4, 1e-5, 1.0, 16)


@pytest.mark.slow
def test_the_accountant_leaves_the_users_logging_alone():
    code = "from sparring.federation.server.privacy import *; calibrated(8, 1e-5, 1, 1)"
    subprocess.run([sys.executable, "-c", f"{code}; assert not logging.root.handlers"], check=True)


def test_each_client_joins_on_its_own_and_the_noise_is_gaussian():
    privacy = Privacy(epsilon=1, delta=1e-5, noise_multiplier=3, sampling_rate=0.2, clip=0.5)
    mechanism, clients = Mechanism(privacy, 4, Ranks()), list(map(str, range(20)))
    sizes = torch.tensor([len(mechanism.cohort(clients)) for _ in range(4000)])
    shares = sizes.bincount(minlength=21) / len(sizes)
    assert shares.numpy() == pytest.approx(binom.pmf(range(21), 20, 0.2), abs=0.045)
    means = mechanism.mean(torch.full((50_000,), 8.0))
    assert kstest(means, norm(8 / 4, 3 * 0.5 / 4).cdf).pvalue > 1e-9


def test_no_client_moves_the_weights_by_more_than_the_clip_over_the_cohort(
    train, network, noise, monkeypatch
):
    noise(0)
    spoil(monkeypatch, a=lambda w: w + 1e30, b=lambda w: w * torch.nan, c=lambda w: w - 0.001)
    report = train(model := network(), dp_epsilon=1, dp_clip=0.6, rounds=1)
    moved = change(report, model)
    # The smallest is cut to the clip, the failed one is 0, and the largest counts no more.
    assert_close(moved, torch.full_like(moved, (0.6 / len(moved) ** 0.5 - 0.001) / 3))
    assert report.failed == []
    assert "clients-failed-privately" in {each.code for each in report.warnings}


def test_a_round_with_no_client_is_noise_that_no_seed_repeats(train, noise, monkeypatch):
    monkeypatch.setattr(Mechanism, "cohort", lambda *_: [])
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 500), nn.Linear(500, 2))
    options = {"dp_epsilon": 1, "dp_clip": 0.3, "rounds": 4, "cohort": 2, "size": 4, "channels": 1}
    one, other = (change(train(model, **options), model) for _ in range(2))
    assert kstest(one, norm(0, 0.3 / 2 * 4**0.5).cdf).pvalue > 1e-9
    assert torch.corrcoef(torch.stack([one, other]))[0, 1].abs() < 0.07


def test_the_report_states_epsilon_and_nothing_of_a_round(train, network, tmp_path):
    handlers, lines = logging.root.handlers[:], []
    model, options = network(nn.BatchNorm1d(6)), {"dp_epsilon": 4, "batch_norm": "frozen"}
    trained = train(model, **options, out=tmp_path, log=lines.append).trained_model
    report = sparring.load_report(tmp_path)
    privacy = report.privacy
    assert (privacy.noise_multiplier, privacy.epsilon) == calibrated(4, 1e-5, 1, 3)
    assert {(r.clients, r.samples, r.loss) for r in report.rounds} == {(None, None, None)}
    assert lines == ["Round 1", "Round 2", "Round 3"]
    assert "delta 1e-05" in report.headline()
    assert "does not cover this page" in (tmp_path / "report.html").read_text()
    assert not trained.trained_on
    assert not (tmp_path / "trained_on.safetensors").exists()
    assert_close(trained.network[2].state_dict(), model.network[2].state_dict(), rtol=0, atol=0)
    size = parameters_to_vector(model.parameters()).square().mean().sqrt().item()
    in_all = privacy.noise_multiplier * privacy.clip / 3 * 3**0.5
    assert (in_all, logging.root.handlers) == (pytest.approx(size / 20, rel=0.05), handlers)


def test_a_resume_releases_no_round_twice_and_takes_no_other_budget(
    train, network, noise, monkeypatch, tmp_path
):
    options, saved = {"dp_epsilon": 2, "out": tmp_path, "resume": True, "rounds": 4}, []

    def full_disk(checkpoints, state, save=Checkpoints.save):
        if len(state["rounds"]["history"]) == 2 and not saved:
            saved.append(state)
            raise RunError("The disk is full.")
        save(checkpoints, state)

    monkeypatch.setattr(Checkpoints, "save", full_disk)
    with pytest.raises(RunError, match="disk is full"):
        train(network(), **options)
    assert not (tmp_path / "model.safetensors").exists()
    for other in ({"rounds": 5}, {"dp_epsilon": 3}, {"dp_epsilon": None}, {"cohort": 2}):
        with pytest.raises(InputError, match=f"has changed: .*{next(iter(other))}"):
            train(network(), **options | other)

    with monkeypatch.context() as patch:
        spoil(patch, a=lambda w: w / 0, b=lambda w: w / 0)
        with pytest.raises(RunError, match="1 of 3 clients answered in round 2"):
            train(network(), **options)
    stored = torch.load(tmp_path / "progress/checkpoint.pt")["state"]["rounds"]
    assert (set(stored["aggregator"]), stored["failed"]) == ({"weights", "optimiser"}, [])
    report = train(network(), **options)
    assert (report.resumed_from_round, len(report.rounds), report.privacy.epsilon) == (2, 4, 2)
    weights = load_file(tmp_path / "model.safetensors")
    assert train(network(), **options).privacy == report.privacy
    assert_close(load_file(tmp_path / "model.safetensors"), weights, rtol=0, atol=0)


def test_rounds_of_an_older_release_cannot_be_called_private(
    train, network, noise, monkeypatch, tmp_path
):
    def older(checkpoints, state, save=Checkpoints.save):
        plan = checkpoints._plan
        checkpoints._plan = {k: v for k, v in plan.items() if not k.startswith(("dp_", "priv"))}
        save(checkpoints, state)
        if state["rounds"]["history"]:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoints, "save", older)
    with pytest.raises(KeyboardInterrupt):
        train(network(), out=tmp_path)
    with pytest.raises(InputError, match="has changed: dp_epsilon"):
        train(network(), out=tmp_path, resume=True, dp_epsilon=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dp_epsilon": None, "dp_clip": 1}, "--dp-clip needs the budget"),
        ({"dp_epsilon": 0}, "--dp-epsilon is 0"),
        ({"dp_delta": 0.4}, "less than 1 / 3"),
        ({"aggregate": "median"}, "noise and masks work on a sum"),
        ({"personal": "4"}, "Personal layers get no noise"),
        ({"batch_norm": "local"}, "Personal layers get no noise"),
        ({"limit": 40}, "--limit samples over all clients"),
        ({}, "--batch-norm frozen"),
        ({"secure_aggregation": True}, "3 or more real sites"),
    ],
)
def test_what_epsilon_would_not_cover_is_refused(options, message, train, network, noise):
    with pytest.raises(InputError, match=message):
        train(network(nn.BatchNorm1d(6)), **{"dp_epsilon": 1} | options)


@pytest.mark.slow
def test_ranks_share_one_cohort_and_one_noise(tmp_path):
    from tests.processes import run

    (script := tmp_path / "script.py").write_text(
        "import torch, sparring\n"
        "report = sparring.federate_train('cnn-small', 'fashion-mnist', clients='iid:9', limit=60,"
        " recipe='natural', rounds=2, cohort=3, test_limit=9, dp_epsilon=8, distributed=True)\n"
        "print(float(torch.nn.utils.parameters_to_vector(report.trained_model.parameters()).sum()))"
    )
    one, other = run(script, folder=tmp_path, ranks=2).split()
    assert one == other
