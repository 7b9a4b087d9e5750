import shutil
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

import spinbench
from spinbench.analysis.page import report_page
from spinbench.analysis.sweep import sweeps
from spinbench.store.folder import RunFolder
from support.suites import write_suite


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    suite = {
        "task": "digits",
        "model": "mlp",
        "seeds": [0, 1],
        "grid": {"train_share": [0.5, 1], "model.hidden": [[4], [8]]},
        "priors": [{"name": "gaussian", "grid": {"std": [0.1, 1.0]}}, "laplace"],
        "shifts": ["noise"],
        "evaluate": {"samples": 2},
        "fit": {"epochs": 1},
        "dense": {"epochs": 1},
    }
    out = tmp_path_factory.mktemp("sweep")
    return out, spinbench.run(suite, out, limit=60, device="cpu", progress=False, jobs=1)


def numbers(folder, metric="nll", **only):
    found = sweeps(RunFolder(folder), only, metric)
    return {exhibit.name: pd.DataFrame(exhibit.numbers) for exhibit in found}


def test_each_point_is_an_entrys_mean_with_its_t_interval(finished):
    folder, rows = finished
    figures = numbers(folder, "brier")
    assert {*figures} == {f"sweep-{axis}-brier" for axis in ("train-share", "model-hidden", "std")}
    for point in pd.concat(figures.values()).itertuples():
        scores = rows.query("benchmark == @point.benchmark and label == @point.label").brier
        interval = stats.ttest_1samp(scores, 0).confidence_interval()
        assert (point.mean - point.margin, point.mean + point.margin) == pytest.approx(interval)

    # A benchmark's axis joins benchmarks, and leaves a panel for each value of the other axis.
    curve = figures["sweep-train-share-brier"]
    assert [*curve.panel.unique()] == [f"digits / mlp hidden=[{n}] / elbo" for n in (4, 8)]
    assert curve.groupby(["panel", "series"]).value.agg(list).tolist() == [[0.5, 1]] * 6
    assert all(("train_share=0.5" in p.benchmark) == (p.value == 0.5) for p in curve.itertuples())
    assert figures["sweep-model-hidden-brier"].groupby("panel").size().tolist() == [6, 6]
    # An entry's axis joins entries, beside those that do not have it.
    scales = figures["sweep-std-brier"]
    assert scales.panel.nunique() == 4
    assert scales.groupby("series").value.count().to_dict() == {"gaussian": 8, "laplace": 0}


def test_a_figure_says_that_its_fits_were_still_improving(finished):
    folder, rows = finished
    assert rows.still_improving.all()
    exhibit = next(sweeps(RunFolder(folder), {"prior": "laplace"}, "nll"))
    assert "All fits were still improving" in " ".join(exhibit.figure.get_suptitle().split())


def test_shift_starts_at_the_clean_test_set(finished):
    folder, rows = finished
    benchmark = rows.benchmark[0]
    figures = numbers(folder, "accuracy_shift", benchmark=benchmark, prior="laplace")
    (line,) = figures.values()
    own = rows.query("benchmark == @benchmark and label == 'laplace'")
    columns = ["accuracy", *(f"accuracy_shift/noise@{severity}" for severity in range(1, 6))]
    assert line.value.tolist() == [*range(6)]
    assert line["mean"].tolist() == pytest.approx(own[columns].mean().tolist())


def test_load_chooses_by_the_keys_of_grids(finished):
    bnn = spinbench.load(finished[0], train_share=0.5, hidden=[8], std=0.1, seed=1)
    assert (bnn.prior.std, bnn.tensors()[0].shape[0]) == (0.1, 8)


def test_the_command_needs_no_weights(cli, finished):
    shutil.copytree(finished[0], "out", ignore=shutil.ignore_patterns("*.safetensors"))
    only = ("--only", "prior=laplace", "--only", "hidden=[4]")
    (picture,) = cli("analyze", "sweep", "out", "--metric", "brier", *only).out.split()
    assert pd.read_csv(Path(picture).with_suffix(".csv")).value.tolist() == [0.5, 1]
    assert "'nll'" in cli("analyze", "sweep", "out", "--metric", "nl", status=2).err
    assert "sweep alone" in cli("analyze", "curves", "out", "--metric", "nll", status=2).err


def test_the_report_has_the_comparison_and_the_sweeps(finished):
    only = {"benchmark": finished[1].benchmark[0]}
    page = report_page(RunFolder(finished[0]), only, [], None)
    for row in spinbench.compare(finished[0], only=only).dropna(subset="p").itertuples():
        assert f">{row.p:.2g}<" in page
    assert "NLL (lower is better) against std" in page
    assert "on corrupted copies of the test set" in page


def test_a_run_without_a_grid_says_what_a_sweep_needs(cli):
    cli.run(write_suite(), "--limit", 20, "--jobs", 1)
    assert "grid = {" in cli("analyze", "sweep", "out", status=2).err
