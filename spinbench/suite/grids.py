"""Grids: lists of values by dotted key, of which every combination is run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from spinbench.contracts.options import Place, show
from spinbench.suite.levels import Level, check_level, with_dotted

Axes = dict[str, list[Any]]


def read_axes(grid: Any, place: Place) -> Axes:
    """A `grid` or `tune` table, checked, with any tables in it flattened to dotted keys."""
    if not isinstance(grid, Mapping):
        place.fail(f'must be a table of lists, such as {{ "fit.lr" = [0.1] }}, not {show(grid)}.')
    axes = dict(leaves(grid))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            (place / key).fail(f"must be a list of at least one value, not {show(values)}.")
    return axes


def combinations(axes: Axes) -> Iterator[dict[str, Any]]:
    """One value for each key, with the last key changing fastest."""
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not itself a table, under its dotted key."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


@dataclass(frozen=True)
class BenchmarkGrid:
    """The grid of one written benchmark, merged from the suite, the benchmark and the flags."""

    axes: Axes
    places: dict[str, Place]
    """Where each axis was written."""

    def levels(self, point: Mapping[str, Any]) -> list[Level]:
        """What one combination sets. A plugin's name comes before its options."""
        keys = sorted(point, key=lambda key: key.removesuffix(".name").count("."))
        return [
            check_level(with_dotted({}, key, point[key], self.places[key]), self.places[key])
            for key in keys
        ]


def read_benchmark_grid(levels: Sequence[Level]) -> BenchmarkGrid:
    """A level that gives a key one value ends an earlier level's axis for that key."""
    axes: Axes = {}
    places: dict[str, Place] = {}
    for level in levels:
        for key, _ in leaves(level.values):
            axes.pop(key, None)
            axes.pop(key.removesuffix(".name"), None)
        place = level.place / "grid"
        for key, values in read_axes(level.values.get("grid", {}), place).items():
            if key.partition(".")[0] == "grid":
                (place / key).fail("a grid cannot hold another. List its keys in this one.")
            if len(set(map(show, values))) < len(values):
                (place / key).fail("repeats a value. List each once.")
            axes[key], places[key] = values, place
    return BenchmarkGrid(axes, places)
