import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import sparring
from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes
from sparring.loading.partial_outputs import FromListing, listing_in

KNOWN = Classes(("ant", "sea lion", "cat", "dog"))


def read(output, known=KNOWN, of_data=None):
    return FromListing(listing_in(output, 2), known, lambda: of_data)(output, 2)


@pytest.mark.parametrize(
    "output",
    [
        torch.tensor([1, 3]),
        np.array([[1], [3]], np.uint8),
        [1, 3],
        ["Sea_Lion", "dog"],
        np.array([b"sea lion", b"3"], object),
        {"labels": [[1, 0], [3, 2]]},
        {"label": ["sea lion", "dog"], "confidence": [0.3, 1.0]},
        {"labels": [[0, 1], [3, 2]], "scores": [[0.1, 0.8], [0.5, 0.5]]},
        torch.tensor([[-9.0, -5, -6, -7], [0, 10, 20, 87]]).topk(2),
        torch.tensor([[-9.0, -5, -6, -7], [0, 10, 20, 87]]).max(1),
    ],
)
def test_each_form_keeps_its_answer(output):
    assert read(output).argmax(1).tolist() == [1, 3]


def test_the_unlisted_classes_share_what_is_left():
    output = {"labels": [[2, 0], [1, 3]], "scores": [[0.6, 0.3], [0.9, 0.08]]}
    expected = torch.tensor([[0.3, 0.05, 0.6, 0.05], [0.01, 0.9, 0.01, 0.08]])
    torch.testing.assert_close(read(output).exp(), expected, atol=1e-4, rtol=0)


@given(st.permutations(range(4)), st.lists(st.floats(-90, 90, width=32), min_size=1, max_size=4))
def test_the_first_of_the_highest_scores_wins(labels, scores):
    output = {"labels": [labels[: len(scores)]] * 2, "scores": [scores] * 2}
    assert read(output).argmax(1)[0] == labels[scores.index(max(scores))]


@pytest.mark.parametrize(
    "output",
    [
        torch.zeros(2),
        torch.zeros(2, 4, dtype=torch.int8),
        torch.zeros(2, 5, 5, dtype=torch.int64),
        (torch.zeros(2, 4), torch.zeros(2, 4)),
        [{"boxes": 1, "labels": 1}] * 2,
        {"labels": [1, 3], "scores": torch.zeros(2, 4)},
    ],
)
def test_other_outputs_are_left_alone(output):
    assert listing_in(output, 2) is None


def test_an_answer_beyond_the_known_classes_is_refused_and_minus_one_is_none():
    for output in ([1, 4], ["ant", "eel"]):
        with pytest.raises(InputError, match="not among the 4 classes"):
            read(output)
    with pytest.raises(InputError, match="answers with names"):
        read(["ant", "eel"], None, Classes.numbered(4))
    assert read(["ant", "eel"], None, KNOWN).argmax(1).tolist() == [0, 4]
    assert read([1, -1]).isnan().all(1).tolist() == [False, True]


@pytest.mark.few_queries
def test_a_model_may_answer_with_classes_that_the_data_lacks(linear):
    class Index(nn.Module):
        def forward(self, x):
            return model(x).argmax(1).numpy()

    model = linear(10)
    few = model.y < 2
    report = sparring.audit(Index(), (model.x[few], model.y[few]), 0.2)
    assert report.clean == few.sum() > 0
    assert max(row.fooled_as or 0 for row in report.rows) > 1


def test_masks_are_read_as_one_class_for_each_pixel(wrap):
    def masks(values):
        return wrap(lambda net, x: torch.tensor(values).expand(len(x), 1, 2, 2))

    x, names = torch.rand(3, 3, 2, 2), ["a", "b", "c"]
    model = sparring.load_model(masks([[0, 2], [1, 255]]), size=2, classes=names)
    assert (model.task.name, model.partial) == ("segment", True)
    assert model(x)[0].flatten(1)[:, :3].argmax(0).tolist() == [0, 2, 1]
    assert model(x)[0, :, 1, 1].isnan().all()
    white = sparring.load_model(masks([[0, 255], [255, 0]]), size=2, classes=names[:2])
    assert white(x)[0].argmax(0).tolist() == [[0, 1], [1, 0]]
    for classes, message in ((names[:2], "the class 2"), (None, "the data has none")):
        with pytest.raises(sparring.InputError, match=message):
            sparring.load_model(masks([[0, 2], [1, 1]]), size=2, classes=classes)
