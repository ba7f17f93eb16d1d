"""Labels in a second file or under another name, and options that are honoured or refused."""

import io

import numpy as np
import pytest
from PIL import Image

from sparring.core.errors import InputError
from sparring.data import LabelOptions, open_source

Y = [0, 2, 1, 1, 0, 2]


def labels_of(data, split="test", **options):
    source = open_source(data, split=split, options=LabelOptions.checked(**options))
    labels = source.labels(source.positions)
    return labels and labels.codes.tolist()


def save(path, values):
    if path.suffix == ".csv":
        path.write_text("Pets\nid,label\n" + "".join(f"{i},{y}\n" for i, y in enumerate(values)))
    elif path.suffix == ".txt":
        np.savetxt(path, values)
    else:
        (np.savez if path.suffix == ".npz" else np.save)(path, values)
    return path


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("x.npy", "y.npy"),
        ("X_test.npy", "y_test.npy"),
        ("testX.npy", "testY.npy"),
        ("xtest.npy", "ytest.npy"),
        ("images.npy", "labels.npy"),
        ("pets.npy", "pets_labels.npy"),
        ("fog.npy", "labels.npy"),
        ("k-test-imgs.npz", "k-test-labels.npz"),
        ("images.npy", "Labels.csv"),
        ("fog.npy", "y.txt"),
    ],
)
def test_labels_in_a_second_file(tmp_path, x, images, labels):
    save(tmp_path / labels, Y)
    save(tmp_path / "y_train.npy" if "test" in images else tmp_path / "mean.npy", [1] * 3)
    path = save(tmp_path / images, x)
    assert labels_of(path) == labels_of(tmp_path) == Y
    assert labels_of(path, no_labels=True) is None


def test_each_split_has_its_own_pair(tmp_path, x):
    for part, y in (("train", Y), ("val", Y[::-1]), ("test", None)):
        save(tmp_path / f"X_{part}.npy", x)
        if y:
            save(tmp_path / f"y_{part}.npy", y)
    assert (labels_of(tmp_path, "train"), labels_of(tmp_path)) == (Y, Y[::-1])
    assert labels_of(tmp_path / "X_test.npy") is None
    with pytest.raises(InputError, match="name one file"):
        labels_of(tmp_path, labels=tmp_path / "y_val.npy")


@pytest.mark.parametrize("names", [["digits.npy"], ["y_pred.npy"], ["labels.npy", "y.npy"]])
def test_a_file_that_may_hold_labels_is_not_passed_over(tmp_path, x, names):
    path = save(tmp_path / "x.npy", x)
    for name in names:
        save(tmp_path / name, Y)
    with pytest.raises(InputError, match=f"{names[0]}.*--labels.*--no-labels"):
        labels_of(path)
    assert labels_of(path, labels=tmp_path / names[0]) == Y


def test_a_second_file_of_another_length_is_refused(tmp_path, x):
    save(tmp_path / "y.npy", Y[:5])
    with pytest.raises(InputError, match=r"6 images but .*y\.npy has 5"):
        labels_of(save(tmp_path / "x.npy", x))


def test_arrays_by_name(tmp_path, x):
    path = tmp_path / "a.npz"
    np.savez(path, scans=x, Grade=Y, client=Y)
    with pytest.raises(InputError, match=r"has 'grade'\. .*--label-column"):
        labels_of(path, image_column="scans")
    assert labels_of(path, image_column="scans", label_column="Grade") == Y
    np.savez(path, x_train=x, grade_train=Y, x_test=x, grade_test=Y[::-1])
    assert labels_of(path, label_column="grade") == Y[::-1]
    with pytest.raises(InputError, match="not of 'x_train'"):
        labels_of(path, "train", label_column="grade_test")


def test_keys_by_name(x):
    items = [{"image": image, "id": 7, "grade": y} for image, y in zip(x, Y, strict=True)]
    for data in (items, {"x": x, "grade": Y}):
        with pytest.raises(InputError, match=r"has 'grade'\. .*--label-column"):
            labels_of(data)
        assert labels_of(data, label_column="grade") == Y
        assert labels_of(data, no_labels=True) is None
    assert labels_of({"x": x, "labels": Y}) == Y


def test_parquet_columns_by_name(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    stream, path = io.BytesIO(), tmp_path / "a.parquet"
    Image.new("L", (4, 4)).save(stream, "PNG")
    cells = [stream.getvalue()] * 6
    parquet.write_table(arrow.table({"left": cells, "right": cells, "grade": Y}), path)
    with pytest.raises(InputError, match="--image-column"):
        labels_of(path)
    with pytest.raises(InputError, match=r"has 'grade'\. .*--label-column"):
        labels_of(path, image_column="left")
    assert labels_of(path, image_column="left", label_column="grade") == Y
    assert labels_of(path, image_column="left", no_labels=True) is None


@pytest.mark.parametrize("option", ["image_column", "label_column", "labels"])
def test_an_option_that_cannot_apply_is_refused(pictures, x, option):
    root = pictures("set/cat/a.png", "set/dog/b.png")
    file = save(root / "y.npy", Y)
    forms = ["fashion-mnist", (x, Y), list(x), root / "set", root / "set/cat/a.png"]
    for data in forms if option == "labels" else [*forms, save(root / "x.npy", x)]:
        with pytest.raises(InputError, match="--" + option.replace("_", "-")):
            labels_of(data, **{option: file if option == "labels" else "y"})


def test_no_labels_holds_for_every_form(pictures, x):
    root = pictures("classes/cat/a.png", "classes/dog/b.png", "voc/a.png", "voc/b.png")
    (root / "voc/a.xml").write_text("<annotation><bndbox>")
    for data in ("fashion-mnist", (x, [0.5]), [(x[0], 0.5)], root / "classes", root / "voc"):
        source = open_source(data, options=LabelOptions(no_labels=True))
        assert (source.labelled, source.own_classes(), source.notes) == (False, None, [])
    with pytest.raises(InputError, match="contradicts --label-column"):
        LabelOptions.checked(label_column="y", no_labels=True)
