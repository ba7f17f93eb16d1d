import copy
import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

import sparring
from sparring import InputError
from sparring.core.errors import RunError
from sparring.federation.site.answering import Site
from sparring.federation.site.local_training import LocalTrainer
from sparring.threats import Ball
from sparring.training import Recipe, fit, recipes

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]


def descent(model):
    def phase(step):
        return {"net": F.cross_entropy(model(step.x), step.y)}

    optimiser = torch.optim.SGD(model.parameters(), 0.5)
    return Recipe(
        networks={"net": model}, optimisers=optimiser, phases=[phase], schedule=lambda _: 1
    )


def state(report):
    return report.trained_model.state_dict()


@pytest.mark.parametrize("name", ["pgd", "generator"])
def test_one_client_is_local_training(name, train, network, world):
    model = network(nn.BatchNorm1d(6), nn.Dropout(0.2))
    options = {"recipe": name, "learning_rate": 0.01, "batch_size": 16, "clients": "iid:1"}
    report = train(model, 0.05, rounds=1, local_epochs=3, **options)
    torch.manual_seed(0)
    recipe = recipes.RECIPES[name](model, recipes.Choices(Ball("linf", 0.05), 0.01, 5))
    fit(recipe, world.data, epochs=3, batch_size=16)
    assert_close(state(report), model.state_dict(), rtol=0, atol=1e-7)


def test_so_it_is_over_rounds_if_the_optimiser_has_no_memory(train, network, world):
    report = train(model := network(), recipe=descent, clients="iid:1", rounds=4, batch_size=16)
    fit(descent(model), world.data, epochs=4, batch_size=16)
    assert_close(state(report), model.state_dict(), rtol=0, atol=1e-6)


def test_whole_batches_of_unequal_clients_give_central_descent(train, network, world):
    report = train(model := network(), recipe=descent, batch_size=80)
    fit(descent(model), world.data, epochs=3, batch_size=80)
    assert_close(state(report), model.state_dict(), rtol=0, atol=1e-6)
    assert [(each.clients, each.samples) for each in report.rounds] == [(3, 80)] * 3


def test_fedprox_adds_its_term_to_the_loss(train, network, world):
    model, options = network(), {"clients": "iid:1", "rounds": 1, "batch_size": 80}
    report = train(model, recipe=descent, local_epochs=4, prox=0.7, **options)
    start, optimiser = copy.deepcopy(model), torch.optim.SGD(model.parameters(), 0.5)
    for _ in range(4):
        pairs = zip(model.parameters(), start.parameters(), strict=True)
        pull = sum((now - then.detach()).square().sum() for now, then in pairs)
        optimiser.zero_grad()
        (F.cross_entropy(model(world.data[0]), world.data[1]) + 0.35 * pull).backward()
        optimiser.step()
    assert_close(state(report), model.state_dict(), rtol=0, atol=1e-6)


def test_workers_and_their_order_change_nothing(train, network):
    options = {"clients": "iid:7", "cohort": 5, "server": "adam", "aggregate": "trimmed"}
    one, three = (train(network(nn.Dropout()), 0.05, workers=n, **options) for n in (1, 3))
    assert_close(state(one), state(three), rtol=0, atol=1e-6)
    assert [each.clients for each in one.rounds] == [5] * 3


def test_frozen_batchnorm_stays_as_it_was(train, network):
    model = network(nn.BatchNorm1d(6))
    after = train(model, batch_norm="frozen").trained_model.network
    assert_close(after[2].state_dict(), model.network[2].state_dict(), rtol=0, atol=0)
    assert not torch.equal(after[1].weight, model.network[1].weight)


def test_personal_layers_persist_and_reach_nobody(train, network, monkeypatch, tmp_path):
    begun, ended, sent = {}, {}, set()

    def local(trainer, weights, pool, positions, number, run=LocalTrainer.train):
        begun[len(positions), number] = weights["model.4.weight"].clone()
        loss = run(trainer, weights, pool, positions, number)
        ended[len(positions), number] = trainer.state()["model.4.weight"].clone()
        return loss

    def overheard(*arguments, answer=Site.answer):
        replies = answer(*arguments)
        sent.update(name for reply in replies for name in reply.tensors)
        return replies

    monkeypatch.setattr(LocalTrainer, "train", local)
    monkeypatch.setattr(Site, "answer", overheard)
    model = network(nn.BatchNorm1d(6))
    report = train(model, batch_norm="local", personal="4", out=tmp_path, test_limit=80)
    assert sent == {"model.1.weight", "model.1.bias"}
    for size, name in ((8, "a"), (22, "b"), (50, "c")):
        assert torch.equal(begun[size, 1], model.network[4].weight)
        assert all(torch.equal(begun[size, n + 1], ended[size, n]) for n in (1, 2))
        (kept,) = (tmp_path / "personal" / name).iterdir()
        assert torch.equal(load_file(kept)["model.4.weight"], ended[size, 3])
    assert torch.equal(report.trained_model.network[4].weight, model.network[4].weight)
    assert not report.failed


