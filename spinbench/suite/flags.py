"""The command-line flags that change a suite or select from it."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from spinbench.contracts.options import Place
from spinbench.suite.levels import Level, SuiteKeys, check_level, with_dotted
from spinbench.suite.limits import refuse_too_deep
from spinbench.suite.selection import select as select

SET_FLAG = Place("--set")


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
