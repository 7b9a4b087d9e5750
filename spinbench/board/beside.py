"""Setting a run's entries beside those of the board that ships with spinbench."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from spinbench.board.entry import Entry
from spinbench.board.grouping import Group, like_with_like, ood_set, why_apart
from spinbench.board.labels import unique_names
from spinbench.board.rules import CONTEST, SHIFT_MEANS
from spinbench.results.lineup import Lineup, lineups_of
from spinbench.results.rows import Row

_PACKAGE = Path(__file__).resolve().parent.parent
_OOD_METRICS = ("auroc_", "fpr95")


def shipped_board() -> Path:
    """The board in the wheel, or the checkout's under an editable install."""
    folder = _PACKAGE / "_leaderboard"
    return folder if folder.is_dir() else _PACKAGE.parent / "leaderboard"


def beside_board(rows: Sequence[Row], own: Sequence[Entry], board: Sequence[Entry]) -> list[Lineup]:
    """A lineup for each table of the board that the run's entries would join, and for the rest.

    `own` holds the run's entries, of which only those with `rows` count.
    """
    lineups = []
    for lineup in lineups_of(rows):
        first, labels = lineup.rows[0], lineup.entries
        entries = [
            entry
            for entry in own
            if (entry.suite, entry.benchmark) == (first.suite, first.benchmark)
            and entry.label in labels
        ]
        lineups += _split_by_table(lineup, entries, board)
    return lineups


def _split_by_table(lineup: Lineup, own: Sequence[Entry], board: Sequence[Entry]) -> list[Lineup]:
    tables = _tables_joined(own, board)
    lineups, joined, uses = [], set(), Counter[str]()
    for group, members, rivals in tables:
        labels = {entry.label for entry in members}
        joined |= labels
        rows = [row for row in lineup.rows if row.label in labels]
        names = unique_names(rivals)
        for rival in rivals:
            if names[rival.id] in labels:
                names[rival.id] += " (published)"
            rows += _rows_of(rival, names[rival.id], members[0])
        title = lineup.benchmark if len(tables) == 1 else f"{lineup.benchmark}, {_terms(group)}"
        uses[title] += 1
        if uses[title] > 1:
            title += f" ({uses[title]})"
        lineups.append(Lineup(title, rows, frozenset(names.values())))
    if left_out := [entry for entry in own if entry.label not in joined]:
        notes = {entry.label: _why_alone(entry, board) for entry in left_out}
        title = f"{lineup.benchmark}, not on the board" if lineups else lineup.benchmark
        lineups.append(Lineup(title, [r for r in lineup.rows if r.label in notes], notes=notes))
    return lineups


def _tables_joined(
    own: Sequence[Entry], board: Sequence[Entry]
) -> list[tuple[Group, list[Entry], list[Entry]]]:
    """Each table that has entries from both sides, with the run's and then the board's."""
    is_own = set(map(id, own))  # by identity, as the board may hold an equal entry
    tables = []
    for group in like_with_like([*board, *(entry for entry in own if entry.finished)]):
        members = [entry for entry in group.entries if id(entry) in is_own]
        rivals = [entry for entry in group.entries if id(entry) not in is_own]
        if members and rivals:
            tables.append((group, members, rivals))
    # A baseline fits many tables. It is shown beside the run's priors, or else in the largest.
    kept = [table for table in tables if any(entry.plugins.prior for entry in table[1])]
    shown = {entry.label for _, members, _ in kept for entry in members}
    for table in sorted(tables, key=lambda table: -len(table[2])):
        if unseen := {entry.label for entry in table[1]} - shown:
            kept.append(table)
            shown |= unseen
    return kept


def _terms(group: Group) -> str:
    """What sets a table apart from the others of its benchmark."""
    stated = group.terms.stated()
    shown = [f"{key}={stated[key]}" for key in ("epochs", "passes", "kl_weight") if key in stated]
    return " ".join([group.entries[0].plugins.method.name, *shown])


def _why_alone(entry: Entry, board: Sequence[Entry]) -> str:
    if not entry.finished:
        return "none of its seeds has finished."
    contested = {one.benchmark for one in board if one.suite == CONTEST}
    if entry.suite == CONTEST and entry.benchmark not in contested:
        return "the board has no entries for this benchmark of the contest."
    task, model = entry.plugins.task.name, entry.plugins.model.name
    alike = [e for e in board if (e.plugins.task.name, e.plugins.model.name) == (task, model)]
    if not alike:
        return f"the board has no entry for the task '{task}' with the model '{model}'."
    # The nearest is one of the same kind, prior or baseline, that differs in the fewest ways.
    is_baseline = entry.plugins.prior is None
    nearest = min(
        alike, key=lambda e: ((e.plugins.prior is None) != is_baseline, len(why_apart(entry, e)))
    )
    return (
        f"it differs from the nearest published entry, '{nearest.label}' of the suite "
        f"'{nearest.suite}', in {', '.join(why_apart(entry, nearest))}."
    )


def _rows_of(entry: Entry, label: str, beside: Entry) -> list[Row]:
    """A published entry as result rows, without scores on other test sets than `beside`'s."""
    plugins, rows = entry.plugins, []
    common = Row(
        suite=entry.suite,
        benchmark=entry.benchmark,
        task=plugins.task.name,
        model=plugins.model.name,
        protocol=entry.protocol,
        method=plugins.method.name,
        prior=plugins.prior.name if plugins.prior else None,
        label=label,
        seed=0,
        partial=entry.partial,
        data_dependent=entry.data_dependent,
        candidates=entry.candidates,
        test_ratio=entry.test_ratio,
    )
    ood_sets = {ood_set(run) for run in beside.finished}
    for run in entry.runs:
        row = replace(common, seed=run.seed, still_improving=run.still_improving)
        if run.status == "missing":
            rows.append(replace(row, state="pending"))
        elif run.status != "ok":
            rows.append(replace(row, state="failed", failure=run.status))
        else:
            metrics = {
                name: value
                for name, value in run.metrics.items()
                if ood_set(run) in ood_sets or not name.startswith(_OOD_METRICS)
                if entry.settings.shifts == beside.settings.shifts or name not in SHIFT_MEANS
            }
            rows.append(replace(row, metrics=metrics, flags=entry.flags_of_seed(run)))
    return rows
