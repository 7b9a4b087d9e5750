"""A regression on a table learns its noise, however few steps it trains for."""

import numpy as np
import pytest

from support.suites import write_suite


def line(rows, noise, test_share=0.2):
    random = np.random.RandomState(0)
    x = random.normal(size=rows)
    table = np.column_stack([x, 10 * x + noise * random.normal(size=rows)])
    np.savetxt("line.csv", table, delimiter=",", header="x,y", comments="")
    task = f'{{ name = "table", path = "line.csv", target = "y", test_share = {test_share} }}'
    return {"task": task, "model": '"mlp"', "dense": None, "fit": None, "evaluate": None}


def test_three_hundred_rows_with_every_default(cli):
    """Its 240 training rows, and enough test rows to know the NLL. The truth's is 1.42."""
    for row in cli.run(write_suite(**line(2400, 1.0, test_share=0.9), baselines='["dense"]')):
        assert row["nll"] == pytest.approx(1.45, abs=0.25)
        assert 0.88 <= row["coverage95"] <= 0.99


def test_every_method_after_a_short_training(cli):
    keys = line(1000, 0.5) | {"model": '{ name = "mlp", hidden = [8], batch_norm = false }'}
    suite = write_suite(
        **keys,
        methods='["map", "fixed-variance", "full-covariance", "pruned-bnn"]',
        baselines='["sparse", "mc-dropout", "subnetwork-laplace", "ensemble"]',
    )
    for row in cli.run(suite, "--epochs", "4", "--set", "dense.lr=0.05"):
        assert 0.88 <= row["coverage95"] <= 0.99, row["label"]
