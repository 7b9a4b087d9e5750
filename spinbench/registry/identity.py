"""A plugin's version: what stands for its code in the keys of stored results."""

import ast
import inspect
import sys
from types import ModuleType
from weakref import WeakKeyDictionary

from spinbench.contracts.plugin import Plugin
from spinbench.errors import InputError
from spinbench.hashing import digest
from spinbench.registry.local_modules import SOURCE_ATTRIBUTE, find_local_modules

IMPORTS_ATTRIBUTE = "__spinbench_imports__"
"""On the module of a plugin file: the local modules that it imports, as they were then."""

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
    lineage = [
        ancestor
        for ancestor in plugin.__mro__
        if issubclass(ancestor, Plugin) and not ancestor.__module__.startswith("spinbench.")
    ]
    parts = (str(vars(cls).get("version") or _class_digest(cls)) for cls in lineage)
    _versions[plugin] = "+".join(parts)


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
        from spinbench.registry.live_code import describe_class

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
