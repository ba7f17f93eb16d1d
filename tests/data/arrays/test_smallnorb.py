import gzip
import io
import tracemalloc

import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sparring.core.errors import InputError
from sparring.data import open_source

TRAIN = "smallnorb-5x46789x9x18x6x2x96x96-training"
TEST = "smallnorb-5x01235x9x18x6x2x96x96-testing"
BYTES, INTEGERS = 507333717, 507333716
PAIRS = np.random.default_rng(0).integers(0, 256, (3, 2, 6, 8), np.uint8)


def int32(*numbers):
    return b"".join(int(number).to_bytes(4, "little", signed=True) for number in numbers)


def dat(pairs=PAIRS, shape=None):
    return int32(BYTES, 4, *(shape or pairs.shape)) + pairs.tobytes()


def cat(*labels):
    return int32(INTEGERS, 1, len(labels), 1, 1, *labels)


def matlab():
    file = io.BytesIO()
    scipy.io.savemat(file, {"x": PAIRS})
    return file.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def test_both_splits_with_named_classes(load, tmp_path):
    (raw := tmp_path / "raw").mkdir()
    write(raw, {f"{TRAIN}-dat.mat": dat(PAIRS[:2]), f"{TRAIN}-cat.mat": cat(4, 0)})
    write(raw, {f"{TEST}-dat.mat.gz": gzip.compress(dat(PAIRS[2:])), f"{TEST}-cat.mat": cat(2)})
    write(raw, dict.fromkeys([f"{TRAIN}-dat.mat.gz", f"{TEST}-info.mat", f"._{TEST}-dat.mat"], b""))
    batch = load(tmp_path)
    assert torch.equal(batch.x, torch.tensor(PAIRS[2, :, None]) / 255)
    assert batch.y.tolist() == [2, 2]
    assert load(raw, split="train").y.tolist() == [4, 4, 0, 0]
    assert load(raw / f"{TRAIN}-dat.mat").y.tolist() == [4, 4, 0, 0]
    assert open_source(raw).own_classes().names == ("animal", "human", "airplane", "truck", "car")


STORAGE = st.tuples(st.sampled_from(["", ".gz"]), st.sampled_from([bytes, gzip.compress]))


@seed(0)
@settings(max_examples=30)
@given(
    labels=st.lists(st.integers(0, 4), min_size=1, max_size=4),
    size=st.tuples(st.integers(1, 5), st.integers(1, 5)),
    storage=st.tuples(STORAGE, STORAGE),
)
def test_each_camera_is_an_image(tmp_path_factory, labels, size, storage):
    pairs = np.random.default_rng(labels).integers(0, 256, (len(labels), 2, *size), np.uint8)
    (dat_suffix, pack_dat), (cat_suffix, pack_cat) = storage
    files = {
        f"{TEST}-dat.mat{dat_suffix}": pack_dat(dat(pairs)),
        f"{TEST}-cat.mat{cat_suffix}": pack_cat(cat(*labels)),
    }
    source = open_source(write(tmp_path_factory.mktemp("norb"), files))
    assert (len(source), source.shape) == (2 * len(labels), (1, *size))
    for pair, camera in np.ndindex(len(labels), 2):
        assert np.array_equal(source.read(2 * pair + camera), pairs[pair, camera][None])
        assert source.label_code(2 * pair + camera) == labels[pair]


def test_one_split_without_its_labels(tmp_path):
    source = open_source(write(tmp_path, {f"{TRAIN}-dat.mat": dat(), f"{TEST}-cat.mat": cat(1)}))
    assert (len(source), source.labelled) == (6, False)
    assert [code for code, _ in source.notes] == ["other-split"]


@pytest.mark.parametrize("pack", [bytes, lambda content: gzip.compress(content, 1)])
def test_memory_does_not_grow_with_the_file(tmp_path, pack):
    write(tmp_path, {f"{TEST}-dat.mat": pack(dat(np.zeros((1000, 2, 96, 96), np.uint8)))})
    tracemalloc.start()
    try:
        open_source(tmp_path).read(1999)
        assert tracemalloc.get_traced_memory()[1] < 8e6  # of 18e6
    finally:
        tracemalloc.stop()


DAMAGE = [
    ("dat", b"", "does not start as a smallNORB dat file"),
    ("dat", cat(0, 1, 2), "does not start as a smallNORB dat file"),
    ("dat", matlab(), "is a MATLAB file.*numpy.savez"),
    ("dat", dat()[:20], "ends inside its header"),
    ("dat", dat()[:-1], "too short.*Download"),
    ("dat", dat(shape=(3, 2, 6, 7)), "too long"),
    ("dat", int32(BYTES, 2**31 - 1) + dat()[8:], "2,147,483,647 axes"),
    ("dat", dat(shape=(2**31 - 1, 2, 6, 8)), "20,000,000 rows"),
    ("dat", dat(shape=(3, 2, -96, 96)), "limit is 256 GiB"),
    ("dat", dat(shape=(3, 1, 12, 8)), "not N x 2 x H x W"),
    ("dat", dat(PAIRS[:0]), "holds no images"),
    ("dat", dat(PAIRS[:, :, :0]), "has the shape"),
    ("dat", gzip.compress(dat(shape=(24300, 2, 96, 96))), "too short"),
    ("dat", gzip.compress(dat()[:-1]), "not what its header declares"),
    ("dat", gzip.compress(dat())[:-20], "damaged or incomplete"),
    ("cat", b"<html>", "does not start as a smallNORB cat file"),
    ("cat", int32(INTEGERS, 2, 3, 4, 1) + bytes(48), "declares 2 axes"),  # an info file
    ("cat", cat(0, 1), "2 labels, but .* has 3 pairs.*same download"),
    ("cat", cat(0, 1, 5), "label 5.*from 0 to 4"),
    ("cat", gzip.compress(cat(0, 1, 2)[:-1]), "not what its header declares"),
]


@pytest.mark.parametrize(("kind", "content", "message"), DAMAGE, ids=[row[2] for row in DAMAGE])
def test_damage_is_named(load, tmp_path, kind, content, message):
    write(tmp_path, {f"{TEST}-dat.mat": dat(), f"{TEST}-cat.mat": cat(0, 1, 2)})
    write(tmp_path, {f"{TEST}-{kind}.mat": content})
    with pytest.raises(InputError, match=f"{kind}.mat .*{message}"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("name", "mend"),
    [
        (f"{TEST}-cat.mat", f"{TEST}-dat.mat"),
        (f"{TEST}-info.mat.gz", f"{TEST}-dat.mat"),
        ("test_32x32.mat", "MATLAB.*numpy.savez"),
    ],
)
def test_other_mat_files_get_their_mend(tmp_path, name, mend):
    with pytest.raises(InputError, match=mend):
        open_source(write(tmp_path, {name: matlab()}) / name)


def test_a_stray_mat_file_does_not_hide_pictures(pictures):
    assert len(open_source(write(pictures("a.png"), {"camera-dat.mat": matlab()}))) == 1


def test_a_broken_link_is_named(tmp_path):
    (tmp_path / f"{TEST}-dat.mat").symlink_to(tmp_path / "gone")
    with pytest.raises(InputError, match="broken links"):
        open_source(tmp_path)
