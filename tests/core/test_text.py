import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparring.core.errors import InputError
from sparring.core.text import read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "café\r\nthé", "ÉÉ;ß€", "<script>\n=1+1\n@#$%^&"])
def test_short_western_files_read_back(tmp_path, text, encoding):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_valid_utf8_is_never_taken_for_another_encoding(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(text.encode())
    assert read_text(path) == text


def test_missing_and_binary_files_are_named(tmp_path):
    with pytest.raises(InputError, match=r"a\.txt: No such file"):
        read_text(tmp_path / "a.txt")
    (tmp_path / "a.txt").write_bytes(b"PK\x03\x04\0\0\x81")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(tmp_path / "a.txt")
