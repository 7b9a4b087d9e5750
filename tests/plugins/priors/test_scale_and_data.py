"""A learned scale, a prior that reads the inputs, and one with a term on the outputs."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import spinbench
from support.linear import fit_rows
from support.suites import PRIORS, stages, write_plugin, write_suite

HMC = {"name": "hmc", "chains": 400, "per_epoch": 8, "max_tree_depth": 3}
SGHMC = {"name": "sghmc", "chains": 400, "kept": 20, "momentum": 0.9, "step_size": 0.2}
ADAM = {"passes": 40, "lr": 0.05, "scale_lr": 0.05}
RANDOM = np.random.RandomState(0)
X = RANDOM.randn(12, 3) @ [[1, 0.8, 0], [0, 0.3, 0], [0, 0, 2]]
Y = X @ [0.3, -0.2, 0.1] + RANDOM.randn(12)


def weights_of(module):
    return module.posterior.for_each(module.posterior.weights, module.kept().flatten(0, 1)).numpy()


def assert_is_gaussian(draws, precision, tolerance=0.1):
    """The posterior of the rows above, under a prior of this precision."""
    covariance = np.linalg.inv(X.T @ X + precision)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (draws - covariance @ X.T @ Y).T)
    assert np.abs(whitened.mean(1)).max() < tolerance
    assert np.abs(np.cov(whitened) - np.eye(3)).max() < tolerance


@pytest.mark.parametrize("method", [HMC, SGHMC], ids=["hmc", "sghmc"])
def test_the_posterior_under_a_learned_scale_matches_quadrature(method):
    prior = {"name": "gaussian", "std": 30.0}
    module, row = fit_rows(X, Y, prior, method, learn_scale=True, passes=4)
    logs = np.linspace(-9, 6, 600)
    evidence = [
        stats.multivariate_normal(cov=np.eye(12) + math.exp(2 * s) * X @ X.T).pdf(Y) for s in logs
    ]
    mass = np.array(evidence) * stats.norm(math.log(2 / 3) / 2, 1.5).pdf(logs)
    mass /= mass.sum()
    covariances = np.linalg.inv(X.T @ X + np.exp(-2 * logs)[:, None, None] * np.eye(3))
    means = covariances @ (X.T @ Y)
    std = np.sqrt(mass @ (covariances.diagonal(0, 1, 2) + means**2) - (mass @ means) ** 2)
    draws = weights_of(module)
    assert (draws.mean(0) - mass @ means) / std == pytest.approx([0] * 3, abs=0.08)
    assert draws.std(0) == pytest.approx(std, rel=0.08)
    assert math.log(30 * row["scale/weight"]) == pytest.approx(mass @ logs, abs=0.12)


@pytest.mark.parametrize("method", ["mean-field", "map"])
def test_a_laplace_prior_scores_alike_however_wide_it_is_written(cli, method):
    suite = write_suite(
        model='{ name = "mlp", hidden = [8], batch_norm = false }',
        priors='[{ name = "laplace", grid.scale = [0.002, 20.0] }]',
        methods=f'["{method}"]',
        fit="{ epochs = 4, learn_scale = true }",
    )
    narrow, wide = cli.run(suite)
    assert narrow["nll"] == pytest.approx(wide["nll"], abs=0.01)
    assert narrow["scale/1.weight"] == pytest.approx(1e4 * wide["scale/1.weight"], rel=0.02)
    assert not narrow["data_dependent"]
    narrow, wide = cli.run(suite, "--set", "fit.learn_scale=false", out="fixed")
    assert narrow["nll"] != pytest.approx(wide["nll"], abs=0.1)


@pytest.mark.parametrize("method", [HMC, SGHMC], ids=["hmc", "sghmc"])
def test_a_laplace_prior_is_sampled_alike_however_wide_it_is_written(method):
    priors = [{"name": "laplace", "scale": scale} for scale in (0.005, 50.0)]
    fits = (fit_rows(X, Y, prior, method, learn_scale=True, passes=4) for prior in priors)
    narrow, wide = (weights_of(module) for module, _ in fits)
    assert stats.ks_2samp(narrow, wide).statistic.max() < 0.04


class Ball(spinbench.Prior):
    """Joint, with no draws of its own, and not normalised."""

    def joint_log_prob(self, w, state):
        return -(w / 50).square().sum(-1) / 2


class Bare(spinbench.Prior):
    def log_prob(self, w, state):
        return -1000 * w.abs()


@pytest.mark.parametrize(
    ("prior", "median"),
    [(spinbench.prior("student-t", scale=3.0), 3), (Bare(), math.log(2) / 1000), (Ball(), 33.72)],
)
def test_the_hyperprior_is_centred_on_the_median_magnitude_of_the_fan_in(prior, median):
    bnn = spinbench.bayesianize(nn.Linear(50, 20), prior, learn_scale=True)
    found = [median * scale / 0.6745 for scale in bnn.learned_scales().values()]
    assert found == pytest.approx([math.sqrt(2 / 50), 1], rel=0.04)


@pytest.mark.parametrize("name", [name for name in PRIORS if name != "spike-and-slab"])
def test_every_density_learns_its_scale_unless_it_is_centred_on_trained_weights(name):
    x = torch.randn(9, 3)
    bnn = spinbench.bayesianize(nn.Linear(3, 2), name, learn_scale=True, inputs=x)
    bnn.kl(outputs=bnn(x), rows=9).backward()
    learned = [p.grad for key, p in bnn.named_parameters() if "learned" in key]
    assert len(learned) == (0 if name in ("spin", "moped") else 2)
    assert all(gradient.abs().min() > 0 for gradient in learned)


def test_a_learned_scale_changes_no_key_of_a_fit_that_it_leaves_alone(cli):
    suite = write_suite(priors='["gaussian", "moped"]', baselines='["ensemble"]')
    cli.run(suite)
    before = stages(kind="fit")
    cli.run(suite, "--set", "fit.learn_scale=true")
    assert len(stages(kind="fit").items() - before.items()) == 1


def test_the_posterior_under_emp_cov_has_its_closed_form():
    prior = {"name": "emp-cov", "alpha": 0.1, "epsilon": 0.005}
    precision = np.linalg.inv(0.1 * np.cov(X.T) + 0.005 * np.eye(3))
    module, row = fit_rows(X, Y, prior, HMC)
    assert_is_gaussian(weights_of(module), precision)
    assert row.data_dependent


def test_emp_cov_gives_a_convolution_the_covariance_of_the_patches():
    images = torch.randn(40, 2, 6, 5).cumsum(2)
    bnn = spinbench.bayesianize(nn.Conv2d(2, 4, (3, 2), bias=False), "emp-cov", inputs=images)
    patches = nn.functional.unfold(images, (3, 2)).transpose(1, 2).flatten(0, 1)
    exact = stats.multivariate_normal(cov=np.cov(patches.T) + 0.01 * np.eye(12))
    w = torch.randn(48)
    found = bnn.prior.joint_log_prob(w, bnn.state()).item()
    assert found == pytest.approx(exact.logpdf(w.view(4, 12)).sum(), rel=1e-4)


def test_relevant_cov_scales_each_input_of_the_covariance():
    inputs, relevance = torch.randn(40, 3).cumsum(1), torch.tensor([-1.0, 0.3, 2.0])
    model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.Linear(4, 1))
    bnn = spinbench.bayesianize(model, "relevant-cov", inputs=inputs)
    state = {**bnn.state(), "relevance": relevance, "log_spread": torch.tensor([-0.4])}
    scales = np.exp(0.7 * np.exp(-0.4) * relevance.numpy())
    covariance = np.outer(scales, scales) * (np.cov(inputs.T) + np.eye(3)) / 2
    w = torch.randn(17)
    first = stats.multivariate_normal(cov=covariance).logpdf(w[:12].view(4, 3)).sum()
    exact = first + stats.norm.logpdf(w[12:]).sum()
    assert bnn.prior.joint_log_prob(w, state).item() == pytest.approx(exact, rel=1e-4)


class Quadratic(spinbench.Prior):
    version = "1"

    def log_prob(self, w, state):
        return -(w.square() + math.log(math.tau)) / 2

    def output_log_prob(self, outputs, state):
        return -outputs[:, 0].square()


QUADRATIC_PRECISION = np.eye(3) + 2 * X.T @ X


@pytest.mark.parametrize(
    ("method", "fit"),
    [
        (HMC, {}),
        (SGHMC, {"passes": 4}),
        (SGHMC | {"step_size": 0.1, "kept": 300, "chains": 50}, {"batch_size": 6, "passes": 60}),
    ],
    ids=["hmc", "sghmc", "minibatches"],
)
def test_a_quadratic_term_on_the_outputs_is_sampled_as_its_closed_form(method, fit):
    module, row = fit_rows(X, Y, Quadratic, method, **fit)
    # All chains share their minibatches' noise. Half the term's weight would add 0.5.
    assert_is_gaussian(
        weights_of(module), QUADRATIC_PRECISION, 0.3 if "batch_size" in fit else 0.15
    )
    assert row.data_dependent


@pytest.mark.parametrize("method", ["map", "mean-field", "full-covariance"])
def test_an_optimiser_weighs_that_term_rightly_under_minibatches(method):
    module, row = fit_rows(X, Y, Quadratic, {"name": method}, batch_size=4, **ADAM)
    precision = X.T @ X + QUADRATIC_PRECISION
    error = module.mean.detach().numpy() - np.linalg.solve(precision, X.T @ Y)
    assert error @ precision @ error < 0.1
    assert row.elbo is None
    if method == "mean-field":
        exact = precision.diagonal() ** -0.5
        assert module.posterior().std.tolist() == pytest.approx(exact, rel=0.15)


def test_dirclip_is_a_dirichlet_until_it_clips():
    prior, logits = spinbench.prior("dirclip", alpha=0.8), torch.randn(2, 3).double()
    exact = torch.distributions.Dirichlet(torch.full((3,), 0.8)).log_prob(logits.softmax(1))
    assert prior.output_log_prob(logits, {}).diff().item() == pytest.approx(exact.diff().item())
    assert prior.output_log_prob(torch.tensor([[0.0, -50]]), {}).item() == pytest.approx(2)


def test_bayesianize_leaves_out_no_inputs_and_no_term_in_silence():
    with pytest.raises(spinbench.InputError, match="inputs=x"):
        spinbench.bayesianize(nn.Linear(3, 2), "emp-cov")
    with pytest.raises(spinbench.InputError, match="outputs="):
        spinbench.bayesianize(nn.Linear(3, 2), "dirclip").kl()


def test_the_regularized_horseshoe_draws_from_its_definition():
    bnn = spinbench.bayesianize(nn.Linear(1, 1), spinbench.prior("regularized-horseshoe", cap=1.5))
    squared = RANDOM.standard_cauchy((2, 10**5)).prod(0) ** 2
    exact = RANDOM.randn(10**5) * np.sqrt(1.5**2 * squared / (1.5**2 + squared))
    assert stats.ks_2samp(torch.cat([*bnn.prior_weights(2000)]), exact).statistic < 0.03


SPY = """
    import numpy as np, pathlib

    class Numbered(spinbench.Task):
        first: int = 0
        def load(self, split, source):
            numbers = np.arange(30.0) + (1000 if split == "test" else self.first)
            return spinbench.Split(numbers[:, None], numbers % 3)

    class Spy(spinbench.Prior):
        def setup(self, weights):
            return {"seen": weights.inputs}
        def log_prob(self, w, state):
            return -w.square() / 2 - 0.9189
        def output_log_prob(self, outputs, state):
            with pathlib.Path("rows").open("a") as file:
                print(len(outputs), file=file)
            return 0 * outputs[:, 0]
