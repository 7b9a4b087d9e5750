"""A description of a class that has no file of its own, such as one defined in a notebook.

It is made from the objects in memory: the class's compiled methods, and the functions, classes and
values that those name. Two descriptions are equal only if the classes would compute the same.
"""

import dis
import hashlib
from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from spinbench.contracts.local_modules import find_local_modules

# What Python and pydantic put in a class, apart from anything that its author wrote.
_BOOKKEEPING = ("__pydantic", "__abstractmethods__", "__signature__", "__firstlineno__", "_abc_")
_UNREAD = ("__dict__", "__weakref__", "__doc__", "__module__", "__annotations__")


def describe_class(cls: type) -> Any:
    """As JSON data."""
    return _Describer(cls.__module__).describe(cls)


class _Describer:
    """Follows names into the objects of one module, and stops at those of any other."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._open: list[int] = []

    def describe(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | complex | str | bytes):
            return repr(value)
        if id(value) in self._open:
            return f"enclosing object {self._open.index(id(value))}"
        self._open.append(id(value))
        try:
            return [type(value).__name__, self._contents(value)]
        finally:
            self._open.pop()

    def _contents(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            flat = value.detach().cpu().contiguous().flatten().view(torch.uint8)
            return [str(value.dtype), list(value.shape), self._contents(flat.numpy())]
        if isinstance(value, np.ndarray) and value.dtype != object:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, Mapping):
            return [self.describe(item) for item in value.items()]
        if isinstance(value, set | frozenset):
            return sorted(str(self.describe(item)) for item in value)
        if isinstance(value, list | tuple | np.ndarray):
            return [self.describe(item) for item in value]
        if isinstance(value, CodeType):
            return [value.co_code.hex(), value.co_names, self.describe(value.co_consts)]
        if isinstance(value, ModuleType):
            return _reference(value.__name__, "")
        if isinstance(value, type | FunctionType) and value.__module__ != self._module:
            return _reference(value.__module__, value.__qualname__)
        return self.describe(self._parts(value))

    def _parts(self, value: Any) -> Any:
        """The objects that decide what `value` does."""
        if isinstance(value, FunctionType):
            names = sorted(set(_global_names(value.__code__)) & value.__globals__.keys())
            used = {name: value.__globals__[name] for name in names}
            enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
            imported = [_reference(name, "") for name in _imports(value.__code__)]
            defaults = value.__defaults__, value.__kwdefaults__
            return value.__code__, defaults, used, enclosed, imported
        if isinstance(value, type):
            members = {
                name: member
                for name, member in vars(value).items()
                if name not in _UNREAD and not name.startswith(_BOOKKEEPING)
            }
            return value.__name__, value.__bases__, members
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return value.fget
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if hasattr(value, "__wrapped__"):
            return value.__wrapped__
        # A repr that shows an address differs between sessions, which only trains again.
        return type(value), getattr(value, "__dict__", None) or repr(value)


def _reference(module: str | None, name: str) -> list[Any]:
    """Something imported: its name, and the source behind it if that is the user's own."""
    is_name = module is not None and all(part.isidentifier() for part in module.split("."))
    local = find_local_modules(f"import {module}") if is_name else {}
    return [module, name, {key: each.source for key, each in local.items()}]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _global_names(code: CodeType) -> list[str]:
    return [step.argval for step in _instructions(code) if step.opname == "LOAD_GLOBAL"]


def _imports(code: CodeType) -> list[str]:
    return [step.argval for step in _instructions(code) if step.opname == "IMPORT_NAME"]
