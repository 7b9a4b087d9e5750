"""The sampler and the log posterior under it. test_linear_regression.py has the exact cases."""

import logging
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import distributions as dist

import spinbench
from spinbench.bayes.task_network import TaskNetwork
from support.suites import stages, untimed, write_plugin, write_suite

SMALL = '{ name = "mlp", hidden = [8], batch_norm = false }'


def test_the_log_posterior_is_the_likelihood_times_every_prior():
    info = spinbench.DataInfo("regression", (2,), 1)
    network = TaskNetwork(torch.nn.Linear(2, 1), info)
    chosen = spinbench.prior("ard", per="layer", scale=0.5)
    posterior = spinbench.LogPosterior(spinbench.bayesianize(network, chosen))
    x, y = torch.randn(7, 2), torch.randn(7)

    def exact(point):
        z, log_relevance, log_noise = point.split([3, 2, 1])
        w = z * 0.5 * log_relevance.exp()[[0, 0, 1]]
        terms = (
            3 * dist.Normal(x @ w[:2] + w[2], log_noise.exp()).log_prob(y),
            dist.Normal(0, 1).log_prob(z),
            dist.HalfCauchy(1).log_prob(log_relevance.exp()) + log_relevance,
            dist.Normal(0, 2).log_prob(log_noise),
        )
        return sum(term.sum() for term in terms)

    first, second = torch.randn(2, posterior.size)
    ours = posterior(first, x, y, 21) - posterior(second, x, y, 21)
    torch.testing.assert_close(ours, exact(first) - exact(second))
    torch.testing.assert_close(posterior.weights(posterior.point_at(first[:3])), first[:3])


def test_every_prior_with_a_density_classifies(cli):
    priors = '["gaussian", "student-t", "horseshoe", "ard", "moped", "spin"]'
    suite = write_suite(
        model=SMALL,
        priors=priors,
        methods='["sghmc"]',
        dense="{ epochs = 6 }",
        fit="{ epochs = 8 }",
    )
    for row in cli.run(suite):
        assert row["accuracy"] > 0.85
        assert 1 < row["r_hat_median"] < row["r_hat"]
        assert "unconverged" in row["flags"]
    module, pixels = spinbench.load("out", prior="horseshoe"), torch.rand(3, 1, 8, 8)
    assert module.bnn.prior == spinbench.prior("horseshoe")
    assert len({module(pixels).sum().item() for _ in range(5)}) > 1


def test_chains_stay_cool_as_the_horseshoes_scales_wander(cli):
    """In units of its scale alone, a weight that the data hold gets stiffer as that scale grows."""
    suite = write_suite(
        model='{ name = "mlp", hidden = [100], batch_norm = false }',
        priors='[{ name = "horseshoe", global_scale = "fan-in" }]',
        methods='[{ name = "sghmc", chains = 1, step_size = 0.1 }]',
        fit="{ epochs = 5, passes = 8, batch_size = 64, validation_samples = 1 }",
    )
    (row,) = cli.run(suite)
    assert row["heat"] == pytest.approx(1, abs=0.1)
    assert row["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("prior", "tensors"),
    [
        ('"gaussian"', []),
        ('{ name = "ard", per = "layer" }', ["second bias"]),
        ('"ard"', ["second weight", "second bias"]),
        ('"horseshoe"', ["first weight", "first bias", "second weight", "second bias"]),
    ],
)
def test_only_weights_with_a_scale_of_their_own_are_measured_by_the_data(prior, tensors):
    suite = write_suite(
        plugins=write_plugin(HIERARCHY),
        task='"wave"',
        model='{ name = "mlp", hidden = [4], activation = "tanh", batch_norm = false }',
        priors=f"[{prior}]",
        methods='["sghmc"]',
        fit='{ epochs = 1, start = "random" }',
    )
    spinbench.run(suite, "out", progress=False)
    names = ["first weight", "first bias", "second weight", "second bias"]
    parts = zip(names, spinbench.load("out").stiffness.split(4), strict=True)
    assert [name for name, part in parts if part.any()] == tensors


@pytest.mark.parametrize("prior", ['["gaussian"]', '["horseshoe"]'])
def test_it_resumes_to_the_same_result_and_needs_no_dense_network(cli, prior):
    plugins = write_plugin("""
        import pathlib
        @spinbench.hookimpl
        def spinbench_observe(event):
            if event.epoch == 3 and pathlib.Path("stop").exists():
                raise KeyboardInterrupt
    """)
    suite = write_suite(
        plugins=plugins,
        priors=prior,
        methods='[{ name = "sghmc", chains = 2, cycles = 2, warmup_share = 0.8 }]',
        fit='{ epochs = 4, start = "random" }',
        augment="{ crop = 1 }",
    )
    whole = cli.run(suite, out="whole")
    Path("stop").touch()
    cli("run", suite, "--out", "out", status=130)
    Path("stop").unlink()
    assert untimed(cli.run(suite)) == untimed(whole)
    assert not stages(kind="dense")


