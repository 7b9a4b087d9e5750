"""Bayesian linear regression with known noise, whose posterior has a closed form."""

import runpy

import numpy as np
import pytest
import torch

import spinbench
from support.suites import write_plugin, write_suite

LINE = """
    import numpy as np

    def sample(seed, correlation, rows=40):
        random = np.random.RandomState(seed)
        columns = np.column_stack([np.ones(rows), random.normal(size=(rows, 2))])
        first, second = np.linalg.qr(columns)[0].T[1:] * rows**0.5
        x = np.column_stack([first, correlation * first + (1 - correlation**2) ** 0.5 * second])
        return x, x @ [1.5, -1.0] + 0.5 + 0.7 * random.normal(size=rows)

    class Line(spinbench.Task):
        keeps_own_units = True
        correlation: float = 0.9
        def load(self, split, source):
            return spinbench.Split(*sample(split == "test", self.correlation))
        def load_validation(self, source):
            return spinbench.Split(*sample(2, self.correlation))
        def known_noise_std(self):
            return 0.7
"""


def fit(method, correlation=0.9, listed="methods", epochs=20):
    """The fitted module, its row, and the exact posterior's mean and covariance."""
    steps = "optimizer = 'adam', lr = 0.05, final_lr = 0.0, passes = 200, keep = 'last'"
    suite = write_suite(
        plugins=write_plugin(LINE),
        task=f'{{ name = "line", correlation = {correlation} }}',
        model='{ name = "mlp", hidden = [] }',
        priors='["gaussian"]' if listed == "methods" else None,
        dense=f"{{ epochs = 2, weight_decay = 0.0, {steps} }}",
        fit=f"{{ epochs = {epochs}, scale_lr = 0.05, {steps} }}",
        **{listed: f"[{method}]"},
    )
    (row,) = spinbench.run(suite, "out", device="cpu", progress=False).itertuples()
    assert row.status == "ok"
    x, y = runpy.run_path("mine.py")["sample"](0, correlation)
    design = np.column_stack([x, np.ones(len(x))])
    covariance = np.linalg.inv(design.T @ design / 0.7**2 + np.eye(3))
    return spinbench.load("out"), row, covariance @ design.T @ y / 0.7**2, covariance


def drawn_weights(module, count=4000):
    """Read off predictions at the unit vectors and at the origin."""
    probes = torch.eye(3)[:, :2]
    with torch.no_grad():
        outputs = torch.stack([module(probes)[:, 0] for _ in range(count)]).numpy()
    return outputs - outputs[:, 2:] * [1, 1, 0]


def assert_matches(draws, mean, covariance, tolerance):
    """In units of the exact posterior, where it is N(0, I)."""
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
    assert np.abs(whitened.mean(1)).max() < tolerance
    assert np.abs(np.cov(whitened) - np.eye(3)).max() < tolerance


@pytest.mark.parametrize(("from_mean_field", "epochs"), [("false", 20), ("true", 40)])
def test_full_covariance_recovers_the_posterior_and_the_kl(from_mean_field, epochs):
    method = f'{{ name = "full-covariance", from_mean_field = {from_mean_field} }}'
    module, row, mean, covariance = fit(method, epochs=epochs)
    assert_matches(drawn_weights(module), mean, covariance, 0.15)
    kl = 0.5 * (np.trace(covariance) + mean @ mean - 3 - np.linalg.slogdet(covariance)[1])
    assert row.kl == pytest.approx(kl, abs=0.15)


def test_hmc_recovers_the_posterior():
    module, row, mean, covariance = fit(
        '{ name = "hmc", chains = 20, max_tree_depth = 4 }', epochs=10
    )
    assert_matches(drawn_weights(module), mean, covariance, 0.25)
    assert row.r_hat < 1.05
    assert row.ess > 100


@pytest.mark.parametrize(
    ("options", "temperature"),
    [
        ("fit = { passes = 100 }", 1.0),
        ("fit = { passes = 40, batch_size = 10 }", 1.0),
        ("fit = { passes = 100 }, temperature = 0.25, cycles = 3", 0.25),
    ],
    ids=["full batch", "minibatches", "cold, in cycles"],
)
def test_sghmc_recovers_the_posterior(options, temperature):
    method = f'{{ name = "sghmc", chains = 200, kept = 10, full_batch_steps = 1, {options} }}'
    module, row, mean, covariance = fit(method, epochs=15)
    draws = module.points.flatten(0, 1)[:, :3].numpy()
    assert_matches(draws, mean, temperature * covariance, 0.15)
    assert row.heat == pytest.approx(1, abs=0.1)


def test_mean_field_recovers_the_mean_with_variances_that_are_too_small():
    module, _, mean, covariance = fit('"mean-field"')
    q = module.posterior()
    assert q.mean.tolist() == pytest.approx(mean, abs=0.03)
    variances = q.std.square().detach().numpy()
    assert variances == pytest.approx(1 / np.linalg.inv(covariance).diagonal(), rel=0.12)
    assert (variances[:2] < covariance.diagonal()[:2] / 3).all()


@pytest.mark.parametrize("estimator", ["shared", "flipout"])
def test_mean_field_is_exact_for_orthogonal_inputs(estimator):
    module, _, mean, covariance = fit(f'{{ name = "mean-field", estimator = "{estimator}" }}', 0.0)
    assert_matches(drawn_weights(module), mean, covariance, 0.15)


def test_map_is_the_posterior_mode():
    module, row, mean, _ = fit('"map"', epochs=4)
    assert drawn_weights(module, 2) == pytest.approx(np.stack([mean, mean]), abs=1e-3)
    assert row.kl is None


def test_fixed_variance_moves_only_the_means():
    module, _, mean, _ = fit('{ name = "fixed-variance", fit = { init_std = 0.02 } }', epochs=4)
    assert module.mean.tolist() == pytest.approx(mean, abs=0.02)
    assert module.posterior().std.tolist() == pytest.approx([0.02] * 3)


def test_laplace_has_the_exact_covariance_around_the_dense_network():
    method = '{ name = "subnetwork-laplace", size = 3, prior_precision = 1.0 }'
    module, _, _, covariance = fit(method, listed="baselines")
    dense = torch.cat([parameter.flatten() for parameter in module.network.model.parameters()])
    assert_matches(drawn_weights(module, 2000), dense.detach().numpy(), covariance, 0.12)
