import json
import shlex
from pathlib import Path

import pytest

from spinbench.board.entry import Entry
from spinbench.board.folder import read_board, read_entry
from spinbench.contracts.settings import (
    DenseSettings,
    EvaluateSettings,
    FitSettings,
    Settings,
    added,
)
from support.boards import made_up_entry, parsed
from support.suites import ROOT

STORED = Path(__file__).with_name("format-1")


@pytest.mark.parametrize("folder", [ROOT / "leaderboard", STORED], ids=["board", "format-1"])
def test_every_stored_entry_is_named_by_its_id(folder):
    entries = read_board(folder)
    assert entries
    assert [path.stem for path in entries] == [entry.file_stem for entry in entries.values()]


@pytest.mark.parametrize("name", ["dense", "gaussian", "spin"])
def test_a_rerun_of_a_format_1_entry_is_the_same_entry(cli, name):
    stored = read_entry(next(STORED.glob(f"*/{name}-*.json")))
    # The fixtures' suite set these two. A command leaves them out where nothing is pruned.
    suite = ["--set", "finetune.epochs=2", "--set", "prune.steps=[0.5]"]
    cli.run(*shlex.split(stored.command)[2:], *suite, "--only", "seed=0")
    cli("leaderboard", "add", "out")
    (again,) = read_board(Path("leaderboard")).values()
    assert (again.id, again.command) == (stored.id, stored.command)


class LaterFit(FitSettings):
    novelty: int = added(3)


class LaterDense(DenseSettings):
    novelty: int = added(3)


class LaterEvaluate(EvaluateSettings):
    novelty: list[int] = added([3])


class LaterSettings(Settings):
    fit: LaterFit
    dense: LaterDense
    evaluate: LaterEvaluate
    novelty: float = added(1.0)


class LaterEntry(Entry):
    settings: LaterSettings


@pytest.mark.parametrize(
    ("table", "value"), [("fit", 4), ("dense", 4), ("evaluate", [4]), (None, 0.5)]
)
def test_a_later_setting_changes_an_id_only_when_it_is_used(table, value):
    entry = made_up_entry("a", [1.0])
    (today,) = parsed(entry)
    entry["fit_keys"].append("novelty")
    assert LaterEntry.model_validate_json(json.dumps(entry)).id == today.id
    (entry["settings"][table] if table else entry["settings"])["novelty"] = value
    assert LaterEntry.model_validate_json(json.dumps(entry)).id != today.id
