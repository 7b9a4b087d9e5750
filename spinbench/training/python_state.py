"""The Python values that some code can reach, which a compiled step would take to be constant."""

import pickle
import random
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from types import FunctionType, MethodType, ModuleType

import numpy as np
from torch import Tensor, nn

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
