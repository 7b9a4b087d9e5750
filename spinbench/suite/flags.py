"""The command-line flags that change a suite or select from it."""

import tomllib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from spinbench.errors import suggest
from spinbench.options import Place
from spinbench.suite.layers import Layer, SuiteKeys, check_layer, with_dotted

T = TypeVar("T")
_SELECTORS = ("task", "model", "prior", "method", "seed", "label")


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """`--set KEY=TOML` flags. A value that is not TOML is text, as shells eat quotes."""
    values = {}
    for assignment in assignments:
        key, text = _split(assignment, "--set", "fit.lr=0.01")
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            if text.startswith(("[", "{")):
                Place("--set", key).fail(
                    f"{text} is not TOML. Quote names, and the whole flag: 'priors=[\"spin\"]'."
                )
            values[key] = text
    return values


def parse_selection(selections: Iterable[str]) -> dict[str, list[str]]:
    """`--only KEY=A,B` flags."""
    wanted: dict[str, list[str]] = {}
    for selection in selections:
        key, text = _split(selection, "--only", "seed=0,1")
        values = [text] if key == "label" else text.split(",")
        wanted.setdefault(key, []).extend(value.strip() for value in values)
    return wanted


def flag_layers(assignments: Mapping[str, Any], epochs: int | None) -> list[Layer]:
    layers = []
    if epochs is not None:
        tables = {name: {"epochs": epochs} for name in ("dense", "finetune", "fit")}
        layers.append(check_layer(tables, Place("--epochs")))
    place = Place("--set")
    for key, value in assignments.items():
        layers.append(check_layer(with_dotted({}, key, value, place), place, SuiteKeys))
    return layers


def select(
    items: Sequence[T], identify: Callable[[T], Mapping[str, Any]], only: Mapping[str, Any]
) -> list[T]:
    """The experiments, or the rows of a run, that `--only` leaves."""
    identities = list(map(identify, items))
    chosen = list(zip(items, identities, strict=True))
    for key, given in only.items():
        place = Place("--only", key)
        if key not in _SELECTORS:
            place.fail(f"unknown key. {suggest(key, _SELECTORS)}")
        many = isinstance(given, Iterable) and not isinstance(given, str)
        present = {str(identity[key]) for identity in identities if identity[key] is not None}
        wanted = [
            name for value in (given if many else [given]) for name in _listed(str(value), present)
        ]
        for value in wanted:
            if value not in present:
                place.fail(f"the suite has no {key} '{value}'. {suggest(value, present)}")
        chosen = [pair for pair in chosen if str(pair[1][key]) in wanted]
    if not chosen:
        Place("--only").fail("nothing in the suite matches all of these together. Drop one.")
    return [item for item, _ in chosen]


def _listed(text: str, present: set[str]) -> list[str]:
    """A label may hold commas, so they make a list only of labels that are there."""
    names = [name.strip() for name in text.split(",")]
    return names if text not in present and present.intersection(names) else [text]


def _split(text: str, flag: str, example: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip() and value.strip()):
        Place(flag).fail(f"'{text}' is not KEY=VALUE. Write it as in {flag} {example}.")
    return key.strip(), value.strip()
