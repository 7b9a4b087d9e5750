"""Reading and writing a board's folder of entries. Reading imports no plugin and runs nothing."""

import json
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import ValidationError

from spinbench.board.command import command_disagreement
from spinbench.board.entry import FORMAT, Entry, Run
from spinbench.board.rules import SHIFT_MEANS
from spinbench.errors import InputError
from spinbench.store.files import check_format, replacing, slug

MOST_BYTES = 2**20
_MOST_PROBLEMS_SHOWN = 20


def read_entry(path: Path) -> Entry:
    """The entry in a file, or an InputError that says what is wrong with it."""
    entry = _parse(path)
    if key := command_disagreement(entry):
        raise InputError(
            f"{path}: command: disagrees with the entry's settings about '{key}'. "
            "Write it again with `leaderboard add`."
        )
    return entry


def _parse(path: Path) -> Entry:
    try:
        if path.is_symlink() or not path.is_file():
            raise InputError(f"{path}: is not a plain file. Give an entry's JSON file.")
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path}: is over 1 MiB, too large for an entry. Remove it.")
        document = json.loads(path.read_bytes(), object_pairs_hook=_refuse_repeated_keys)
        version = document.get("format") if isinstance(document, dict) else None
        if isinstance(version, int):
            check_format(version, path, FORMAT)
        return Entry.model_validate_json(json.dumps(document, allow_nan=False))
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        message = problem["msg"].removeprefix("Value error, ")
        advice = "" if message.endswith(".") else ". Write it again with `leaderboard add`."
        raise InputError(": ".join(filter(None, (str(path), where, message))) + advice) from None
    except InputError:
        raise
    except (OSError, RecursionError, ValueError) as error:
        raise InputError(
            f"{path}: is not an entry's JSON ({error}). Write it again with `leaderboard add`."
        ) from None


def read_board(folder: Path) -> dict[Path, Entry]:
    """Every entry, or one error that names each file that is wrong."""
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no board here. Give --board, or add a run first.")
    entries: dict[Path, Entry] = {}
    paths_by_id: dict[str, Path] = {}
    problems = []
    for path in sorted(folder.rglob("*.json")):
        try:
            entries[path] = read_entry(path)
        except InputError as error:
            problems.append(str(error))
            continue
        if (first := paths_by_id.setdefault(entries[path].id, path)) != path:
            problems.append(f"{path}: is a duplicate of {first}. Remove one.")
    if len(problems) > _MOST_PROBLEMS_SHOWN:
        problems[_MOST_PROBLEMS_SHOWN:] = [f"and {len(problems) - _MOST_PROBLEMS_SHOWN} more."]
    if problems:
        raise InputError("\n".join(problems))
    return entries


def add_entries(folder: Path, entries: Iterable[Entry], replace: bool) -> list[tuple[str, Path]]:
    """Writes all the entries, or none if one is refused. Returns what happened to each file."""
    folder.mkdir(parents=True, exist_ok=True)
    # Joining seeds reads an entry and then writes it, so two commands at once would lose some.
    with FileLock(folder / ".lock"):
        return _add(folder, entries, replace)


def _add(folder: Path, entries: Iterable[Entry], replace: bool) -> list[tuple[str, Path]]:
    on_board = read_board(folder)
    known = {entry.id: (path, entry) for path, entry in on_board.items()}
    texts: dict[Path, str] = {}
    # Two suites of one folder may list the same entry.
    outcomes: dict[Path, str] = {}
    for submitted in entries:
        entry = _with_unused_tables_of_its_twin(submitted, [entry for _, entry in known.values()])
        fresh = folder / f"{slug(entry.plugins.task.name)}-{slug(entry.plugins.model.name)}"
        path, before = known.get(entry.id, (fresh / f"{entry.file_stem}.json", None))
        if before and before.outdated_by != entry.outdated_by:
            is_renewal = entry.numerics > before.numerics and _holds(entry, before)
            if not (replace or is_renewal):
                raise InputError(
                    f"{path}: holds '{entry.label}' under numerics {before.numerics}, and this run "
                    f"has numerics {entry.numerics}, so their seeds cannot be joined. Give yours "
                    "another label, or add --replace."
                )
        elif before and _holds(before, entry):
            outcomes.setdefault(path, "unchanged")
            continue
        elif before and not (replace or _holds(entry, before)):
            if not (joined := _joined(before, entry)):
                raise InputError(
                    f"{path}: already holds other results for '{entry.label}' under these "
                    "settings. Choose other rows with --only, give yours another label, "
                    "or add --replace."
                )
            entry = joined
        texts[path] = entry.changed(date=str(date.today())).model_dump_json(indent=1) + "\n"
        if len(texts[path].encode()) > MOST_BYTES:
            raise InputError(f"'{entry.label}': would be over 1 MiB. Declare fewer seeds.")
        known[entry.id] = path, entry
        outcomes[path] = "updated" if path in on_board else "added"
    for path, text in texts.items():
        with replacing(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return [(outcome, path) for path, outcome in outcomes.items()]


def _with_unused_tables_of_its_twin(entry: Entry, on_board: Iterable[Entry]) -> Entry:
    """An id covers `[finetune]` and `[prune]`, which cannot set apart entries that don't prune."""
    for other in on_board if entry.plugins.pruner is None else ():
        if (other.label, other.plugins) == (entry.label, entry.plugins):
            unused = {"finetune": other.settings.finetune, "prune": other.settings.prune}
            twin = entry.changed(settings=entry.settings.model_copy(update=unused))
            if twin.id == other.id:
                return twin
    return entry


def _joined(first: Entry, second: Entry) -> Entry | None:
    """One entry from two parts of it, each with seeds that are missing in the other.

    None unless one declares all the other's seeds, and they agree on any seed that both have run.
    """
    smaller, larger = sorted((first, second), key=lambda entry: len(entry.seeds))
    further = {run.seed: run for run in smaller.runs if run.status != "missing"}
    runs = [further.get(run.seed, run) if run.status == "missing" else run for run in larger.runs]
    joined = larger.changed(numerics=min(first.numerics, second.numerics), runs=runs)
    same_shifts = first.settings.shifts == second.settings.shifts
    return joined if same_shifts and _holds(joined, smaller) else None


def _holds(larger: Entry, smaller: Entry) -> bool:
    """Whether `larger` declares all the seeds of `smaller`, and has all its outcomes."""
    own = {run.seed: run for run in larger.runs}
    return all(
        run.seed in own and (run.status == "missing" or _has_outcome(own[run.seed], run))
        for run in smaller.runs
    )


def _has_outcome(larger: Run, smaller: Run) -> bool:
    """Whether two runs of a seed agree, but for any further shifts that `larger` was scored on."""
    further = {name for name in larger.metrics if name.partition("/")[0] in SHIFT_MEANS}
    if further <= smaller.metrics.keys():
        return (larger.status, larger.metrics) == (smaller.status, smaller.metrics)
    further = (further - smaller.metrics.keys()) | {*SHIFT_MEANS}
    names = {*larger.metrics, *smaller.metrics} - further
    return all(larger.metrics.get(name) == smaller.metrics.get(name) for name in names)


def _refuse_repeated_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A repeated key could show a reviewer one value and the board another."""
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return table
