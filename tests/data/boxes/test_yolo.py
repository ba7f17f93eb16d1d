import pytest

from sparring.core.errors import InputError
from sparring.core.preprocessing import Classes

ROW, BOX = "0.25 0.5 0.2 0.4", (6, 6, 14, 14)


def write_splits(files, pictures="images/{}", labels="labels/{}"):
    for split, name, code in (("train", "a", 1), ("val", "b", 0)):
        files.picture(f"{pictures.format(split)}/{name}.jpg")
        files.text(f"{labels.format(split)}/{name}.txt", f"{code} {ROW}\n")


@pytest.mark.parametrize("given", ["", "data.yaml"])
@pytest.mark.parametrize(
    ("nesting", "config"),
    [
        ("{1}/{0}", "path: ../datasets/x\ntrain: images/train\nval: images/val\ntest:\n"),
        ("{0}/{1}", "train: ../train/images\nval: ../val/images\n"),
        ("{0}/{1}", "train: C:\\me\\train\\images\nval: [/content/x/val/images]\n"),
        ("{0}/{1}", "train: train\nval: val.txt\n"),
        ("{0}/{1}", ""),
    ],
)
@pytest.mark.parametrize("names", ["names: [no, '1.0']", "names:\n  1: 1.0\n  0: no"])
def test_layouts(files, given, nesting, config, names):
    write_splits(files, nesting.format("{}", "images"), nesting.format("{}", "labels"))
    files.text("val.txt", "./val/images/b.jpg\n")
    files.text("data.yaml", config + names)
    assert files.read(given, "train") == {"a.jpg": [("1.0", *BOX)]}
    assert files.read(given) == {"b.jpg": [("no", *BOX)]}
    assert files.open(given).notes == []


def test_the_config_says_which_folder_is_which_split_and_what_is_missing(files):
    write_splits(files)
    files.text("data.yaml", "train: images/val\nval: images/train\ntest: gone\nnames: [a, b]")
    assert list(files.read()) == ["a.jpg"]
    assert "'gone'" in dict(files.open().notes)["images-left-out"]


def test_one_split_finds_the_names_above_it(files):
    write_splits(files, "{}/images", "{}/labels")
    files.text("data.yaml", "train: train/images\nval: val/images\nnames: [cat, dog]")
    assert files.read("train") == {"a.jpg": [("dog", *BOX)]}


def test_without_names_all_splits_count_the_classes(files):
    write_splits(files)
    assert files.open().own_classes() == Classes.numbered(2)


def test_a_test_split_without_labels_gives_way(files):
    write_splits(files)
    files.picture("images/test/c.jpg")
    assert list(files.read()) == ["b.jpg"]


def test_files_beside_their_pictures_with_one_class(files):
    for name in ("a", "empty", "missing"):
        files.picture(f"{name}.jpg")
    files.text("a.txt", f"0 {ROW}")
    files.text("empty.txt", "")
    files.text("classes.txt", "sea lion\n")
    assert files.read() == {"a.jpg": [("sea lion", *BOX)], "empty.jpg": [], "missing.jpg": []}
    ((code, message),) = files.open().notes
    assert code == "images-without-boxes"
    assert "2, in 'empty.txt', 'missing.jpg'" in message


@pytest.mark.parametrize(
    "line",
    [
        "0 0.15 0.3 0.35 0.5 0.2 0.7",
        f"0 {ROW} 0.93",
        f"\ufeff# boxes\r\n\r\n 0.0\t{ROW} \r\n",
        "0 0,25 0,5 0,2 0,4",
        "0,0.25,0.5,0.2,0.4",
        "0, .25, 5e-1, 0.2, 0.4,",
    ],
)
def test_rows_as_tools_write_them(files, line):
    files.picture("a.jpg")
    files.text("a.txt", line)
    assert files.read() == {"a.jpg": [("0", *BOX)]}


def test_keypoints_are_not_a_polygon(files):
    write_splits(files)
    files.text("labels/val/b.txt", f"0 {ROW} 0.9 0.9")
    files.text("data.yaml", "kpt_shape: [1, 2]\nnames: [a, b]")
    assert files.read() == {"b.jpg": [("a", *BOX)]}


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}], b: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 60)
)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("labels/val/b.txt", f"\n2 {ROW}", "Line 2 .* class 2"),
        ("labels/val/b.txt", "0 10 10 8 8", "in pixels"),
        ("labels/val/b.txt", "0 0.1 0.2 0.3", "not a box"),
        ("labels/val/b.txt", f"0 {ROW} 0.1 0.1 2", "kpt_shape"),
        ("labels/val/b.txt", f"0 {ROW}\n" * 2001, "more than 2,000 boxes"),
        ("data.yaml", "names: [a,\nval: b: c", "not valid YAML at line 2"),
        ("data.yaml", "names: {0: a, 2: c}", "none with the index 1"),
        ("data.yaml", BOMB + "names: [*a59]", "no class names"),
        ("data.yaml", BOMB + "names: [a]\nval: *a59", "not a path"),
        ("data.yaml", "names: [a]" + " " * 2**18, "larger than 0.25 MiB"),
    ],
    ids=range(10),
)
def test_faults_are_named(files, file, text, message):
    write_splits(files)
    files.text("data.yaml", "names: [a, b]")
    files.text(file, text)
    with pytest.raises(InputError, match=message):
        files.open()


def test_a_config_copied_from_a_web_page(files):
    write_splits(files)
    files.text("data.yaml", "```yaml\nnames:\xa0\n\t0: se\u0301a\xa0lion\n\t1: b\n```\n")
    assert files.open().own_classes().names == ("s\xe9a lion", "b")
