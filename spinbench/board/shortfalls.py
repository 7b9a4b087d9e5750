"""What a valid entry still lacks before it is ranked, or counts in the contest."""

from collections.abc import Collection, Iterator, Sequence

from spinbench.board import rules
from spinbench.board.contest import contest_of
from spinbench.board.entry import Entry
from spinbench.board.standings import Placing, rank_entries
from spinbench.errors import enumerated

_MOST_LABELS_SHOWN = 4


def shortfalls(board: Sequence[Entry], ids: Collection[str]) -> list[str]:
    """A sentence for each thing that is missing, about the entries with these ids."""
    tables = rank_entries(board)
    standings: dict[str, list[Placing]] = {}
    for standing in (standing for table in tables for standing in table.standings):
        standings.setdefault(standing.entry.id, []).append(standing)
    counted = {s.entry.id for table in contest_of(tables).tables for s in table.standings}
    labels: dict[tuple[str, str], dict[str, None]] = {}
    for entry in (entry for entry in board if entry.id in ids):
        lacking = list(_to_be_ranked(entry, standings[entry.id]))
        if entry.suite == rules.CONTEST:
            lacking += _to_enter(entry, board, is_counted=bool(lacking) or entry.id in counted)
        for sentence in lacking:
            labels.setdefault((entry.suite, sentence), {})[f"'{entry.label}'"] = None
    return [
        f"{enumerated(list(named), _MOST_LABELS_SHOWN)} of the suite '{suite}': {sentence}"
        for (suite, sentence), named in labels.items()
    ]


def _to_be_ranked(entry: Entry, standings: Sequence[Placing]) -> Iterator[str]:
    if all(standing.unranked for standing in standings):
        yield f"not ranked ({standings[0].unranked})."
    if "shortened" in entry.flags:
        yield "trained for less than the suite says, so ranked among trials only. Drop --epochs."
    if entry.partial:
        yield "read part of the data, so ranked among trials only. Drop --limit, or add the data."


def _to_enter(entry: Entry, board: Sequence[Entry], is_counted: bool) -> Iterator[str]:
    entered = {e.benchmark for e in board if (e.suite, e.label) == (entry.suite, entry.label)}
    if len(entered) < rules.CONTEST_BENCHMARKS:
        yield f"has {len(entered)} of the contest's {rules.CONTEST_BENCHMARKS} benchmarks."
    if len(entry.finished) < rules.CONTEST_SEEDS:
        yield f"has {len(entry.finished)} of the contest's {rules.CONTEST_SEEDS} seeds."
    if not is_counted and entry.plugins.prior:
        yield "has other settings or data than the contest. `compare --published` names them."
