"""The flags that change a suite, and `--only`, which selects from it or from a run's rows."""

import json
import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from spinbench.contracts.options import Place, show
from spinbench.errors import suggest
from spinbench.suite.levels import Level, SuiteKeys, check_level, with_dotted
from spinbench.suite.limits import refuse_too_deep

SET_FLAG = Place("--set")
T = TypeVar("T")
_COMMON_KEYS = (
    *("suite", "benchmark", "task", "model", "train_share"),
    *("prior", "method", "label", "sparsity", "seed"),
)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`--set KEY=TOML` flags. A value that is not TOML is text, as shells eat quotes."""
    values = {}
    for assignment in assignments:
        key, text = _split(assignment, "--set", "fit.lr=0.01")
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            if text.startswith(("[", "{")):
                (SET_FLAG / key).fail(
                    f"{text} is not TOML. Quote names, and the whole flag: 'priors=[\"spin\"]'."
                )
            values[key] = text
        except (RecursionError, ValueError):
            (SET_FLAG / key).fail("has a value too deep or too long. Simplify it.")
    refuse_too_deep(values, SET_FLAG)
    return values


def parse_selection(selections: Iterable[str]) -> dict[str, list[str]]:
    """`--only KEY=A,B` flags."""
    wanted: dict[str, list[str]] = {}
    for selection in selections:
        key, text = _split(selection, "--only", "seed=0,1")
        is_one_value = key in ("label", "benchmark") or text.startswith("[")
        values = [text] if is_one_value else text.split(",")
        wanted.setdefault(key, []).extend(value.strip() for value in values)
    return wanted


def flag_levels(assignments: Mapping[str, Any], epochs: int | None) -> list[Level]:
    """`--epochs` and each `--set` as levels above the suite, weakest first."""
    refuse_too_deep(assignments, SET_FLAG)
    levels = []
    if epochs is not None:
        tables = {name: {"epochs": epochs} for name in ("dense", "finetune", "fit")}
        levels.append(check_level(tables, Place("--epochs")))
    for key, value in assignments.items():
        levels.append(check_level(with_dotted({}, key, value, SET_FLAG), SET_FLAG, SuiteKeys))
    return levels


def find_file(name: str, suite_folder: Path, place: Place) -> Path:
    """A file named at `place`: beside the suite or, if `--set` names it, in the working folder."""
    path = Path(name).expanduser()
    if place.source == SET_FLAG.source and not (suite_folder / path).exists():
        return path.absolute()
    return suite_folder / path


def _split(text: str, flag: str, example: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip() and value.strip()):
        Place(flag).fail(f"'{text}' is not KEY=VALUE. Write it as in {flag} {example}.")
    return key.strip(), value.strip()


def select(
    items: Sequence[T],
    identify: Callable[[T], Mapping[str, Any]],
    only: Mapping[str, Any],
    source: str = "--only",
) -> list[T]:
    """The items that match every key of `only`, each by any of its values.

    `identify` gives an item's identity, with its `task_options` and its `grid_point`.
    """
    if items and not only:
        return list(items)
    described = [_selectable(identify(item)) for item in items]
    known = {key for item in described for key in item}
    chosen = list(range(len(items)))
    for given_key, given in only.items():
        place = Place(source, given_key)
        key = _full_key(given_key, known, place)
        present = {item[key] for item in described if key in item}
        is_list = isinstance(given, Iterable) and not isinstance(given, str)
        values = given if is_list else [given]
        texts = [part for value in values for part in _parts(value, present)]
        wanted = {_as_present(text, present, key, place) for text in texts}
        chosen = [index for index in chosen if described[index].get(key) in wanted]
    if not chosen:
        Place(source).fail("nothing in the suite matches all of these together. Drop one.")
    return [items[index] for index in chosen]


def _selectable(identity: Mapping[str, Any]) -> dict[str, str]:
    """All that an item can be selected by, as text."""
    values = {
        **{f"task.{name}": value for name, value in identity["task_options"].items()},
        **identity["grid_point"],
        **{key: identity[key] for key in _COMMON_KEYS},
    }
    return {key: _spelled(value) for key, value in values.items()}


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
        place.fail(f"the suite has no {key} '{text}'. {suggest(text, present - {'None'})}")
    return equal[0]


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
