"""A wrapper that keeps a network's decisions keeps its verdicts, or is said to have none."""

import copy
import math
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sparring
from benchmarks.forms import Wrapped
from sparring.attacks.meter import Meter
from sparring.search.diagnosis import diagnose

EPS = 0.005


def top(z):
    return F.one_hot(z.argmax(1), z.shape[1]).to(z.dtype)


def lead(z):
    first, second = z.topk(2).values.unbind(1)
    return (first - second)[:, None]


def with_lead(z, wanted):
    return z + top(z) * (wanted - lead(z))


def raised_in_place(z):
    z[torch.arange(len(z)), z.argmax(1)] += 10
    return z


def raised_row_by_row(z):
    for row in z:
        row[int(row.argmax())] += 10
    return z


def raised_in_numpy(z):
    z = z.numpy()
    return z + 10 * (z == z.max(1, keepdims=True))


def best_two(z):
    return z.masked_fill(z < z.topk(2).values[:, 1:], -math.inf)


def sawtooth(z):
    middle = (lead(z) / 3).floor() * 3 + 1.5
    return with_lead(z, 2 * middle - lead(z))


class Raised(torch.autograd.Function):
    @staticmethod
    def forward(ctx, z):
        return z + 10 * top(z)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


BENDS = {
    "top + 10": lambda z: z + 10 * top(z),
    "in place": raised_in_place,
    "row by row": raised_row_by_row,
    "in NumPy": raised_in_numpy,
    "in a Function": Raised.apply,
    "before a softmax": lambda z: (z + 10 * top(z)).softmax(1),
    "top probability alone": lambda z: z.softmax(1) * top(z),
    "constant lead": lambda z: with_lead(z, 5),
    "one-hot": top,
    "one-hot integers": lambda z: F.one_hot(z.argmax(1), z.shape[1]),
    "ranks": lambda z: z.argsort(1).argsort(1).float(),
    "best two": best_two,
    "rounded": lambda z: z.round(decimals=2),
    "sawtooth": sawtooth,
    "waves": lambda z: with_lead(z, lead(z) + 0.9 * lead(z) * (6 * lead(z)).sin()),
    "gradient reversed": lambda z: 2 * z.detach() - z,
    "cubed": lambda z: z**3,
}


class InInference(Wrapped):
    @torch.inference_mode()
    def forward(self, x):
        halves = torch.cat(x.chunk(2, 2), 2) * torch.ones(1)
        return super().forward(halves)


class WithoutGrad(Wrapped):
    @torch.no_grad()
    def forward(self, x):
        return super().forward(torch.cat(x.chunk(2, 2), 2))


def codes(report):
    return {warning.code for warning in report.warnings}


def statuses(report):
    return [row.status for row in report.rows]


def truth(model, eps=EPS):
    return ["robust" if far else "broken" for far in model.distance("linf") > eps]


def audit(network, model, eps=EPS, **options):
    return sparring.audit(network, (model.x, model.y), eps, effort="quick", **options)


def scripted(network):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.script(network)


@pytest.mark.parametrize("bend", BENDS)
def test_bent_scores_get_the_plain_verdicts(bend, linear):
    model = linear(10)
    report = audit(Wrapped(model, after=BENDS[bend]), model)
    assert statuses(report) == truth(model)
    assert set(truth(model)) == {"robust", "broken"}
    assert "bent-scores" in codes(report) or bend in ("rounded", "gradient reversed")


@pytest.mark.parametrize("wrapper", [InInference, WithoutGrad])
@pytest.mark.parametrize("after", [torch.clone, top, BENDS["top probability alone"]])
def test_a_model_that_switches_autograd_off_gets_the_plain_verdicts(wrapper, after, linear):
    model = linear(10)
    assert statuses(audit(wrapper(model, after=after), model)) == truth(model)
    assert torch.is_grad_enabled()


def test_a_model_that_loops_over_its_images_gets_the_plain_verdicts(linear):
    class Looping(Wrapped):
        def forward(self, x):
            return torch.cat([Wrapped.forward(self, image[None]) for image in x])

    model = linear(10, count=12)
    assert statuses(audit(Looping(model, after=top), model)) == truth(model)


@pytest.mark.filterwarnings("ignore:The .grad attribute")
def test_a_wrapper_that_trains_its_scores_as_it_runs_gets_the_plain_verdicts(linear):
    def trained(z):
        with torch.enable_grad():
            free, wanted = z.detach().clone().requires_grad_(), sawtooth(z.detach())
            (free - wanted).square().sum().backward()
        return (free - free.grad / 2).detach()

    model = linear(10)
    assert statuses(audit(WithoutGrad(model, after=trained), model)) == truth(model)


