import re
import runpy
import shlex

import numpy as np
import pytest
from scipy import stats

from spinbench.board.folder import read_board
from support.boards import made_up_entry, made_up_standard, parsed, write_board
from support.suites import ROOT

filled = runpy.run_path(str(ROOT / "benchmarks/findings.py"))["filled"]


def means(arguments, entries):
    """The figures before each ± of the table with these arguments, by its rows' names."""
    rows = filled(f"<!-- table {{ {arguments} }} -->\n<!-- end -->", entries).splitlines()[4:-2]
    return {
        row.split("|")[1].strip(): list(map(float, re.findall(r"([-+\d.]+) ±", row)))
        for row in rows
    }


def test_the_results_page_holds_the_committed_entries():
    page = (ROOT / "docs/results.md").read_text("utf-8")
    assert "| `dense` |" in page
    entries = list(read_board(ROOT / "leaderboard").values())
    assert filled(page, entries) == page, "run benchmarks/findings.py, and check the text"


def test_each_interval_in_the_prose_is_one_of_a_table():
    lines = "".join((ROOT / name).read_text("utf-8") for name in ("docs/results.md", "README.md"))
    in_tables, in_prose = (
        {*re.findall(r"[\d.]+ ±[\d.]*\d", re.sub(left_out, "", lines, flags=re.M))}
        for left_out in (r"^[^|\n].*", r"^\|.*")
    )
    assert in_prose
    assert in_prose <= in_tables


@pytest.mark.parametrize("name", ["docs/results.md", "README.md"])
def test_the_cifar_accuracies_in_the_prose_are_the_entries(name):
    entries = [e for e in read_board(ROOT / "leaderboard").values() if e.suite == "cifar"]
    found = {entry.label: entry.runs[0].metrics["accuracy"] for entry in entries}
    text = (ROOT / name).read_text("utf-8")
    (sentence,) = re.findall(r"SPIN's accuracy is (.*?)(?:where the paper|$)", text, re.M)
    stated = list(map(float, re.findall(r"0\.\d+", sentence)))
    assert len(stated) >= 2
    assert stated == [found[label] for label in ("spin@0.8", "gaussian", "dense")][: len(stated)]


def test_a_gain_over_a_baseline_is_paired_by_seed():
    board = [e for e in read_board(ROOT / "leaderboard").values() if e.suite == "contest"]
    ensemble, student = (
        np.mean([[run.metrics["nll"] for run in e.runs] for e in board if e.label == label], 0)
        for label in ("ensemble", "hmc: student-t")
    )
    low, high = stats.ttest_rel(ensemble, student).confidence_interval()
    page = '<!-- table { suites = ["contest"], baselines = ["ensemble"] } -->\n<!-- end -->'
    assert f"`student-t` | **{(low + high) / 2:+.3f} ±{(high - low) / 2:.3f}" in filled(page, board)


def test_the_pages_runs_can_be_planned(cli):
    commands = re.findall(r"`spinbench run (.*?)`", (ROOT / "docs/results.md").read_text("utf-8"))
    assert commands
    for command in commands:
        assert "to run" in cli("plan", *shlex.split(command), "--only", "seed=0").out


def test_a_column_pairs_entries_within_their_own_data_set():
    board = read_board(ROOT / "leaderboard").values()
    entries = [entry for entry in board if entry.suite == "overpruning-uci"]
    arguments = 'suites = ["overpruning-uci"], per = ["dataset"], reference = "gaussian"'
    sghmc, gaussian = (
        [run.metrics["nll"] for run in entry.runs]
        for label in ("sghmc: gaussian", "gaussian")
        for entry in entries
        if (entry.label, entry.plugins.task.options["dataset"]) == (label, "yacht")
    )
    difference = (sum(sghmc) - sum(gaussian)) / len(sghmc)
    assert means(arguments, entries)["`sghmc: gaussian`"][-1] == round(difference, 4)


def test_a_table_by_kl_weight_pairs_like_with_like_and_repeats_the_baseline():
    scores = {("a", 0.1): 1.0, ("b", 0.1): 1.25, ("a", 1.0): 1.5, ("b", 1.0): 1.25}
    entries = parsed(
        made_up_entry("dense", [1.375, 1.375], prior=None, suite="s", fit_keys=[]),
        *(
            made_up_entry(
                f"{name} kl_weight={w}", [nll / 2, 1.5 * nll], fit={"kl_weight": w}, suite="s"
            )
            for (name, w), nll in scores.items()
        ),
    )
    assert means('suites = ["s"], per = ["kl_weight"], reference = "a"', entries) == {
        "`a`": [1.0, 1.5],
        "`b`": [0.25, -0.25],
        "`dense`": [0.375, -0.125],
    }


def test_a_table_can_keep_to_the_first_seeds():
    entries = parsed(made_up_entry("a", [1.0, 2.0, 9.0], suite="s"))
    assert len(entries[0].finished) == 3
    assert means('suites = ["s"], seeds = 2, metrics = ["nll"]', entries) == {"`a`": [1.5]}


def test_a_table_agrees_with_scipy_and_shows_a_failed_seed(tmp_path):
    first, second = [1.0, 2.0, 3.0], [1.5, 2.6, 3.4]
    scores = {"a": first, "b": second, "c": [5.0, 9.0, "diverged"]}
    write_board(*(made_up_entry(label, nlls, suite="s") for label, nlls in scores.items()))
    page = '<!-- table { suites = ["s"], metrics = ["nll"], against = ["a"] } -->\n<!-- end -->'
    lines = filled(page, list(read_board(tmp_path / "leaderboard").values())).splitlines()
    b, c = (line for line in lines if line.startswith(("| `b`", "| `c`")))
    margin = stats.ttest_rel(second, first).confidence_interval().high - 0.5
    assert b.endswith(f"| **+0.5000 ±{margin:.4f}** |")
    assert "(2/3)" in c
    assert "**" not in c


def test_a_table_across_the_contest_pairs_each_method_with_its_own_reference():
    levels = {"mean-field": {"gaussian": 1.0, "ard": 1.5}, "sghmc": {"gaussian": 3.0, "ard": 2.0}}
    entries = parsed(*made_up_standard(levels, {"dense": 5.0}))
    rows = means('suites = ["standard"], per = ["data", "method"], reference = "gaussian"', entries)
    assert list(rows) == ["`gaussian`", "`ard`", "`dense`"]
    assert rows["`ard`"] == pytest.approx([0.5, -1.0] * 5, abs=0.05)
    assert rows["`dense`"] == pytest.approx([4.0, 2.0] * 5, abs=0.05)
