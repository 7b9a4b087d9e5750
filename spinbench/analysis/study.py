"""One finished row, as the analyses see it."""

import logging
import sys
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from spinbench.analysis.exhibit import GREY, series
from spinbench.bayes.network import BayesianNetwork
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.registry import Registry
from spinbench.contracts.task import Split
from spinbench.data.batches import DeviceSplit
from spinbench.data.catalog import Catalog, data_root
from spinbench.data.splits import limited
from spinbench.errors import InputError
from spinbench.metrics.draws import SplitDraws
from spinbench.results.flags import FLAGS
from spinbench.results.rows import selected_rows
from spinbench.run.device import choose_device
from spinbench.run.loading import SavedRow
from spinbench.store.folder import RunFolder
from spinbench.store.listing import ListedRow
from spinbench.store.tensors import read_tensors
from spinbench.training.prediction import Predictor

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 10
_log = logging.getLogger("spinbench")


class Subject(SavedRow):
    """A saved row that is being analysed, with the networks that its fit started from."""

    @property
    def label(self) -> str:
        return self.row.label

    @cached_property
    def parents(self) -> dict[str, str]:
        """The stages of the "dense" and the "pruned" network, where the fit was given them."""
        return self.run.parents_of(self.listed.fit)

    def parent(self, role: str) -> dict[str, dict[str, Tensor]]:
        folder = self.run.stage(self.parents[role])
        if folder.intact_record() is None:
            raise InputError(
                f"{folder.path}: its weights are damaged or gone. Run the suite again."
            )
        return read_tensors(folder.weights)[0]

    def parent_network(self, role: str) -> TaskNetwork:
        return self.context.stored_network(self.parent(role)["module"]).eval()

    def split(self, role: str, most: int | None = None) -> Split:
        """The rows that the run read, or `most` from all over them."""
        return limited(self.context.data.split(role), most)

    def draws_on(self, predictor: Predictor, split: Split) -> SplitDraws:
        return predictor.over([DeviceSplit(split, self.device)])[0]

    def outputs(self, predictor: Predictor, inputs: Any) -> Tensor:
        """Every draw's outputs at once, for a few inputs that have no targets."""
        rows = np.asarray(inputs)
        # Not float64, which some devices lack.
        unlabelled = Split(rows, np.zeros(len(rows), np.uint8))
        return predictor.outputs([DeviceSplit(unlabelled, self.device)])[0]


def bayesian_part(module: nn.Module) -> BayesianNetwork | None:
    return next((part for part in module.modules() if isinstance(part, BayesianNetwork)), None)


class NotApplicableError(InputError):
    """An analysis does not apply to a benchmark. The message says what it needs."""


@dataclass(frozen=True)
class Effort:
    """How much work the analyses do. None leaves each its own default."""

    size: int | None = None
    samples: int | None = None
    planes: int = 5
    grid: int = 11


@dataclass(frozen=True)
class Study:
    """The finished rows of one benchmark."""

    title: str
    subjects: Sequence[Subject]
    effort: Effort
    labels: Sequence[str]
    """Of every entry in the run folder. An entry's place among them decides its look."""

    def look(self, label: str, points: int = 0) -> dict[str, Any]:
        """An entry's line, the same in every figure of a run folder. The dense network is grey."""
        look = series(self.labels.index(label), label, points)
        is_dense = any(s.label == label and s.row.method == "dense" for s in self.subjects)
        return look | {"color": GREY} if is_dense else look

    def flags(self, labels: Collection[str]) -> dict[str, list[str]]:
        """By flag, those of these entries that have it on any seed."""
        flagged = {
            flag: [s.label for s in self.subjects if flag in s.row.flags and s.label in labels]
            for flag in FLAGS
        }
        return {flag: list(dict.fromkeys(found)) for flag, found in flagged.items() if found}

    @cached_property
    def first_seed(self) -> list[Subject]:
        """The rows of one seed: the lowest of those on which the most entries finished."""
        counts = Counter(sorted(subject.row.seed for subject in self.subjects))
        ((seed, _),) = counts.most_common(1)
        chosen = [subject for subject in self.subjects if subject.row.seed == seed]
        if absent := {s.label for s in self.subjects} - {s.label for s in chosen}:
            _log.warning("No result for seed %d: %s.", seed, ", ".join(sorted(absent)))
        return chosen

    @property
    def seed_title(self) -> str:
        return f"{self.title}, seed {self.first_seed[0].row.seed}"

    def require_kind(self, *kinds: str) -> None:
        if self.subjects[0].info.kind not in kinds:
            raise NotApplicableError(f"it needs a {' or '.join(kinds)} task")


def open_studies(
    run: RunFolder,
    only: Mapping[str, Any],
    effort: Effort,
    data: Path | None,
    plugins: Sequence[Path],
    device: str,
) -> list[Study]:
    rows = selected_rows(run, only)
    registry, chosen = Registry(plugins), choose_device(device)
    catalog = Catalog(data_root(data), recorded=run.fingerprints())
    several_suites = len({row.suite for row in rows}) > 1
    groups: dict[str, list[Subject]] = {}
    for row in rows:
        subject = Subject(run, row, registry, catalog, chosen)
        title = f"{row.suite}: {row.benchmark}" if several_suites else row.benchmark
        if row.partial:
            title += " (partial data)"
        if subject.row.ok:
            groups.setdefault(title, []).append(subject)
    if not groups:
        raise InputError(
            f"{run.path}: none of these rows has finished. Repeat its `spinbench run`."
        )
    labels = entry_order(run.rows())
    return [Study(title, subjects, effort, labels) for title, subjects in groups.items()]


def entry_order(rows: Sequence[ListedRow]) -> list[str]:
    """The labels of a run folder, in the order that decides their looks."""
    dense_last = sorted(rows, key=lambda row: row.method == "dense")
    return list(dict.fromkeys(row.label for row in dense_last))


def progress(items: Sequence[T], what: str) -> Iterator[T]:
    """A bar on a terminal, and a line now and then anywhere else."""
    if sys.stderr.isatty():
        console = Console(file=sys.stderr)
        yield from track(items, what, console=console, transient=True)
        return
    said = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - said > _SECONDS_BETWEEN_LINES:
            said = time.monotonic()
            print(f"{what}: {done}/{len(items)}", file=sys.stderr, flush=True)
        yield item
