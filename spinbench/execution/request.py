"""What a command asks for, in a form from which another process can plan the same stages."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spinbench.registry.registry import PluginSource
from spinbench.store.records import SplitRecord


@dataclass(frozen=True)
class Request:
    """A suite, and the flags of the command that change what is computed or where it is kept."""

    suite: str | Path | Mapping[str, Any]
    out: str | Path | None = None
    data: str | Path | None = None
    only: Mapping[str, Any] | None = None
    assignments: Mapping[str, Any] | None = None
    epochs: int | None = None
    limit: int | None = None
    plugins: tuple[PluginSource, ...] = ()
    document: Mapping[str, Any] | None = None
    """The suite as it was read, so that editing the file changes no job that is queued."""
    splits: Mapping[str, SplitRecord] | None = None
    """What `prepare` found, so that no other process has to."""
