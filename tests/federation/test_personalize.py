import pytest
import torch
from torch import nn

import sparring
from sparring import InputError
from sparring.federation.site.answering import Site

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


@pytest.fixture
def personalize(world, judge):
    def run(eps=0.05, model=judge, **options):
        usual = {"clients": world.clients, "workers": 1, "effort": "quick"}
        return sparring.federate_personalize(model, world.data, eps, **usual | options)

    return run


def swap(model, train, context):
    """It spoils all that it is given."""
    model.network[1].weight.data = model.network[1].weight.data.flip(0)
    model.requires_grad_(False)
    train[0].zero_()
    torch.rand(1)


def noisy(model, train, context):
    model.network[1].weight.data += train[0].mean() * torch.randn(2, 16)


def test_the_order_of_strategies_changes_nothing(personalize):
    names = ["all", swap, noisy, "head", "adversarial"]
    one, other = (personalize(strategies=s, learning_rate=0.3) for s in (names, names[::-1]))
    assert one.strategies == other.strategies[::-1]
    assert one.clients == other.clients
    assert len({each.clients[2].loss for each in one.strategies}) >= 4


def test_results_line_up_by_client_on_images_that_no_strategy_saw(personalize, world):
    trained, scored, contexts = [], [], []

    def look(model, train, context):
        trained.extend(train[0].sum((1, 2, 3)).tolist())
        contexts.append((len(train[1]), context))

    def note(model, x, y):
        scored.extend(x.sum((1, 2, 3)).tolist())
        return {}

    report = personalize(strategies={"look": look, "swap": swap}, metrics=note, context={"b": 7})
    assert contexts == [(4, None), (11, 7), (25, None)]
    assert len(set(trained)) == 40
    assert not set(trained) & set(scored)
    same, swapped = (each.clients for each in report.strategies)
    for baseline, kept, spoilt in zip(report.clients, same, swapped, strict=True):
        assert baseline.id == kept.id == spoilt.id
        assert (kept.gained, kept.lost) == ([0, 0], [0, 0])
        assert (spoilt.lost, spoilt.gained[0]) == (baseline.held, baseline.samples - baseline.clean)
    assert [w.message[:6] for w in report.warnings if w.code == "robustness-undone"] == ['"swap"']
    assert "Who gains and who loses" in report.to_html()


def test_a_baseline_of_ones_own_and_a_returned_model(personalize, judge):
    report = personalize(baseline=swap, strategies={"fresh": lambda model, train, context: judge})
    assert [each.robust for each in report.clients] == [0, 0, 0]
    assert 'gain in robust accuracy is that of "fresh"' in report.headline()


def test_head_trains_the_last_layer_alone(personalize, network):
    seen, model = [], network(nn.BatchNorm1d(6))

    def look(own, x, y):
        seen.append(own.state_dict())
        return {}

    personalize(None, model, strategies="head", metrics=look, max_clients=1)
    moved = [name for name, value in model.state_dict().items() if not value.equal(seen[-1][name])]
    assert moved == ["network.4.weight", "network.4.bias"]


def test_clients_are_capped_by_number_and_size(personalize):
    assert len(personalize(strategies=[noisy], max_clients=2).clients) == 2
    assert [each.id for each in personalize(strategies=[noisy], min_images=9).clients] == ["b", "c"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strategies": "al"}, "all, head, adversarial or FILE.py:function"),
        ({"strategies": "all,all"}, "each once"),
        ({"strategies": {"baseline": swap}}, "none named 'baseline'"),
        ({"strategies": {"head": swap}}, "not built in"),
        ({"strategies": {1: swap}}, "Give names"),
        ({"strategies": {"mine": 3}}, "no function"),
        ({"baseline": lambda model: 0}, r"no function of \(model, train, context\)"),
        ({"strategies": "adversarial", "eps": None}, "needs an --eps"),
        ({"max_clients": 0}, "--max-clients is 0"),
        ({"min_images": 51}, "The largest has 50"),
        ({"context": [1]}, "under each client's name"),
    ],
)
def test_mistakes_are_refused_before_any_client_starts(options, message, personalize, monkeypatch):
    monkeypatch.delattr(Site, "answer")
    with pytest.raises(InputError, match=message):
        personalize(**options)
