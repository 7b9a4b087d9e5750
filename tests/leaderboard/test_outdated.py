"""Entries from before a correction open whole, and are shown without a rank."""

import json
import shlex
import shutil
from pathlib import Path

import pytest

from spinbench.board.folder import add_entries, read_board
from spinbench.board.rules import CORRECTIONS
from spinbench.board.standings import rank_entries
from spinbench.errors import InputError
from spinbench.runner.plan import NUMERICS
from support.boards import changed, made_up_entry, parsed
from support.suites import ROOT, write_suite

STORED = Path(__file__).with_name("format-1")
PRUNED = {"plugins.pruner": {"name": "magnitude", "options": {}, "version": "1"}, "sparsity": 0.5}


def entry(nlls, numerics, changes=PRUNED, label="mine"):
    (made,) = parsed(changed(made_up_entry(label, nlls, numerics=numerics), changes))
    return made


def test_the_latest_correction_is_the_present_numerics():
    assert max(correction.numerics for correction in CORRECTIONS) == NUMERICS


@pytest.mark.parametrize(
    ("changes", "is_reached"),
    [
        ({}, False),
        (PRUNED, True),
        (PRUNED | {"sparsity": 0.0}, False),
        (
            {
                "protocol": "paper",
                "settings.fit.keep": "best",
                "settings.fit.validation_samples": 3,
            },
            True,
        ),
        ({"protocol": "paper", "settings.fit.keep": "last"}, False),
        ({"plugins.model.name": "resnet18"}, True),
        ({"plugins.model.name": "mobilenet-v2"}, False),
    ],
)
def test_only_the_entries_that_a_correction_reaches_are_outdated(changes, is_reached):
    assert ("outdated" in entry([1.0], 1, changes).flags) == is_reached
    assert "outdated" not in entry([1.0], NUMERICS, changes).flags


def test_an_outdated_entry_has_no_rank_and_leaves_its_label_to_its_rerun():
    rerun = entry([0.5, 0.6], NUMERICS, PRUNED | {"settings.finetune.weight_decay": 0.0})
    (table,) = rank_entries([entry([0.3, 0.4], 1), rerun, entry([0.7, 0.8], 1, {}, "other")])
    shown = [(row.label, row.rank and row.rank.position, row.unranked) for row in table.standings]
    assert shown == [("mine", 1, ""), ("other", 2, ""), ("mine (numerics 1)", None, "outdated")]


def test_the_site_keeps_an_outdated_entrys_figures_and_names_the_correction(cli):
    shutil.copytree(STORED, "leaderboard")
    cli("leaderboard", "build")
    (stored,) = (each for each in read_board(STORED).values() if each.plugins.pruner)
    rows = json.loads(Path("site/results.json").read_text())
    own = [row for row in rows if row["label"] == stored.label]
    assert [row["nll"] for row in own] == [run.metrics["nll"] for run in stored.runs]
    assert {("outdated" in row["flags"], row["position"]) for row in own} == {(True, None)}
    assert all(row["position"] for row in rows if row not in own)
    assert CORRECTIONS[0].change[:30] in Path(f"site/entries/{stored.file_stem}.html").read_text()


def test_an_entry_has_the_numerics_of_its_run_and_not_of_the_command_that_adds_it(cli):
    cli("leaderboard", "add", ROOT / "tests/store/format-1", "--board", "old")
    cli.run(write_suite(priors='["spin"]'))
    cli("leaderboard", "add", "out", "--board", "new")
    old, new = (list(read_board(Path(board)).values()) for board in ("old", "new"))
    assert {(each.numerics, each.label) for each in old if each.outdated_by} == {(1, "spin@0.5")}
    assert [(each.numerics, each.outdated_by) for each in new] == [(NUMERICS, [])]


def test_seeds_from_either_side_of_a_correction_are_never_joined():
    board, old = Path("leaderboard"), entry([1.0, "missing"], 1)
    add_entries(board, [old], replace=False)
    with pytest.raises(InputError, match="numerics 1"):
        add_entries(board, [entry(["missing", 2.0], NUMERICS)], replace=False)
    add_entries(board, [entry([1.0, 2.0], NUMERICS)], replace=False)
    with pytest.raises(InputError, match="numerics 1"):
        add_entries(board, [old], replace=False)
    (kept,) = read_board(board).values()
    assert (len(kept.finished), kept.outdated_by) == (2, [])


def test_other_fine_tuning_does_not_double_an_entry_that_prunes_nothing(cli):
    shutil.copytree(STORED, "leaderboard")
    (stored,) = (each for each in read_board(STORED).values() if each.label == "dense")
    cli.run(*shlex.split(stored.command)[2:], "--set", "finetune.epochs=90")
    cli("leaderboard", "add", "out", "--replace")
    after = read_board(Path("leaderboard")).values()
    assert [each.id for each in after if each.label == "dense"] == [stored.id]
