"""Where plugins come from: entry points, local files and classes."""

import inspect
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from importlib.util import decode_source
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from spinbench.contracts.hooks import hookimpl
from spinbench.contracts.identity import IMPORTS_ATTRIBUTE, renew_version
from spinbench.contracts.local_modules import (
    LocalModule,
    find_local_modules,
    run_source,
    serve_local_modules,
)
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
    """The distribution, file or module that it comes from."""
    load: Callable[[], Any]


def offer_class(name: str, plugin: type, origin: str | None = None) -> Offer:
    for kind, base in KINDS.items():
        if isinstance(plugin, type) and issubclass(plugin, base):
            return Offer(kind, name, origin or plugin.__module__, lambda: plugin)
    raise InputError(f"The plugin '{name}' must subclass Prior, Pruner, Model, Task or Method.")


class EntryPoints:
    """The source of plugins that installed distributions declare. It imports none of them."""

    @hookimpl
    def spinbench_plugins(self) -> list[Offer]:
        installed = entry_points()
        # Reading a distribution's name parses all of its metadata.
        name_of = cache(attrgetter("name"))
        return [
            Offer(kind, entry.name, name_of(entry.dist) if entry.dist else entry.module, entry.load)
            for kind in KINDS
            for entry in installed.select(group=f"spinbench.{kind}s")
        ]


class LocalFile:
    """A file as a source of plugins: each public class in it, `MyPrior` under `my-prior`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.module = _import_file(path)
        self.imports: dict[str, LocalModule] = vars(self.module)[IMPORTS_ATTRIBUTE]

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


class GivenClasses:
    """Classes from the caller's program as a source of plugins, named as a file's are."""

    def __init__(self, classes: Sequence[type[Plugin]]) -> None:
        self._offers = [offer_class(_kebab_case(cls.__name__), cls) for cls in classes]
        for cls in classes:
            renew_version(cls)

    @hookimpl
    def spinbench_plugins(self) -> list[Offer]:
        return self._offers


def _kebab_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "-", name).lower()


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError(f"{path}: no such plugin file. Correct its path.")
    try:
        source = decode_source(path.read_bytes())
        imports = find_local_modules(source, path.parent)
        serve_local_modules(imports, path.parent)
        module = ModuleType(f"spinbench_local_{digest([str(path), source])[:16]}")
        vars(module)[IMPORTS_ATTRIBUTE] = imports
        sys.modules[module.__name__] = module
        run_source(module, source, path)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{path}: cannot be imported ({summarize(error)}). Fix it, or drop it from `plugins`."
        ) from error
    return module
