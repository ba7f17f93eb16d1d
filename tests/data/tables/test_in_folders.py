"""Tables as data sets come with them: found, read, or refused with the flag that mends it."""

import csv
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sparring.core.errors import InputError
from sparring.data import LabelOptions, open_source

IDS = ("a1", "b2", "c3")
KNOWN = [("a1", "dog"), ("b2", "cat"), ("c3", "dog")]
ROWS = "a1,dog\nb2,cat\nc3,dog\n"


def read(data, split="test", **options):
    """Each image's stem and its class."""
    source = open_source(data, split=split, options=LabelOptions.checked(**options))
    labels = source.labels(source.positions)
    found = []
    for position in source.positions:
        source.size(position)
        code = labels and source.label_code(position)
        label = labels.names[code] if labels and labels.names else code
        found.append((source.locate(position).stem, label))
    return found


def write(root, **tables):
    for name, text in tables.items():
        path = root / f"{name.replace('__', '/')}.csv"
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return path


@pytest.fixture
def root(pictures):
    return pictures(*(f"images/{name}.png" for name in IDS))


@pytest.mark.parametrize(
    "text",
    [
        "ImageId,TrueLabel\n" + ROWS,
        "id_code,category_name\n" + ROWS,
        "Diagnosis of pets\n\nphoto,class\n" + ROWS,
        ROWS,
        ROWS.upper().replace("DOG", "dog").replace("CAT", "cat"),
        ROWS.replace(",", ".png "),
        "dog;a1\ncat;b2\ndog;c3\n",
        "0,a1,dog,0.9\n1,b2,cat,0.25\n2,c3,dog,1\n",
        "a1.png\tdog\t0\t0\t3\t3\nb2.png\tcat\t1\t0\t2\t3\nc3.png\tdog\t0\t0\t3\t3\n",
        "id,URL,TargetClass,TrueLabel\n" + ROWS.replace(",", ",http://host/a.jpg,eel,"),
        "image_id,mask,label\n" + ROWS.replace(",", ",mask.png,"),
        "ImageId,PredictionString\na1,dog 1 1 3 3 dog 0 0 2 2\nb2,cat 0 0 1 1\nc3,dog\n",
        "filename, cat, dog\na1.png, 0, 1\nb2.png, 1, 0\nc3.png, 0, 1\n",
        ",image,dog,cat,client\n0,a1,1.0,0.0,7\n1,b2,0.0,1.0,7\n2,c3,1.0,0.0,8\n",
        "image,dog,cat\na1,True,False\nb2,,TRUE\nc3,True,\n",
    ],
)
def test_a_table_and_its_folder_read_alike(root, text):
    assert read(write(root, table=text)) == read(root) == KNOWN


@settings(
    max_examples=40,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    order=st.permutations(range(4)),
    numbers=st.permutations(range(6)),
    delimiter=st.sampled_from(",;\t|"),
    suffix=st.sampled_from(["", ".0", ".png"]),
    image=st.sampled_from(["id", "photo", "file"]),
)
def test_numbers_that_also_name_files_are_not_the_images(
    pictures, order, numbers, delimiter, suffix, image
):
    root = pictures(*(f"{number}.png" for number in range(6)))
    rows = [
        [image, "label", "fold", "width"],
        *([f"{n}{suffix}", n % 3, n % 2, 4] for n in numbers),
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([row[i] for i in order] for row in rows)
    assert read(write(root, table=text.getvalue())) == [(str(n), str(n % 3)) for n in numbers]


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("image,breed\n" + ROWS, "'breed'.*--label-column.*--no-labels", {"label_column": "Breed"}),
        (ROWS.replace(",", ",7,"), "'2: 7', '3: dog'.*--label-column", {"label_column": 3}),
        ("image,x,y\n" + ROWS.replace(",", ",1,"), "'x', 'y'", {"label_column": "y"}),
        ("image,predicted_label\n" + ROWS, "predicted_label", {"label_column": "2"}),
        (
            "image,age,cat,dog\na1,3,0,1\nb2,9,1,0\nc3,1,0,1\n",
            "'age', 'cat', 'dog'",
            {"label_column": "cat,dog"},
        ),
        (
            "left,right,label\nb2,a1,dog\nc3,b2,cat\na1,c3,dog\n",
            "'left', 'right'.*--image-column",
            {"image_column": "right"},
        ),
    ],
)
def test_what_is_not_plain_stops_until_a_flag_says(root, text, message, options):
    for data in (write(root, table=text), root):
        with pytest.raises(InputError, match=message):
            read(data)
        assert read(data, **options) == KNOWN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,cat,dog\na1,0,1\nb2,1,1\nc3,0,1\n", "line 3 marks 2"),
        ("image,cat,dog\na1,0,1\nb2,0,0\nc3,0,1\n", "Line 3 .* no label"),
        ("image,label\na1,dog\nb2,\nc3,dog\n", "Line 3 .* no label"),
        ("image,label\na1,2\nb2,NaN\nc3,0\n", "Line 3 .* no label"),
        ("image,label\na1,dog\nb2,#REF!\nc3,dog\n", "Line 3 .* no label"),
        ("image,diagnosis\n" + ROWS, "--no-labels"),
    ],
)
def test_no_labels_refuses_nothing_for_its_labels(root, text, message):
    for data in (write(root, table=text), root):
        with pytest.raises(InputError, match=message):
            read(data)
        assert read(data, no_labels=True) == [(name, None) for name in IDS]


