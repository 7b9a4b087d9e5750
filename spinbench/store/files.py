"""Atomic writes, and JSON that carries its format version."""

import errno
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from spinbench.errors import InputError

FORMAT = 1


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path to write to, which takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def slug(text: str, length: int = 40) -> str:
    """Users' text as a file name that is safe on any system."""
    return re.sub("[^a-z0-9]+", "-", text.lower())[:length].strip("-") or "unnamed"


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **record}, indent=1, allow_nan=False)
    with replacing(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def read_record(path: Path) -> dict[str, Any] | None:
    """A record, or None where it is missing or damaged: either way it has to be made again."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        return None
    check_format(record["format"], path)
    return record


def check_format(version: int, path: Path, latest: int = FORMAT) -> None:
    if version > latest:
        raise InputError(
            f"{path}: has format {version}, and this spinbench reads up to {latest}. Upgrade it."
        )
