"""Whether the Python that a training step runs is known to compute from its tensors alone.

A compiled step repeats the tensor operations of one call, and none of its Python. No list of the
ways to keep state could be complete, so this lists what is known to keep none. Code that uses
anything else is not compiled. That is slower, and never wrong.
"""

import builtins
import dis
import pickle
import random
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_CONSTANTS = (int, float, complex, str, range, slice, type(None), type(...), np.number, np.ufunc)
_TORCH_CONSTANTS = (torch.dtype, torch.device, torch.memory_format, torch.finfo)
_PURE_BUILT_INS = {
    *(abs, all, any, bool, dict, enumerate, float, int, isinstance, len, list, max, min, object),
    *(pow, range, reversed, round, slice, sorted, str, sum, super, tuple, type, zip),
}
# By the start of their module's name: the libraries' functions and classes that may be used.
_PURE_MODULES = (
    *("spinbench.", "spinbench_plugins.", "timm.", "transformers.", "pydantic.", "abc.", "math."),
    *("torch.nn.", "torch.distributions.", "torch.functional.", "torch.autograd.grad_mode."),
    *("torch._C._nn.", "torch._C._special.", "torch._C._linalg.", "torch._C._fft."),
)
_PURE_FUNCTIONS = (torch.autograd.grad, torch.einsum, torch.vmap)
_LOCAL_WRITES = ("STORE_FAST", "DELETE_FAST", "STORE_DEREF")
# Through these, a tensor can be read or changed without an operation that a trace would see.
_BACK_DOORS = {"data", "grad", "data_ptr", "_version", "untyped_storage"}
_LIBRARIES = {
    "numpy",
    "pydantic",
    "segmentation_models_pytorch",
    "spinbench",
    "spinbench_plugins",
    "timm",
    "typing_extensions",
    "torch",
    "transformers",
}
_BY_CONTENT = (np.ndarray, np.generic, np.random.Generator, np.random.RandomState, random.Random)


class Watch:
    """Notes each function outside the libraries that runs, and all that it can reach."""

    def __init__(self) -> None:
        self._arguments: list[tuple[CodeType, list[object]]] = []
        self._globals: dict[CodeType, list[object]] = {}
        self._states_before: dict[CodeType, list[object]] = {}

    @contextmanager
    def watching(self) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    def globals_read(self) -> list[object]:
        return [value for values in self._globals.values() for value in values]

    def doubt(self) -> str | None:
        """Why what was watched may do more than its tensor operations, if it may."""
        names = {name for code in self._globals for name in code.co_names}
        for code, values in self._globals.items():
            if action := _side_effect(code):
                return f"{code.co_qualname} {action}"
            if python_state(values) != self._states_before[code]:
                return f"{code.co_qualname} changes a Python value, such as a counter"
        seen: dict[int, object] = {}
        for code, values in (*self._globals.items(), *self._arguments):
            for unknown in _unknown_values(values, names, seen):
                name = getattr(unknown, "__name__", None) or f"a {type(unknown).__name__}"
                return f"{code.co_qualname} uses {name}, which may keep state of its own"
        return None

    def _on_call(self, frame: FrameType, *_: Any) -> None:
        code = frame.f_code
        module = str(frame.f_globals.get("__name__"))
        if is_library(module) or module.startswith("namedtuple_"):
            return
        # A comprehension's iterator, called ".0", was made from values that are checked.
        own = [value for name, value in frame.f_locals.items() if not name.startswith(".")]
        self._arguments.append((code, own))
        if code not in self._globals:
            self._globals[code] = list(_globals_read(code, frame.f_globals))
            self._states_before[code] = python_state(self._globals[code])


@cache
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def _side_effect(code: CodeType) -> str | None:
    for instruction in _instructions(code):
        operation, name = instruction.opname, instruction.argval
        writes = operation.startswith(("STORE_", "DELETE_"))
        if writes and (not operation.startswith(_LOCAL_WRITES) or name in code.co_freevars):
            return f"changes a Python value: {name or 'an item'}"
        if operation.startswith("IMPORT_"):
            return f"imports {name}"
        is_attribute = operation in ("LOAD_ATTR", "LOAD_METHOD")
        if is_attribute and (name in _BACK_DOORS or name.startswith("__")):
            return f"uses .{name}"
    return None