def test_scores_that_are_bent_at_random_get_the_plain_verdicts(linear):
    model = linear(10, count=12)
    network = Wrapped(model, after=lambda z: torch.rand_like(z) + 2 * top(z))
    assert statuses(audit(network, model)) == truth(model)


@pytest.mark.parametrize("bend", ["top + 10", "sawtooth"])
def test_plain_scores_are_found_in_a_stored_graph(bend, linear):
    model = linear(10)
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(Wrapped(nn.Sequential(*model), after=BENDS[bend]), model.x[:2])
    assert statuses(audit(traced, model)) == truth(model)


def test_a_class_that_is_ruled_out_is_no_bend(linear):
    model, fewer = linear(10), linear(10)
    ruled_out = torch.arange(10) == model.y.mode().values
    fewer[1].bias[ruled_out] = -1e4
    fewer.y = fewer(fewer.x).argmax(1)
    network = Wrapped(model, after=lambda z: z.masked_fill(ruled_out, -math.inf))
    assert statuses(audit(network, fewer)) == truth(fewer)


def test_one_logit_is_found_too(linear):
    model = linear(2)
    one = Wrapped(model, after=lambda z: z[:, 1:] - z[:, :1])
    assert statuses(audit(Wrapped(one, after=lambda z: z + 10 * z.sign()), model)) == truth(model)


def test_plain_scores_are_found_as_they_leave_torchscript(linear):
    model = linear(10)
    network = Wrapped(scripted(nn.Sequential(*model)), after=top)
    assert statuses(audit(network, model)) == truth(model)


@pytest.mark.parametrize("batch_size", [1, 10])
def test_the_plain_scores_are_the_same_tensor_in_any_batch(batch_size, linear):
    model = linear(10, count=12)
    report = audit(Wrapped(model, after=sawtooth), model, batch_size=batch_size)
    assert statuses(report) == truth(model)


@pytest.mark.parametrize("after", [torch.clone, top])
@pytest.mark.parametrize("favoured", range(0, 10, 3))
def test_a_bias_for_one_class_is_no_bend(favoured, after, linear):
    model, biased = linear(10), linear(10)
    bias = 3.0 * (torch.arange(10) == favoured)
    biased[1].bias += bias
    biased.y = biased(biased.x).argmax(1)
    report = audit(Wrapped(model, after=lambda z: after(z + bias)), biased)
    assert statuses(report) == truth(biased)


def test_one_member_is_not_taken_for_an_ensemble(linear):
    model, member, other = linear(10), linear(10), linear(10)
    other[1].weight.normal_(std=0.1)
    other[1].bias.zero_()
    member[1].weight -= other[1].weight

    class Ensemble(nn.ModuleList):
        def forward(self, x):
            return top(self[0](x) + self[1](x))

    assert statuses(audit(Ensemble([member, other]), model)) == truth(model)


def test_a_bend_that_made_up_images_do_not_show_adds_nothing_robust(linear):
    model = linear(10)
    model.x[:, 0, 0] = 0.03
    model.y = model(model.x).argmax(1)

    class OnDarkImages(nn.Sequential):
        def forward(self, x):
            z = super().forward(x)
            dark = (x[:, 0, 0] - 0.03).abs().amax(1, keepdim=True) < 0.01
            return torch.where(dark, sawtooth(z), z)

    broken = [status == "broken" for status in statuses(audit(OnDarkImages(model), model))]
    assert broken == [status == "broken" for status in truth(model)]


ORDINARY = {
    "logits": (lambda z: z, False),
    "temperature": (lambda z: z / 7, False),
    "log-probabilities": (lambda z: z.log_softmax(1), False),
    "probabilities": (lambda z: (z / 7).softmax(1), True),
    "a softmax by hand": (lambda z: z.log_softmax(1).exp(), True),
}


@pytest.mark.parametrize("ending", ORDINARY)
def test_an_ordinary_ending_is_no_bend_and_costs_few_passes(ending, linear):
    after, left_off = ORDINARY[ending]
    meter = Meter()
    found = diagnose(sparring.load_model(Wrapped(linear(10), after=after), size=6), meter)
    assert (found.findings, found.continuous, found.rescaled) == ((), True, left_off)
    assert meter.forward + meter.backward < (100 if ending == "logits" else 300)


