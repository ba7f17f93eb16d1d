"""The recipes `certified` and `noise`."""

import statistics

import pytest
import torch
from torch import nn

import sparring
from sparring import InputError
from sparring.proofs.lowering import lowered
from sparring.proofs.tracing import trace
from sparring.training import recipes


@pytest.fixture
def halves():
    """The brighter half is the class."""
    x, y = 0.1 + 0.3 * torch.rand(400, 1, 8, 8), torch.arange(400) % 2
    x[y == 0, :, :4] += 0.45
    x[y == 1, :, 4:] += 0.45
    return x, y


@pytest.mark.usefixtures("all_attacked")
def test_certified_training_gives_a_model_that_intervals_prove(halves):
    options = {"recipe": "certified", "eps": 0.15, "steps": 60, "batch_size": 32, "test_limit": 10}
    report = sparring.train("cnn-small", halves, **options)
    assert report.checks[-1].certified >= 0.9 * report.validation_samples
    assert report.before.results[0].certified < report.audit.results[0].certified == 10
    assert report.headline().endswith("100% are proved to hold.")
    assert "Proofs and attacks, after training" in report.to_html()


def test_in_training_batch_norm_is_bounded_with_the_statistics_of_the_clean_batch(random_model):
    model, x = random_model("residual").requires_grad_(), torch.rand(6, 2, 8, 8)
    ours = lowered(trace(model), torch.float32, x)(x)
    theirs = model.train()(x)
    assert torch.allclose(ours, theirs, atol=1e-4)
    weight = model.network[0].weight
    gradients = [torch.autograd.grad(each.square().sum(), weight)[0] for each in (ours, theirs)]
    assert torch.allclose(*gradients, rtol=1e-2, atol=1e-3)


def test_certified_training_names_what_it_cannot_bound(halves):
    network = nn.Sequential(nn.Flatten(), nn.GELU(), nn.Linear(64, 2))
    with pytest.raises(InputError, match=r"'gelu'.*--recipe noise"):
        sparring.train(network, halves, recipe="certified", eps=0.1, steps=5)


def test_noise_training_sees_the_noise_that_smoothing_adds(halves, monkeypatch):
    spreads, own_loss = [], recipes.own_loss

    def overheard(model, x, *rest):
        spreads.append(float(x.var()))
        return own_loss(model, x, *rest)

    monkeypatch.setattr(recipes, "own_loss", overheard)
    options = {"recipe": "noise", "smooth": 0.5, "steps": 30, "batch_size": 32, "test_limit": 10}
    report = sparring.train("cnn-small", halves, **options)
    assert statistics.mean(spreads) == pytest.approx(float(halves[0].var()) + 0.25, rel=0.05)
    assert report.checks[-1].under_noise >= 0.9 * report.validation_samples
    assert report.audit.smoothed.certified[0] == 10
    assert "Certificates for the smoothed classifier" in report.to_html()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"recipe": "certified"}, "such as --eps"),
        ({"recipe": "noise"}, "such as --smooth"),
        ({"recipe": "noise", "eps": 0.1}, "--norm l2"),
        ({"recipe": "pgd", "eps": 0.1, "smooth": 0.25}, "for noise only"),
    ],
)
def test_bad_settings_are_refused_before_the_model_is_opened(options, words):
    with pytest.raises(InputError, match=words):
        sparring.train("absent.onnx", "absent", **options)
