import io

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from sparring import InputError
from sparring.data import open_source
from sparring.data.columns import as_names, column_of

X, Y, SITES = np.zeros((3, 1, 8, 8), "uint8"), np.arange(3), ["north", "Süd", ""]


def column(data, name="site"):
    return column_of(open_source(data), name, "--group-by")


@pytest.fixture
def folder(tmp_path):
    for number in range(3):
        Image.new("L", (8, 8), number).save(tmp_path / f"{number}.png")
    return tmp_path


def test_a_spreadsheets_column_is_found_in_any_case(folder):
    text = "Image;Label;Site Name\n0.png;a; north\n1.png;b;Süd\n\n2.png;a;#N/A\n"
    (folder / "list.csv").write_text(text, "cp1252")
    assert column(folder / "list.csv", "site_name") == ("Site Name", SITES)
    with pytest.raises(InputError, match=r"no column 'ward'.*'Site Name'"):
        column(folder / "list.csv", "ward")


def test_a_table_of_boxes_needs_one_value_for_each_image(folder):
    rows = ["0.png,a,north", "1.png,a,Süd", "0.png,b,north", "2.png,b,"]
    lines = ["xmin,ymin,xmax,ymax,image,label,site", *(f"1,1,5,5,{row}" for row in rows)]
    (folder / "boxes.csv").write_text("\n".join(lines), "utf-8")
    assert column(folder / "boxes.csv") == ("site", SITES)
    with pytest.raises(InputError, match=r"Line 4 .* another 'label'"):
        column(folder / "boxes.csv", "label")


def test_arrays_follow_their_split(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=X[:1], site_train=[5], x_test=X, y_test=Y, site_test=SITES)
    assert column(tmp_path / "a.npz") == ("site", SITES)
    np.savez(tmp_path / "b.npz", x=X, y=Y, site=[1, 2], box=np.ones((3, 4)))
    with pytest.raises(InputError, match="3 images, but 2 values"):
        column(tmp_path / "b.npz")
    with pytest.raises(InputError, match="another shape"):
        column(tmp_path / "b.npz", "box")


def test_python_objects_have_columns_where_they_have_keys():
    assert column({"x": X, "y": Y, "site": torch.tensor([7, 8, 7])})[1] == ["7", "8", "7"]
    items = [{"image": x, "label": y, "site": site} for x, y, site in zip(X, Y, SITES, strict=True)]
    assert column(items)[1] == SITES
    with pytest.raises(InputError, match="has no columns"):
        column((X, Y))


def test_a_parquet_column(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    Image.new("L", (8, 8)).save(picture := io.BytesIO(), "PNG")
    columns = {"image": [picture.getvalue()] * 3, "label": Y, "site": [*SITES[:2], None]}
    parquet.write_table(arrow.table(columns), tmp_path / "a.parquet")
    assert column(tmp_path / "a.parquet")[1] == SITES


@given(st.lists(st.integers(-(10**6), 10**6), min_size=1))
def test_a_number_has_one_name_in_every_type(numbers):
    array, names = np.array(numbers), list(map(str, numbers))
    for form in (array, array.astype("f4"), array[:, None], array.astype("S")):
        assert as_names(form, "They") == names