def _globals_read(code: CodeType, namespace: Mapping[str, object]) -> Iterator[object]:
    """What each global name stands for, followed through modules: for `math.pi`, the number."""
    instructions = _instructions(code)
    for position, instruction in enumerate(instructions):
        if instruction.opname == "LOAD_GLOBAL":
            value = namespace.get(instruction.argval, vars(builtins).get(instruction.argval))
            for later in instructions[position + 1 :]:
                is_attribute = later.opname in ("LOAD_ATTR", "LOAD_METHOD")
                if not (is_attribute and isinstance(value, ModuleType)):
                    break
                value = getattr(value, later.argval, None)
            yield value


def _unknown_values(
    values: list[object], names: set[str], seen: dict[int, object]
) -> Iterator[object]:
    """Among `values`, their items, and their attributes that have one of these `names`."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if id(value) in seen or isinstance(value, _CONSTANTS + _TORCH_CONSTANTS):
            continue
        seen[id(value)] = value
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value
        elif isinstance(value, MethodType):
            pending += [value.__self__, value.__func__]
        elif isinstance(value, staticmethod | classmethod):
            pending.append(value.__func__)
        elif isinstance(value, property):
            pending.append(value.fget)
        elif _is_known(value):
            pending += _attributes(value, names)
        else:
            yield value


def _is_known(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        return True
    if isinstance(value, type):
        return issubclass(value, Exception | torch.Tensor) or all(map(_is_pure, value.__mro__))
    if isinstance(value, FunctionType | BuiltinFunctionType):
        return _is_pure(value)
    return _is_known(type(value))


def _is_pure(code: type | FunctionType | BuiltinFunctionType) -> bool:
    """A user's own function or class counts, since each of its calls is watched."""
    module = code.__module__
    if code in _PURE_BUILT_INS or code in _PURE_FUNCTIONS:
        return True
    if module == "torch":
        return isinstance(code, BuiltinFunctionType) or code in (torch.Size, torch.finfo)
    is_python = isinstance(code, FunctionType) or "__module__" in getattr(code, "__dict__", ())
    is_own = is_python and not is_library(module)
    return is_own or f"{module}.".startswith(_PURE_MODULES)


def _attributes(value: object, names: set[str]) -> Iterator[object]:
    classes = (value if isinstance(value, type) else type(value)).__mro__
    tables: list[Mapping[str, object]] = []
    tables += [vars(each) for each in classes if not is_library(each.__module__)]
    if not isinstance(value, type):
        tables += [
            getattr(value, "__dict__", {}),
            getattr(value, "__pydantic_private__", None) or {},
        ]
    yield from (table[name] for table in tables for name in names & table.keys())
    if isinstance(value, nn.Module):
        yield from value.children()


def python_state(roots: Iterable[object]) -> list[object]:
    """Compares equal to a later call's result unless a counter, a cache or a generator has moved.

    It follows attributes, containers and closures.
    """
    state: list[object] = [random.getstate(), pickle.dumps(np.random.get_state())]
    pending, seen = list(roots), set()
    while pending:
        value = pending.pop()
        if isinstance(value, int | float | str | None):
            state.append(repr(value))
        elif isinstance(value, Tensor):
            state.append((id(value), value.is_sparse or value.data_ptr()))
        elif isinstance(value, _BY_CONTENT):
            state.append(pickle.dumps(value))
        elif id(value) not in seen:
            seen.add(id(value))
            parts = list(_parts_of(value))
            state.append(len(parts))
            pending += parts
    return state


def _parts_of(value: object) -> Iterable[object]:
    if isinstance(value, Mapping):
        return value.values()
    if isinstance(value, list | tuple | set | frozenset):
        return value
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, FunctionType):
        enclosed = [cell.cell_contents for cell in value.__closure__ or ()]
        return [*enclosed, value.__defaults__, value.__kwdefaults__, vars(value)]
    if isinstance(value, ModuleType):
        return ()
    if isinstance(value, type):
        own = {} if is_library(value.__module__) else vars(value)
        return [*(each for name, each in own.items() if not name.startswith("__")), value.__bases__]
    attributes = getattr(value, "__dict__", {})
    if isinstance(value, nn.Module):
        # By name, as lending a weight takes it out of the layer and puts it back last.
        attributes = dict(sorted(attributes.items()))
    return [*attributes.values(), getattr(value, "__pydantic_private__", None), type(value)]


def is_library(module: object) -> bool:
    """Whether the module of this name is spinbench's, or one that it is built on."""
    package = str(module).partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names
