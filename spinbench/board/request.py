"""From what a user asks of a run folder to its comparisons."""

from collections.abc import Mapping, Sequence
from typing import Any

from spinbench.board.beside import beside_board, shipped_board
from spinbench.board.folder import read_board
from spinbench.board.submission import entries_of
from spinbench.errors import InputError, suggest
from spinbench.results.lineup import Lineup, lineups_of
from spinbench.results.pairing import Comparison, compare_lineup
from spinbench.results.rows import Row, read_rows
from spinbench.results.summary import check_metrics
from spinbench.store.folder import RunFolder


def compare_run(
    run: RunFolder,
    against: str | None,
    metrics: Sequence[str],
    only: Mapping[str, Any],
    published: bool,
) -> list[Comparison]:
    """A comparison for each metric and each benchmark that has it."""
    rows = _selected(run, only, against)
    if not any(row.ok for row in rows):
        raise InputError(f"{run.path}: no result is there to compare. Repeat its `spinbench run`.")
    check_metrics(rows, metrics, "--metric")
    if published:
        lineups = beside_board(rows, entries_of(run), list(read_board(shipped_board()).values()))
    else:
        lineups = lineups_of(rows)
    labels = {label for lineup in lineups for label in lineup.entries}
    if against is not None and against not in labels:
        reason = next((note for lineup in lineups for note in lineup.notes.values()), None)
        hint = f" The run is not paired with the board: {reason}" if reason else ""
        raise InputError(
            f"--against: no entry is labelled '{against}'. {suggest(against, labels)}{hint}"
        )
    return [
        compare_lineup(lineup, metric, against or lineup.usual_reference)
        for metric in dict.fromkeys(metrics)
        for lineup in lineups
        if _is_scored_by(lineup, metric)
    ]


def _selected(run: RunFolder, only: Mapping[str, Any], against: str | None) -> list[Row]:
    """The rows that `only` leaves, and the reference's for the same benchmarks and seeds."""
    chosen = read_rows(run, only)
    if not only or against is None:
        return chosen
    cases = {(row.suite, row.benchmark, row.seed) for row in chosen}
    reference = [
        row
        for row in read_rows(run)
        if row.label == against and (row.suite, row.benchmark, row.seed) in cases
    ]
    return [row for row in chosen if row.label != against] + reference


def _is_scored_by(lineup: Lineup, metric: str) -> bool:
    """A benchmark with no result at all counts, so that the output says why it has none."""
    finished = [row for row in lineup.rows if row.ok]
    return not finished or any(row.get(metric) is not None for row in finished)
