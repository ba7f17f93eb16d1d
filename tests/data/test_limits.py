"""Headers that no program writes, each of which once ended in a traceback."""

import io
import struct
import zipfile

import numpy as np
import pytest

from sparring.core.errors import InputError
from sparring.data import open_source


def npy(descr, shape, content=b"\0" * 64):
    text = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text + content


def npz(y, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("x.npy", npy("u1", (1, 4, 4)))
        archive.writestr("y.npy", y)
    return buffer.getvalue()


def idx(*shape):
    return struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + b"\0" * min(shape)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("images-idx3-ubyte", idx(*[1] * 70), "shape that none can have"),
        ("images-idx3-ubyte", idx(1, 0, *[2**32 - 1] * 3), "shape that none can have"),
        ("a.npy", npy("u1", (10**400,)), "shape that none can have"),
        ("a.npy", npy("(2,)u1", (2, 4, 4)), "holds records"),
        ("a.npy", npy("<U0", (2, 4, 4)), "empty values"),
        ("a.npz", npz(npy("<U1", (1,), b"\xff" * 4)), "not Unicode"),
        ("a.npz", npz(npy("u1", (1,)), zipfile.ZIP_LZMA), "not packed as NumPy packs"),
        ("data.yaml", b"names: " + b"[" * 21, "more than 20 deep"),
    ],
    ids=range(8),
)
def test_impossible_headers_are_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_source(tmp_path / name)


def test_a_label_of_very_many_digits_is_a_name():
    names = ["9" * 5000, "1"]
    assert open_source((np.zeros((2, 4, 4)), names)).own_classes().names == tuple(names[::-1])
