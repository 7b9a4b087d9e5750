"""Choosing experiments, or the rows of a run, as `--only` does."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from spinbench.contracts.options import Place, show
from spinbench.errors import suggest

T = TypeVar("T")
_COMMON_KEYS = (
    *("suite", "benchmark", "task", "model", "train_share"),
    *("prior", "method", "label", "seed"),
)


def select(
    items: Sequence[T], identify: Callable[[T], Mapping[str, Any]], only: Mapping[str, Any]
) -> list[T]:
    """The items that match every key of `only`, each by any of its values.

    `identify` gives an item's task, model, prior, method, seed, label and benchmark. It may add
    `train_share`, `grid_point`, and the task's options, as `task_options` or where a stored row
    has them.
    """
    if items and not only:
        return list(items)
    described = [_selectable(identify(item)) for item in items]
    known = {key for item in described for key in item}
    chosen = list(range(len(items)))
    for given_key, given in only.items():
        place = Place("--only", given_key)
        key = _full_key(given_key, known, place)
        present = {item[key] for item in described if key in item}
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        values = given if is_list else [given]
        texts = [part for value in values for part in _parts(value, present)]
        wanted = {_as_present(text, present, key, place) for text in texts}
        chosen = [index for index in chosen if described[index].get(key) in wanted]
    if not chosen:
        Place("--only").fail("nothing in the suite matches all of these together. Drop one.")
    return [items[index] for index in chosen]


def _selectable(identity: Mapping[str, Any]) -> dict[str, str]:
    """All that an item can be selected by, as text."""
    options = identity.get("task_options")
    if options is None:
        options = identity.get("settings", {}).get("task", {}).get("options", {})
    values = {
        **(identity.get("grid_point") or {}),
        **{f"task.{name}": value for name, value in options.items()},
        **{key: identity[key] for key in _COMMON_KEYS if key in identity},
    }
    return {key: _spelled(value) for key, value in values.items() if value is not None}


def _full_key(key: str, known: set[str], place: Place) -> str:
    """`dataset` stands for `task.dataset`, unless another key ends in the same way."""
    if key in _COMMON_KEYS or key in known:
        return key
    matches = sorted(full for full in known if full.endswith(f".{key}"))
    if len(matches) > 1:
        place.fail(f"could be {' or '.join(matches)}. Write it in full.")
    if not matches:
        place.fail(f"unknown key. {suggest(key, {*_COMMON_KEYS, *known})}")
    return matches[0]


def _spelled(value: Any) -> str:
    plain = value.item() if hasattr(value, "item") else value
    return show(plain).replace(", ", ",") if isinstance(plain, bool | list | dict) else str(plain)


def _parts(value: Any, present: set[str]) -> list[str]:
    """A label may hold commas, so they make a list only of labels that are there."""
    text = _spelled(value)
    parts = [part.strip() for part in text.split(",")]
    return parts if text not in present and present.intersection(parts) else [text]


def _as_present(text: str, present: set[str], key: str, place: Place) -> str:
    """The value as the items spell it: 1 selects 1.0, and 1e-3 selects 0.001."""
    if text in present:
        return text
    equal = sorted(candidate for candidate in present if _parsed(candidate) == _parsed(text))
    if not equal:
        place.fail(f"the suite has no {key} '{text}'. {suggest(text, present)}")
    return equal[0]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