"""


def test_only_training_rows_reach_a_prior_and_its_key_follows_them(cli):
    suite = write_suite(plugins=write_plugin(SPY), task='"numbered"', priors='["spy"]')
    cli.run(suite)
    module = spinbench.load("out", plugins=["mine.py"])
    seen = module.state()["seen"] * module.network.input_std + module.network.input_mean
    held_out = np.random.RandomState(0).permutation(30)[:3]
    assert seen.flatten().round().tolist() == [n for n in range(30) if n not in held_out]
    # Three rows of zeros before any training, and then the batches.
    assert [int(line) for line in Path("rows").read_text().split()] == [3, 27, 27]
    cli.run(suite, "--set", "task.first=5")
    assert len(stages(kind="fit")) == 2


PLAIN_METHOD = """
    class Plain(spinbench.Method):
        def build(self, setup):
            return spinbench.BayesianNetwork(setup.network("fresh"), setup.prior)
"""


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"priors": '["dirclip"]', "methods": '["plain"]'}, "would leave out"),
        ({"priors": '["dirclip"]', "protocol": '"paper"'}, 'fit.kl = "sum"'),
        ({"priors": '["dirclip"]', "task": '"prior-sample"', "model": '"mlp"'}, "class prob"),
        ({"priors": '["emp-cov"]', "fit": '{ layers = ["4"] }'}, "reads the inputs"),
        ({"priors": '["spike-and-slab"]', "fit": "{ learn_scale = true }"}, "needs a log density"),
    ],
)
def test_what_cannot_be_fitted_is_refused_before_training(cli, keys, reason):
    assert reason in cli.refusal("run", write_suite(plugins=write_plugin(PLAIN_METHOD), **keys))
