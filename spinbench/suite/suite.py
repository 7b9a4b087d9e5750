"""A whole suite, read and checked without touching any data."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from spinbench.options import Place
from spinbench.registry.registry import Choice, Registry
from spinbench.suite.benchmark import DEFAULT_LAYER, Benchmark
from spinbench.suite.document import find_suite, read_document
from spinbench.suite.experiment import Experiment
from spinbench.suite.flags import flag_layers, select
from spinbench.suite.layers import Layer, SuiteKeys, check_layer, last_value
from spinbench.suite.size import count_stages, refuse_too_many


@dataclass(frozen=True)
class Suite:
    name: str
    path: Path
    registry: Registry
    experiments: list[Experiment]
    selected: list[Experiment]
    """Those of `experiments` that `--only` leaves."""
    document: Mapping[str, Any]

    @cached_property
    def short_titles(self) -> dict[str, str]:
        """By benchmark, its task and its model. Options show only where they tell two apart."""
        pairs: dict[str, tuple[Choice[Any], ...]] = {
            e.benchmark: (e.declared.task, e.model) for e in self.experiments
        }
        variants = {
            (kind, choice.name, choice.title)
            for pair in pairs.values()
            for kind, choice in enumerate(pair)
        }
        counts = Counter(variant[:2] for variant in variants)
        return {
            benchmark: "/".join(
                choice.title if counts[kind, choice.name] > 1 else choice.name
                for kind, choice in enumerate(pair)
            )
            for benchmark, pair in pairs.items()
        }

    @property
    def default_out(self) -> Path:
        return Path("runs", re.sub(r"[^\w.-]+", "-", self.name)[:60].strip(".-") or "suite")


def load_suite(
    reference: str | Path,
    *,
    assignments: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    only: Mapping[str, Any] | None = None,
    document: Mapping[str, Any] | None = None,
    plugins: Iterable[Path] = (),
) -> Suite:
    """`document` stands in for the file's contents, and `plugins` join those that it lists."""
    path = find_suite(reference) if document is None else Path(reference)
    top = check_layer(
        read_document(path) if document is None else document, Place(str(path)), SuiteKeys
    )
    flags = flag_layers(assignments or {}, epochs)
    unset = Layer({"name": path.stem, "plugins": [], "benchmarks": []}, top.place)
    name, _ = last_value([unset, top, *flags], "name")
    files, _ = last_value([unset, top, *flags], "plugins")
    tables, place = last_value([unset, top, *flags], "benchmarks")
    registry = Registry([*(path.parent / Path(f).expanduser() for f in files), *plugins])

    scopes = [[top, check_layer(table, place / index)] for index, table in enumerate(tables)]
    counts = (count_stages([DEFAULT_LAYER, *written, *flags]) for written in scopes or [[top]])
    refuse_too_many(sum(counts), top.place)
    experiments: list[Experiment] = []
    titles: Counter[str] = Counter()
    for written in scopes or [[top]]:
        benchmark = Benchmark(name, path.parent, written, flags, registry)
        titles[benchmark.title] += 1
        if titles[benchmark.title] > 1:
            benchmark.title += f" #{titles[benchmark.title]}"
        experiments += benchmark.experiments()
    return Suite(
        name,
        path,
        registry,
        experiments,
        select(experiments, Experiment.identity, only or {}),
        top.values,
    )
