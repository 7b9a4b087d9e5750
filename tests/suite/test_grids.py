"""Grids on benchmarks, and selecting by what they vary."""

import subprocess
import sys
from pathlib import Path

import pytest

from spinbench.errors import InputError
from spinbench.suite.flags import parse_selection, select
from spinbench.suite.suite import load_suite
from support.suites import stages, write_plugin, write_suite

GRID = '{ "task.dataset" = ["energy", "concrete"], fit.kl_weight = [0.1, 1.0] }'


def gridded(**arguments):
    return load_suite(write_suite(task='"uci"', model='"mlp"', grid=GRID), **arguments)


def varied(experiments):
    return [(each.task.plugin.dataset, each.settings.fit.kl_weight) for each in experiments]


def test_each_combination_is_a_benchmark_with_its_own_title():
    suite = gridded()
    expected = [("energy", 0.1), ("energy", 1.0), ("concrete", 0.1), ("concrete", 1.0)]
    assert varied(suite.experiments) == expected
    first = suite.experiments[0]
    assert first.benchmark.startswith("uci dataset=energy / mlp")
    assert first.benchmark.endswith(" / elbo / fit.kl_weight=0.1")
    assert first.grid_point == {"task.dataset": "energy", "fit.kl_weight": 0.1}
    assert len(set(suite.short_titles.values())) == 4


def test_a_grid_computes_what_the_written_out_benchmarks_do(cli):
    rows = cli.run(write_suite(grid='{ "fit.kl_weight" = [0.1, 1.0] }'))
    before = stages()
    tail = "[[benchmarks]]\nfit.kl_weight = 0.1\n[[benchmarks]]\nfit.kl_weight = 1.0"
    assert [row["nll"] for row in cli.run(write_suite(tail=tail))] == [row["nll"] for row in rows]
    assert stages() == before
    assert (len(stages(kind="fit")), len(stages(kind="dense"))) == (2, 1)


def test_a_later_value_ends_an_axis_and_a_later_grid_replaces_it():
    assert varied(gridded(assignments={"task.dataset": "yacht"}).experiments) == [
        ("yacht", 0.1),
        ("yacht", 1.0),
    ]
    suite = gridded(assignments={"fit.kl_weight": 3, "grid.task.dataset": ["energy"]})
    assert varied(suite.experiments) == [("energy", 3)]


def test_a_grid_can_choose_a_plugin_and_its_options():
    grid = '{ "model.hidden" = [[4], [8]], model = ["mlp"], protocol = ["paper"] }'
    suite = load_suite(write_suite(model='"resnet20"', grid=grid))
    assert [each.benchmark for each in suite.experiments] == [
        "digits / mlp hidden=[4] / paper",
        "digits / mlp hidden=[8] / paper",
    ]
    only = parse_selection(["hidden=[8]"])
    assert load_suite("suite.toml", only=only).selected == suite.experiments[1:]


@pytest.mark.parametrize(
    ("keys", "point", "series"),
    [
        (
            {"priors": '[{ name = "spin", sigma = 0.1, grid = { sparsity = [0.3] } }]'},
            {"sparsity": 0.3},
            "spin sigma=0.1",
        ),
        (
            {"priors": '[{ name = "gaussian", grid = { std = [2.0], fit.kl_weight = [0.1] } }]'},
            {"std": 2.0, "fit.kl_weight": 0.1},
            "gaussian",
        ),
        (
            {"methods": '[{ name = "hmc", grid = { chains = [3] } }]'},
            {"method.chains": 3},
            "hmc: gaussian",
        ),
        (
            {"priors": '[{ name = "moped", method = "hmc", grid = { method.chains = [3] } }]'},
            {"method.chains": 3},
            "hmc: moped",
        ),
    ],
)
def test_an_experiment_keeps_the_grid_point_of_its_entries(keys, point, series):
    (experiment,) = load_suite(write_suite(**keys)).experiments
    assert (experiment.grid_point, experiment.series) == (point, series)


def test_selecting_by_a_tasks_option_or_a_grids_key():
    def chosen(*flags):
        return varied(gridded(only=parse_selection(flags)).selected)

    assert chosen("task.dataset=energy") == [("energy", 0.1), ("energy", 1.0)]
    assert chosen("dataset=energy,concrete", "kl_weight=1") == [("energy", 1), ("concrete", 1)]
    with pytest.raises(InputError, match=r"no task\.dataset 'enrgy'\. Did you mean 'energy'"):
        chosen("dataset=enrgy")
    write_suite(grid='{ "fit.lr" = [0.1], "dense.lr" = [0.1] }')
    with pytest.raises(InputError, match=r"could be dense\.lr or fit\.lr"):
        load_suite("suite.toml", only={"lr": 0.1})


def test_rows_are_selected_without_torch():
    rows = [each.selectable() for each in gridded().experiments]
    assert select(rows, dict, {"dataset": "concrete"}) == rows[2:]
    program = "import sys, spinbench.suite.flags; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_flag_finds_plugins_beside_the_suite_or_in_the_working_folder():
    source = "from spinbench_plugins.priors.laplace import Laplace\nclass {}(Laplace): pass"
    write_plugin(source.format("Here"))
    flags = {"plugins": ["mine.py"], "priors": ["here"], "baselines": []}
    assert load_suite("quick", assignments=flags).experiments[0].label == "here"
    Path("away").mkdir()
    write_plugin(source.format("Beside"), "away/mine.py")
    suite = load_suite(write_suite("away/s.toml"), assignments={**flags, "priors": ["beside"]})
    assert suite.experiments[0].label == "beside"
