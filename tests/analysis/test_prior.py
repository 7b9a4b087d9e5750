from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support.suites import write_plugin, write_suite

LINEAR = """
    class Line(spinbench.Model):
        def build(self, data):
            return torch.nn.Linear(data.input_shape[0], data.outputs)

    class Wide(spinbench.Prior):
        def log_prob(self, w, state):
            return torch.distributions.Normal(0.0, 3.0).log_prob(w)

    class Penalty(spinbench.Prior):
        def kl(self, q, state):
            return q.mean.square() + q.std - q.std.log()

    class Plane(spinbench.Task):
        keeps_own_units = True
        features: int = 1

        def load(self, split, source):
            x = torch.linspace(-2, 2, 41)[:, None].repeat(1, self.features)
            return spinbench.Split(x.numpy(), x[:, 0].numpy())
"""


def analyzed(cli, task, priors, *arguments):
    suite = write_suite(plugins=write_plugin(LINEAR), task=task, model='"line"', priors=priors)
    cli.run(suite, "--jobs", 1)
    outcome = cli("analyze", "prior", "out", "--plugins", "mine.py", *arguments)
    return pd.read_csv(Path(outcome.out.strip()).with_suffix(".csv"))


def test_functions_of_one_feature_have_the_priors_spread(cli):
    found = analyzed(cli, '"plane"', '["wide"]', "--samples", 60)
    spread = found.groupby(["drawn_from", "x"]).y.std()
    expected = 3 * np.hypot(1, spread["prior"].index)
    assert spread["prior"].to_numpy() == pytest.approx(expected, rel=0.3)
    assert (spread["posterior"] < 0.2).all()


def test_the_spread_over_several_features_is_the_closed_form(cli, caplog):
    priors = '[{ name = "gaussian", std = 0.5 }, "penalty"]'
    found = analyzed(cli, '{ name = "plane", features = 3 }', priors, "--samples", 300)
    (prior,) = found.query("drawn_from == 'prior' and label == 'gaussian std=0.5'").itertuples()
    expected = np.quantile(0.5 * np.sqrt(1 + 3 * np.linspace(-2, 2, 41) ** 2), [0.05, 0.5, 0.95])
    assert [prior.low, prior.median, prior.high] == pytest.approx(expected, rel=0.15)
    assert "'penalty' is left out: Penalty has no log density" in caplog.text


def test_a_narrow_prior_guesses_evenly_and_a_wide_one_is_sure(cli):
    priors = '[{ name = "gaussian", grid = { std = [0.001, 10.0] } }]'
    cli.run(write_suite(priors=priors), "--limit", 40, "--jobs", 1)
    found = pd.read_csv(Path(cli("analyze", "prior", "out").out.strip()).with_suffix(".csv"))
    confidence = found.query("drawn_from == 'prior' and measure == 'confidence'")["median"]
    assert confidence.tolist() == pytest.approx([1 / 8, 1], abs=0.05)
