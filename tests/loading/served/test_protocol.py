import json
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sparring.loading.served.protocol import answers_in, outputs_in
from sparring.loading.served.service import collated


def read(rows=2, **outputs):
    """Each output is its type and its nested values."""
    listed = [
        {"name": name, "datatype": kind, "shape": np.shape(data), "data": data}
        for name, (kind, data) in outputs.items()
    ]
    return collated(answers_in(outputs_in(json.dumps({"outputs": listed}).encode(), "", rows)))


def plain(value):
    if isinstance(value, dict):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, torch.Tensor) else value


SCORES, TOP, MASKS = [[0.5, 0.25, 0.25], [0, 1, 0]], [[0.5, 0.25], [1, 0]], [[[0, 1], [1, 2]]] * 2


@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ({"features": ("FP32", TOP), "probabilities": ("FP32", SCORES)}, SCORES),
        ({"label": ("INT64", [0, 1]), "y": ("FP32", SCORES)}, SCORES),
        ({"y": ("UINT8", [[3, 200], [9, 1]])}, [[3.0, 200.0], [9.0, 1.0]]),
        ({"y": ("INT64", [[2], [0]])}, [2, 0]),
        ({"class": ("FP32", [2.0, 0.0])}, [2, 0]),
        ({"y": ("BYTES", [["cat"], ["dog"]])}, ["cat", "dog"]),
        ({"y": ("INT32", [[2, 1], [0, 2]])}, {"labels": [[2, 1], [0, 2]]}),
        (
            {"confidence": ("FP32", [0.5, 1]), "name": ("BYTES", ["cat", "dog"])},
            {"labels": [["cat"], ["dog"]], "scores": [[0.5], [1]]},
        ),
        (
            {"values": ("FP32", TOP), "indices": ("INT64", [[2, 1], [0, 2]])},
            {"labels": [[2, 1], [0, 2]], "scores": TOP},
        ),
        ({"score": ("FP32", [0.5, 1]), "predictions": ("FP32", SCORES)}, SCORES),
        ({"features": ("FP32", TOP), "logits": ("FP32", [[TOP]] * 2)}, [[TOP]] * 2),
        ({"y": ("INT32", [[2, -1, -1], [0, 2, -1]])}, {"labels": [[2, -1, -1], [0, 2, -1]]}),
        ({"mask": ("UINT8", MASKS)}, MASKS),
        ({"mask": ("INT64", MASKS), "confidence": ("FP32", [TOP, TOP])}, MASKS),
        (
            {
                "num_dets": ("INT32", [[1], [0]]),
                "det_boxes": ("FP32", [[[1, 2, 3, 4], [0, 0, 1, 1]]] * 2),
                "det_scores": ("FP32", TOP),
                "det_classes": ("FP32", [[7, 0], [0, 0]]),
            },
            [
                {"boxes": [[1, 2, 3, 4]], "scores": [0.5], "labels": [7]},
                {"boxes": [], "scores": [], "labels": []},
            ],
        ),
    ],
)
def test_each_kind_of_reply(outputs, expected):
    assert plain(read(**outputs)) == expected


def test_one_images_boxes_need_no_batch_axis_whatever_their_number():
    for count in range(3):
        (found,) = read(
            1,
            boxes=("FP32", [[1, 2, 3, 4]] * count),
            scores=("FP32", [0.5] * count),
            labels=("INT64", [3] * count),
        )
        assert found["labels"].tolist() == [3] * count


BOXES = {
    "boxes": ("FP32", [[[1, 2, 3, 4], [0, 0, 1, 1]]] * 2),
    "scores": ("FP32", TOP),
    "labels": ("INT64", [[7, 0], [0, 0]]),
}


