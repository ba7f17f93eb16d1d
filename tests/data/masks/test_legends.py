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
        ("value,name\n0,background\n100,class 1\n200,30 km/h", {0: 0, 100: 1, 200: 2}),
    ],
)
def test_tables_of_names(tmp_path, text, codes):
    (tmp_path / "table").write_text(text)
    legend = read_legend(tmp_path / "table")
    assert (legend.names, legend.codes) == (("background", "class 1", "30 km/h"), codes)


def test_two_classes_of_one_colour_are_refused(tmp_path):
    (tmp_path / "table").write_text("a,1,2,3\nb,1,2,3")
    with pytest.raises(InputError, match="another's"):
        read_legend(tmp_path / "table")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*'\n\n,,; :#[]{}"', "a", "name", "0", "1", "255", "999", "void"])))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    file = tmp_path_factory.getbasetemp() / "legend"
    file.write_text("".join(pieces))
    with suppress(InputError):
        legend = read_legend(file)
        assert all(legend.names)
        assert set(legend.codes.values()) <= set(range(-1, len(legend.names)))
