"""Levels: the places where a suite's values are set, such as its top, a benchmark or a flag.

A later level overrides an earlier one. Each is checked alone, before any merging, so that an error
names where the value was written.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, field_validator

from spinbench.contracts.options import Options, Place, parse_options, show
from spinbench.contracts.settings import TABLES, GeneralSettings
from spinbench.errors import suggest
from spinbench.suite.limits import refuse_too_large
from spinbench.suite.protocols import PROTOCOLS


class BenchmarkKeys(GeneralSettings):
    """The keys of a benchmark, which the top of a suite may set for all of them."""

    protocol: str | None = None
    seeds: list[Annotated[int, Field(ge=0)]] | None = None
    task: Any = None
    model: Any = None
    pruner: Any = None
    ood: list[Any] | None = None
    priors: list[Any] | None = None
    methods: list[Any] | None = None
    baselines: list[Any] | None = None
    grid: Any = None
    dense: Any = None
    finetune: Any = None
    fit: Any = None
    prune: Any = None
    inputs: Any = None
    augment: Any = None
    evaluate: Any = None

    @field_validator("protocol")
    @classmethod
    def _known_protocol(cls, protocol: str | None) -> str | None:
        if protocol is not None and protocol not in PROTOCOLS:
            raise ValueError(f"there is no protocol '{protocol}'. {suggest(protocol, PROTOCOLS)}")
        return protocol

    @field_validator("seeds")
    @classmethod
    def _usable_seeds(cls, seeds: list[int] | None) -> list[int] | None:
        if seeds == []:
            raise ValueError("is empty. List at least one seed, such as [0, 1, 2].")
        if seeds and len(set(seeds)) < len(seeds):
            raise ValueError("repeats a seed, which would count one run twice. List each once.")
        return seeds


class SuiteKeys(BenchmarkKeys):
    """The keys at the top of a suite."""

    name: Annotated[str, Field(min_length=1)] | None = None
    plugins: list[str] | None = None
    benchmarks: Any = None

    @field_validator("benchmarks")
    @classmethod
    def _list_of_tables(cls, benchmarks: Any) -> Any:
        tables = isinstance(benchmarks, list) and all(isinstance(b, dict) for b in benchmarks)
        if benchmarks is not None and not (tables and benchmarks):
            raise ValueError("must be a list of tables. Start each one with [[benchmarks]].")
        return benchmarks


@dataclass(frozen=True)
class Level:
    """The values that one level sets, and where they were written."""

    values: Mapping[str, Any]
    place: Place


def check_level(
    values: Mapping[str, Any], place: Place, schema: type[BenchmarkKeys] = BenchmarkKeys
) -> Level:
    """The values as a Level, or an InputError about the first that is wrong."""
    _refuse_misplaced(values, schema, place)
    parse_options(schema, values, place)
    for name in TABLES:
        if name not in values:
            continue
        table = values[name]
        if not isinstance(table, Mapping):
            (place / name).fail(f"must be a table, [{name}], not {show(table)}.")
        _refuse_misplaced(table, TABLES[name], place / name)
        refuse_too_large(table, place / name)
        parse_options(TABLES[name], table, place / name)
    return Level(values, place)


def last_value(levels: Iterable[Level], key: str) -> tuple[Any, Place]:
    """The value of the last level that sets `key`, and where it was set."""
    winner = [level for level in levels if key in level.values][-1]
    return winner.values[key], winner.place / key


def merged_table(levels: Iterable[Level], name: str) -> dict[str, Any]:
    """A table of settings, each key from the last level that sets it."""
    return {key: value for level in levels for key, value in level.values.get(name, {}).items()}


def merged_plugin(levels: Iterable[Level], key: str) -> tuple[dict[str, Any], Place] | None:
    """A plugin's table. Later options join earlier ones, unless they name another plugin."""
    table: dict[str, Any] = {}
    place = None
    for level in levels:
        if key in level.values:
            place = level.place / key
            later = plugin_table(level.values[key], place)
            same = "name" not in table or later.get("name", table["name"]) == table["name"]
            table = {**table, **later} if same else later
    return None if place is None else (table, place)


def plugin_table(value: Any, place: Place) -> dict[str, Any]:
    """A plugin as a table, whether it was written as one or as a bare name."""
    if isinstance(value, str):
        return {"name": value}
    if not isinstance(value, Mapping):
        place.fail(f'must be a name, or a table such as {{ name = "..." }}, not {show(value)}.')
    return dict(value)


def split_name(table: Mapping[str, Any], place: Place) -> tuple[str, dict[str, Any]]:
    """A plugin's table as its name and its options."""
    options = dict(table)
    name = options.pop("name", None)
    if not isinstance(name, str):
        place.fail('needs the name of a plugin. Add name = "...".')
    return name, options


def with_dotted(table: Mapping[str, Any], key: str, value: Any, place: Place) -> dict[str, Any]:
    """A copy of `table` in which a key such as `fit.lr` is set."""
    head, _, rest = key.partition(".")
    if not rest:
        return {**table, head: value}
    inner = table.get(head, {})
    if not isinstance(inner, str | Mapping):
        (place / key).fail(f"'{head}' is not a table. Set it as a whole.")
    return {**table, head: with_dotted(plugin_table(inner, place), rest, value, place / head)}


def _refuse_misplaced(values: Mapping[str, Any], schema: type[Options], place: Place) -> None:
    for key in values:
        if key in schema.model_fields:
            continue
        if key in SuiteKeys.model_fields:
            (place / key).fail("belongs at the top of the suite. Move it above the first [table].")
        homes = [f"[{name}]" for name, table in TABLES.items() if key in table.model_fields]
        if homes:
            (place / key).fail(f"is not a key here. Move it under {' or '.join(homes)}.")
