"""Labels that are a row of numbers, from every form that has them."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from sparring import InputError, predict
from sparring.core.preprocessing import Classes, Preprocessing
from sparring.data import Images, LabelOptions, open_source

NAN = math.nan
PETS = [[1, 0, 0], [1, 1, 0], [0, 0, 0], [0, 1, 1]]  # cat, dog and hen
X = np.zeros((4, 1, 8, 8), np.uint8)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    for number in range(4):
        Image.new("L", (8, 8), number).save(folder / f"p{number}.png")

    def write(header, cells, delimiter=","):
        lines = [f"p{at % 4}.png{delimiter}{each}" for at, each in enumerate(cells)]
        (folder / "t.csv").write_text("\n".join([f"image{delimiter}{header}", *lines]))
        return folder / "t.csv"

    return write


def read(data, kind, classes=3, **options):
    source = open_source(data, options=LabelOptions(kind=kind, **options))
    classes = Classes.numbered(classes) if isinstance(classes, int) else Classes(tuple(classes))
    images = Images(source, Preprocessing(1, (8, 8)), classes)
    return source.label_kind, images.batch(images.indices).y.numpy()


def check(found, kind, expected):
    assert found[0] == kind
    np.testing.assert_allclose(found[1], np.array(expected, np.float32))


@pytest.mark.parametrize(
    ("header", "cells", "kind"),
    [
        ("cat,dog,hen", ["1,0,0", "1.0,1,0", "0,0,0", "no,TRUE,yes"], "any"),
        ("age,cat,dog,hen", ["31,1,0,0", "4,1,1,0", "8,0,0,0", "9,0,1,1"], "flags"),
        ("labels", ["cat", "cat|dog", "No Finding", "dog | hen"], "any"),
        ("labels", ["cat", "cat;dog", "", "dog; hen"], "any"),
        ("tags", ["cat", "cat dog", "", "dog hen"], "flags"),
        ("labels", ["0", "0 1", "", "1 2"], "flags"),
        ("labels", ["['cat']", "\"['cat', 'dog']\"", "[]", "\"['dog', 'hen']\""], "any"),
        ("label", ["cat", "cat", "", "dog", "cat", "dog", "", "hen"], "flags"),
    ],
)
def test_every_spelling_of_flags(table, header, cells, kind):
    check(read(table(header, cells), kind), "flags", PETS)


def test_columns_meet_the_models_labels_by_name(table):
    data = table("cat,dog", ["1,0", "1,1", "-1,", "NaN,1"])
    expected = [[0, NAN, 1], [1, NAN, 1], [NAN] * 3, [1, NAN, NAN]]
    check(read(data, "flags", ["dog", "hen", "cat"]), "flags", expected)
    with pytest.raises(InputError, match="has 2 labels for each image"):
        read(data, "flags")


def test_a_column_with_one_faulty_cell_is_not_passed_over(table):
    with pytest.raises(InputError, match=r"Line 2 .* '1\?' for 'cat'"):
        read(table("cat,dog,hen", ["1?,0,0", "1,1,0", "0,0,0", "0,1,1"]), "flags")


def test_values_from_columns(table):
    check(read(table("height", "1234"), "values", 1), "values", [[1], [2], [3], [4]])
    data = table("site;width;depth", ["a;1,5;2", "b;-3;", "a;1e2;0", "b;0,25;7"], ";")
    expected = [[1.5, 2], [-3, NAN], [100, 0], [0.25, 7]]
    check(read(data, "values", 2, label_column="width,depth"), "values", expected)
    with pytest.raises(InputError, match="--label-column"):
        read(data, "values", 2)
    check(
        read(table("label", ["0.5", "1", "2.5", "7"]), "any", 1), "values", [[0.5], [1], [2.5], [7]]
    )


@pytest.mark.parametrize(
    ("cells", "kind", "message"),
    [
        (['"1,234",0', "2,0", "3,0", "4,0"], "values", "thousands"),
        (["1.200,0", "250,0", "3,0", "4,0"], "values", "thousands"),
        (["1,0", "2 kg,0", "3,0", "4,0"], "values", "Line 3 .* '2 kg'"),
        (["1,0", "2,0", "0,0", "1,0"], "flags", "hold 2"),
    ],
)
def test_a_doubtful_cell_is_named(table, cells, kind, message):
    with pytest.raises(InputError, match=message):
        read(table("a,b", cells), kind, 2, label_column="a,b")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.text("01-.,;|[]' \"abe", max_size=6), min_size=4, max_size=4), st.data())
def test_any_cells_are_read_or_refused(table, cells, data):
    kind = data.draw(st.sampled_from(["flags", "values"]))
    try:
        source = open_source(table("labels", cells), options=LabelOptions(kind=kind))
        rows = [source.label_array(at) for at in range(len(source))] if source.labelled else []
    except InputError:
        return
    assert len({row.shape for row in rows}) <= 1
    assert kind == "values" or all(set(row[~np.isnan(row)]) <= {0, 1} for row in rows)


def test_arrays_in_every_container(tmp_path):
    np.savez(tmp_path / "split.npz", x_train=X, y_train=np.ones((4, 3)), x_test=X, y_test=PETS)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "y.npy", PETS)
    dataset = TensorDataset(torch.tensor(X[::-1].copy()), torch.tensor(PETS))
    for data in (tmp_path / "split.npz", tmp_path / "x.npy", (X, np.array(PETS)), dataset):
        check(read(data, "flags"), "flags", PETS)
    check(read((X, [[0], [0, 1], [], [1, 2]]), "any"), "flags", PETS)
    maps = np.random.default_rng(0).random((4, 8, 8))
    check(read((X, maps), "any", 1), "values", maps)


def test_parquet_with_lists_of_labels(tmp_path, table):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    picture = table("label", "abcd").with_name("p0.png").read_bytes()
    content = arrow.table({"image": [picture] * 4, "labels": [[2], [2, 1], [], [1, 0]]})
    about = '{"info": {"features": {"labels": {"feature": {"names": ["hen", "dog", "cat"]}}}}}'
    parquet.write_table(
        content.replace_schema_metadata({"huggingface": about}), tmp_path / "a.parquet"
    )
    check(read(tmp_path / "a.parquet", "any", ["cat", "dog", "hen"]), "flags", PETS)


def test_an_image_has_the_labels_of_its_objects():
    box = [1.0, 1, 5, 5]
    objects = [[label for label in (0, 1, 1, 2) if row[label]] for row in PETS]
    targets = [
        {"boxes": torch.tensor([box] * len(own)).view(-1, 4), "labels": torch.tensor(own).long()}
        for own in objects
    ]
    check(read((X, targets), "flags"), "flags", PETS)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("diagnosis", ["cat", "dog", "hen", "cat"], "'diagnosis'.*--label-column"),
        ("label", ["cat", "dog", "hen", ""], "Line 5 .* no label"),
        ("label", ["cat", "dog", "hen", "cat", "dog"], "Line 6 .* another class"),
        ("cat,dog,hen", ["1,0,0", "0,1,0", "0,0,1", "0,0,0"], "Line 5 .* no label"),
        ("grade,a,b,c", ["x,1,1,0", "y,0,1,0", "z,0,0,1", "x,0,0,0"], "'grade'.*--label-column"),
    ],
)
def test_faulty_classes_do_not_make_a_classifier_multilabel(table, header, cells, message):
    network, data = nn.Sequential(nn.Flatten(), nn.Linear(64, 3)), table(header, cells)
    with pytest.raises(InputError, match=message):
        predict(network, data)
    assert predict(network, data, task="multilabel").samples == 4


def test_a_split_with_one_mark_on_each_image_has_the_kind_of_the_whole_table(table):
    data = table("cat,dog,hen,split", ["1,1,0,train", "0,0,1,train", "1,0,0,test", "0,1,0,test"])
    check(read(data, "any"), "flags", [[1, 0, 0], [0, 1, 0]])


def test_a_faulty_cell_among_values_is_named(table):
    with pytest.raises(InputError, match=r"Line 3 .* '\(2\)' for 'b'"):
        read(table("a,b", ["0.5,1", "1,(2)", "2,3", "3,4"]), "values", 2)
