"""What an analysis is given, and running one over a run's benchmarks."""

import logging
import sys
import time
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track
from torch import nn

from spinbench.analysis.exhibit import GREY, Exhibit, note_under_title, series, styled
from spinbench.bayes.network import BayesianNetwork
from spinbench.data.catalog import data_root
from spinbench.errors import InputError, refusing_exit
from spinbench.hashing import digest
from spinbench.reporting.flags import FLAGS
from spinbench.reporting.rows import selected_rows
from spinbench.runner.device import computing_on
from spinbench.runner.loading import SavedRow, open_rows
from spinbench.store.files import slug
from spinbench.store.folder import RunFolder
from spinbench.store.listing import ListedRow
from spinbench.training.memory import keeping_freed_memory

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 10
_log = logging.getLogger("spinbench")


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
    subjects: Sequence[SavedRow]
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
    def first_seed(self) -> list[SavedRow]:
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
    several_suites = len({row.suite for row in rows}) > 1
    groups: dict[str, list[SavedRow]] = {}
    for subject in open_rows(run, rows, data_root(data), plugins, device):
        if (row := subject.row).ok:
            title = f"{row.suite}: {row.benchmark}" if several_suites else row.benchmark
            groups.setdefault(title + " (partial data)" * row.partial, []).append(subject)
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


@contextmanager
def drawing() -> Iterator[None]:
    with styled(), keeping_freed_memory(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def exhibits_of(kind: str, given: Study | Effort) -> Iterator[Exhibit]:
    """Each kind is the module of its name."""
    analyze = import_module(f"spinbench.analysis.{kind}").analyze
    if isinstance(given, Effort):
        yield from analyze(given)
        return
    with computing_on(given.subjects[0].device), refusing_exit():
        for exhibit in analyze(given):
            yield _with_flags(exhibit, given)


def _with_flags(exhibit: Exhibit, study: Study) -> Exhibit:
    """A figure may be shown far from its table, so it names its flagged entries itself."""
    shown = {row["label"] for row in exhibit.numbers}.intersection(study.labels)
    flagged = study.flags(shown)
    notes = [
        f"{flag} (all entries)"
        if len(labels) == len(shown) > 1
        else f"{flag} ({', '.join(labels)})"
        for flag, labels in flagged.items()
    ]
    if notes:
        note_under_title(exhibit.figure, f"Flagged: {'; '.join(notes)}")
    numbers = [
        {**row, "flags": ", ".join(flag for flag in flagged if row["label"] in flagged[flag])}
        for row in exhibit.numbers
    ]
    return replace(exhibit, numbers=numbers)


def write_analysis(kind: str, studies: Sequence[Study], out: Path) -> Iterator[Path]:
    """A benchmark that it does not apply to is passed over, unless all are."""
    refusals = []
    for study in studies:
        # The digest tells apart titles that differ only in what a slug drops.
        suffix = f"-{slug(study.title, 60)}-{digest(study.title)[:4]}"
        try:
            for exhibit in exhibits_of(kind, study):
                yield exhibit.write(out, exhibit.name + suffix)
        except NotApplicableError as reason:
            refusals.append(f"{kind} does not apply to {study.title}: {reason}.")
    if len(refusals) == len(studies):
        raise InputError(refusals[0])
    for refusal in refusals:
        _log.warning(refusal)
