import numpy as np
import pytest
import torch
from PIL import Image

from sparring.core.errors import InputError
from sparring.core.preprocessing import Preprocessing

MANY = np.arange(200, dtype=np.uint8).repeat(16).reshape(200, 4, 4)


def test_limit_is_a_seeded_sample_that_a_larger_limit_extends(prepare):
    few = prepare(MANY, limit=10).indices
    assert few == sorted(set(few)) == prepare(MANY, limit=10).indices
    assert len(few) == 10
    assert few != list(range(10))
    assert few != prepare(MANY, limit=10, seed=-1).indices
    assert set(few) < set(prepare(MANY, limit=30).indices)


def test_a_limit_past_the_data_is_noted_with_the_true_count(prepare):
    message = "500 images were asked for, but the data has 200."
    assert prepare(MANY, limit=500).notes == [("limit-exceeds-data", message)]
    assert prepare(MANY, limit=200).notes == []
    with pytest.raises(InputError, match="at least 1"):
        prepare(MANY, limit=0)


def test_batches_come_in_the_order_asked(prepare):
    images = prepare((MANY, np.arange(200)))
    batch = images.batch([7, 199, 0])
    assert batch.index == (7, 199, 0)
    assert batch.y.tolist() == (batch.x[:, 0, 0, 0] * 255).round().tolist() == [7, 199, 0]
    assert images.batch([]).x.shape == (0, 1, 4, 4)


def test_arrays_of_another_shape_are_fitted_only_when_asked(prepare, x):
    wanted = Preprocessing(1, (4, 4))
    with pytest.raises(InputError, match=r"takes images of 1 x 4 x 4.* is 3 x 8 x 10.*--size"):
        prepare(x, preprocessing=wanted)
    images = prepare(x, preprocessing=wanted, fit_arrays=True)
    assert images.batch([0]).x.shape == (1, 1, 4, 4)
    assert [code for code, _ in images.notes] == ["resized"]
    with pytest.raises(InputError, match="Only grey and RGB"):
        prepare(np.zeros((2, 5, 8, 8)), preprocessing=wanted, fit_arrays=True)


def test_the_container_changes_neither_digest_nor_fitted_pixels(load, x, tmp_path):
    Image.fromarray(x[0].transpose(1, 2, 0)).save(tmp_path / "a.png")
    wanted = Preprocessing(1, (5, 5), 6, "bicubic")
    from_file = load(tmp_path / "a.png", preprocessing=wanted)
    from_floats = load(x[:1] / 255, preprocessing=wanted, fit_arrays=True)
    assert from_file.digests == from_floats.digests == load(x[:1]).digests
    assert len(from_file.digests[0]) == 16
    assert torch.equal(from_file.x, from_floats.x)


def test_a_bad_header_is_named_up_front_or_skipped(prepare, pictures):
    folder = pictures("a.png", "b.png", "c.png", "d.png")
    (folder / "a.png").write_text("<html>")
    with pytest.raises(InputError, match=r"'a\.png' in .* not a picture.*--skip-damaged"):
        prepare(folder)
    images = prepare(folder, skip_damaged=True)
    assert images.indices == [1, 2, 3]
    assert images.skipped == {0: "a.png is not a picture in a known format, such as PNG"}
    for seed in range(5):
        assert prepare(folder, skip_damaged=True, limit=3, seed=seed).indices == [1, 2, 3]


def test_half_a_file_is_named_or_skipped_when_it_is_decoded(prepare, tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64), np.uint8))
    noise.save(tmp_path / "a.jpg")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:1000])
    with pytest.raises(InputError, match=r"'b\.jpg'.*truncated"):
        prepare(tmp_path).batch([0, 1])
    images = prepare(tmp_path, skip_damaged=True)
    before = images.fingerprint()
    assert images.batch([1, 0]).names == ("a.jpg",)
    assert len(images.batch([1])) == 0
    assert list(images.skipped) == [1]
    assert images.fingerprint() == before


def test_nothing_readable_is_an_error_even_when_skipping(prepare, tmp_path):
    (tmp_path / "a.png").touch()
    for preprocessing in (None, Preprocessing(1, (4, 4))):
        with pytest.raises(InputError, match=r"No image.*a\.png"):
            prepare(tmp_path, preprocessing=preprocessing, skip_damaged=True)


def test_the_fingerprint_follows_pixels_labels_and_choice(prepare, x):
    y = [0, 1, 0, 1, 0, 1]
    changed = x.copy()
    changed[5, 2, 7, 9] ^= 1
    first = prepare((x, y)).fingerprint()
    assert len(first) == 64
    assert first == prepare((x.copy(), y)).fingerprint()
    others = [prepare((changed, y)), prepare((x, y[::-1])), prepare((x, y), limit=5), prepare(x)]
    assert len({first, *(images.fingerprint() for images in others)}) == 5


def test_the_fingerprint_follows_a_file(prepare, pictures):
    before = prepare(pictures("a.png", "b.png")).fingerprint()
    assert prepare(pictures("b.png", "a.png")).fingerprint() != before
