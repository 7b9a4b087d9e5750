"""The result rows of a run folder: one for each entry and seed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from spinbench.contracts.options import show
from spinbench.errors import InputError, suggest
from spinbench.reporting.flags import flags_of
from spinbench.store.folder import RunFolder
from spinbench.store.listing import ListedRow
from spinbench.store.records import ScoreResult, TuneResult
from spinbench.store.upgrades import estimated_chance
from spinbench.suite.flags import select

IDENTITY_COLUMNS = (
    *("suite", "task", "model", "protocol", "method", "prior", "label"),
    *("sparsity", "seed", "partial", "status"),
)
_COPIED_COLUMNS = ({*IDENTITY_COLUMNS} - {"sparsity", "status"}) | {"benchmark", "data_dependent"}
FIT_COLUMNS = (
    *("kl", "elbo", "still_improving", "active_share"),
    *("seconds", "data_dependent", "benchmark", "candidates", "tuned", "tried", "flags"),
)


@dataclass(frozen=True, eq=False)
class Row(Mapping[str, Any]):
    """One entry and seed with its results. As a mapping, it is a flat row of `results`."""

    suite: str
    benchmark: str
    task: str
    model: str
    protocol: str
    method: str
    prior: str | None
    label: str
    seed: int
    sparsity: float | None = None
    partial: bool = False
    status: str = "ok"
    """Either "ok", "pending", or a sentence on why it failed."""
    flags: tuple[str, ...] = ()
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    """The scores, and the columns that the method and any hooks report."""
    still_improving: bool | None = None
    seconds: float | None = None
    data_dependent: bool | None = None
    candidates: int = 1
    tuned: str | None = None
    validation_nlls: Mapping[str, float | None] = field(default_factory=dict)
    """Of each candidate, by its tuned values. None for one that diverged."""
    test_ratio: float = 0.0
    """Test rows over training rows where the seeds' splits overlap, and otherwise 0."""

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def tried(self) -> str | None:
        return spell_candidates(self.validation_nlls) or None

    @cached_property
    def _columns(self) -> dict[str, Any]:
        named = [name for name in (*IDENTITY_COLUMNS, *FIT_COLUMNS) if hasattr(self, name)]
        columns = {**self.metrics, **{name: getattr(self, name) for name in named}}
        columns["flags"] = ", ".join(self.flags)
        if self.test_ratio:
            columns["test_ratio"] = self.test_ratio
        return columns

    def __getitem__(self, column: str) -> Any:
        return self._columns[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)


def read_rows(run: RunFolder, only: Mapping[str, Any] | None = None) -> list[Row]:
    return [resolve_row(run, listed) for listed in selected_rows(run, only)]


def selected_rows(run: RunFolder, only: Mapping[str, Any] | None) -> list[ListedRow]:
    """The rows of `run.json` that `--only` leaves."""
    return select(run.rows(), ListedRow.selectors, only) if only else run.rows()


def resolve_row(run: RunFolder, listed: ListedRow) -> Row:
    """A row of `run.json`, with whatever the store holds for it now."""
    pending = Row(
        **{name: getattr(listed, name) for name in _COPIED_COLUMNS},
        sparsity=None if listed.sparsity == "max" else listed.sparsity,
        status="pending",
        flags=flags_of({}, shortened=listed.shortened),
        candidates=len(listed.candidates) or 1,
        test_ratio=listed.test_ratio or 0.0,
    )
    stage = run.stage(listed.evaluate)
    record = stage.record()
    if record is None:
        failure = stage.failure()
        return replace(pending, status=failure.status) if failure else pending
    scores = record.result_as(ScoreResult)
    metrics, sparsity = {**scores.metrics, **scores.fit.columns}, scores.fit.sparsity
    fit = run.stage(scores.chosen or listed.fit)
    chance = scores.chance or estimated_chance(record, fit.weights)
    tuned = listed.candidates[scores.chosen].tuned if scores.chosen else None
    return replace(
        pending,
        status="ok",
        sparsity=sparsity,
        flags=flags_of(
            metrics | {"sparsity": sparsity},
            shortened=listed.shortened,
            chance=chance,
            at_grid_edge=_is_at_grid_edge(listed, tuned or ""),
        ),
        metrics=metrics,
        still_improving=scores.fit.still_improving,
        data_dependent=scores.fit.data_dependent or listed.data_dependent,
        seconds=round(sum(record.seconds.values()), 3),
        tuned=tuned,
        validation_nlls=_validation_nlls(run, listed),
    )


def _is_at_grid_edge(listed: ListedRow, tuned: str) -> bool:
    """Whether it chose the least or the greatest number on an axis. Nothing lies beyond a 0."""
    for axes in listed.tune.values():
        for key, values in axes.items():
            numbers = {value for value in values if type(value) in (int, float)}
            edges = {min(numbers), max(numbers)} - {0} if len(numbers) > 1 else set()
            if any(f"{key}={show(edge)}" in tuned.split() for edge in edges):
                return True
    return False


def _validation_nlls(run: RunFolder, listed: ListedRow) -> dict[str, float | None]:
    record = run.stage(listed.fit).record() if listed.candidates else None
    tried = record.result_as(TuneResult).tried if record else {}
    return {one.tuned: tried[fit] for fit, one in listed.candidates.items() if fit in tried}


def spell_candidates(nlls: Mapping[str, float | None]) -> str:
    """Such as "std=0.1: 0.52; std=1.0: diverged"."""
    spelled = {tuned: "diverged" if nll is None else f"{nll:.4g}" for tuned, nll in nlls.items()}
    return "; ".join(f"{tuned}: {nll}" for tuned, nll in spelled.items())


def as_tuned(run: RunFolder, listed: ListedRow) -> ListedRow:
    """The row with the `fit` and `settings` of the candidate that was chosen, if one was."""
    record = run.stage(listed.fit).record() if listed.candidates else None
    if record is None:
        return listed
    chosen = record.result_as(TuneResult).chosen
    return listed.model_copy(update={"fit": chosen, "settings": listed.candidates[chosen].settings})


def with_all_columns(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Flat rows with the same keys in the same order, and None where one has no value."""
    metrics = [key for row in rows for key in row if key not in FIT_COLUMNS]
    columns = dict.fromkeys([*IDENTITY_COLUMNS, *metrics, *FIT_COLUMNS])
    return [{column: row.get(column) for column in columns} for row in rows]


def check_metrics(rows: Sequence[Row], metrics: Iterable[str], option: str) -> None:
    """Refuses a metric that no row has. `option` is where the user named it."""
    numeric = {key for row in rows for key, value in row.items() if isinstance(value, float)}
    for metric in metrics:
        if metric not in numeric:
            raise InputError(
                f"{option}: the results have no '{metric}'. {suggest(metric, numeric)}"
            )