def test_a_layer_with_two_names_stays_personal_under_both(train):
    model = nn.Sequential(nn.Flatten(), tied := nn.Linear(16, 16), tied, nn.Linear(16, 2))
    after = train(model, personal="1", size=4, channels=1).trained_model.network
    assert torch.equal(after[2].weight, tied.weight)


def test_a_later_audit_uses_personal_layers_and_knows_of_seen_images(world, tmp_path):
    data, options = (world.data[0].repeat(1, 1, 2, 2), world.data[1]), {"clients": world.clients}
    usual = {"recipe": "natural", "personal": "9", "rounds": 8, "workers": 1, "out": tmp_path}
    sparring.federate_train("cnn-small", data, **usual, **options)
    before = sparring.federate_audit(tmp_path, data, **options)
    assert {"personal-layers", "tested-on-training-data"} <= {w.code for w in before.warnings}
    (file,) = (tmp_path / "personal/b").iterdir()
    save_file({name: -each for name, each in load_file(file).items()}, file)
    after = sparring.federate_audit(tmp_path, data, **options)
    assert [one == other for one, other in zip(before.clients, after.clients, strict=True)] == [
        True,
        False,
        True,
    ]


def test_overwriting_spares_the_users_own_files(train, network, tmp_path):
    (tmp_path / "personal").mkdir()
    (tmp_path / "personal/tax.txt").write_text("mine")
    for personal in ("3", ()):
        options = {"clients": "iid:4", "test_limit": 3, "out": tmp_path, "overwrite": True}
        report = train(network(), personal=personal, **options)
    assert [path.name for path in (tmp_path / "personal").iterdir()] == ["tax.txt"]
    assert {"clients-not-audited", "tested-on-training-data"} <= {w.code for w in report.warnings}
    (tmp_path / "clients.csv").write_text("image,label,client")
    with pytest.raises(InputError, match="not written by Sparring"):
        train(network(), out=tmp_path, overwrite=True)


def test_a_nan_is_left_out_and_below_quorum_the_last_good_model_stays(
    train, network, monkeypatch, tmp_path
):
    options = {"server": "momentum", "personal": "3.bias", "out": tmp_path / "run", "resume": True}
    whole = train(network(), **options | {"out": tmp_path / "whole"})
    spoilt = {"b"}

    def poisoned(site, request, clients, answer=Site.answer):
        replies = answer(site, request, clients)
        if request.facts.get("round") == 3 and clients[0] in spoilt:
            replies[0].tensors["model.1.bias"][0] = torch.nan
        return replies

    monkeypatch.setattr(Site, "answer", poisoned)
    report = train(network(), server="momentum")
    assert [(f.id, f.round, f.reason) for f in report.failed] == [
        ("b", 3, "Its weights are not finite.")
    ]
    assert all(each.isfinite().all() for each in state(report).values())

    spoilt.add("c")
    with pytest.raises(
        RunError, match=r"(?s)1 of 3 clients answered in round 3.*'b'.*'c'.*round 2"
    ):
        train(network(), **options)
    assert all(
        each.isfinite().all() for each in load_file(tmp_path / "run/model.safetensors").values()
    )
    spoilt.clear()
    with pytest.raises(InputError, match="prox"):
        train(network(), **options, prox=1)
    resumed = train(network(), **options)
    assert (resumed.resumed_from_round, resumed.failed, resumed.clients) == (2, [], whole.clients)
    assert_close(state(resumed), state(whole), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"server": "yogi"}, "Give average, momentum or adam"),
        ({"rounds": 0}, "--rounds is 0"),
        ({"quorum": 2}, "--quorum is 2"),
        ({"personal": "fc"}, "No weight matches --personal 'fc'"),
        ({"personal": "*"}, "nothing is left to federate"),
        ({"recipe": lambda: 0}, r"no function of \(model\)"),
        ({"recipe": lambda model: 0}, "Return a Recipe"),
    ],
)
def test_mistakes_are_refused(options, message, train, network):
    with pytest.raises(InputError, match=message):
        train(network(), **options)


@pytest.mark.slow
def test_ranks_give_the_model_of_one_process_and_it_is_a_model(start, command, tmp_path):
    words = ("federate", "train", "cnn-small", "fashion-mnist", "--clients", "dirichlet:5:1")
    words += ("--recipe", "natural", "--limit", 300, "--rounds", 4, "--test-limit", 100)
    ranks = start(*words, "--out", "ranks", "--json", "--devices", 2)
    assert command(*words, "--out", "one").status == 0
    out, err = ranks.communicate()
    report, alone = json.loads(out or pytest.fail(err)), sparring.load_report("one")
    assert report["pooled"]["clean"] == alone.pooled.clean > 40
    assert_close(
        *(load_file(f"{run}/model.safetensors") for run in ("ranks", "one")), atol=1e-4, rtol=0
    )
    central = sparring.predict(alone.save("copy"), "fashion-mnist", limit=100)
    assert central.clean == alone.pooled.clean
