import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as coco

from sparring import InputError
from sparring.data import open_source
from sparring.data.masks.outlines import _covered
from tests.data.masks.drawing import SIZE, TRUTH, opened, read, save

SQUARES = [[3, 2, 9, 2, 9, 7, 3, 7], [10, 6, 16, 6, 16, 12, 10, 12]]  # of TRUTH[1]
pytestmark = pytest.mark.filterwarnings("ignore:__array__")  # in pycocotools
QUICK = settings(max_examples=100, derandomize=True, deadline=None)


def encoded(mask):
    runs = coco.encode(np.asfortranarray(mask, np.uint8))
    return runs | {"counts": runs["counts"].decode()}


@QUICK
@given(st.lists(st.tuples(*[st.integers(0, 1800)] * 2), min_size=3, max_size=9))
def test_polygons_and_runs_are_those_of_pycocotools(points):
    polygon = (np.ravel(points) / 100).tolist()
    expected = coco.decode(coco.frPyObjects([polygon], *SIZE))[..., 0]
    assert (_covered([polygon], SIZE) == expected).all()
    assert (_covered(encoded(expected), SIZE) == expected).all()


@QUICK
@given(st.text(max_size=20) | st.lists(st.integers(-5, 200)), st.lists(st.floats() | st.none()))
def test_any_outline_is_drawn_or_refused(counts, polygon):
    for outline in ({"size": list(SIZE), "counts": counts}, [polygon], polygon):
        with suppress(InputError):
            assert _covered(outline, SIZE).shape == SIZE


def write_coco(root, outlines, boxes=True):
    save(root / "images/a.png", TRUTH[0])
    box = {"bbox": [1, 1, 2, 2]} if boxes else {}
    content = {
        "images": [{"id": 1, "file_name": "a.png", "height": 12, "width": 16}],
        "categories": [{"id": 2, "name": "cat"}, {"id": 5, "name": "dog"}],
        "annotations": [
            {"image_id": 1, "category_id": key, "segmentation": outline, **box}
            for key, outline in zip((2, 5), outlines, strict=True)
        ],
    }
    (root / "all.json").write_text(json.dumps(content))
    return root


def test_coco_has_a_background_before_its_categories(tmp_path):
    write_coco(tmp_path, [[SQUARES[0]], encoded(TRUTH[1] == 2)])
    assert open_source(tmp_path).label_kind == "boxes"
    assert opened(tmp_path).classes.names == ("background", "cat", "dog")
    assert (read(tmp_path) == TRUTH[1]).all()
    assert (read(tmp_path, 6) == np.array([0, 2, 5])[TRUTH[1]]).all()
    assert (
        read(tmp_path, ("__background__", "dog", "x", "cat")) == np.array([0, 3, 1])[TRUTH[1]]
    ).all()


def test_the_smaller_object_is_on_top_and_needs_no_box(tmp_path):
    write_coco(tmp_path, [[SQUARES[0]], {"size": list(SIZE), "counts": [0, 192]}], boxes=False)
    assert (read(open_source(tmp_path)) == np.where(TRUTH[1] == 1, 1, 2)).all()


def test_an_object_with_only_a_box_is_named(tmp_path):
    with pytest.raises(InputError, match=r"a.png.* only a box"):
        read(write_coco(tmp_path, [[SQUARES[0]], []]))


def test_yolo_polygons(tmp_path):
    for name in "ab":
        save(tmp_path / f"images/val/{name}.png", TRUTH[0])
    lines = [
        " ".join(map(str, [n, *np.divide(own, [16, 12] * 4)])) for n, own in enumerate(SQUARES)
    ]
    (tmp_path / "labels/val").mkdir(parents=True)
    (tmp_path / "labels/val/a.txt").write_text("\n".join(lines))
    (tmp_path / "data.yaml").write_text("val: images/val\nnames: [cat, dog]")
    assert (read(tmp_path / "data.yaml") == [TRUTH[1], 0 * TRUTH[1]]).all()


@pytest.mark.slow
def test_real_outlines_are_those_of_pycocotools(public_data):
    content = json.loads((public_data / "coco50/instances.json").read_text())
    sizes = {each["id"]: (each["height"], each["width"]) for each in content["images"]}
    for entry in content["annotations"]:
        outline, size = entry["segmentation"], sizes[entry["image_id"]]
        runs = coco.frPyObjects(outline, *size)
        expected = coco.decode(coco.merge(runs) if isinstance(runs, list) else runs)
        assert (_covered(outline, size) == expected).all()
