import pytest

import spinbench
from support.suites import records, stages, write_suite

STDS = "[0.001, 0.1, 10.0]"


def test_the_candidate_of_least_validation_nll_is_the_only_one_scored(cli):
    fit = "{ epochs = 3, lr = 0.02 }"
    (tuned,) = cli.run(write_suite(priors=f'[{{ name = "gaussian", tune.std = {STDS} }}]', fit=fit))
    assert (tuned["label"], tuned["candidates"]) == ("gaussian std=tuned", 3)
    assert (len(stages(kind="fit")), len(stages(kind="evaluate"))) == (3, 1)
    fits = stages(kind="fit")
    assert tuned["seconds"] > sum(fit["seconds"][fit["key"]] for fit in records(kind="fit"))
    assert "best of 3" in cli("results", "out").out
    loaded = spinbench.load("out").prior.std

    grid = cli.run(write_suite(priors=f'[{{ name = "gaussian", grid.std = {STDS} }}]', fit=fit))
    best = min(grid, key=lambda row: row["validation_nll"])
    assert best is not grid[0]
    assert (f"gaussian {tuned['tuned']}", tuned["nll"]) == (best["label"], best["nll"])
    assert tuned["tuned"] == f"std={loaded}"
    assert stages(kind="fit") == fits


def test_a_candidate_that_diverges_loses_and_still_counts(cli):
    entry = '[{ name = "spin", sparsity = 0.3, tune = { sigma = %s } }]'
    (row,) = cli.run(write_suite(protocol='"paper"', priors=entry % "[1e-6, 1.0]"))
    assert (row["tuned"], row["candidates"]) == ("sigma=1.0", 2)
    (row,) = cli.run(write_suite(protocol='"paper"', priors=entry % "[1e-6, 1e-7]"), status=1)
    assert "every candidate diverged" in row["status"]
    (row,) = cli.run("suite.toml", "--set", "dense.lr=1e12", status=1)
    assert row["status"].startswith("diverged in dense")


def test_a_method_and_its_prior_are_tuned_together(cli):
    suite = write_suite(
        methods='[{ name = "fixed-variance", tune = { "fit.init_std" = [0.01, 2.0] } }]',
        priors='[{ name = "spin", tune = { sparsity = [0.3, 0.6] } }]',
    )
    (row,) = cli.run(suite)
    assert (row["label"], row["candidates"]) == ("fixed-variance init_std=tuned: spin@tuned", 4)
    assert row["tuned"] == f"fit.init_std=0.01 sparsity={row['sparsity']}"


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ("tune = { std = 1.0 }", "tune.std: must be a list"),
        ("tune = { std = [1.0, -1.0] }", "greater than 0"),
        ('tune = { name = ["laplace"] }', "cannot be tuned"),
        ("tune = { std = [1.0] }, grid = { std = [2.0] }", "in the grid too"),
        ("tune = { sdt = [1.0] }", "Did you mean 'std'"),
    ],
)
def test_bad_candidates_are_refused(cli, entry, problem):
    assert problem in cli.refusal("run", write_suite(priors=f'[{{ name = "gaussian", {entry} }}]'))