def test_the_row_of_a_missing_file_is_no_header(root):
    source = open_source(write(root, table="z9,cat\n" + ROWS))
    assert (len(source), source.image_name(0)) == (4, "z9")


def test_columns_of_classes_keep_their_order(load, root):
    assert load(write(root, table="image,dog,cat\na1,1,0\nb2,0,1\n"), 2).y.tolist() == [0, 1]
    assert load(write(root, table="a1,0,0,1\nb2,0,1,0\n"), 3).y.tolist() == [2, 1]


def test_an_id_of_two_files_is_refused(pictures):
    root = pictures("a1.png", "a1.jpg")
    with pytest.raises(InputError, match=r"'a1' .* could be .*a1\.jpg or .*a1\.png"):
        read(write(root, table="id,label\na1,dog\n"))


def test_ids_that_start_again_in_each_split(load, pictures):
    root = pictures("train/1.png", "train/2.png", "test/1.png", "test/2.png")
    write(root, trainLabels="id,label\n1,cat\n2,dog\n", sampleSubmission="id,label\n1,cat\n2,cat\n")
    assert (load(root, split="train").x[:, 0, 0, 0] * 255).tolist() == [0, 1]
    assert read(root, "train") == [("1", "cat"), ("2", "dog")]
    assert read(root) == [("1", None), ("2", None)]


@pytest.mark.parametrize(
    ("folders", "tables"),
    [
        (("train", "valid"), ("train___classes", "valid___classes")),
        (("train/images", "val/images"), ("train__notes", "val__val_annotations")),
        (("train", "valid"), ("train_labels", "val_labels")),
        (("train_images", "test_images"), ("train", "test")),
        (("images", "images"), ("train", "test")),
        (("images", "images"), ("annotations__train", "annotations__test")),
        (("images/train", "images/test"), ("train", "test")),
        (("train", "test"), ("labels",)),
        (("images/train", "images/val"), ("labels",)),
    ],
)
def test_each_split_finds_its_table(pictures, folders, tables):
    root = pictures(f"{folders[0]}/a1.png", f"{folders[1]}/b2.png", f"{folders[1]}/c3.png")
    texts = ["a1,dog\n", "b2,cat\nc3,dog\n"] if len(tables) == 2 else [ROWS]
    write(root, **{name: "id,label\n" + text for name, text in zip(tables, texts, strict=True)})
    assert (read(root, "train"), read(root)) == (KNOWN[:1], KNOWN[1:])


def test_tiny_imagenet(load, pictures):
    trained = [f"train/n0{code}/images/n0{code}_0.JPEG" for code in range(3)]
    root = pictures(
        *trained, "val/images/val_0.JPEG", "val/images/val_1.JPEG", "test/images/t.JPEG"
    )
    (root / "train/n00/n00_boxes.txt").write_text("n00_0.JPEG\t0\t0\t3\t3\n")
    (root / "words.txt").write_text("n00\tgoldfish, Carassius\nn01\tnewt\n")
    (root / "val/val_annotations.txt").write_text(
        "val_0.JPEG\tn02\t0\t0\t3\t3\nval_1.JPEG\tn00\t0\t1\t2\t3\n"
    )
    assert load(root, 3).y.tolist() == [2, 0]
    assert load(root, 3, split="train").y.tolist() == [0, 1, 2]
    assert read(root / "test") == [("t", None)]


def test_a_fault_in_the_only_labelled_split_stops_the_run(pictures):
    root = pictures("train/cat/a.png", "test/b2.png", "val/c3.png")
    write(root, val__table="image,breed\nc3,dog\n")
    with pytest.raises(InputError, match="'breed'"):
        read(root)
    assert read(root, label_column="breed") == KNOWN[2:]
    assert read(root, no_labels=True) == [("b2", None)]


def test_several_tables_must_agree(root):
    write(root, one=ROWS, two="image,label\nc3.png,dog\na1.png,dog\nb2.png,cat\n")
    write(root, credits="id,author\n" + ROWS, names="a1\nb2\n")
    assert read(root) == KNOWN
    write(root, two=ROWS.replace("cat", "eel"))
    with pytest.raises(InputError, match=r"one\.csv and .*two\.csv .* differ"):
        read(root)
    assert read(root, labels=root / "one.csv") == KNOWN


