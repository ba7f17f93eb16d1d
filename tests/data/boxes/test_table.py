import numpy as np
import pytest
from PIL import Image

from sparring.core.dense import DIFFICULT
from sparring.core.errors import InputError
from sparring.data import LabelOptions, open_source

# Left, top, right and bottom, on images that are 40 wide and 20 high.
BOXES = [("a", "dog", 4, 2, 12, 10), ("b", "cat", 24, 12, 36, 18), ("a", "cat", 2, 10, 6, 20)]
KNOWN = [[[4, 2, 12, 10, 1, 0], [2, 10, 6, 20, 0, 0]], [[24, 12, 36, 18, 0, 0]]]


@pytest.fixture
def table(tmp_path):
    for name in "abc":
        Image.new("L", (40, 20)).save(tmp_path / f"{name}.png")

    def write(header, row, boxes=BOXES, end=""):
        lines = [header]
        for name, kind, *corners in boxes:
            low, high = np.reshape(corners, (2, 2))
            pairs = {"low": low, "high": high, "size": high - low, "centre": (low + high) / 2}
            pairs |= {f"{key}_share": pair / (40, 20) for key, pair in pairs.items()}
            cells = {key: ",".join(map(str, pair)) for key, pair in pairs.items()}
            lines.append(row.format(name=name, kind=kind, **cells))
        (tmp_path / "boxes.csv").write_text("\n".join(lines) + "\n" + end)
        return tmp_path / "boxes.csv"

    return write


def boxes_of(source):
    return [source.boxes(position).round(3).tolist() for position in source.positions]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "{name}.png,40,20,{kind},{low},{high}"),
        ("", "{name}.png,{low},{high},{kind}"),
        ("", "{name}.png,{kind},{low},{size}"),
        ("image_id,x_max,y_max,x_min,y_min,class_name", "{name},{high},{low},{kind}"),
        ("ImageID,LabelName,XMin,YMin,XMax,YMax", "{name},{kind},{low_share},{high_share}"),
        ("id,x,y,width,height,Target", "{name},{low},{size},{kind}"),
        ("file,label,x_center,y_center,w,h", "{name},{kind},{centre_share},{size_share}"),
        ("file,label,x,y,w,h", "{name},{kind},{centre_share},{size_share}"),
        ("image_id,bbox,label", '{name},"[{low},{size}]",{kind}'),
        ("image_id,bbox,label", '{name},"({low},{high})",{kind}'),
        (
            "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,width,height",
            "{kind},{low},{size},{name}.png,40,20",
        ),
    ],
)
def test_each_form_gives_the_same_boxes(table, header, row):
    path = table(header, row)
    for source in (open_source(path), open_source(path.parent)):
        assert (boxes_of(source), source.own_classes().names) == (KNOWN, ("cat", "dog"))
    assert len(open_source(path, options=LabelOptions(no_labels=True))) == 2


def test_background_numbers_stated_sizes_and_crowds(table):
    header = "file,width,height,class,x1,y1,x2,y2,iscrowd"
    source = open_source(table(header, "{name},80,40,3,{low},{high},1", BOXES[:1], "c,80,40\n"))
    assert boxes_of(source) == [[[2, 1, 6, 5, 3, 1]], []]


def test_one_box_on_each_image_serves_both_tasks(table):
    source = open_source(
        table(
            "Path,ClassId,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2", "{name}.png,{kind},{low},{high}", BOXES[:2]
        )
    )
    assert (source.has_boxes, source.label_code(0), source.label_code(1)) == (False, 1, 0)
    assert boxes_of(source.as_boxes()) == [KNOWN[0][:1], KNOWN[1]]


def test_boxes_with_no_class_are_objects(table):
    source = open_source(table("image,xmin,ymin,xmax,ymax", "{name}.png,{low},{high}"))
    assert (source.own_classes().names, len(source.boxes(0))) == (("object",), 2)


def test_a_split_that_lacks_a_class_is_not_renumbered(prepare, table):
    path = table("image,class,x1,y1,x2,y2", "{name},{kind},{low},{high}", BOXES[:1] * 2)
    with pytest.raises(InputError, match="--classes"):
        prepare(path, 2)


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("", "{name}.png,2,2,8,8,{kind}", "Neither the header nor the values"),
        ("id,label,bbox", "{name},{kind},2 2 8 8", "xmin,ymin,xmax,ymax or xmin,ymin,w,h"),
        ("id,label,x,y,w,h", "{name},{kind},.5,.5,.1,.1", "Neither the header"),
        ("id,label,x,y,w,h", "{name},{kind},{centre},{size}", "Neither the header"),
        ("id,label,x1,y1,x2,y2", "{name},{kind},{low},,9", "Line 2 .* four numbers"),
        ("id,label,x1,y1,x2,y2", '{name},{kind},{low},"1,200",9.5', "'1,200'.*thousands"),
        ("id;label;x1;y1;x2;y2", "{name};{kind};1;2,5;1.200;9", "'1.200'.*thousands"),
        ("id,label,x1,y1,x2,y2", "{name},,{low},{high}", "Line 2 .* no class"),
        ("id,kind,x1,y1,x2,y2", "{name},{kind},{low},{high}", "'kind'.*--label-column"),
        ("id,label,p,q,r,s", "{name},{kind},{low},{high}", "If the rows are boxes"),
    ],
)
def test_what_is_ambiguous_is_refused(table, header, row, message):
    with pytest.raises(InputError, match=message):
        open_source(table(header, row))


def test_boxes_have_clients_and_difficult_ones_in_any_case(table):
    path = table("image,class,x1,y1,x2,y2,Difficult,client", "{name},{kind},{low},{high},1,{name}")
    source = open_source(path)
    assert (source.read_clients(), source.boxes(1)[0, 5]) == (["a", "b"], DIFFICULT)
