import json

import numpy as np
import pytest

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes

CATEGORIES = {18: "dog", 5: "airplane"}
BOX = (2, 4, 10.5, 12)


@pytest.mark.parametrize(
    ("file", "pictures", "written"),
    [
        ("annotations/instances_{}2017.json", "{}2017", ""),
        ("annotations/instances_{}2017.json", "images/{}2017", ""),
        ("{}/_annotations.coco.json", "{}", ""),
        ("{}/labels.json", "{}/data", ""),
        ("{}.json", "images", "images\\"),
        ("{}.json", "images", "C:\\Users\\me\\upload\\"),
    ],
)
def test_layouts_number_the_classes_alike_in_every_split(files, file, pictures, written):
    for split, key in (("train", 18), ("val", 5)):
        files.picture(f"{pictures.format(split)}/{key}.jpg")
        images = {f"{written}{key}.jpg": [(key, *BOX)]}
        files.coco(file.format(split), {key: CATEGORIES[key]}, images)
    assert files.read(split="train") == {"18.jpg": [("dog", *BOX)]}
    assert files.read() == files.read(file.format("val")) == {"5.jpg": [("airplane", *BOX)]}
    for split in ("train", "test"):
        assert files.open(split=split).own_classes().names == ("airplane", "dog")
        assert files.open(split=split).notes == []


def test_splits_whose_ids_disagree_are_joined_by_name(files):
    for split, categories in (("train", {1: "cat", 2: "dog"}), ("test", {1: "dog"})):
        files.picture(f"{split}/a.jpg")
        files.coco(f"{split}/boxes.json", categories, {"a.jpg": [(1, *BOX)]})
    assert files.open().own_classes() == files.open(split="train").own_classes()
    assert files.read() == {"a.jpg": [("dog", *BOX)]}


def test_instances_go_before_keypoints_and_two_of_a_kind_are_refused(files):
    files.picture("val2017/a.jpg")
    files.coco("annotations/a_keypoints_val2017.json", {1: "person"}, {"a.jpg": [(1, *BOX)]})
    files.coco("annotations/instances_val2017.json", CATEGORIES, {"a.jpg": [(5, *BOX)]})
    assert files.read() == {"a.jpg": [("airplane", *BOX)]}
    files.coco("annotations/instances_val2014.json", CATEGORIES, {"a.jpg": [(5, *BOX)]})
    with pytest.raises(InputError, match="Give one as the data"):
        files.open()


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (Classes.numbered(2), [1, 0]),
        (Classes.numbered(91), [18, 5]),
        (Classes(("N/A", "dog", "N/A", "aeroplane")), [1, 3]),
    ],
)
def test_sparse_ids_meet_the_model(files, load, classes, expected):
    files.picture("a.jpg")
    file = files.coco("boxes.json", CATEGORIES, {"a.jpg": [(18, *BOX), (5, *BOX)]})
    assert load(file, classes).y[0, :, 4].tolist() == expected


def test_boxes_agree_with_pycocotools(files):
    coco = pytest.importorskip("pycocotools.coco")
    random = np.random.default_rng(0)
    annotations = [
        {
            "id": number,
            "image_id": 7 * int(random.integers(5)),
            "category_id": int(random.choice([5, 18])),
            "bbox": random.uniform(1, 9, 4).tolist(),
            "iscrowd": int(random.integers(2)),
        }
        for number in range(40)
    ]
    images = {f"{number}.png": [] for number in range(6)}
    for name in images:
        files.picture(name)
    file = files.coco("boxes.json", CATEGORIES, images, annotations=annotations)
    source, peer = files.open(), coco.COCO(file)
    for position, key in enumerate(peer.getImgIds()):
        assert source.image_name(position) == peer.imgs[key]["file_name"]
        theirs = peer.loadAnns(peer.getAnnIds(imgIds=[key]))
        boxes = source.boxes(position)
        boxes[:, 2:4] -= boxes[:, :2]
        assert np.allclose(boxes[:, :4], np.reshape([a["bbox"] for a in theirs], (-1, 4)))
        names = [source.own_classes().names[int(code)] for code in boxes[:, 4]]
        assert names == [peer.cats[a["category_id"]]["name"] for a in theirs]
        assert boxes[:, 5].tolist() == [a["iscrowd"] for a in theirs]


def test_text_for_numbers_outlines_and_lost_images(files):
    files.picture("a.jpg")
    annotations = [
        {"image_id": "0", "category_id": 5.0, "bbox": ["2", "4", "8.5", "8"]},
        {"image_id": 0, "category_id": 5, "bbox": [], "segmentation": [[2, 12, 10.5, 4, 3, 5]]},
        {"image_id": 9, "category_id": 5, "bbox": [1, 1, 1, 1]},
    ]
    files.coco("boxes.json", CATEGORIES, {"a.jpg": []}, annotations=annotations)
    assert files.read() == {"a.jpg": [("airplane", *BOX)] * 2}
    assert [code for code, _ in files.open().notes] == ["boxes-without-image"]


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("annotations", {"category_id": 6}, "Annotation 1 .* category_id"),
        ("annotations", {"bbox": [1, 2, float("nan"), 4]}, "four numbers"),
        ("annotations", {"bbox": [0.1, 0.2, 0.3, 0.4]}, "in pixels"),
        ("annotations", {"bbox": [100, 2, 3, 4]}, "No box .* wholly outside"),
        ("images", {"id": 7}, "no id, or another's"),
        ("images", {"file_name": None}, "no file_name"),
        ("categories", {"id": 5}, "Category 2"),
    ],
)
def test_faults_are_named(files, key, change, message):
    files.picture("a.jpg")
    file = files.coco("boxes.json", CATEGORIES, {"a.jpg": [(5, *BOX)], "b.jpg": []})
    content = json.loads(file.read_text())
    content[key][0] |= change
    file.write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        files.open("boxes.json")
