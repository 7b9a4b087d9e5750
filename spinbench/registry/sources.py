"""Where plugins come from: entry points and local files."""

import inspect
import linecache
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import entry_points
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from spinbench.contracts.hooks import hookimpl
from spinbench.contracts.method import Method
from spinbench.contracts.model import Model
from spinbench.contracts.plugin import Plugin
from spinbench.contracts.prior import Prior
from spinbench.contracts.pruner import Pruner
from spinbench.contracts.task import Task
from spinbench.errors import InputError, summarize
from spinbench.hashing import digest

KINDS: dict[str, type[Plugin]] = {
    "prior": Prior,
    "pruner": Pruner,
    "model": Model,
    "task": Task,
    "method": Method,
}


@dataclass(frozen=True)
class Offer:
    """A plugin that is known by name, and perhaps not imported yet."""

    kind: str
    name: str
    origin: str
    load: Callable[[], Any]


def offer_class(name: str, plugin: type, origin: str | None = None) -> Offer:
    for kind, base in KINDS.items():
        if isinstance(plugin, type) and issubclass(plugin, base):
            return Offer(kind, name, origin or plugin.__module__, lambda: plugin)
    raise InputError(f"The plugin '{name}' must subclass Prior, Pruner, Model, Task or Method.")


class EntryPoints:
    """Offers what installed distributions declare, importing none of it."""

    @hookimpl
    def spinbench_plugins(self) -> list[Offer]:
        installed = entry_points()
        return [
            Offer(kind, entry.name, entry.dist.name if entry.dist else entry.module, entry.load)
            for kind in KINDS
            for entry in installed.select(group=f"spinbench.{kind}s")
        ]


class LocalFile:
    """Offers each public plugin class in a file, `MyPrior` under the name `my-prior`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.module = _import_file(path)

    @hookimpl
    def spinbench_plugins(self) -> list[Offer]:
        classes = inspect.getmembers(self.module, inspect.isclass)
        return [
            offer_class(_kebab_case(name), value, str(self.path))
            for name, value in classes
            if issubclass(value, Plugin)
            and value.__module__ == self.module.__name__
            and not name.startswith("_")
        ]


def _kebab_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", name).lower()


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path}: no such plugin file. Paths are relative to the suite file.")
    try:
        # Compiled by hand: cached bytecode misses an edit made within the same second, and the
        # text that is run has to be the text that is hashed.
        source = decode_source(path.read_bytes())
        module = ModuleType(f"spinbench_local_{digest([str(path), source])[:16]}")
        module.__file__ = str(path)
        vars(module)["__spinbench_source__"] = source
        linecache.checkcache(str(path))
        sys.modules[module.__name__] = module
        exec(compile(source, str(path), "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{path}: cannot be imported ({summarize(error)}). Fix it, or drop it from `plugins`."
        ) from error
    return module
