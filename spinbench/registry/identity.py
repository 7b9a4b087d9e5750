"""What stands for a plugin's code in the keys of the store."""

import ast
import inspect
import sys
from functools import cache
from types import ModuleType

from spinbench.contracts.plugin import Plugin
from spinbench.errors import InputError
from spinbench.hashing import digest


@cache
def plugin_version(plugin: type[Plugin]) -> str:
    """The declared version, or else a digest of the source, of a class and each plugin above it.

    A version is not inherited: an edit to a subclass of a versioned plugin must still count.
    """
    lineage = [
        ancestor
        for ancestor in plugin.__mro__
        if issubclass(ancestor, Plugin) and not ancestor.__module__.startswith("spinbench.")
    ]
    return "+".join(str(vars(cls).get("version") or _class_digest(cls)) for cls in lineage)


def module_version(module: ModuleType | None) -> str:
    return str(getattr(module, "__version__", None) or _code_digest(module, keep=""))


def _class_digest(plugin: type[Plugin]) -> str:
    code = _code_digest(sys.modules.get(plugin.__module__), keep=plugin.__name__)
    return f"source-{digest([plugin.__qualname__, code])[:16]}"


def _code_digest(module: ModuleType | None, keep: str) -> str:
    """A module's code without comments, layout, or the plugin classes that `keep` doesn't use."""
    tree = ast.parse(_source(module))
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
    return digest([ast.unparse(node) for node in tree.body if node not in unused.values()])


def _source(module: ModuleType | None) -> str:
    try:
        if module is not None:
            return vars(module).get("__spinbench_source__") or inspect.getsource(module)
    except (OSError, TypeError):
        pass
    name = getattr(module, "__name__", "a plugin")
    raise InputError(f'The source of {name} cannot be read. Give its plugins a `version = "1"`.')
