import io
import json
import sys

import pytest
import torch
from PIL import Image

from sparring.core.errors import InputError
from sparring.data import open_source

arrow = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def cell(image, path=None):
    stream = io.BytesIO()
    Image.fromarray(image.transpose(1, 2, 0)).save(stream, "PNG")
    return {"bytes": stream.getvalue(), "path": path}


def write(path, cells, labels):
    features = {"img": {"_type": "Image"}, "kind": {"names": ["dog", "cat"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = arrow.table({"img": cells, "kind": labels}, metadata=metadata)
    parquet.write_table(table, path, row_group_size=2)
    return path


def test_shards_splits_and_names(prepare, tmp_path, x):
    cells = [cell(image, f"{row}.png") for row, image in enumerate(x)]
    write(tmp_path / "data/validation-00000-of-00002.parquet", cells[:3], [0, 1, 1])
    write(tmp_path / "data/validation-00001-of-00002.parquet", cells[3:5], [0, 1])
    write(tmp_path / "data/test-00000-of-00001.parquet", cells, [-1] * 6)
    write(tmp_path / "data/train-00000-of-00001.parquet", cells[5:], [1])
    (tmp_path / "card.png").write_bytes(cells[0]["bytes"])
    batch = prepare(tmp_path, ["cat", "dog"]).batch([4, 0, 2])
    assert torch.equal(batch.x, torch.tensor(x[[4, 0, 2]]) / 255)
    assert (batch.y.tolist(), batch.names) == ([0, 1, 0], ("4.png", "0.png", "2.png"))
    source = open_source(tmp_path, split="train")
    assert (len(source), source.own_classes().names) == (1, ("dog", "cat"))


def test_a_plain_file_with_bytes_and_text_labels(load, tmp_path, x):
    table = arrow.table({"image": [cell(image)["bytes"] for image in x[:2]], "label": ["b", "a"]})
    parquet.write_table(table, tmp_path / "a.parquet")
    batch = load(tmp_path / "a.parquet")
    assert (batch.y.tolist(), batch.digests) == ([1, 0], load(x[:2]).digests)


def test_linked_empty_and_damaged_cells(prepare, tmp_path, x):
    (tmp_path / "a.png").write_bytes(cell(x[0])["bytes"])
    cells = [{"bytes": None, "path": "a.png"}, None, {"bytes": b"junk", "path": None}]
    images = prepare(write(tmp_path / "a.parquet", cells, [0, 1, 0]), skip_damaged=True)
    assert (images.indices, images.skipped[1]) == ([0], "image 1 is empty")


def test_faults_are_named(tmp_path, x, monkeypatch):
    path = tmp_path / "a.parquet"
    with pytest.raises(InputError, match=r"Row 1 .* has no label"):
        open_source(write(path, [cell(x[0])] * 2, [0, None]))
    with pytest.raises(InputError, match="no column 'image'"):
        open_source(write(path, ["text"], [0]))
    for name in ("small", "large"):
        write(tmp_path / "hub" / name / "test.parquet", [cell(x[0])], [0])
    with pytest.raises(InputError, match="several sets"):
        open_source(tmp_path / "hub")
    path.write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match=r"a\.parquet is damaged"):
        open_source(path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(InputError, match="'parquet' extra"):
        open_source(path)


def test_a_column_of_splits_keeps_training_images_out_of_the_test(load, tmp_path, x):
    content = {
        "image": list(map(cell, x)),
        "label": ["ant", "cow", "bee", "cow", None, "ant"],
        "split": ["train", "val", "train", "val", "test", "spare"],
        "client": list("pqrstu"),
    }
    parquet.write_table(arrow.table(content), path := tmp_path / "a.parquet", row_group_size=4)
    for split, rows, y in (("train", [0, 2], [0, 1]), ("test", [1, 3], [2, 2])):
        batch = load(path, 3, split=split)
        assert (batch.digests, batch.y.tolist()) == (load(x[rows]).digests, y)
    assert open_source(path).read_clients() == ["q", "s"]
    assert [code for code, _ in open_source(path).notes] == ["images-left-out"]
