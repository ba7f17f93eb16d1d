"""Networks that do work in `train()` and `eval()`, each against a twin that does none."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import sparring
from sparring import InputError
from sparring.attacks import PGD, Pipeline
from sparring.core.borrowing import borrowed
from sparring.core.modes import modes_of, set_mode
from sparring.federation import assign
from sparring.training import Recipe, fit

pytestmark = [pytest.mark.few_queries, pytest.mark.blank_charts]

_DRAWS = torch.Generator().manual_seed(0)
X, Y = 0.2 + 0.4 * torch.rand(120, 1, 4, 4, generator=_DRAWS), torch.arange(120) % 2
X[Y == 0, :, :2] += 0.1
X[Y == 1, :, 2:] += 0.1
TRAIN, TEST = (X[:100], Y[:100]), (X[100:], Y[100:])


class Twin(nn.Module):
    """A frozen linear classifier, with a learnt change of low rank."""

    def __init__(self):
        super().__init__()
        draws = torch.Generator().manual_seed(1)
        self.weight = nn.Parameter(torch.randn(2, 16, generator=draws), requires_grad=False)
        self.down = nn.Parameter(torch.randn(2, 16, generator=draws) / 4)
        self.up = nn.Parameter(torch.randn(2, 2, generator=draws))

    def change(self):
        return self.up @ self.down

    def matrix(self):
        return self.weight + self.change()

    def forward(self, x):
        return F.linear(x.flatten(1) - 0.45, self.matrix())


class Caching(Twin):
    """As timm's attention layers: evaluation fills a dict, which training drops."""

    def __init__(self):
        super().__init__()
        self.cache = {}

    def train(self, mode=True):
        self.cache = {} if mode else self.cache
        return super().train(mode)

    def matrix(self):
        if self.training:
            return super().matrix()
        return self.cache.setdefault("matrix", super().matrix().detach())


class Precomputing(Twin):
    """As the first LeViT: `eval()` itself computes what evaluation uses."""

    def train(self, mode=True):
        self.ready = None if mode else Twin.matrix(self)
        return super().train(mode)

    def matrix(self):
        return super().matrix() if self.training else self.ready


class Merging(Twin):
    """As loralib's layers: the change lies in the weight for as long as evaluation lasts."""

    merged = False

    def train(self, mode=True):
        if self.merged == mode:
            with torch.no_grad():
                self.weight += -self.change() if mode else self.change()
            self.merged = not mode
        return super().train(mode)

    def matrix(self):
        return self.weight if self.merged else super().matrix()


each_kind = pytest.mark.parametrize("kind", [Caching, Precomputing, Merging])


@pytest.fixture(autouse=True)
def _no_onnx(monkeypatch):
    monkeypatch.setattr("sparring.loading.saved.folder.to_onnx", lambda model: None)


def answers(model):
    with borrowed(model), torch.no_grad():
        return model(X)


def assert_alike(model, twin):
    assert_close(answers(model), answers(twin), rtol=1e-4, atol=1e-4)


OWN = TEST[0], Twin()(TEST[0]).argmax(1)  # untrained, it would seem to have its classes swapped
USES = {
    "audit": lambda model: sparring.audit(model, OWN, 0.02, effort="quick").rows[0].prediction,
    "predict": lambda model: [row.prediction for row in sparring.predict(model, OWN).rows],
    "patch": lambda model: sparring.patch(model, TRAIN, 0.25, budget=8, test_data=TEST).rows,
    "attack": lambda model: PGD(0.02, steps=2)(model, *TEST).tolist(),
    "pipeline": lambda model: piped(model).tolist(),
}


def piped(model):
    with Pipeline(model, ["cpu"]) as pipeline:
        return pipeline(PGD(0.02, steps=2), *TEST)


@each_kind
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("training", [True, False])
def test_it_runs_as_its_twin_and_comes_back_as_it_was(kind, use, training):
    model = nn.Sequential(kind(), nn.Dropout(0.5)).train(training)
    model[1].train(not training)
    modes, weights = modes_of(model), copy.deepcopy(model.state_dict())
    attributes = {k: copy.copy(v) if k == "cache" else v for k, v in vars(model[0]).items()}
    assert USES[use](model) == USES[use](Twin())
    assert modes_of(model) == modes
    assert_close(model.state_dict(), weights, rtol=0, atol=0)
    assert vars(model[0]) == attributes


def test_a_merge_is_undone_after_an_exception():
    model = Merging()

    def fail():
        with borrowed(model):
            assert model.merged
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert not model.merged
    assert torch.equal(model.weight, Twin().weight)


