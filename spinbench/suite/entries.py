"""The entries of `priors`, `methods` and `baselines`: their grids and their labels."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from spinbench.contracts.options import Place, show
from spinbench.contracts.registry import ENTRY_KEYS, Choice, Registry, spell_options
from spinbench.errors import suggest
from spinbench.suite.grids import Axes, combinations, leaves, read_axes
from spinbench.suite.levels import Level, check_level, plugin_table, split_name, with_dotted
from spinbench.suite.protocols import DEFAULTS

Sparsity = float | Literal["max"]

_NOT_TUNABLE = ("name", "label", "method", "grid", "tune")


@dataclass(frozen=True)
class SuiteEntry:
    """An item of `priors`, `methods` or `baselines`, at one point of its grid."""

    choice: Choice[Any]
    level: Level
    """The entry's own `fit` and `pruner`."""
    sparsity: Sparsity | None
    method: Any
    """For a prior, its own method as it was written, or None."""
    given_label: str | None
    grid_point: Mapping[str, Any]
    tuned_point: Mapping[str, Any]
    """For one of `candidates`, its values of the tuned keys."""
    candidates: tuple["SuiteEntry", ...] = ()
    """With `tune`, a SuiteEntry for each combination of its values."""
    tune: Mapping[str, list[Any]] = field(default_factory=dict)

    @property
    def place(self) -> Place:
        return self.level.place

    def label(
        self, sparsity: Sparsity | None, resolved: Mapping[str, Any], without: Collection[str] = ()
    ) -> str:
        """Such as `spin@0.3 sigma=0.01`. It depends on no other entry.

        `resolved` holds the values in force by dotted key, as a flag may override the entry's.
        The keys in `without` are not shown.
        """
        details, suffix = dict(self.grid_point), ""
        if sparsity is not None and (self.given_label is None or "sparsity" in details):
            suffix = f"@{sparsity}"
        if self.given_label is None:
            details = {**self._changes(), **details, **self.tuned_point}
            resolved = {**resolved, **dict.fromkeys(self.tuned_point, "tuned")}
            if "sparsity" in self.tuned_point:
                suffix = "@tuned"
            # The keys inside a tuned table are those of its first candidate only.
            inside = tuple(f"{key}." for key in self.tuned_point)
            details = {key: value for key, value in details.items() if not key.startswith(inside)}
        if "sparsity" in without:
            suffix = ""
        hidden = {"name", "sparsity", *without}
        shown = {
            key.removesuffix(".name").removeprefix("fit."): resolved.get(key, value)
            for key, value in details.items()
            if key not in hidden and key.partition(".")[0] not in ("method", *without)
        }
        return " ".join([(self.given_label or self.choice.name) + suffix, *spell_options(shown)])

    def _changes(self) -> dict[str, Any]:
        """By dotted key, what the entry sets."""
        fit = {f"fit.{key}": value for key, value in self.level.values.get("fit", {}).items()}
        pruner = dict(leaves({"pruner": self.level.values.get("pruner", {})}))
        return {**self.choice.changed_options(), **pruner, **fit}


def read_entries(kind: str, value: Any, place: Place, registry: Registry) -> list[SuiteEntry]:
    """One written entry, as a SuiteEntry for each point of its grid."""
    table = plugin_table(value, place)
    grid, tune = (read_axes(table.pop(key, {}), place / key) for key in ("grid", "tune"))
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
    table: Mapping[str, Any], axes: Axes, place: Place
) -> Iterator[tuple[dict[str, Any], Mapping[str, Any]]]:
    """Each combination of values, and the table with those values set."""
    for point in combinations(axes):
        filled = table
        for key, value in point.items():
            filled = with_dotted(filled, key, value, place)
        yield point, filled


def _read_entry(
    kind: str,
    table: Mapping[str, Any],
    grid_point: Mapping[str, Any],
    tuned_point: Mapping[str, Any],
    place: Place,
    registry: Registry,
) -> SuiteEntry:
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
    return SuiteEntry(
        choice=registry.choose(kind, name, options, place),
        level=check_level({key: rest[key] for key in ("fit", "pruner") if key in rest}, place),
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


def row_label(
    method: SuiteEntry,
    prior: SuiteEntry | None,
    sparsity: Sparsity | None,
    resolved: Mapping[str, Any],
    without: Collection[str] = (),
) -> str:
    """`method: prior`, or the prior alone under the default method. See `SuiteEntry.label`."""
    if prior is None:
        return method.label(sparsity, resolved, without)
    # Beside a prior, the method's options have keys that start with "method.".
    of_method = [
        key.removeprefix("method.") for key in without if key.startswith(("method.", *ENTRY_KEYS))
    ]
    method_label = method.label(None, resolved, of_method)
    prior_label = prior.label(sparsity, resolved, without)
    method_varies = any(key.partition(".")[0] == "method" for key in prior.grid_point)
    named_in_full = prior.given_label is not None and prior.method is not None and not method_varies
    if named_in_full or [method_label] == DEFAULTS["methods"]:
        return prior_label
    return f"{method_label}: {prior_label}"


def series_label(
    method: SuiteEntry,
    prior: SuiteEntry | None,
    sparsity: Sparsity | None,
    resolved: Mapping[str, Any],
) -> str:
    """The label without what the entries' grids vary."""
    return row_label(method, prior, sparsity, resolved, entry_grid_point(method, prior))


def entry_grid_point(method: SuiteEntry, prior: SuiteEntry | None) -> dict[str, Any]:
    """The grid values of both entries, under the keys that the prior's grid would use."""
    if prior is None:
        return dict(method.grid_point)
    of_method = {
        key if key.partition(".")[0] in ENTRY_KEYS else f"method.{key}": value
        for key, value in method.grid_point.items()
    }
    return {**of_method, **prior.grid_point}


def variant_words(point: Mapping[str, Any], train_share: float) -> str:
    """What a benchmark's title adds to its task, model and protocol: its grid point and share."""
    shown = {
        key: value
        for key, value in point.items()
        if key.partition(".")[0] not in ("task", "model", "protocol")
    }
    if train_share < 1:
        shown["train_share"] = train_share
    return " ".join(spell_options(shown))
