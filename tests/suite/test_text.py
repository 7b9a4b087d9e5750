import codecs
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from spinbench import InputError, read_text

MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
ANY_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff"))


def read(raw):
    Path("file").write_bytes(raw)
    return read_text("file")


@given(ANY_TEXT)
@example("°")
@example("# coding: cp1252\nµ")
def test_unicode_comes_back_as_it_was_written(text):
    assert read(text.encode()) == text
    for encoding, mark in MARKS.items():
        assert read(mark + text.encode(encoding)) == text


@given(st.lists(st.text("aZ19 \n\t#éöß€°µ²£“”×Ü", max_size=1), min_size=1).map(",".join))
def test_windows_1252_comes_back_as_it_was_written(text):
    assert read(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_one_accent_at_the_end_of_a_large_file(encoding):
    text = "1.25,3.5\r\n" * 1_100_000 + "Köln"
    is_same = read(text.encode(encoding)) == text
    assert is_same


@pytest.mark.parametrize("raw", [b"PK\x03\x04\x00", b"a\x81\x8d", "a,b".encode("utf-16-le")])
def test_what_is_not_text_is_refused(raw):
    with pytest.raises(InputError, match=r"file: is not text.*Save it as UTF-8"):
        read(raw)


def test_a_missing_file():
    with pytest.raises(InputError, match="absent: cannot be read"):
        read_text("absent")