def test_a_table_elsewhere_labels_only_the_folder_given(pictures):
    root = pictures("set/x/a1.png", "set/x/b2.png", "set/x/d4.png", "set/y/c3.png")
    table = write(root, far__table=ROWS.replace("c3,dog\n", ""))
    assert read(root / "set/x", labels=table) == KNOWN[:2]
    notes = open_source(root / "set/x", options=LabelOptions.checked(labels=table)).notes
    assert "1, as 'd4.png'" in dict(notes)["images-left-out"]
    assert read(root / "set/y", labels=write(root, set__all=ROWS)) == KNOWN[2:]
    with pytest.raises(InputError, match="names no image of"):
        read(root / "set/y", labels=table)


def test_images_in_parts_or_behind_a_link(pictures):
    root = pictures("store/images_part_1/a1.jpg", "store/images_part_2/b2.jpg", "set/deep/c3.png")
    write(root, store__metadata="image_id,label\na1,dog\nb2,cat\n", set__table="c3,dog\n")
    (root / "link").symlink_to(root / "store")
    assert read(root / "store") == read(root / "link") == KNOWN[:2]
    assert read(root / "set") == KNOWN[2:]


def test_class_folders_keep_their_labels(pictures):
    root = pictures("dog/a1.png", "cat/b2.png")
    write(root, table="image,label\ndog/a1.png,eel\ncat/b2.png,eel\n")
    assert sorted(read(root)) == KNOWN[:2]


def test_folders_that_a_table_shows_to_be_no_classes(pictures):
    root = pictures("north/a1.png", "north/b2.png", "south/c3.png")
    table = write(root, table="image,label\n" + ROWS)
    with pytest.raises(InputError, match=r"different classes\. Give the table"):
        read(root)
    assert read(table) == read(root, label_column="label") == KNOWN


def test_class_lists_and_prose_are_not_labels(pictures):
    root = pictures(*(f"{number}.png" for number in range(5)))
    write(root, classes="id,label\n0,cat\n1,dog\n")
    (root / "README.txt").write_text("Pets\n1.png\nwas taken, by us, in May.\nSo were\nthe rest.\n")
    assert not open_source(root).labelled


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "image,label\nother.png,cat\n"),
        ("metadata.jsonl", '{"file_name": "a1.png", "label": 1}'),
        ("labels.xlsx", ""),
    ],
)
def test_labels_that_cannot_be_used_are_not_passed_over(root, name, text):
    (root / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*--no-labels"):
        read(root)
    assert len(read(root, no_labels=True)) == 3


@pytest.mark.parametrize("way", ["table", "folder", "--labels"])
def test_a_column_of_splits_keeps_training_images_out_of_the_test(pictures, way):
    root = pictures(*(f"images/{name}.png" for name in (*IDS, "d4", "e5")))
    rows = "a1,dog,Train\nb2,cat,train\nc3,dog,val\nd4,,test\ne5,cat,spare\n"
    (table := root / "all.csv").write_text("id,label,split\n" + rows)
    data = table if way == "table" else root
    options = {"labels": str(table)} if way == "--labels" else {}
    assert read(data, "train", **options) == KNOWN[:2]
    assert read(data, **options) == KNOWN[2:]  # the test split has no labels
    source = open_source(data, options=LabelOptions(**options))
    assert source.own_classes().names == ("cat", "dog")
    assert [code for code, _ in source.notes] == ["images-left-out"]


def test_a_column_of_splits_numbers_the_classes_of_boxes_alike(pictures):
    table = pictures("a.png", "b.png") / "all.csv"
    rows = "a.png,cat,0,0,2,2,train\nb.png,dog,0,0,2,2,test\nb.png,dog,1,1,3,3,test\n"
    table.write_text("image,class,xmin,ymin,xmax,ymax,split\n" + rows)
    source = open_source(table)
    assert (len(source), source.own_classes().names) == (1, ("cat", "dog"))
    assert source.labels(source.positions).codes.tolist() == [1, 1]


NAMES = st.text("abé ,;|\"'", min_size=1, max_size=5).map(lambda text: f"x{text}y")


@settings(
    max_examples=30,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    labels=st.lists(NAMES, min_size=3, max_size=3),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_what_the_csv_module_writes_reads_back(root, labels, delimiter, quoting, encoding):
    with (root / "table.csv").open("w", encoding=encoding, newline="") as file:
        rows = [("label", "image"), *zip(labels, IDS, strict=True)]
        csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert [label for _, label in read(root)] == [" ".join(each.split()) for each in labels]
