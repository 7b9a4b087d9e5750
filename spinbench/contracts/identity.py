"""A plugin's version: what stands for its code in the keys of stored results."""

import ast
import hashlib
import inspect
import re
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from weakref import WeakKeyDictionary

from spinbench.contracts.live_code import describe_class
from spinbench.contracts.local_modules import (
    IMPORTS_ATTRIBUTE,
    SOURCE_ATTRIBUTE,
    find_local_modules,
)
from spinbench.contracts.plugin import Plugin
from spinbench.errors import InputError
from spinbench.hashing import digest

_versions: WeakKeyDictionary[type[Plugin], str] = WeakKeyDictionary()


def plugin_version(plugin: type[Plugin]) -> str:
    """The declared version, or else a digest of the code, of a class and each plugin above it.

    A version is not inherited: an edit to a subclass of a versioned plugin must still count.
    """
    if plugin not in _versions:
        renew_version(plugin)
    return _versions[plugin]


def renew_version(plugin: type[Plugin]) -> None:
    """Work the version out again, as a notebook may have redefined what the class uses."""
    _versions[plugin] = "+".join(map(_own_version, _lineage(plugin)))


def is_code_of(plugin: type[Plugin], stored_version: str) -> bool:
    """Whether a class is still what it was. Built-in ones open the rows of all their versions."""
    parts = (".+" if is_built_in(cls) else re.escape(_own_version(cls)) for cls in _lineage(plugin))
    return stored_version == plugin_version(plugin) or bool(
        re.fullmatch(r"\+".join(parts), stored_version)
    )


def is_built_in(plugin: type[Plugin]) -> bool:
    return plugin.__module__.startswith("spinbench_plugins.")


def _lineage(plugin: type[Plugin]) -> list[type[Plugin]]:
    return [
        ancestor
        for ancestor in plugin.__mro__
        if issubclass(ancestor, Plugin) and not ancestor.__module__.startswith("spinbench.")
    ]


def _own_version(plugin: type[Plugin]) -> str:
    return str(vars(plugin).get("version") or _class_digest(plugin))


def named_files(plugin: Plugin) -> list[str]:
    """A digest of each file or folder that an option names, here or beside the plugin's file.

    A folder may be huge, so it counts by its files' names, sizes and times.
    """
    home = Path(getattr(sys.modules.get(type(plugin).__module__), "__file__", None) or "").parent
    digests = set()
    for text in _texts(plugin.model_dump(mode="json")):
        for base in (Path(), home):
            # Most texts are no paths, and some cannot be: they are too long, or name no user.
            with suppress(OSError, RuntimeError, ValueError):
                path = (base / Path(text).expanduser()).resolve()
                if path.is_file():
                    with path.open("rb") as file:
                        digests.add(hashlib.file_digest(file, "sha256").hexdigest())
                elif path.is_dir() and not any(
                    p.resolve().is_relative_to(path) for p in (Path(), home)
                ):
                    files = sorted(file for file in path.rglob("*") if file.is_file())
                    digests.add(digest([_stamp(file, path) for file in files]))
    return sorted(digests)


def _texts(value: object) -> list[str]:
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return [text for part in parts for text in _texts(part)]
    return [value] if isinstance(value, str) else []


def _stamp(file: Path, folder: Path) -> list[object]:
    return [file.relative_to(folder).as_posix(), file.stat().st_size, file.stat().st_mtime_ns]


def module_version(module: ModuleType | None) -> str:
    """The version of a module of hooks."""
    if declared := getattr(module, "__version__", None):
        return str(declared)
    source = _source(module)
    if module is None or source is None:
        name = getattr(module, "__name__", "a plugin")
        raise InputError(f'The source of {name} cannot be read. Give it a `__version__ = "1"`.')
    return _code_digest(module, source, keep="")


def _class_digest(plugin: type[Plugin]) -> str:
    module = sys.modules.get(plugin.__module__)
    source = _source(module)
    if module is None or source is None or _is_made_at_run_time(plugin, module):
        return f"code-{digest(describe_class(plugin))[:16]}"
    code = _code_digest(module, source, keep=plugin.__name__)
    return f"source-{digest([plugin.__qualname__, code])[:16]}"


def _is_made_at_run_time(plugin: type[Plugin], module: ModuleType) -> bool:
    """Whether a script, or a function of one, made the class, so that no source describes it."""
    if SOURCE_ATTRIBUTE in vars(module):
        return False
    return module.__name__ == "__main__" or "<locals>" in plugin.__qualname__


def _code_digest(module: ModuleType, source: str, keep: str) -> str:
    """Of a module and its local imports, without comments or layout.

    The module's plugin classes are left out, except `keep` and those that the rest uses.
    """
    tree = ast.parse(source)
    unused = {
        node.name: node
        for node in tree.body
        if isinstance(node, ast.ClassDef)
        and node.name != keep
        and isinstance(value := getattr(module, node.name, None), type)
        and issubclass(value, Plugin)
    }
    pending = [node for node in tree.body if node not in unused.values()]
    while pending:
        names = [node.id for node in ast.walk(pending.pop()) if isinstance(node, ast.Name)]
        pending += [unused.pop(name) for name in dict.fromkeys(names) if name in unused]
    own = digest([ast.unparse(node) for node in tree.body if node not in unused.values()])
    imported = _imported_code(module, source)
    return digest([own, imported]) if imported else own


def _imported_code(module: ModuleType, source: str) -> dict[str, str]:
    modules = vars(module).get(IMPORTS_ATTRIBUTE)
    if modules is None:
        modules = find_local_modules(source, package=module.__package__ or "")
    return {
        name: _without_layout(local.source)
        for name, local in modules.items()
        if name != module.__name__
    }


def _without_layout(source: str) -> str:
    try:
        return ast.unparse(ast.parse(source))
    except (SyntaxError, ValueError):
        return source


def _source(module: ModuleType | None) -> str | None:
    if module is None:
        return None
    try:
        return str(vars(module).get(SOURCE_ATTRIBUTE) or inspect.getsource(module))
    except (OSError, TypeError):
        return None
