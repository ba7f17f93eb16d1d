import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

from sparring.core.errors import InputError
from sparring.core.preprocessing import Preprocessing
from sparring.data import open_source


@pytest.mark.parametrize("channels", [1, 3])
def test_mixed_modes_load_as_a_viewer_shows_them(load, tmp_path, channels):
    size = (4, 4)
    palette = Image.new("P", size, 1)
    palette.putpalette([0, 0, 0, 200, 100, 50])
    palette.save(tmp_path / "palette.png")
    palette.save(tmp_path / "clear.gif", transparency=1, optimize=False)
    Image.new("L", size, 80).save(tmp_path / "grey.png")
    Image.new("1", size, 1).save(tmp_path / "bit.bmp")
    Image.new("LA", size, (0, 0)).save(tmp_path / "la.png")
    Image.new("RGBA", size, (255, 0, 0, 51)).save(tmp_path / "rgba.png")
    Image.new("CMYK", size, (255, 0, 0, 0)).save(tmp_path / "cmyk.jpg", quality=100)
    Image.fromarray(np.full(size, 90 * 257, np.uint16)).save(tmp_path / "deep.png")
    shown = {
        "palette.png": (200, 100, 50),
        "clear.gif": (255, 255, 255),
        "grey.png": (80, 80, 80),
        "bit.bmp": (255, 255, 255),
        "la.png": (255, 255, 255),
        "rgba.png": (255, 204, 204),
        "cmyk.jpg": (0, 255, 255),
        "deep.png": (90, 90, 90),
    }
    batch = load(tmp_path, preprocessing=Preprocessing(channels, size))
    assert sorted(batch.names) == sorted(shown)
    for name, image in zip(batch.names, batch.x, strict=True):
        expected = shown[name] if channels == 3 else [np.dot(shown[name], (0.299, 0.587, 0.114))]
        assert (image[:, 2, 2] * 255).tolist() == pytest.approx(expected, abs=0.5), name


@pytest.mark.parametrize("suffix", ["png", "tiff"])
def test_exif_rotation_is_applied(load, tmp_path, x, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown turned clockwise
    Image.fromarray(np.rot90(x[0, 0])).save(tmp_path / f"a.{suffix}", exif=exif)
    assert open_source(tmp_path).shape == (1, 8, 10)
    assert torch.equal(load(tmp_path).x[0, 0], torch.tensor(x[0, 0]) / 255)


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_a_huge_picture_is_refused_from_its_header(prepare, pictures, side):
    folder = pictures("a.png", "b.png")
    content = bytearray((folder / "b.png").read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (folder / "b.png").write_bytes(content)
    with pytest.raises(InputError, match=r"b\.png.*more than 150,000,000 pixels"):
        prepare(folder)
