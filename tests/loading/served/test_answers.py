"""Each kind of answer, from an endpoint and from a function, through to a verdict."""

import itertools

import numpy as np
import pytest
import torch

import sparring
from sparring.loading.served import retries

EPS = 4 / 255
NAMES = ["ant", "bee", "cat"]


@pytest.fixture
def known(linear):
    model = linear(3, count=16)
    model.x = (model.x * 255).round() / 255
    model.y = model(model.x).argmax(1)
    return model


def assert_audited(model, known):
    report = sparring.audit(model, (known.x, known.y), EPS, classes=NAMES, queries=150)
    status, distance = np.array([row.status for row in report.rows]), known.distance("linf").numpy()
    assert set(status[distance > EPS]) == {"inconclusive"}
    assert set(status[distance < EPS / 2]) == {"broken"}
    return report


@pytest.mark.parametrize(
    "reply",
    [
        lambda p: {"probabilities": p},
        lambda p: {"class": p.argmax(1)},
        lambda p: {"label": np.take(NAMES, p.argmax(1)), "confidence": p.amax(1)},
    ],
    ids=["scores", "index", "name and confidence"],
)
def test_an_endpoints_answers_break_images_and_each_query_is_counted(serve, known, reply):
    server = serve(
        lambda x: reply(known(torch.tensor(x).float() / 255).softmax(1)), datatype="UINT8"
    )
    report = assert_audited(server.url, known)
    assert report.cost.forward == sum(len(x) for _, x, _ in server.seen)


def classifier(known, reply):
    def classify(image):
        x = torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 255
        return reply(known(x)[0].softmax(0).numpy())

    return classify


@pytest.mark.parametrize(
    "reply",
    [
        lambda p: p.tolist(),
        lambda p: p.argmax(),
        lambda p: NAMES[p.argmax()],
        lambda p: (NAMES[p.argmax()], p.max()),
        lambda p: {name: share for name, share in zip(NAMES, p, strict=True) if share > 0.2},
    ],
    ids=["scores", "index", "name", "pair", "the top few"],
)
def test_a_functions_answers_are_read(known, reply):
    model = sparring.load_model(sparring.Service(classifier(known, reply)), classes=NAMES, size=6)
    assert model(known.x).argmax(1).tolist() == known.y.tolist()


def test_a_function_that_fails_now_and_then_is_audited_and_one_with_no_answer_is_not(
    known, monkeypatch
):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 1e-4)
    calls = itertools.count(1)
    flaky = classifier(known, lambda p: int(p.argmax()) if next(calls) % 7 else 1 / 0)
    assert_audited(sparring.Service(flaky, in_flight=1), known)
    with pytest.raises(sparring.RunError, match="returned a NoneType"):
        sparring.audit(sparring.Service(lambda image: None), (known.x, known.y), EPS)


@pytest.mark.parametrize("gives", ["scores", "masks"])
def test_a_segmenter(serve, gives):
    def segment(x):
        scores = -np.abs(x - np.float32([0.2, 0.5, 0.8]).reshape(1, 3, 1, 1))
        return {"y": scores if gives == "scores" else scores.argmax(1)}

    # The first image is within reach of another class, and the second is not.
    x = torch.tensor([0.645, 0.5]).view(2, 1, 1, 1).expand(2, 1, 6, 6)
    url, masks = serve(segment, (-1, 1, 6, 6)).url, torch.ones(2, 6, 6).long()
    report = sparring.audit(url, (x, masks), EPS, task="segment", classes=NAMES, queries=60)
    assert report.metrics["pixel_accuracy"] == 1
    assert [row.status for row in report.rows] == ["broken", "inconclusive"]


@pytest.mark.slow
def test_a_detector(serve):
    def detect(x):
        found = x.mean((1, 2, 3))[:, None] > 0.5
        boxes = np.tile([1.0, 1, 5, 5], (len(x), 1, 1))
        return {"boxes": boxes, "scores": 0.9 * found, "labels": found.astype(int)}

    x = torch.tensor([0.503, 0.8]).view(2, 1, 1, 1).expand(2, 1, 6, 6)
    report = sparring.audit(serve(detect, (-1, 1, 6, 6)).url, x, EPS, classes=NAMES, queries=60)
    assert [row.status for row in report.rows] == ["broken", "inconclusive"]


def test_a_functions_boxes_are_read_unless_their_scores_are_percentages():
    def load(score):
        answer = {"boxes": [[1, 1, 5, 5]], "scores": [score], "labels": [2]}
        return sparring.load_model(sparring.Service(lambda _: answer), classes=NAMES, size=6)

    first = load(0.75)(torch.rand(1, 3, 6, 6))[0, 0]
    assert [*first[:4], first[-1].sigmoid()] == pytest.approx([1, 1, 5, 5, 0.75])
    with pytest.raises(sparring.InputError, match="the score 75"):
        load(75.0)
