"""The exact sampler, against closed forms and published posteriors."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from arviz_stats.base import array_stats
from scipy import stats

import spinbench
from spinbench.bayes.perceptron import perceptron_nll
from spinbench.bayes.task_network import TaskNetwork
from spinbench.cli.contract_checks import attempt
from spinbench.cli.prior_checks import prior_checks
from spinbench_plugins.methods import hamiltonian
from spinbench_plugins.methods.hmc import Hmc
from spinbench_plugins.models.mlp import Mlp
from support.linear import fit_rows
from support.suites import untimed, write_plugin, write_suite

SMALL = '{ name = "mlp", hidden = [4], batch_norm = false }'


def many_chains(chains=400, per_epoch=8, depth=4):
    """A batch of chains costs little more than one."""
    return {"name": "hmc", "chains": chains, "per_epoch": per_epoch, "max_tree_depth": depth}


@pytest.fixture
def reference(real_data):
    folder = real_data.parent / "reference"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("SPINBENCH_REQUIRE_DATA") else pytest.skip)("no reference")
    return folder


def assert_matches_posteriordb(draws, file):
    summaries = json.loads(file.read_text()).values()
    for own, published in zip(draws.T.double(), summaries, strict=True):
        assert own.mean().item() == pytest.approx(published["mean"], abs=0.1 * published["sd"])
        assert own.std().item() == pytest.approx(published["sd"], rel=0.1)


class Schools(spinbench.Prior):
    """As one would write it, with no word on coordinates."""

    version = "1"

    def setup(self, weights):
        return {name: torch.nn.Parameter(torch.zeros(())) for name in ("mu", "log_tau")}

    def log_prob(self, w, state):
        return torch.distributions.Normal(state["mu"], state["log_tau"].exp()).log_prob(w)

    def log_hyperprior(self, state):
        log_tau = state["log_tau"]
        return {
            "mu": torch.distributions.Normal(0.0, 5.0).log_prob(state["mu"]),
            "log_tau": torch.distributions.HalfCauchy(5.0).log_prob(log_tau.exp()) + log_tau,
        }


def test_it_enters_the_funnel_of_the_eight_schools(reference):
    data = json.loads((reference / "posteriordb/eight_schools.data.json").read_text())
    sigma = np.array(data["sigma"], float)
    module, _ = fit_rows(np.diag(1 / sigma), data["y"] / sigma, Schools, many_chains())
    points, posterior = module.kept().flatten(0, 1), module.posterior
    draws = [posterior.for_each(posterior.weights, points), points[:, 8:9], points[:, 9:10].exp()]
    assert_matches_posteriordb(
        torch.cat(draws, 1), reference / "posteriordb/eight_schools.reference.json"
    )


@pytest.mark.parametrize("name", ["sblri", "sblrc"])
def test_it_matches_posteriordbs_regressions(reference, name):
    """The noise has another prior here, which a weight for each draw makes up for."""
    data = json.loads((reference / f"posteriordb/{name}.data.json").read_text())
    prior, method = {"name": "gaussian", "std": 10.0}, many_chains(60, 40, 4)
    module, _ = fit_rows(data["X"], data["y"], prior, method, noise=None)
    points = module.kept().flatten(0, 1)
    sigma = points[:, -1].exp()
    weights = stats.halfnorm(0, 10).pdf(sigma) / stats.lognorm(2).pdf(sigma)
    chosen = torch.multinomial(torch.tensor(weights), 50_000, replacement=True)
    draws = torch.cat([points[:, :-1], sigma[:, None]], 1)[chosen]
    assert_matches_posteriordb(draws, reference / f"posteriordb/{name}.reference.json")


class Neal(spinbench.Prior):
    """Gaussian groups with Gamma precisions, as in the regression example of Neal."""

    version = "1"

    def setup(self, weights):
        groups = weights.spread(range(4))
        return {"log_precision": torch.nn.Parameter(torch.zeros(3)), "group": groups}

    def log_prob(self, w, state):
        std = torch.cat([(-state["log_precision"] / 2).exp(), torch.tensor([100.0])])
        return torch.distributions.Normal(0.0, std[state["group"]]).log_prob(w)

    def log_hyperprior(self, state):
        rate, log = 0.25 / torch.tensor([400.0, 400.0, 3200.0]), state["log_precision"]
        return {"log_precision": 0.25 * (log + rate.log()) - rate * log.exp() - math.lgamma(0.25)}


def test_it_predicts_as_neals_network_does(reference):
    rows = np.loadtxt(reference / "fbm/rdata")
    x, y = rows[:, :1], rows[:, 1]
    model = {"name": "mlp", "hidden": [8], "activation": "tanh", "batch_norm": False}
    method = many_chains(16, 12, 6)
    module, _ = fit_rows(x[:100], y[:100], Neal, method, noise=None, model=model)
    outputs = torch.stack([draw(torch.tensor(x[100:]).float()) for draw in module.draws(500)])
    log_probs = stats.norm(*outputs.unbind(-1)).logpdf(y[100:])
    assert np.log(np.exp(log_probs).mean(0)).mean() == pytest.approx(0.830, abs=0.03)


@pytest.mark.parametrize(
    ("method", "fit"),
    [
        (many_chains(), {}),
        ({"name": "sghmc", "chains": 400, "momentum": 0.9, "step_size": 0.3}, {"passes": 10}),
    ],
    ids=["hmc", "sghmc"],
)
def test_without_data_the_horseshoe_is_sampled_as_it_is(method, fit):
    module, _ = fit_rows(np.ones((4, 6)), np.zeros(4), "horseshoe", method, noise=1e9, **fit)
    drawn = module.posterior.for_each(module.posterior.weights, module.kept().flatten(0, 1))
    random = np.random.default_rng(0)
    exact = random.normal(size=10**6) * random.standard_cauchy((2, 10**6)).prod(0)
    assert drawn.abs().tanh().mean().item() == pytest.approx(np.tanh(abs(exact)).mean(), abs=0.01)


@pytest.mark.parametrize(
    ("method", "fit"),
    [
        (many_chains(200, 8, 3), {}),
        ({"name": "sghmc", "chains": 200, "momentum": 0.9, "step_size": 0.3}, {"passes": 2}),
    ],
    ids=["hmc", "sghmc"],
)
def test_imagined_rows_keep_the_noise_of_a_perfect_fit_from_zero(method, fit):
    """Two rows missed by 1, and six not missed at all, make a Gamma density of the precision."""
    rows = np.zeros((6, 1)), np.zeros(6)
    module, _ = fit_rows(*rows, "gaussian", method, noise=None, noise_rows=2.0, **fit)
    log_noise = np.linspace(-4, 4, 2000)
    precision = np.exp(-2 * log_noise)
    density = stats.gamma(4).pdf(precision) * precision * stats.norm(0, 2).pdf(log_noise)
    mean = np.average(log_noise, weights=density)
    std = np.average((log_noise - mean) ** 2, weights=density) ** 0.5
    drawn = module.kept()[..., -1]
    assert (drawn.mean().item(), drawn.std().item()) == pytest.approx((mean, std), abs=0.02)


def test_a_step_that_follows_the_stiffness_leaves_the_density_as_it_is():
    """exp(x - eˣ) is a hundred times stiffer on its right than on its left."""

    def integrate(phase, step):
        return hamiltonian.leapfrog(lambda x: (x - x.exp()).sum(1), phase, step)

    position = torch.empty(20_000, 1).exponential_().log()
    start = position.clone()
    for _ in range(30):
        step = torch.tensor(0.8)
        position = hamiltonian.transition(integrate, position, torch.ones(1), step, 1).position
    assert (position != start).float().mean() > 0.95
    assert stats.kstest(position.exp().flatten(), "expon").statistic < 0.012


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "model"),
    [
        ("regression", 3, 1, {"hidden": [], "activation": "tanh"}),
        ("regression", 8, 1, {"hidden": [32], "activation": "tanh"}),
        ("classification", 57, 2, {"hidden": [40], "activation": "tanh"}),
        ("classification", 49, 19, {"hidden": [21, 5], "activation": "relu"}),
    ],
)
def test_the_perceptrons_kernel_has_torchs_values_and_gradients(kind, inputs, outputs, model):
    info = spinbench.DataInfo(kind, (inputs,), outputs)
    network = TaskNetwork(Mlp(**model, batch_norm=False).build(info), info)
    for name, buffer in network.named_buffers():
        buffer.uniform_(0.5, 2) if "std" in name else buffer.normal_()
    bnn = spinbench.bayesianize(network, "laplace", learn_scale=True)
    posterior, x = spinbench.LogPosterior(bnn), torch.randn(377, inputs)
    y = torch.randn(377) if kind == "regression" else torch.randint(outputs, (377,))
    assert perceptron_nll(bnn, x, y)
    points, found = torch.randn(3, posterior.size, requires_grad=True), []
    for compiled in (False, True):
        nll, log_prior = posterior.on_all_rows(x, y, compiled)(points)
        found.append([nll, log_prior, *torch.autograd.grad(nll.sum(), points)])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)


def test_the_kernel_takes_no_network_that_computes_anything_else():
    info = spinbench.DataInfo("classification", (3,), 2)
    models = [Mlp(hidden=[4], batch_norm=norm).build(info) for norm in (True, False, False, False)]
    models[1][1].register_forward_hook(lambda layer, inputs, output: 2 * output)
    models[2][2] = torch.nn.Sigmoid()
    for model, layers in zip(models, [None, None, None, ["3"]], strict=True):
        bnn = spinbench.bayesianize(TaskNetwork(model, info), layers=layers)
        assert perceptron_nll(bnn, torch.randn(5, 3), torch.zeros(5).long()) is None


def test_the_diagnostics_are_arvizs():
    draws = np.random.default_rng(0).normal(size=(4, 100, 3))
    draws[..., 1] *= [[1], [1], [0.01], [0.01]]
    draws[..., 2] += [[0], [5], [10], [15]]
    r_hat, ess = spinbench.mixing_of(torch.tensor(draws))
    assert r_hat == pytest.approx([float(array_stats.rhat(draws[..., n])) for n in range(3)])
    assert ess == pytest.approx([float(array_stats.ess(draws[..., n])) for n in range(3)])
    assert (r_hat > 1.5).tolist() == [False, True, True]


GOOD = {"r_hat_median": 1.04, "r_hat_95": 1.09, "r_hat": 2.0, "ess_median": 101, "ess": 3}


@pytest.mark.parametrize(
    "columns",
    [
        GOOD | {"r_hat_median": 1.06},
        GOOD | {"r_hat_95": 1.11},
        GOOD | {"ess_median": 99},
        GOOD | {"divergent_share": 355 / 400},
        GOOD | {"heat": 1.2},
        {"r_hat": 1.02, "r_hat_median": 1.0, "ess": 9},
    ],
)
def test_any_one_diagnostic_fails_a_fit(columns):
    assert spinbench.converged(GOOD)
    assert not spinbench.converged(columns)


def test_an_unconverged_fit_doubles_twice_resumes_and_is_drawn(cli):
    plugins = write_plugin("""
        import pathlib
        seen = []
        @spinbench.hookimpl
        def spinbench_observe(event):
            seen.extend([event] * (event.type == "epoch"))
            if len(seen) == 3 and pathlib.Path("stop").exists():
                raise KeyboardInterrupt
    """)
    suite = write_suite(
        plugins=plugins,
        model=SMALL,
        priors='["laplace"]',
        methods='[{ name = "hmc", chains = 2, per_epoch = 8, max_tree_depth = 1 }]',
        fit='{ epochs = 2, start = "random", learn_scale = true }',
        evaluate="{ samples = 2 }",
    )
    (row,) = whole = cli.run(suite, out="whole")
    (short,) = cli.run(
        suite,
        "--set",
        'methods=[{name="hmc",chains=2,per_epoch=8,max_tree_depth=1,doublings=0}]',
        out="short",
    )
    assert "unconverged" in row["flags"]
    assert row["gradients"] / short["gradients"] == pytest.approx(4, abs=0.25)
    Path("stop").touch()
    cli("run", suite, "--out", "out", status=130)
    Path("stop").unlink()
    assert untimed(cli.run(suite)) == untimed(whole)
    (figure,) = cli("analyze", "chains", "out", "--size", "5").out.split()
    assert Path(figure).with_suffix(".csv").read_text().count("Log scale of 1.weight") == 2 * 11


def test_a_fit_that_diverges_goes_on_with_shorter_steps(monkeypatch):
    monkeypatch.setattr(hamiltonian, "_WANTED_ACCEPTANCE", 0.5)
    short, doubled = (
        fit_rows(np.eye(3), np.zeros(3), "gaussian", {**many_chains(50, 8), "doublings": n})[1]
        for n in (0, 2)
    )
    assert short.divergent_share > 0.1
    assert doubled.divergent_share < 0.05


def test_more_doublings_leave_a_converged_fit_as_it_is():
    """The contest ranks entries together that differ in this."""
    few, many = (
        fit_rows(np.eye(3), np.zeros(3), "gaussian", {**many_chains(50, 8), "doublings": n})[1]
        for n in (2, 8)
    )
    assert "unconverged" not in few["flags"]
    assert (few.nll, few.gradients) == (many.nll, many.gradients)


class Pinned(spinbench.Prior):
    """One weight is held far from where chains start, and the others are free."""

    version = "1"

    def log_prob(self, w, state):
        mean, std = torch.tensor([2.0, 0, 0]), torch.tensor([1e-3, 1, 1])
        return torch.distributions.Normal(mean, std).log_prob(w)

    def draw_weights(self, like, state):
        return torch.tensor([2.0, 0, 0]) + torch.tensor([1e-3, 1, 1]) * torch.randn(3)


def test_chains_reach_a_prior_that_is_narrow_for_some_weights():
    module, _ = fit_rows(np.eye(3), np.zeros(3), Pinned, many_chains(50, 20))
    held = module.kept()[..., 0]
    assert [held.mean().item(), 1000 * held.std().item()] == pytest.approx([2, 1], abs=0.1)


def test_chains_start_apart_and_under_moped_at_draws_of_the_prior():
    info = spinbench.DataInfo("regression", (50,), 1)
    trained = TaskNetwork(torch.nn.Linear(50, 1), info)
    trained.model.weight.data.fill_(3)

    for prior, mean, std in (
        (spinbench.prior("moped", std=0.5), 3, 0.5),
        (spinbench.prior("gaussian"), 0, 0.3),
    ):
        chains = Hmc().build(
            spinbench.FitSetup(spinbench.FitSettings(), prior, lambda _: trained, info)
        )
        chains.start()
        assert chains.position[:, :50].mean().item() == pytest.approx(mean, abs=0.1)
        assert chains.position[:, :50].var(0).mean().sqrt().item() == pytest.approx(std, rel=0.15)


@pytest.mark.parametrize("outside", ["-torch.inf", "-1e4"])
@pytest.mark.parametrize("method", ["hmc", "sghmc", "mean-field"])
def test_a_bound_that_no_gradient_shows_is_refused(cli, outside, method):
    plugins = write_plugin(f"""
        class Box(spinbench.Prior):
            def log_prob(self, w, state):
                return torch.where(w.abs() <= 0.2, 0 * w + 0.9163, {outside})
    """)
    suite = write_suite(plugins=plugins, model=SMALL, priors='["box"]', methods=f'["{method}"]')
    assert "jumps at a weight of about ±0.2" in cli.refusal("run", suite)


@pytest.mark.parametrize(
    ("density", "jumps"),
    [
        (lambda w: torch.where(w.abs() < 2, -w * w / 2, -torch.inf), True),
        (lambda w: -w * w - (w > 0.5).double(), True),
        (lambda w: torch.log1p(2 / w**2).log(), False),
        (lambda w: -w.abs().sqrt(), False),
        (lambda w: (torch.exp(-1e4 * w * w) + torch.exp(-w * w)).log(), False),
        (lambda w: -torch.nn.functional.softplus(1e3 * (w.abs() - 0.2)), False),
    ],
)
def test_check_tells_a_jump_from_a_pole_a_kink_or_a_steep_wall(density, jumps):
    class Shaped(spinbench.Prior):
        def log_prob(self, w, state):
            return density(w)

    finding = attempt("", prior_checks(Shaped())["no jump in the density"])
    assert (finding.verdict == "FAILED") == jumps


def test_cold_chains_from_a_random_start_have_the_exact_spread():
    x = np.random.RandomState(0).randn(50, 1)
    method = {"name": "sghmc", "temperature": 0.1, "chains": 200}
    module, _ = fit_rows(x, x[:, 0], "gaussian", method, epochs=90)
    assert module.kept()[..., 0].std().item() == pytest.approx(
        (0.1 / (1 + x.T @ x).item()) ** 0.5, rel=0.1
    )


def test_cold_chains_temper_each_weight_over_its_scale_whatever_the_coordinates():
    x = np.full((4, 1), 5.0)
    method = {"name": "sghmc", "chains": 200, "temperature": 0.5, "momentum": 0.95}
    module, _ = fit_rows(x, 0.3 * x[:, 0], "ard", method, passes=6)
    w, scale = np.linspace(-0.5, 1, 3000)[:, None], np.exp(np.linspace(-6, 8, 500))
    density = stats.norm.pdf(w, 0.3, 0.1) * stats.norm.pdf(w / scale)
    cold = (density * stats.halfcauchy.pdf(scale) * scale) ** 2
    exact = np.average(np.log(scale), weights=cold.sum(0) / scale)
    assert module.kept()[..., 1].mean().item() == pytest.approx(exact, abs=0.05)
