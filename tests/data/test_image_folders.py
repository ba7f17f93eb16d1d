import pytest
from PIL import Image

from sparring.core.errors import InputError
from sparring.data import open_source


def codes(source):
    return [code for code, _ in source.notes]


def test_some_of_the_models_classes_map_by_name(load, pictures):
    folder = pictures("dog/b10.png", "dog/b2.JPG", "sea_lion/day 1/a.png")
    (folder / "empty and unknown").mkdir()
    batch = load(folder, ["sea lion", "cat", "dog"])
    assert batch.names == ("dog/b2.JPG", "dog/b10.png", "sea_lion/day 1/a.png")
    assert batch.y.tolist() == [2, 2, 0]


def test_clutter_changes_nothing(prepare, pictures):
    folder = pictures("cat/a.png", "dog/b.png")
    before = prepare(folder)
    for name in (
        *("cat/._a.png", "cat/Thumbs.db", "cat/notes.txt", "__MACOSX/cat/a.png", "test.csv"),
        *(".ipynb_checkpoints/a.png", "docs/README.md", ".DS_Store", "metadata.parquet"),
    ):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("clutter")
    (folder / "dog" / "up").symlink_to(folder)
    after = prepare(folder)
    assert (after.classes.names, after.notes) == (("cat", "dog"), [])
    assert after.fingerprint() == before.fingerprint()


def test_folder_10_is_not_the_third_class(load, pictures):
    folder = pictures(*(f"{index}/a.png" for index in range(12)))
    batch = load(folder, 12)
    assert batch.y.tolist() == (batch.x[:, 0, 0, 0] * 255).round().tolist() == list(range(12))


def test_own_classes_are_in_natural_order(pictures):
    folder = pictures("c10/a.png", "c2/a.png", "D/a.png")
    assert open_source(folder).own_classes().names == ("c2", "c10", "D")


def test_a_flat_folder_and_a_single_file_have_no_labels(pictures):
    folder = pictures("a.png", "b.png")
    for data, count in ((folder, 2), (folder / "a.png", 1)):
        source = open_source(data)
        assert (len(source), source.labelled, source.own_classes()) == (count, False, None)
    (folder / "labels.csv").touch()
    assert codes(open_source(folder)) == ["labels-not-used"]


def test_images_outside_the_class_folders_are_noted(pictures):
    source = open_source(pictures("cat/a.png", "dog/a.png", "overview.png"))
    assert (len(source), codes(source)) == (2, ["images-left-out"])


def test_splits_share_their_classes(load, pictures):
    root = pictures("train/ant/a.png", "train/bee/b.png", "Val/bee/c.png", "test/unlabelled.png")
    assert load(root, split="train").names == ("ant/a.png", "bee/b.png")
    batch = load(root, 2)
    assert (batch.names, batch.y.tolist()) == (("bee/c.png",), [1])


def test_a_lone_training_split_is_used_with_a_note(pictures):
    assert codes(open_source(pictures("train/a/a.png", "train/b/a.png"))) == ["other-split"]


def test_train_beside_car_is_a_class(pictures):
    source = open_source(pictures("train/a.png", "car/a.png"))
    assert source.own_classes().names == ("car", "train")


def test_a_split_takes_its_labels_from_the_manifest_beside_it(load, pictures):
    root = pictures("train/a.png", "test/b.png")
    (root / "test.csv").write_text("image,label\ntest/b.png,1\n")
    assert load(root).y.tolist() == [1]


def test_a_folder_without_images_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no images"):
        open_source(tmp_path)


def test_an_odd_first_image_does_not_set_the_size(prepare, pictures):
    folder = pictures("cat/a.png", "cat/b.png", "dog/c.png")
    Image.new("L", (9, 7)).save(folder / "cat/a.png")
    assert open_source(folder).shape == (1, 4, 4)
    assert "--size" in dict(prepare(folder).notes)["resized"]
