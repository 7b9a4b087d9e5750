"""Checks on the arguments of the functions in `api`, whose callers no parser has checked."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from os import PathLike
from pathlib import Path

from spinbench.contracts.registry import PluginSource
from spinbench.errors import InputError


def check_paths(**given: object) -> None:
    """Each may also be None, as in the other checks."""
    for name, value in given.items():
        if not isinstance(value, str | PathLike | None):
            raise _wrong(name, "a path", value)


def check_counts(**given: object) -> None:
    for name, value in given.items():
        is_whole = isinstance(value, Integral) and not isinstance(value, bool)
        if not (is_whole or value is None):
            raise _wrong(name, "a whole number", value)


def check_texts(**given: object) -> None:
    for name, value in given.items():
        if not isinstance(value, str):
            raise _wrong(name, "text", value)


def check_switches(**given: object) -> None:
    for name, value in given.items():
        if value not in (True, False, None):
            raise _wrong(name, "True or False", value)


def check_dict(name: str, value: object, example: str) -> None:
    is_keyed_by_text = isinstance(value, Mapping) and all(isinstance(key, str) for key in value)
    if not (is_keyed_by_text or value is None):
        raise _wrong(name, f"a dict such as {example}", value)


def plugin_sources(plugins: object) -> tuple[PluginSource, ...]:
    """One file or class, or any number of them."""
    listed = [plugins] if isinstance(plugins, str | PathLike | type) else plugins
    if not isinstance(listed, Iterable):
        raise _wrong("plugins", "a list of files or classes", plugins)
    return tuple(Path(each) if isinstance(each, str | PathLike) else each for each in listed)


def _wrong(name: str, wanted: str, value: object) -> InputError:
    return InputError(f"{name} must be {wanted}, not {repr(value)[:100]}.")
