"""Turning a user's file into text."""

from pathlib import Path

from spinbench.errors import InputError


def read_text(path: str | Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, without its byte order mark.

    Line ends stay as they are. Raises `InputError` for a file that cannot be read or is not text.
    """
    from charset_normalizer import from_path

    try:
        # With no sample to judge, the library does not guess by language, which goes wrong on short
        # files and on numbers. It follows the byte order mark, or takes the encoding that fits.
        match = from_path(
            Path(path),
            cp_isolation=["utf_8", "utf_16", "cp1252"],
            steps=1,
            chunk_size=0,
            preemptive_behaviour=False,
        ).best()
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
    if match is None or "\0" in str(match):
        raise InputError(
            f"{path}: is not text in UTF-8, Windows-1252, or UTF-16 with a byte order mark. "
            "Save it as UTF-8."
        )
    return str(match)
