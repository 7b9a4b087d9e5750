import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from spinbench import InputError, compare, results
from spinbench.reporting.comparison import Comparison
from spinbench.reporting.lineup import lineups_of
from spinbench.reporting.tables import render_comparisons
from support.programs import compile_latex
from support.rows import made_up_rows
from support.suites import ROOT, write_suite

RELEASED_RUN = ROOT / "tests/store/format-1"
BY_SEED = np.array([1.0, 2.0, 3.0, 4.0])
JITTER = np.array([0.004, 0.001, 0.003, 0.002])


def rendered(rows, style, against="gaussian", metric="nll"):
    comparisons = [Comparison(lineup, metric, against) for lineup in lineups_of(rows)]
    return render_comparisons(comparisons, style)


def by_label(text):
    return {row["label"]: row for row in json.loads(text)}


def test_a_run_is_compared_as_scipy_compares_it(cli):
    cli.run(write_suite(seeds="[0, 1, 2]", priors='["laplace", "gaussian"]', baselines='["dense"]'))
    scores = results("out").set_index(["label", "seed"])
    arguments = ("compare", "out", "--against", "dense", "--metric", "nll,accuracy")
    found = json.loads(cli(*arguments, "--format", "json").out)
    assert len(found) == 6
    for row in (row for row in found if row["label"] != "dense"):
        own, dense = (scores.loc[label, row["metric"]] for label in (row["label"], "dense"))
        test = stats.ttest_rel(own, dense)
        ends = (row["difference"] - row["margin"], row["difference"] + row["margin"])
        expected = (own.mean(), test.pvalue, *test.confidence_interval())
        assert (row["mean"], row["p"], *ends) == pytest.approx(expected)

    frame = compare("out", against="dense", metric=["nll", "accuracy"])
    pd.testing.assert_frame_equal(frame, pd.DataFrame(found).astype(frame.dtypes))
    assert len(list(csv.DictReader(io.StringIO(cli(*arguments, "--format", "csv").out)))) == 6
    assert set(compare("out").against) == {"gaussian"}
    chosen = compare("out", "dense", only={"prior": "laplace", "seed": [0, 1]})
    assert dict(zip(chosen.label, chosen.seeds, strict=True)) == {"laplace": 2, "dense": 2}
    assert "Did you mean 'dense'" in cli("compare", "out", "--against", "dens", status=2).err
    assert "Did you mean 'nll'" in cli("compare", "out", "--metric", "nl", status=2).err


def test_a_run_is_paired_with_the_board_or_told_why_not(cli, monkeypatch):
    monkeypatch.setattr("spinbench.board.comparing.shipped", lambda _: Path("leaderboard"))
    suite = write_suite(seeds="[0, 1, 2]", priors='["gaussian", "laplace"]', dense="{ epochs = 5 }")
    cli.run(suite)
    cli("leaderboard", "add", "out", "--only", "prior=gaussian")
    together = compare("out", "laplace").set_index("label")
    beside = compare("out", only={"prior": "laplace"}, published=True).set_index("label")
    assert beside.published.to_dict() == {"gaussian": True, "laplace": False}
    pd.testing.assert_frame_equal(*(f.drop(columns="published") for f in (together, beside)))

    twice = compare("out", "gaussian", published=True).set_index("label")
    assert twice.difference["gaussian (published)"] == 0

    cli.run(suite, "--only", "prior=laplace", "--set", "fit.epochs=1", "--set", "seeds=[0]")
    (note,) = compare("out", only={"seed": 0, "prior": "laplace"}, published=True).note
    assert "'gaussian' of the suite 'tiny', in fit.epochs (1 here, 2 there)" in note


