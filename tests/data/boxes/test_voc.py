import pytest

from sparring.core.errors import InputError

CAT, DOG = ("cat", 2, 4, 10, 12), ("dog", 0, 0, 40, 20)


def write_devkit(files, folder="", **lists):
    for name, box in (("a", CAT), ("b", CAT), ("c", DOG)):
        files.picture(f"{folder}JPEGImages/{name}.jpg")
        files.xml(f"{folder}Annotations/{name}.xml", box)
    for split, ids in lists.items():
        files.text(f"{folder}ImageSets/Main/{split}.txt", "\r\n".join(ids) + "\r\n\r\n")


@pytest.mark.parametrize("folder", ["", "VOC2007/", "VOCdevkit/VOC2007/", "x/VOCdevkit/VOC2012/"])
def test_training_takes_trainval_and_every_split_has_every_class(files, folder):
    write_devkit(files, folder, train="a", val="b", trainval="ab", test="c")
    assert files.read(split="train") == {"a.jpg": [CAT], "b.jpg": [CAT]}
    assert files.read() == {"c.jpg": [DOG]}
    assert files.open().boxes(0).tolist() == [[0, 0, 40, 20, 1, 0]]
    assert files.open(split="train").own_classes().names == ("cat", "dog")
    assert files.open().notes == []


@pytest.mark.parametrize("test", ["", "d"])
def test_val_is_not_trained_on_where_it_is_tested_on(files, test):
    write_devkit(files, train="a", val="b", trainval="ab", test=test)
    files.picture("JPEGImages/d.jpg")
    assert (list(files.read(split="train")), list(files.read())) == (["a.jpg"], ["b.jpg"])


@pytest.mark.parametrize(
    ("pictures", "boxes"),
    [
        ("{}", "{}"),
        ("{}/images", "{}/annotations"),
        ("images/{}", "annotations/{}"),
        ("images/{}", "images/{}"),
        ("images/{}", "Annotations"),
    ],
)
def test_split_folders(files, pictures, boxes):
    for split, name, box in (("train", "a", CAT), ("valid", "b", DOG)):
        files.picture(f"{pictures.format(split)}/{name}.PNG")
        files.xml(f"{boxes.format(split)}/{name.upper()}.XML", box)
    assert (files.read(split="train"), files.read()) == ({"a.PNG": [CAT]}, {"b.PNG": [DOG]})
    assert files.open().own_classes().names == ("cat", "dog")
    assert files.open().notes == []


def test_files_beside_their_pictures(files):
    files.picture("a.v1.jpg")
    files.picture("empty.jpg")
    files.xml("a.v1.xml", CAT)
    files.xml("gone.xml", CAT)
    assert files.read() == {"a.v1.jpg": [CAT], "empty.jpg": []}
    notes = dict(files.open().notes)
    assert "1, in 'empty.jpg'" in notes["images-without-boxes"]
    assert "1, in 'gone.xml'" in notes["boxes-without-image"]


def test_difficult_objects_are_ignored_and_parts_are_no_objects(files):
    files.picture("a.jpg")
    part = "<part><name>paw</name><bndbox><xmin>1</xmin></bndbox></part>"
    files.xml("a.xml", CAT, extra=f"{part}<difficult>1</difficult>")
    assert files.open().boxes(0).tolist() == [[2, 4, 10, 12, 0, 2]]


def test_a_click_has_no_area_and_a_corner_at_0_is_inside(files):
    files.picture("a.jpg")
    files.xml("a.xml", ("cat", 4, 4, 5, 5), ("cat", -1, -1, 5.5, 5))
    assert files.read() == {"a.jpg": [("cat", 0, 0, 5.5, 5)]}
    assert [code for code, _ in files.open().notes] == ["boxes-without-area"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(files, encoding):
    files.picture("a.jpg")
    file = files.xml("a.xml", ("bébé", *CAT[1:]))
    file.write_text(f'\n<?xml version="1.0" encoding="utf-8"?>\r\n{file.read_text()}', encoding)
    assert files.read() == {"a.jpg": [("bébé", *CAT[1:])]}


def test_a_listed_picture_that_is_missing_is_named(files, prepare):
    write_devkit(files, test="az")
    with pytest.raises(InputError, match=r"JPEGImages/z\.jpg.*does not exist"):
        prepare(files.root)
    assert prepare(files.root, skip_damaged=True).indices == [0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</annotation>", "", "not valid XML"),
        ("<annotation>", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>', "entities"),
        ("<xmax>10</xmax>", "", "Object 1 .* no <xmax>"),
        (">10<", ">NaN<", "<xmax> 'NaN'"),
        ("cat", " ", "no <name>"),
        ("</size>", "</size>" + "<object/>" * 2001, "more than 2,000 boxes"),
        ("</size>", "</size>" + " " * 2**24, "larger than 16 MiB"),
    ],
    ids=range(7),
)
def test_faults_name_the_file(files, old, new, message):
    write_devkit(files)
    file = files.root / "Annotations/b.xml"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(InputError, match=message) as caught:
        files.open()
    assert "b.xml" in str(caught.value)


def test_two_years_are_not_chosen_between(files):
    write_devkit(files, "VOC2007/")
    write_devkit(files, "VOC2012/")
    with pytest.raises(InputError, match="VOC2007 and VOC2012"):
        files.open()


def test_an_empty_list_does_not_mean_every_image(files):
    write_devkit(files, test="")
    with pytest.raises(InputError, match=r"test\.txt lists no images"):
        files.open()