def test_an_eval_of_the_networks_own_is_called():
    class Deploying(Twin):
        def eval(self):
            self.up.data = -self.up.data
            return super().eval()

    network = Deploying()
    assert_close(answers(sparring.load_model(network, size=4, channels=1)), Deploying().eval()(X))
    assert torch.equal(network.up, Twin().up)


def test_an_exported_part_takes_a_mode_and_still_refuses_its_owner():
    exported = torch.export.export(nn.Linear(2, 2), (torch.ones(120, 2),)).module()
    model = nn.Sequential(Merging(), exported)
    with borrowed(model):
        assert model[0].merged
        assert not any(modes_of(model).values())
    set_mode(exported, False)
    with pytest.raises(NotImplementedError):
        exported.eval()


def trained(kind, **options):
    usual = {"steps": 12, "batch_size": 20, "learning_rate": 0.1, "test_data": TEST, "augment": []}
    return sparring.train(kind(), TRAIN, 0.02, **usual | options)


@each_kind
@pytest.mark.parametrize("recipe", ["pgd", "trades"])
def test_it_trains_as_its_twin(kind, recipe):
    report, twins = trained(kind, recipe=recipe), trained(Twin, recipe=recipe)
    assert [(c.clean, c.robust) for c in report.checks] == [
        (c.clean, c.robust) for c in twins.checks
    ]
    assert len({check.clean for check in twins.checks}) > 1
    assert_alike(report.trained_model, twins.trained_model)


@each_kind
@pytest.mark.parametrize("training", [True, False])
def test_the_saved_weights_open_as_the_trained_model(kind, training, tmp_path):
    report = trained(kind, out=tmp_path / "run")
    sparring.loading.save_model(report.trained_model, tmp_path / "again")
    for name in ("run", "again"):
        opened = sparring.load_model(kind().train(training), weights=tmp_path / name)
        assert_close(opened(X), report.trained_model(X))


@each_kind
@pytest.mark.parametrize("training", [True, False])
def test_it_federates_as_its_twin(kind, training):
    usual = {"clients": "iid:2", "workers": 1, "effort": "quick"}
    rounds = {"rounds": 2, "test_data": TEST, "learning_rate": 0.1, "batch_size": 25}

    def outcomes(network):
        hardened = sparring.federate_train(network, TRAIN, 0.02, **usual, **rounds)
        audited = sparring.federate_audit(network, TEST, 0.02, **usual)
        own = sparring.federate_personalize(network, TRAIN, 0.02, strategies="all", **usual)
        reports = (hardened, audited, own, *own.strategies)
        losses = [client.loss for report in reports for client in report.clients]
        return answers(hardened.trained_model), losses

    assert_close(outcomes(kind().train(training)), outcomes(Twin()), rtol=1e-4, atol=1e-4)


def test_a_merging_network_resumes_exactly(tmp_path):
    def stop(title, done, total):
        if (title, done) == ("Training", 8):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(Merging, out=tmp_path, checkpoint_every=3, progress=stop)
    resumed = trained(Merging, out=tmp_path, resume=True)
    assert resumed.resumed_from_step == 6
    assert torch.equal(answers(resumed.trained_model), answers(trained(Merging).trained_model))


def test_the_certified_recipe_refuses_an_adapter_that_its_bounds_would_miss():
    with pytest.raises(InputError, match="cannot train 'down'"):
        trained(Merging, recipe="certified")


@each_kind
def test_fitting_hands_back_a_network_that_evaluates_with_its_new_weights(kind):
    def fitted(network):
        network.eval()(X)
        optimiser = torch.optim.SGD(network.parameters(), 0.5)
        phases = [lambda step: {"net": F.cross_entropy(network(step.x), step.y)}]
        fit(Recipe(networks={"net": network}, optimisers=optimiser, phases=phases), TRAIN, steps=3)
        assert not network.training
        return network(X)

    assert_close(fitted(kind()), fitted(Twin()))


def test_a_part_that_the_network_holds_in_evaluation_stays_so():
    class Steady(nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[0].eval()
            return self

    report = trained(lambda: Steady(nn.BatchNorm2d(1), Twin()), recipe="pgd", steps=2)
    assert not report.trained_model.network[0].running_mean.any()


def test_assigning_weights_renews_what_evaluation_had_computed():
    model, source = Precomputing().eval(), Twin()
    source.up.data += 1
    assign(model, source)
    assert_close(model(X), source(X))


def test_a_stock_levit_is_left_with_no_cache():
    model = pytest.importorskip("timm").create_model("levit_128s", num_classes=2).eval()
    sparring.predict(model, (torch.rand(2, 3, 224, 224), Y[:2]))
    caches = [getattr(part, "attention_bias_cache", None) for part in model.modules()]
    assert caches.count({}) == 11
