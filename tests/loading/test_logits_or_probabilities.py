import pytest
import torch

from sparring.core.errors import InputError
from sparring.loading import load_model


@pytest.mark.parametrize(
    ("form", "probabilities", "classes"),
    [
        (lambda n, x: n(x)[:, :2], False, 2),
        (lambda n, x: n(x) * 1e-3 + 0.5, False, 5),
        (lambda n, x: n(x)[:, 0] - 3, False, 2),
        (lambda n, x: n(x)[:, :1] * 0.1 + 0.5, False, 2),
        (lambda n, x: n(x).detach()[:, :1] * 0.1 + 0.5, False, 2),
        (lambda n, x: n(x)[:, :1].sigmoid().squeeze(), True, 2),
        (lambda n, x: n(x)[:, :1].sigmoid().detach(), True, 2),
        (lambda n, x: 1 / (1 + n(x)[:, :1].exp()), True, 2),
        (lambda n, x: n(x).softmax(1).detach().round(decimals=2), True, 5),
        (lambda n, x: n(x) * torch.nan, False, 5),
        (lambda n, x: (n(x) * torch.nan).softmax(1), True, 5),
        (lambda n, x: torch.cat([n(x)[:1] * torch.nan, n(x)[1:].softmax(1)]), True, 5),
    ],
)
def test_probabilities_are_told_from_logits(wrap, form, probabilities, classes):
    model = load_model(wrap(form), size=(8, 12))
    assert (model.probabilities, len(model.classes)) == (probabilities, classes)


def test_a_sigmoid_and_its_logit_have_the_same_margin(net, wrap, images):
    for form in (lambda n, x: n(x)[:, 0], lambda n, x: n(x)[:, 0].sigmoid()):
        scores = load_model(wrap(form), size=(8, 12))(images)
        torch.testing.assert_close(scores[:, 1] - scores[:, 0], net(images)[:, 0])


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda n, x: n(x).sigmoid(), "multi-label"),
        (lambda n, x: n(x).sigmoid().detach(), "multi-label"),
        (lambda n, x: {"a": n(x), "b": x}, "keys"),
    ],
)
def test_outputs_that_name_no_single_class_are_refused(wrap, form, message):
    with pytest.raises(InputError, match=message):
        load_model(wrap(form), size=(8, 12), task="classify")
