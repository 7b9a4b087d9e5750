"""Keeping a submitter's folders, and so their user name, out of an entry."""

import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

# The start of a local path, which may follow a scheme such as file:// or timm's local-dir:.
_START = r"(?:file:/*|[a-z-]{2,}:(?!//))?(?:~[\w.-]*|[A-Za-z]:|\.\.)?[\\/]"
# The folders of a path within a sentence. Their names may hold spaces, so the match runs to the
# last separator before any punctuation.
_WITHIN_TEXT = re.compile(rf"""(?<![\w:/.]){_START}(?:[^'":,;()]*[\\/])?""")
_HOME = re.compile(r"""[\\/](?:home|Users)[\\/][^\\/'":,;()]+""")


def local_paths(value: Any) -> set[str]:
    """The strings, at any depth, that are absolute paths or lead out of the working folder."""
    if isinstance(value, str):
        return {value} if re.match(_START + ".", value) else set()
    if isinstance(value, Mapping):
        value = list(value.values())
    return (
        {path for item in value for path in local_paths(item)} if isinstance(value, list) else set()
    )


def without_paths(value: Any, paths: set[str]) -> Any:
    """A copy in which each of `paths`, wherever it stands, is cut down to its last part."""
    if isinstance(value, str):
        for path in sorted(paths, key=len, reverse=True):
            value = value.replace(path, PureWindowsPath(_HOME.sub("/home", path)).name or "folder")
        return value
    if isinstance(value, Mapping):
        return {without_paths(k, paths): without_paths(v, paths) for k, v in value.items()}
    return [without_paths(item, paths) for item in value] if isinstance(value, list) else value


def message_without_paths(message: str) -> str:
    """An error message in which each path is cut down to its last part."""
    return _WITHIN_TEXT.sub("", _HOME.sub("/home", message))
