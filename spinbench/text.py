"""Turning a user's file into text."""

from pathlib import Path

from spinbench.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, without any byte order mark."""
    from charset_normalizer import from_path

    match = from_path(path, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None:
        raise InputError(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(match)