class Opaque(nn.Module):
    """Its branch on the image's values keeps TorchScript from being recorded."""

    def __init__(self, network, bend):
        super().__init__()
        self.network, self.bend = nn.Sequential(*network), bend

    def forward(self, x):
        z = self.network(x)
        if bool(z.isnan().any()):
            return z
        best = z.topk(2).values
        is_top = (z == best[:, :1]).float()
        gap = best[:, :1] - best[:, 1:]
        if self.bend == "top + 10":
            return z + 10 * is_top
        if self.bend == "top probability alone":
            return z.softmax(1) * is_top
        if self.bend == "best two":
            return z.masked_fill(z < best[:, 1:], -1e4)
        if self.bend == "sawtooth":
            return z + is_top * ((gap / 3).floor() * 6 + 3 - 2 * gap)
        return z


@pytest.mark.few_queries
@pytest.mark.parametrize("bend", ["top + 10", "top probability alone", "best two", "sawtooth"])
def test_bent_scores_that_cannot_be_seen_into_leave_nothing_robust(bend, linear):
    model = linear(10, count=4)
    report = audit(scripted(Opaque(model, bend)), model, 1e-4)
    assert set(truth(model, 1e-4)) == {"robust"}  # so no example shows the way to a boundary
    assert set(statuses(report)) == {"inconclusive"}


def test_sound_scores_that_cannot_be_seen_into_are_believed(linear):
    model = linear(10)
    report = audit(scripted(Opaque(model, "")), model)
    assert (statuses(report), report.warnings) == (truth(model), [])


@pytest.mark.parametrize("before", [lambda x: x.sqrt() ** 2, lambda x: 1 - (1 - x).sqrt() ** 2])
def test_a_pixel_with_no_slope_at_a_wall_is_still_attacked(before, linear):
    model = linear(10)
    model.x = model.x.round()
    model.y = model(model.x).argmax(1)
    plain = statuses(audit(model, model, 0.1))
    report = audit(Wrapped(model, before=before), model, 0.1)
    assert {"robust", "broken"} == set(plain)
    assert (statuses(report), codes(report)) == (plain, {"non-finite-gradients"})


def quantised(network, x=None):
    """With int8 weights; with `x` to calibrate on, int8 throughout."""
    quantization = torch.ao.quantization
    if x is None:
        return quantization.quantize_dynamic(network)
    network = quantization.QuantWrapper(network).eval()
    network.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    network = quantization.prepare(network)
    network(x)
    return quantization.convert(network)


@pytest.mark.filterwarnings("ignore")
def test_dynamic_int8_gets_the_float_verdicts_where_rounding_cannot_matter(linear):
    model = linear(10)
    clear = ((model.distance("linf") - EPS).abs() > 0.001) & (model.distance("linf") > 0.001)
    model.x, model.y = model.x[clear], model.y[clear]
    assert statuses(audit(quantised(nn.Sequential(*model)), model)) == truth(model)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.few_queries
def test_packed_weights_with_no_twin_take_a_surrogate_and_nothing_asks_for_another():
    network = nn.Sequential(nn.Conv2d(1, 2, 3, 2), nn.Flatten(), nn.Linear(18, 3))
    network[2].weight.data *= 50
    x = torch.rand(4, 1, 8, 8)
    # A branch on the image's values cannot be recorded.
    int8 = Wrapped(quantised(copy.deepcopy(network), x), before=lambda x: x if x.sum() >= 0 else -x)
    data = (x, int8(x).argmax(1))
    for surrogate in (None, network):
        report = sparring.audit(int8, data, 1e-4, effort="quick", surrogate=surrogate, certify=True)
        assert {"quantised-not-converted", "no-gradients", "no-proofs"} <= codes(report)
        assert any("--surrogate" in each.message for each in report.warnings) == (not surrogate)


@pytest.mark.parametrize("bend", ["in place", "top probability alone", "one-hot", "sawtooth"])
def test_a_hardened_network_keeps_its_verdicts(bend, hardened, clear_cases):
    data, plain = clear_cases
    bent = sparring.audit(InInference(hardened, after=BENDS[bend]), data, 0.1, effort="quick")
    assert statuses(bent) == plain


def test_one_score_spread_over_two_classes_is_not_bent():
    class Mirrored(torch.nn.Module):
        def forward(self, x):
            lead = 10 * (x.mean((1, 2, 3)) - 0.5)
            return torch.stack([-lead, lead], 1)

    x = torch.tensor([0.3, 0.48, 0.52, 0.7]).view(4, 1, 1, 1).expand(4, 1, 4, 4)
    report = sparring.audit(Mirrored(), (x, torch.tensor([0, 0, 1, 1])), 0.05, effort="quick")
    assert (report.results[0].robust, report.warnings) == (2, [])
