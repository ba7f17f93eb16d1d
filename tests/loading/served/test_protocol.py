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
