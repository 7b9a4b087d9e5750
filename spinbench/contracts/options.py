"""Typed tables of options, and their errors in the words of a suite file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, time
from typing import Any, NoReturn, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from spinbench.errors import InputError, suggest


class Options(BaseModel):
    """The base of every table of options. It refuses unknown keys and converts no types."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        validate_default=True,
        protected_namespaces=(),
    )


@dataclass(frozen=True)
class Place:
    """Where a value was written: a file or a flag, and the key within it."""

    source: str
    path: str = ""

    def __truediv__(self, key: str | int) -> "Place":
        """The place of a key, or of an item of a list, within this one."""
        if isinstance(key, int):
            return Place(self.source, f"{self.path}[{key}]")
        return Place(self.source, f"{self.path}.{key}" if self.path else key)

    def fail(self, problem: str) -> NoReturn:
        """Raise an InputError that reads `source: key: problem`."""
        raise InputError(": ".join(filter(None, (self.source, self.path, problem)))) from None


OptionsT = TypeVar("OptionsT", bound=Options)


def parse_options(schema: type[OptionsT], values: Mapping[str, Any], place: Place) -> OptionsT:
    """Check `values` against `schema`, or raise an InputError about the first wrong key."""
    for key in values:
        if key not in schema.model_fields:
            hint = suggest(key, schema.model_fields) if schema.model_fields else "Remove it."
            (place / key).fail(f"unknown key. {hint}")
    try:
        # Through JSON, so that a plugin's tuple, Path or Enum field takes what TOML can spell.
        return schema.model_validate_json(json.dumps(dict(values), default=_plain))
    except ValidationError as error:
        _explain(error, place)


def show(value: object) -> str:
    """A value as TOML would spell it."""
    return json.dumps(value, default=str, ensure_ascii=False)


def _plain(value: Any) -> Any:
    if isinstance(value, date | time):
        # Not as text, or an unquoted 2026-01-01 would pass for a name.
        return {"unquoted date": str(value)}
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _explain(error: ValidationError, place: Place) -> NoReturn:
    """Raise pydantic's first complaint in the words of a suite file."""
    problems = error.errors()
    first = problems[0]
    key = first["loc"][:1]
    for part in (*key, *(part for part in first["loc"][1:] if isinstance(part, int))):
        place /= part
    if first["type"] == "missing":
        place.fail("this key is required. Add it.")
    if first["type"] == "value_error":
        place.fail(first["msg"].removeprefix("Value error, "))
    # A union reports once per member, each time about the same input.
    wanted = dict.fromkeys(
        problem["msg"].removeprefix("Input should be ").replace("a valid ", "a ")
        for problem in problems
        if problem["loc"][:1] == key and problem["input"] in (first["input"],)
    )
    expected = " or ".join(wanted or [first["msg"]]).replace("a integer", "an integer")
    expected = expected.replace("a array", "a list")
    if not first["msg"].startswith("Input should be "):
        place.fail(f"{expected}; got {show(first['input'])}.")
    place.fail(f"must be {expected.removeprefix('Input should be ')}, not {show(first['input'])}.")
