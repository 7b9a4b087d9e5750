"""`compare`: a run's entries beside each other, or beside those of the board that ships."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from spinbench.board import rules
from spinbench.board.contest import contenders, verdict_tables
from spinbench.board.entry import Entry
from spinbench.board.folder import read_board
from spinbench.board.grouping import Group, like_with_like, why_apart
from spinbench.board.standings import unique_names
from spinbench.board.submission import entries_of
from spinbench.errors import InputError, suggest
from spinbench.reporting.comparison import Comparison
from spinbench.reporting.formats import paragraph, render_tables
from spinbench.reporting.lineup import Lineup, Standing, lineups_of
from spinbench.reporting.rows import Row, check_metrics, read_rows
from spinbench.store.folder import RunFolder
from spinbench.suite.document import shipped


def compare_run(
    run: RunFolder,
    against: str | None,
    metrics: Sequence[str],
    only: Mapping[str, Any],
    published: bool,
) -> list[Comparison]:
    """A comparison for each metric and each benchmark that has it, or that has no result at all."""
    rows = read_rows(run, only)
    if only and against is not None:
        cases = {(row.suite, row.benchmark, row.seed) for row in rows}
        rows = [row for row in rows if row.label != against]
        rows += [
            r
            for r in read_rows(run)
            if r.label == against and (r.suite, r.benchmark, r.seed) in cases
        ]
    if not any(row.ok for row in rows):
        raise InputError(f"{run.path}: no result is there to compare. Repeat its `spinbench run`.")
    check_metrics(rows, metrics, "--metric")
    lineups = lineups_of(rows)
    if published:
        own, board = entries_of(run), list(read_board(shipped("leaderboard")).values())
        lineups = [part for lineup in lineups for part in _beside_board(lineup, own, board)]
    standings = [standing for lineup in lineups for standing in lineup.standings]
    if against is not None and against not in (labels := {s.label for s in standings}):
        remark = next((f" {s.label}: {text}" for s in standings for text in s.remarks), "")
        raise InputError(
            f"--against: no entry is labelled '{against}'. {suggest(against, labels)}{remark}"
        )
    return [
        Comparison(lineup, metric, against)
        for metric in dict.fromkeys(metrics)
        for lineup in lineups
        if lineup.metrics_among([metric]) or not any(row.ok for row in lineup.rows)
    ]


def _beside_board(lineup: Lineup, entries: Sequence[Entry], board: Sequence[Entry]) -> list[Lineup]:
    """A lineup for each table of the board that its entries would join, and one for the rest."""
    first, standings = lineup.rows[0], {standing.label: standing for standing in lineup.standings}
    alike = (e for e in entries if (e.suite, e.benchmark) == (first.suite, first.benchmark))
    own = [entry for entry in alike if entry.label in standings]
    tables = _tables_joined(own, board)
    lineups, uses = [], Counter[str]()
    for group, members, rivals in tables:
        labels, names = {entry.label for entry in members}, unique_names(rivals)
        joined = [standing for standing in lineup.standings if standing.label in labels]
        test_sets = members[0].finished[0].ood_set, members[0].settings.shifts
        for rival in rivals:
            name = names[rival.id] + (" (published)" if names[rival.id] in labels else "")
            joined.append(Standing(rival.rows(name, *test_sets), published=True))
        title = lineup.title if len(tables) == 1 else f"{lineup.title}, {_terms(group)}"
        uses[title] += 1
        lineups.append(Lineup(title if uses[title] == 1 else f"{title} ({uses[title]})", joined))
    paired = {entry.label for _, members, _ in tables for entry in members}
    if alone := [
        replace(standings[e.label], remarks=[f"Not paired with the board: {_why_alone(e, board)}"])
        for e in own
        if e.label not in paired
    ]:
        lineups.append(
            Lineup(f"{lineup.title}, not on the board" if tables else lineup.title, alone)
        )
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


def verdicts_of(
    run: RunFolder, rows: Sequence[Row], style: str = "table", published: bool = False
) -> str:
    """The contest's verdicts on these rows' entries, and if asked the board's. Empty for others."""
    labels = {row.label for row in rows if row.suite == rules.CONTEST and row.ok}
    if not labels:
        return ""
    own = entries_of(run)
    found = [one for one in contenders(own) if one.example.label in labels]
    if published:
        taken = {(one.label, one.method) for one in found}
        board = contenders(read_board(shipped("leaderboard")).values())
        found += [one for one in board if (one.label, one.method) not in taken]
    tables = verdict_tables(found)
    texts = [
        render_tables([t], style) if t.body else "\n".join(map(paragraph, t.notes)) for t in tables
    ]
    return "\n\n".join(text.rstrip() for text in texts)
