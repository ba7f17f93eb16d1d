"""What all attacks have in common."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from benchmarks.forms import FAITHFUL
from sparring import InputError
from sparring.attacks import APGD, DDN, FGSM, FMN, PGD, CarliniWagner, Square

BOUNDED = [
    FGSM(0.05),
    FGSM(0.5, norm="l2"),
    PGD(0.05, steps=8),
    PGD(0.5, norm="l2", steps=8, restarts=2),
    APGD(0.05, steps=10),
    APGD(0.5, norm="l2", steps=10, loss="dlr", rivals=2),
    Square(0.05, steps=30),
    Square(0.5, norm="l2", steps=30),
    Square(3, norm="l1", steps=30),
    Square(3, norm="l0", steps=30),
]
MINIMAL = [
    DDN(steps=10),
    CarliniWagner(steps=10, searches=2),
    *(FMN(norm=norm, steps=10) for norm in FMN.norms),
]
every_attack = pytest.mark.parametrize(
    "attack", BOUNDED + MINIMAL, ids=lambda each: f"{type(each).__name__}-{each.norm}"
)


@every_attack
@pytest.mark.parametrize("shape", [(0, 1, 8, 8), (1, 3, 8, 64), (5, 1, 64, 8)])
def test_any_shape_gives_allowed_examples(attack, shape, linear):
    model, x = linear(3, shape[1:]), torch.rand(shape)
    found = attack(model, x)
    assert found.shape == shape
    assert ((found >= 0) & (found <= 1)).all()
    if attack in BOUNDED:
        assert attack.ball.contains(x, found).all()


@every_attack
def test_a_result_does_not_depend_on_the_batch(attack, linear):
    model = linear().double()  # so that no rounding that varies with the batch can tip a step
    x, y = model.x[:6], model.y[:6]
    together = attack(model, x, y)
    torch.testing.assert_close(
        replace(attack, batch_size=1)(model, x[[4, 1]], y[[4, 1]]), together[[4, 1]]
    )


@every_attack
def test_arrays_give_arrays_and_nothing_of_the_callers_changes(attack):
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(32, 3))
    x = np.random.default_rng(0).random((3, 1, 6, 6))
    kept, state = x.copy(), torch.get_rng_state()
    with torch.inference_mode():
        found = attack(model, x, np.array([0, 1, 2]))
    assert isinstance(found, np.ndarray)
    assert (x == kept).all()
    assert model[1].training
    assert not model[1].running_mean.any()
    assert all(weight.grad is None and weight.requires_grad for weight in model.parameters())
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "attack",
    [
        PGD(0.25),
        APGD(2.0, norm="l2"),
        Square(0.3, steps=1500),
        DDN(),
        FMN(),
        CarliniWagner(steps=400),
    ],
)
def test_a_target_is_reached(attack, linear):
    model = linear(count=8)
    target = (model.y + 1) % 10
    assert torch.equal(model(attack(model, model.x, model.y, target=target)).argmax(1), target)


@pytest.mark.parametrize("form", ["logits x 1000", "probabilities", "a dict", ".logits"])
def test_the_form_of_the_output_is_no_matter(form, linear):
    model = linear(2)
    found = PGD(0.02)(FAITHFUL[form](model), model.x, model.y)
    assert torch.equal(model(found).argmax(1) != model.y, model.distance("linf") < 0.02)


def test_a_model_with_no_gradient_is_not_passed_in_silence(linear):
    model = linear()
    with pytest.warns(UserWarning, match="gradient is zero"):
        PGD(0.1)(FAITHFUL["rounding to 8 bits"](model), model.x, model.y)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: PGD(8), "8/255"),
        (lambda m: PGD(0.1, steps=0), "steps"),
        (lambda m: PGD(0.1, loss="hinge"), "Unknown loss"),
        (lambda m: PGD(0.1, restarts=2, random_start=False), "random_start"),
        (lambda m: DDN(norm="linf"), "no norm"),
        (lambda m: APGD(0.1, rivals=2)(m, m.x, m.y, target=1), "not both"),
        (lambda m: PGD(0.1)(m, 4 * m.x - 2, m.y), "ranges from"),
        (lambda m: PGD(0.1)(m, m.x[0], m.y), "Pass a batch"),
        (lambda m: PGD(0.1)(m, m.x, m.y[:3]), "Give one each"),
        (lambda m: PGD(0.1)(m, m.x, m.y + 10), "from 0 to 9"),
    ],
)
def test_bad_input_is_named(call, words, linear):
    with pytest.raises(InputError, match=words):
        call(linear())
