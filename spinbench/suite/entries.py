"""The entries of `priors`, `methods` and `baselines`: their grids and their labels."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

from spinbench.errors import suggest
from spinbench.options import Place, show
from spinbench.registry.registry import ENTRY_KEYS, Choice, Registry, spell_options
from spinbench.suite.layers import Layer, check_layer, plugin_table, split_name, with_dotted

Sparsity = float | Literal["max"]

_NOT_TUNABLE = ("name", "label", "method", "grid", "tune")


@dataclass(frozen=True)
class Entry:
    """One point of an entry's grid."""

    choice: Choice[Any]
    layer: Layer
    """The entry's `fit` and `pruner`."""
    sparsity: Sparsity | None
    method: Any
    given_label: str | None
    grid_point: Mapping[str, Any]
    tuned_point: Mapping[str, Any]
    candidates: tuple["Entry", ...] = ()
    """With `tune`, an Entry for each combination of its values."""
    tune: Mapping[str, list[Any]] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return self.layer.place

    def label(self, sparsity: Sparsity | None, resolved: Mapping[str, Any]) -> str:
        """Such as `spin@0.3 sigma=0.01`. It depends on no other entry.

        `resolved` holds the values in force by dotted key, as a flag may override the entry's.
        """
        details = dict(self.grid_point)
        if self.given_label is None:
            fit = {f"fit.{key}": value for key, value in self.layer.values.get("fit", {}).items()}
            pruner = dict(leaves({"pruner": self.layer.values.get("pruner", {})}))
            details = {**self.choice.changed_options(), **pruner, **fit, **details}
        elif "sparsity" not in details:
            sparsity = None
        suffix = "" if sparsity is None else f"@{sparsity}"
        if self.given_label is None:
            details |= self.tuned_point
            resolved = {**resolved, **dict.fromkeys(self.tuned_point, "tuned")}
            suffix = "@tuned" if "sparsity" in self.tuned_point else suffix
            # What the first candidate happens to set beneath a tuned table says nothing.
            beneath = tuple(f"{key}." for key in self.tuned_point)
            details = {key: value for key, value in details.items() if not key.startswith(beneath)}
        shown = {
            key.removesuffix(".name").removeprefix("fit."): resolved.get(key, value)
            for key, value in details.items()
            if key not in ("name", "sparsity") and key.partition(".")[0] != "method"
        }
        return " ".join([(self.given_label or self.choice.name) + suffix, *spell_options(shown)])


def read_entries(kind: str, value: Any, place: Place, registry: Registry) -> list[Entry]:
    """One written entry, as an Entry for each point of its grid."""
    table = plugin_table(value, place)
    grid, tune = (_axes(table.pop(key, {}), place / key) for key in ("grid", "tune"))
    for key in tune:
        if key.partition(".")[0] in _NOT_TUNABLE:
            (place / "tune" / key).fail(
                "cannot be tuned. Tune options, sparsity, pruner or fit keys."
            )
        if key in grid:
            (place / "tune" / key).fail("is in the grid too. Remove one of them.")
    entries = []
    for point, filled in _points(table, grid, place / "grid"):
        candidates = tuple(
            _read_entry(kind, complete, point, tuned, place, registry)
            for tuned, complete in _points(filled, tune, place / "tune")
        )
        entries.append(replace(candidates[0], candidates=candidates if tune else (), tune=tune))
    return entries


def _points(
    table: Mapping[str, Any], axes: Mapping[str, list[Any]], place: Place
) -> Iterator[tuple[dict[str, Any], Mapping[str, Any]]]:
    """Each combination of values, and the table with those values set."""
    for values in product(*axes.values()):
        point, filled = dict(zip(axes, values, strict=True)), table
        for key, chosen in point.items():
            filled = with_dotted(filled, key, chosen, place)
        yield point, filled


def _read_entry(
    kind: str,
    table: Mapping[str, Any],
    grid_point: Mapping[str, Any],
    tuned_point: Mapping[str, Any],
    place: Place,
    registry: Registry,
) -> Entry:
    name, rest = split_name(table, place)
    options = {key: value for key, value in rest.items() if key not in ENTRY_KEYS}
    if name in registry.names(kind):
        _refuse_unknown(options, registry.plugin_class(kind, name, place).model_fields, place)
    elif kind == "prior" and name in registry.names("method"):
        place.fail(f"'{name}' is a method, not a prior. List it under baselines or methods.")
    label = rest.get("label")
    if label is not None and not (isinstance(label, str) and label.strip() and label.isprintable()):
        (place / "label").fail(f"must be one line of text, not {show(label)}.")
    if "method" in rest and kind != "prior":
        (place / "method").fail("only a prior can name a method. Remove it.")
    return Entry(
        choice=registry.choose(kind, name, options, place),
        layer=check_layer({key: rest[key] for key in ("fit", "pruner") if key in rest}, place),
        sparsity=_read_sparsity(rest.get("sparsity"), place / "sparsity"),
        method=rest.get("method"),
        given_label=label,
        grid_point=grid_point,
        tuned_point=tuned_point,
    )


def _refuse_unknown(options: Mapping[str, Any], fields: Mapping[str, Any], place: Place) -> None:
    for key in options:
        if key not in fields:
            (place / key).fail(f"unknown key. {suggest(key, [*fields, *ENTRY_KEYS])}")


def _read_sparsity(value: Any, place: Place) -> Sparsity | None:
    if value is None:
        return None
    if value == "max":
        return "max"
    if isinstance(value, list):
        place.fail(f"takes one value. For several, write grid = {{ sparsity = {show(value)} }}.")
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        place.fail(f'must be a share, at least 0 and below 1, or "max", not {show(value)}.')
    return abs(float(value))


def _axes(grid: Any, place: Place) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping):
        place.fail(f"must be a table of lists, such as {{ sparsity = [0.3] }}, not {show(grid)}.")
    axes = dict(leaves(grid))
    for key, values in axes.items():
        if not isinstance(values, list) or not values:
            (place / key).fail(f"must be a list of at least one value, not {show(values)}.")
    return axes


def leaves(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
