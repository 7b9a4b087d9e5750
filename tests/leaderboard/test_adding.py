"""`leaderboard add`: beside another, with two suites, and with too little for a rank."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spinbench.board import folder as board
from spinbench.board.submission import entries_of
from spinbench.runner import device
from spinbench.store.folder import RunFolder
from support.suites import write_suite

DENSE = {"priors": "[]", "baselines": '["dense"]', "seeds": "[0, 1]", "ood": "[]"}


def test_two_at_once_keep_all_seeds(cli, monkeypatch):
    for seed in (0, 1):
        cli.run(write_suite(**DENSE), "--only", f"seed={seed}", out=f"part{seed}")
    parts = [entries_of(RunFolder(Path(f"part{seed}"))) for seed in (0, 1)]
    Path("board").mkdir()
    read_board = board.read_board
    # Long enough for both to read before either writes.
    monkeypatch.setattr(board, "read_board", lambda path: (read_board(path), time.sleep(0.2))[0])
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda entries: board.add_entries(Path("board"), entries, False), parts))
    (entry,) = read_board(Path("board")).values()
    assert [run.status for run in entry.runs] == ["ok", "ok"]


def test_an_entry_of_two_suites_is_added_once(cli):
    cli.run(write_suite(name='"first"', **DENSE), "--jobs", 1)
    cli.run(write_suite(name='"second"', finetune="{ epochs = 5 }", **DENSE), "--jobs", 1)
    assert len(cli("leaderboard", "add", "out").out.splitlines()) == 1
    shown = cli("results", "out", "--only", "suite=second").out
    assert "second:" in shown
    assert "first:" not in shown


def test_a_trial_of_the_contest_is_told_what_it_lacks(cli, real_data):
    only = ("dataset=power-plant", "label=dense", "seed=0,1")
    flags = [word for each in only for word in ("--only", each)]
    cli.run("contest", *flags, "--epochs", 1, "--data", real_data, "--jobs", 1)
    added, validated = cli("leaderboard", "add", "out").err, cli("leaderboard", "validate").out
    assert "all valid" not in validated
    for lacking in ("1 of the contest's 5 benchmarks", "2 of the contest's 8 seeds", "--epochs"):
        assert lacking in added
        assert lacking in validated


def test_a_baseline_names_the_machine_that_trained_its_network(cli, monkeypatch):
    def run_on(machine, **keys):
        monkeypatch.setattr(device, "_processor", lambda: machine)
        cli.run(write_suite(ood="[]", **keys), "--jobs", 1)

    spin = '[{ name = "spin", sparsity = 0.1 }]'
    run_on("first", priors=spin, baselines="[]")
    run_on("second", priors='["gaussian"]', baselines='["dense", {name="sparse", sparsity=0.1}]')
    entries = entries_of(RunFolder(Path("out")))
    named = {entry.label: entry.runs[0].environment["hardware"] for entry in entries}
    expected = {"dense": "first", "sparse@0.1": "first", "gaussian": "second"}
    assert expected.items() <= named.items()
