"""Fitting given rows, by default with a linear model that has no bias and a known noise."""

import tempfile

import numpy as np
import torch

import spinbench


class NoBias(spinbench.Model):
    version = "1"

    def build(self, data):
        return torch.nn.Linear(data.input_shape[0], 1, bias=False)


def fit_rows(x, y, prior, method, noise=1.0, model="no-bias", **fit):
    """The loaded module and its row. `prior` may be a class, and `fit` has keys of `[fit]`."""

    class Rows(spinbench.Task):
        version = "1"
        keeps_own_units = True

        def load(self, split, source):
            return spinbench.Split(np.array(x, float), np.array(y, float))

        def load_validation(self, source):
            return spinbench.Split(np.array(x, float)[:2], np.array(y, float)[:2])

        def known_noise_std(self):
            return noise

    plugins, out = [Rows, NoBias], tempfile.mkdtemp(dir=".")
    if isinstance(prior, type):
        plugins, prior = [*plugins, prior], prior.__name__.lower()
    if method["name"] == "hmc":
        method = {"doublings": 0, **method}
    suite = {
        "task": "rows",
        "model": model,
        "priors": [prior],
        "methods": [method],
        "fit": {"epochs": 10, "start": "random", "batch_size": 1000, "keep": "last", **fit},
        "evaluate": {"samples": 2},
    }
    row = spinbench.run(suite, out, plugins=plugins, compile=False, progress=False).iloc[0]
    assert row.status == "ok", row.status
    return spinbench.load(out, plugins=plugins), row
