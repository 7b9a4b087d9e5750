"""The user's own modules that a plugin imports: finding them, and importing them as found.

A module is local if it lies beside the plugin's file, belongs to the plugin's own package, or is
importable from outside the folders that pip installs into.
"""

import ast
import linecache
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, resolve_name
from pathlib import Path
from types import ModuleType

from spinbench.errors import InputError, summarize
from spinbench.hashing import digest

SOURCE_ATTRIBUTE = "__spinbench_source__"
"""On a module that was run from its text here: that text."""
IMPORTS_ATTRIBUTE = "__spinbench_imports__"
"""On the module of a plugin file: the local modules that it imports, as they were then."""

# Not the user's own, even in an editable install.
_NEVER_LOCAL = {"__main__", "spinbench", "spinbench_plugins", "torch", *sys.stdlib_module_names}
_INSTALL_FOLDERS = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class LocalModule:
    """A local module as it was when it was found."""

    path: Path
    """Its file, or the folder of a package that has no `__init__.py`."""
    source: str
    search_locations: tuple[str, ...] | None
    """For a package, where its modules are."""


def find_local_modules(
    source: str, folder: Path | None = None, package: str = ""
) -> dict[str, LocalModule]:
    """By name, the local modules that `source` imports, directly or through each other.

    `folder` is searched for what Python would not find. `package` is the one that `source` is in.
    Nothing is executed.
    """
    found: dict[str, LocalModule] = {}
    pending, seen = list(_imported_names(source, package)), set()
    while pending:
        name = pending.pop(0)
        if name in seen:
            continue
        seen.add(name)
        parent = name.rpartition(".")[0]
        if not parent:
            spec = _find_top_level(name, folder, is_own=name == package.partition(".")[0])
        elif parent in found and (locations := found[parent].search_locations):
            spec = _find_in(name, locations)
        else:
            continue
        if spec is not None and (module := _read(spec)) is not None:
            found[name] = module
            pending += _imported_names(module.source, name if module.search_locations else parent)
    return found


def import_file(path: Path) -> ModuleType:
    """A plugin file as a module, which keeps its own text and that of its local imports."""
    if not path.is_file():
        raise InputError(f"{path}: no such plugin file. Correct its path.")
    try:
        source = decode_source(path.read_bytes())
        imports = find_local_modules(source, path.parent)
        _serve_local_modules(imports, path.parent)
        module = ModuleType(f"spinbench_local_{digest([str(path), source])[:16]}")
        vars(module)[IMPORTS_ATTRIBUTE] = imports
        sys.modules[module.__name__] = module
        _run_source(module, source, path)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{path}: cannot be imported ({summarize(error)}). Fix it, or drop it from `plugins`."
        ) from error
    return module


def _serve_local_modules(modules: Mapping[str, LocalModule], folder: Path) -> None:
    """Make later imports run these very texts, so that what runs is what was hashed.

    Copies imported before an edit are forgotten. One that the user's program imported from
    outside `folder` is left as it is, since it may be a whole library in use.
    """
    loaded = {name: sys.modules[name] for name in modules if name in sys.modules}
    replaceable = {
        name: module
        for name, module in loaded.items()
        if SOURCE_ATTRIBUTE in vars(module) or _is_beside(name, modules[name], folder)
    }
    is_stale = any(
        (vars(module).get(SOURCE_ATTRIBUTE), vars(module).get("__file__"))
        != (modules[name].source, str(modules[name].path))
        for name, module in replaceable.items()
    )
    if is_stale:
        # All of them, as an unchanged module may hold names from a changed one.
        for name in replaceable:
            del sys.modules[name]
    _IMPORTER.modules.update(modules)
    if _IMPORTER not in sys.meta_path:
        sys.meta_path.insert(0, _IMPORTER)


def _run_source(module: ModuleType, source: str, path: Path) -> None:
    """Not through cached bytecode, which misses an edit made within the same second."""
    module.__file__ = str(path)
    vars(module)[SOURCE_ATTRIBUTE] = source
    linecache.checkcache(str(path))
    exec(compile(source, str(path), "exec"), vars(module))


class _Importer(MetaPathFinder, Loader):
    """Imports local modules from the text that was read when their plugin file was loaded."""

    def __init__(self) -> None:
        self.modules: dict[str, LocalModule] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self.modules:
            return None
        local = self.modules[name]
        spec = ModuleSpec(name, self, origin=str(local.path))
        if local.search_locations is not None:
            spec.submodule_search_locations = list(local.search_locations)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        local = self.modules[module.__name__]
        _run_source(module, local.source, local.path)


_IMPORTER = _Importer()


def _imported_names(source: str, package: str) -> Iterator[str]:
    """Whatever an import anywhere in the source may load, each package before its modules."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return  # importing it reports this
    for node in ast.walk(tree):
        for name in _names_in(node):
            if name.startswith(".") and len(name) - len(name.lstrip(".")) > _depth(package):
                continue
            parts = resolve_name(name, package).split(".")
            yield from (".".join(parts[:end]) for end in range(1, len(parts) + 1))


def _depth(package: str) -> int:
    return package.count(".") + 1 if package else 0


def _names_in(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names=names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module=module, names=names, level=level):
            prefix = "." * level + (f"{module}." if module else "")
            return [prefix + alias.name for alias in names]
        case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
            if name and ast.unparse(function).endswith(("import_module", "__import__")):
                return [name]
    return []


def _find_top_level(name: str, folder: Path | None, is_own: bool) -> ModuleSpec | None:
    if name in _NEVER_LOCAL:
        return None
    finders = (finder for finder in sys.meta_path if finder is not _IMPORTER)
    spec = next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)
    if spec is not None and not is_own and _is_installed(spec):
        return None
    # What Python finds comes first, so that a file beside the plugin hides no library.
    if folder is not None and (spec is None or spec.origin is None):
        return _find_in(name, [str(folder)]) or spec
    return spec


def _find_in(name: str, folders: Sequence[str]) -> ModuleSpec | None:
    for folder in folders:
        # Its listing of the folder may predate a file that was just written.
        sys.path_importer_cache.pop(folder, None)
    return PathFinder.find_spec(name.rpartition(".")[2], list(folders))


def _is_installed(spec: ModuleSpec) -> bool:
    place = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
    has_metadata = any(place.parent.glob(f"{spec.name}-*.dist-info"))
    return has_metadata or not _INSTALL_FOLDERS.isdisjoint(place.parts)


def _read(spec: ModuleSpec) -> LocalModule | None:
    """None for a module that has no Python source."""
    locations = spec.submodule_search_locations
    folders = None if locations is None else tuple(locations)
    if spec.origin is None:
        return LocalModule(Path(folders[0]), "", folders) if folders else None
    path = Path(spec.origin).absolute()
    if path.suffix != ".py" or not path.is_file():
        return None
    return LocalModule(path, decode_source(path.read_bytes()), folders)


def _is_beside(name: str, module: LocalModule, folder: Path) -> bool:
    top = folder / name.partition(".")[0]
    return module.path == top.with_suffix(".py") or module.path.is_relative_to(top)