@pytest.mark.parametrize(
    ("outputs", "words"),
    [
        ({"y": ("INT64", [[0, 1, 0], [0, 0, 1]])}, "rank no classes"),
        ({"fc": ("FP32", SCORES), "features": ("FP32", TOP)}, "any of its outputs fc, features"),
        ({"y": ("FP32", SCORES), "Y": ("FP32", TOP)}, "one name"),
        (BOXES | {"boxes": ("FP32", [[[1, 0], [2, 0], [3, 1], [4, 1]]] * 2)}, "four corners"),
        (BOXES | {"num_dets": ("INT32", [-1, 0])}, "count"),
        (BOXES | {"num_dets": ("FP32", [float("inf"), 0])}, "count"),
    ],
)
def test_a_reply_that_could_be_misread_is_refused(outputs, words):
    with pytest.raises(ValueError, match=words):
        read(**outputs)


def test_nested_values_must_have_the_stated_shape():
    output = {"name": "y", "datatype": "FP32", "shape": [3, 2], "data": SCORES}
    with pytest.raises(ValueError, match="does not fit its shape"):
        outputs_in(json.dumps({"outputs": [output]}).encode(), "", 3)


def test_a_box_whose_score_is_not_a_number_has_not_vanished():
    first, _ = read(**BOXES | {"scores": ("FP32", [[float("nan"), 0], [0, 0]])})
    assert first["scores"].isnan().tolist() == [True]


BOX = st.tuples(*[st.integers(0, 99)] * 4, st.sampled_from([0.25, 0.5, 1]), st.integers(0, 9))


@given(
    st.lists(st.lists(BOX, max_size=3), min_size=1, max_size=3),
    st.sampled_from([(0, 0), (-1, -1), (0.5, -1), "counted"]),
    st.sampled_from(["FP32", "INT32"]),
    st.permutations(range(4)),
)
def test_boxes_arrive_whatever_their_padding_types_and_order(images, padding, kind, order):
    filler = (0, 0, 0, 0, *((0.5, 1) if padding == "counted" else padding))
    table = np.array([own + [filler] * (3 - len(own)) for own in images])
    listed = [
        ("det_boxes", ("FP32", table[..., :4].tolist())),
        ("det_scores", ("FP32", table[..., 4].tolist())),
        ("det_classes", (kind, table[..., 5].astype(int).tolist())),
        ("num_dets", (kind, [len(own) if padding == "counted" else 3 for own in images])),
    ]
    answers = plain(read(len(images), **dict(listed[at] for at in order)))
    rows = [zip(each["boxes"], each["scores"], each["labels"], strict=True) for each in answers]
    assert [[(*box, score, label) for box, score, label in own] for own in rows] == images


@given(arrays(np.float32, st.tuples(st.integers(1, 4), st.integers(1, 5))))
def test_scores_arrive_bit_for_bit(scores):
    np.testing.assert_array_equal(read(len(scores), y=("FP32", scores.tolist())), scores)


VALUES = st.one_of(st.integers(-1, 3), st.floats(), st.text(max_size=2), st.none(), st.integers())
NAMES = st.sampled_from(["y", "boxes", "scores", "labels", "num_dets", "class"])
KINDS = st.sampled_from(["FP32", "INT64", "UINT8", "BYTES", "BOOL", "?"])


@st.composite
def outputs(draw):
    shape = [2, *draw(st.lists(st.integers(-1, 4), max_size=2))][draw(st.integers(0, 5)) == 5 :]
    count = max(0, int(np.prod(shape)) + (draw(st.integers(0, 9)) == 9))
    data = [draw(VALUES)] * count
    return {"name": draw(NAMES), "datatype": draw(KINDS), "shape": shape, "data": data}


@settings(max_examples=150)
@given(st.lists(outputs(), max_size=4), st.none() | st.integers(0, 200))
def test_any_reply_gives_an_answer_for_each_image_or_is_refused(listed, cut):
    with suppress(ValueError):
        content = json.dumps({"outputs": listed}).encode()[:cut]
        assert len(answers_in(outputs_in(content, "", 2))) == 2
