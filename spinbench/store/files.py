"""Atomic writes, locks, and JSON that carries its format version and a checksum."""

import errno
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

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


def is_locked(path: Path) -> bool:
    """Whether some living process holds the lock at `path`."""
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    text = json.dumps({"format": FORMAT, **content}, indent=1, allow_nan=False)
    with replacing(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any] | None:
    """What `write_json` was given, or None where the file is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        return None
    check_format(content.pop("format"), path)
    return content


def sealed(content: Mapping[str, Any]) -> dict[str, Any]:
    """`content` with a checksum of itself, under "seal"."""
    return {**content, "seal": _checksum(content)}


def unsealed(stored: object) -> dict[str, Any] | None:
    """The content without its seal, or None if it has changed. Having no seal is no damage."""
    if not isinstance(stored, dict):
        return None
    content = {key: value for key, value in stored.items() if key != "seal"}
    return content if "seal" not in stored or stored["seal"] == _checksum(content) else None


def _checksum(content: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def check_format(version: int, path: Path, latest: int = FORMAT) -> None:
    if version > latest:
        raise InputError(
            f"{path}: has format {version}, and this spinbench reads up to {latest}. Upgrade it."
        )