@pytest.mark.parametrize(
    "method", ['{ name = "hmc", per_epoch = 8, max_tree_depth = 2, doublings = 0 }', '"sghmc"']
)
def test_a_learned_scale_is_sampled_and_the_run_says_under_what(cli, caplog, method):
    plugins = write_plugin("""
        class Learned(spinbench.Prior):
            def setup(self, weights):
                return {"log_scale": torch.nn.Parameter(torch.zeros(()))}
            def log_prob(self, w, state):
                return torch.distributions.Normal(0.0, state["log_scale"].exp()).log_prob(w)
    """)
    suite = write_suite(plugins=plugins, model=SMALL, priors='["learned"]', methods=f"[{method}]")
    with caplog.at_level(logging.WARNING):
        cli.run(suite)
    assert "Learned gives log_scale no hyperprior" in caplog.text
    module = spinbench.load("out", plugins=["mine.py"])
    scales = [module.posterior.state(p)["log_scale"].item() for p in module.kept().flatten(0, 1)]
    assert len(set(scales)) > 2


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"priors": '["spike-and-slab"]'}, "needs a log density"),
        ({"methods": '[{ name = "sghmc", kept = 1000000 }]'}, "need 19 GB"),
        ({"fit": '{ layers = ["4"], start = "random" }'}, "would stay untrained"),
    ],
)
def test_what_it_cannot_sample_is_refused(cli, keys, reason):
    assert reason in cli.refusal("run", write_suite(**{"methods": '["sghmc"]', **keys}))


HIERARCHY = """
    import numpy as np

    X = np.linspace(-2, 2, 12)[:, None]
    Y = np.sin(1.5 * X[:, 0]) + 0.2 * np.random.RandomState(0).normal(size=12)

    class Wave(spinbench.Task):
        keeps_own_units = True
        def load(self, split, source):
            return spinbench.Split(X, Y)
        def load_validation(self, source):
            return spinbench.Split(X, Y)
"""
GRID = np.array([[-3.0], [-2.0], [-1.0], [0.0], [0.5], [1.0], [2.0], [3.0]])
LEVELS = np.array([0.1, 0.5, 0.9])
# A row for each level: the quantiles of the function on the grid, and then of the noise.
NUTS_QUANTILES = np.array([
    [-0.610, -0.598, -0.664, -0.194, 0.431, 0.521, 0.415, 0.104, 0.213],
    [-0.351, -0.374, -0.462, 0.090, 0.670, 0.735, 0.655, 0.622, 0.301],
    [0.250, -0.090, -0.258, 0.334, 0.878, 0.952, 0.870, 0.878, 0.443],
])  # fmt: skip


def largest_miss(draws):
    """How far the share of the draws below one of NUTS's quantiles is from its level."""
    shares = (draws[:, None] < NUTS_QUANTILES).mean(0)
    return np.abs(shares - LEVELS[:, None]).max()


@pytest.mark.parametrize(
    ("method", "passes"),
    [
        ('name = "sghmc", chains = 64, full_batch_steps = 2', 1000),
        pytest.param('name = "sghmc", kept = 1000', 4000, marks=pytest.mark.slow),
        pytest.param('name = "hmc", per_epoch = 300', 1, marks=pytest.mark.slow),
    ],
    ids=["many-chains", "four-chains", "hmc"],
)
def test_a_hierarchical_prior_predicts_as_under_numpyros_nuts(method, passes):
    suite = write_suite(
        plugins=write_plugin(HIERARCHY),
        task='"wave"',
        model='{ name = "mlp", hidden = [4], activation = "tanh", batch_norm = false }',
        priors='[{ name = "ard", per = "layer" }]',
        methods=f"[{{ {method} }}]",
        fit=f'{{ epochs = 10, passes = {passes}, start = "random" }}',
    )
    spinbench.run(suite, "out", progress=False)
    module, grid = spinbench.load("out"), torch.tensor(GRID).float()
    ours = module.predictions(grid, spinbench.DataInfo("regression", (1,), 1))
    assert largest_miss(ours.flatten(0, 1).numpy()) < 0.04


@pytest.mark.slow
def test_the_recorded_quantiles_are_those_of_numpyros_nuts():
    import jax
    import numpyro
    from numpyro import distributions, infer

    write_plugin(HIERARCHY)
    data = runpy.run_path("mine.py")

    def model():
        def layer(name, *shape):
            scale = numpyro.sample(f"{name} scale", distributions.HalfCauchy(1.0))
            return scale * numpyro.sample(name, distributions.Normal().expand(shape).to_event())

        w1, b1, w2, b2 = layer("w1", 1, 4), layer("b1", 4), layer("w2", 4), layer("b2", 1)
        noise = numpyro.sample("noise", distributions.LogNormal(0, 2))
        numpyro.deterministic("f", jax.numpy.tanh(GRID @ w1 + b1) @ w2 + b2)
        mean = jax.numpy.tanh(data["X"] @ w1 + b1) @ w2 + b2
        numpyro.sample("y", distributions.Normal(mean, noise), obs=data["Y"])

    kernel = infer.NUTS(model, target_accept_prob=0.95)
    nuts = infer.MCMC(kernel, num_warmup=2000, num_samples=20_000, progress_bar=False)
    nuts.run(jax.random.key(0))
    theirs = nuts.get_samples()
    assert largest_miss(np.c_[theirs["f"], theirs["noise"]]) < 0.02