def test_the_shipped_board_is_compared_without_torch():
    script = f"""
import sys
import spinbench
from spinbench.cli.app import app
run = {str(RELEASED_RUN)!r}
app(["compare", run, "--published"], standalone_mode=False)
assert set(spinbench.results(run).label) == set(spinbench.compare(run).label)
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "the board has no entry for the task 'digits'" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    "arguments",
    [
        {"folder": None},
        {"folder": "nowhere"},
        {"against": 3},
        {"against": ""},
        {"metric": None},
        {"metric": []},
        {"metric": "label"},
        {"only": "dense"},
        {"only": {"colour": "red"}},
        {"published": "yes"},
    ],
    ids=str,
)
def test_wrong_arguments_raise_input_errors(arguments):
    with pytest.raises(InputError):
        compare(**{"folder": RELEASED_RUN, **arguments})


def test_significance_is_corrected_and_p_is_not():
    rows = made_up_rows("gaussian", BY_SEED) + made_up_rows("near", BY_SEED + JITTER)
    alone = by_label(rendered(rows, "json"))["near"]
    rows += made_up_rows("noisy", BY_SEED + np.array([1, -1, 1, -0.5]))
    among_others = by_label(rendered(rows, "json"))["near"]
    assert alone["p"] == among_others["p"] == pytest.approx(0.0305, abs=1e-4)
    assert (alone["significant"], among_others["significant"]) == (True, False)
    assert (alone["seeds_needed"], among_others["seeds_needed"]) == (None, 6)
    assert "open: 6 seeds" in rendered(rows, "table")


def test_the_conclusion_names_the_best_and_keeps_the_better_apart_from_the_worse():
    shifts = {"best": -2, "good": -1, "bad": 1}
    rows = made_up_rows("gaussian", BY_SEED) + made_up_rows("same", BY_SEED)
    for label, shift in shifts.items():
        rows += made_up_rows(label, BY_SEED + shift + JITTER)
    first, better, worse = Comparison(*lineups_of(rows)).conclusion().split(". ")
    assert "'best'" in first
    assert better == "Significantly better than 'gaussian': 'best', 'good'"
    assert worse == "Significantly worse than 'gaussian': 'bad'."


def test_better_follows_the_metrics_direction():
    rows = [
        row
        for label, values in (("gaussian", BY_SEED), ("higher", BY_SEED + 1 + JITTER))
        for row in made_up_rows(label, values, names=("nll", "accuracy", "mine"))
    ]
    for metric, word in (("nll", "worse"), ("accuracy", "better"), ("mine", "higher")):
        assert f"| {word} |\n" in rendered(rows, "markdown", metric=metric)
    assert r"\textbf{3.5" in rendered(rows, "latex", metric="accuracy")
    assert r"\textbf" not in rendered(rows, "latex", metric="mine")


def test_a_broken_or_incomplete_entry_is_marked_and_never_the_best():
    rows = made_up_rows("gaussian", BY_SEED) + made_up_rows("lucky", [0.1, 0.2, None, None])
    rows += made_up_rows("unnormalised", BY_SEED / 9, flags=("negative-kl",))
    found = by_label(rendered(rows, "json"))
    assert (found["lucky"]["seeds"], found["unnormalised"]["flags"]) == (2, "negative-kl")
    assert "No result for seed 2, 3" in found["lucky"]["note"]
    latex = rendered(rows, "latex")
    assert [line.split()[0] for line in latex.splitlines() if r"\textbf" in line] == ["gaussian"]
    assert "(n) the KL is negative" in latex
    assert "(m) some seeds are missing" in latex


@pytest.mark.parametrize("benchmarks", [1, 5, 12])
def test_the_latex_has_data_sets_as_columns_and_fits_a_plain_article(benchmarks):
    labels = ["gaussian", "50% & $more_", "sghmc: spin@0.7 pruned_std=fan-in kl_weight=0.001"]
    labels += ["W" * 70, *(f"prior {n}" for n in range(20))]
    rows = [
        row
        for task in range(benchmarks)
        for n, label in enumerate(labels)
        for row in made_up_rows(
            label,
            (BY_SEED / 50 - 2 + n * (1 + JITTER)) * 10 ** (task % 4),
            benchmark=f"uci dataset=set{task} / mlp / elbo",
            flags=("shortened", "unconverged") if n == 2 else (),
        )
    ]
    latex = rendered(rows, "latex", against="prior 3")
    compile_latex(latex)
    assert "UCI set0" in latex
    assert all(mark in latex for mark in (r"{$\uparrow$}", r"{$\downarrow$su}", r"\textbf{$-$1.9"))
    assert not any(advice in latex for advice in ("--", "fit.epochs", "run them"))
