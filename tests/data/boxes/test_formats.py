import pytest

BOX = (2, 4, 10, 12)


@pytest.mark.parametrize("folder", ["", "cat/", "train/"])
def test_class_folders_with_stray_files_stay_class_folders(files, folder):
    files.picture("cat/a.jpg")
    files.picture("train/a.jpg")
    files.text(f"{folder}a.txt", "0 0.5 0.5 0.2 0.2")
    files.text(f"{folder}classes.txt", "cat\ntrain")
    files.text(f"{folder}data.yaml", "names: [cat, train")
    files.xml(f"{folder}a.xml", ("cat", *BOX))
    files.coco(f"{folder}boxes.json", {1: "cat"}, {"cat/a.jpg": [(1, *BOX)]})
    source = files.open()
    assert not source.has_boxes
    assert source.own_classes().names == ("cat", "train")


def test_split_class_folders_with_stray_files_stay_class_folders(files):
    for name in ("train/cat", "train/dog", "val/cat", "val/dog"):
        files.picture(f"{name}/a.jpg")
    files.text("data.yaml", "train: train\nval: val\nnames: [cat, dog]")
    files.coco("boxes.json", {1: "cat"}, {"val/cat/a.jpg": [(1, *BOX)]})
    assert files.open().labelled
    assert not files.open().has_boxes


def test_captions_and_sidecars_are_not_boxes(files):
    files.picture("a.jpg")
    files.text("a.txt", "2 cats on a sofa")
    files.text("a.xml", "<x:xmpmeta/>")
    files.text("a.json", '{"images": 1}')
    assert not files.open().labelled
