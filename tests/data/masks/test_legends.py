from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparring import InputError
from sparring.data.masks.legends import colour_keys, read_legend

KEYS = colour_keys([(128, 64, 128), (0, 0, 142), (250, 170, 30)]).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "name,r,g,b\nroad,128,64,128\ncar,0,0,142\nclass 2,250,170,30",
        "Class;B;G;R\nroad;128;64;128\ncar;142;0;0\nclass 2;30;170;250",
        "128 64 128\troad\n0 0 142\t\tcar\n250 170 30 class 2",
        "# label:color_rgb:parts:actions\nroad:128,64,128::\ncar:0,0,142::\nclass 2:250,170,30::",
        "id,name,hex\n1,car,#00008e\n0,road,#804080\n2,class 2,#FAAA1E",
        "0 128 64 128 road\n1 0 0 142 car\n2 250 170 30 class 2",
        '{"road": [128, 64, 128], "car": "#00008e", "class 2": [250, 170, 30]}',
        '[{"name": "road", "color": [128, 64, 128]}, {"name": "car", "color": [0, 0, 142]},'
        '{"name": "class 2", "color": "#faaa1e"}]',
    ],
)
def test_tables_of_colours(tmp_path, text):
    (tmp_path / "table").write_text(text)
    legend = read_legend(tmp_path / "table")
    assert legend.names == ("road", "car", "class 2")
    assert legend.codes == dict(zip(KEYS, range(3), strict=True))


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("background\nclass 1\n30 km/h", {}),
        ('{"0": "background", "2": "30 km/h", "1": "class 1"}', {}),
        ('{"id2label": {"0": "background", "1": "class 1", "2": "30 km/h"}}', {}),
        ("1: class 1\n2: 30 km/h", {}),
        ("background,0\nclass 1,1\n30 km/h,2", {}),
        ("background\nclass 1\n30 km/h\nVoid", {0: 0, 1: 1, 2: 2, 3: -1}),
        ("grey,name\n0E+00,background\n1E+02,class 1\n200.0,30 km/h", {0: 0, 100: 1, 200: 2}),
        ("0 background\n100 class 1\n200 30 km/h", {0: 0, 100: 1, 200: 2}),
        ("0\tbackground\tflat\n1\tclass 1\tx\n2\t30 km/h\tsign", {}),
        ("value,name\n0,background\n100,class 1\n200,30 km/h", {0: 0, 100: 1, 200: 2}),
    ],
)
def test_tables_of_names(tmp_path, text, codes):
    (tmp_path / "table").write_text(text)
    legend = read_legend(tmp_path / "table")
    assert (legend.names, legend.codes) == (("background", "class 1", "30 km/h"), codes)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,1,2,3\nb,1,2,3", "another's"),
        ("a,1,NaN,3\nb,1,2,3\nc,4,5,6", "'a,1,NaN,3' .* no value or colour"),
        ("value,name\nNaN,air\n1,lung", "'air' .* no whole number"),
    ],
)
def test_a_faulty_row_is_named(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_legend(tmp_path / "table.csv")


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    colours=st.lists(st.tuples(*[st.integers(0, 255)] * 3), min_size=1, max_size=5, unique=True),
    gap=st.sampled_from([",", "; ", "\t", " ", "|"]),
    order=st.sampled_from(["nc", "cn", "inc", "icn", "nh", "ihn"]),
)
def test_any_colours_read_back_in_any_order_of_columns(tmp_path_factory, colours, gap, order):
    lines, names = [], ("road", "traffic light", "café", "sky", "wall")[: len(colours)]
    for index, (name, rgb) in enumerate(zip(names, colours, strict=True)):
        cells = {"i": index, "n": name, "c": gap.join(map(str, rgb)), "h": f"#{bytes(rgb).hex()}"}
        lines.append(gap.join(str(cells[each]) for each in order))
    (file := tmp_path_factory.getbasetemp() / "colours").write_text("\n".join(lines), "utf-8")
    legend = read_legend(file)
    assert legend.names == names
    assert list(legend.codes or range(len(names))) == colour_keys(colours).tolist()


@settings(max_examples=80, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'\n\n,,; :#[]{}"', "a", "name", "0", "1", "255", "999", "void"])))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    file = tmp_path_factory.getbasetemp() / "legend"
    file.write_text("".join(pieces))
    with suppress(InputError):
        legend = read_legend(file)
        assert all(legend.names)
        assert set(legend.codes.values()) <= set(range(-1, len(legend.names)))
