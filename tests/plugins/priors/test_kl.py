import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from torch import distributions as dist
from torch import nn

import spinbench
from spinbench import bayesianize, prior
from support.networks import constant_layer, set_posterior
from support.suites import WEIGHT_PRIORS


class Logistic(spinbench.Prior):
    def log_prob(self, w, state):
        return -w - 2 * nn.functional.softplus(-w)


def one_weight_kl(chosen, mean, std, trained=0.5):
    return set_posterior(bayesianize(constant_layer(1, trained), chosen), mean, std).kl().item()


def test_the_kl_is_summed_or_averaged_within_tensors():
    bnn = set_posterior(bayesianize(nn.Linear(3, 2)), 1.0, 1.0)
    assert bnn.kl().item() == pytest.approx(4.0)
    assert bnn.kl("tensor-mean").item() == pytest.approx(1.0)


@pytest.mark.parametrize(
    ("chosen", "mean", "std", "trained", "expected"),
    [
        (prior("gaussian"), 0.0, 0.5, 0.5, 0.318147),
        (prior("gaussian"), 0.3, 0.2, 0.5, 1.174438),
        (prior("laplace"), 0.3, 0.2, 0.5, 1.195369),
        (prior("moped"), 0.3, 0.2, 0.5, 1.149438),
        (prior("spike-and-slab", init_inclusion=0.8), 0.3, 0.2, 0.5, 1.132295),
        (prior("spin", sigma=0.001), 0.301, 0.002, 0.3, 1.306853),
        (prior("spin", sigma=0.001), 0.3, 0.2, 0.0, 1.174438),
    ],
)
def test_closed_forms(chosen, mean, std, trained, expected):
    assert one_weight_kl(chosen, mean, std, trained) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("chosen", "expected"), [(prior("student-t"), 1.451228), (Logistic(), 1.608943)]
)
def test_sampled_estimates_agree_within_their_standard_error(chosen, expected):
    bnn = set_posterior(bayesianize(constant_layer(2000, 0.0), chosen), 0.3, 0.2)
    estimates = torch.stack([bnn.kl().detach() / 2000 for _ in range(30)])
    assert abs(estimates.mean() - expected) < 4 * estimates.std() / math.sqrt(30)


@given(st.floats(-3, 3), st.floats(0.05, 2), st.floats(0.2, 3))
def test_closed_forms_and_log_densities_match_quadrature(mean, std, scale):
    q = stats.norm(mean, std)
    for chosen, p in [
        (prior("gaussian", std=scale), stats.norm(0, scale)),
        (prior("laplace", scale=scale), stats.laplace(0, scale)),
    ]:
        grid = torch.linspace(mean - 9 * std, mean + 9 * std, 20001, dtype=torch.float64)
        w = grid.numpy()
        expected = integrate.simpson(
            q.pdf(w) * (q.logpdf(w) - chosen.log_prob(grid, {}).numpy()), x=w
        )
        assert one_weight_kl(chosen, mean, std) == pytest.approx(expected, abs=1e-4)
        assert chosen.log_prob(grid[10000], {}).item() == pytest.approx(p.logpdf(mean), abs=1e-5)


@given(st.floats(-50, 50), st.floats(0.5, 30), st.floats(0.1, 5))
def test_student_t_density_matches_scipy(w, df, scale):
    ours = prior("student-t", df=df, scale=scale).log_prob(torch.tensor(w, dtype=torch.float64), {})
    assert ours.item() == pytest.approx(stats.t(df, 0, scale).logpdf(w))


def test_horseshoe_matches_a_brute_force_estimate():
    chosen = prior("horseshoe", local_scale=2.0, global_scale=0.5)
    bnn = bayesianize(nn.Linear(2, 2, dtype=torch.float64), chosen, init_std=0.2)
    with torch.no_grad():
        for parameter in bnn.prior_state.parameters():
            parameter.add_(0.5 * torch.randn_like(parameter))
        state, draws = bnn.prior_state, (400_000,)
        q_w = dist.Normal(bnn.mean, 0.2)
        q_local = dist.LogNormal(state.local_center, state.local_log_spread.exp())
        q_global = dist.LogNormal(state.global_center, state.global_log_spread.exp())
        w, local, shared = q_w.sample(draws), q_local.sample(draws), q_global.sample(draws)
        p_w = dist.Normal(0, local * shared[:, [0, 0, 0, 0, 1, 1]])
        brute = (
            (q_w.log_prob(w) - p_w.log_prob(w)).sum(1)
            + (q_local.log_prob(local) - dist.HalfCauchy(2.0).log_prob(local)).sum(1)
            + (q_global.log_prob(shared) - dist.HalfCauchy(0.5).log_prob(shared)).sum(1)
        )
        ours = torch.stack([bnn.kl() for _ in range(1000)])
    error = math.hypot(brute.std() / math.sqrt(len(brute)), ours.std() / math.sqrt(len(ours)))
    assert error < 0.02
    assert abs(ours.mean() - brute.mean()) < 4 * error


@pytest.mark.parametrize("chosen", [*WEIGHT_PRIORS, prior("moped", delta=0.1)], ids=str)
@pytest.mark.parametrize(("weight", "std"), [(0.0, 0.01), (50.0, 0.01), (0.3, 1e-8), (50.0, 1e-8)])
def test_extremes_keep_the_kl_and_its_gradients_finite(chosen, weight, std):
    bnn = bayesianize(constant_layer(3, weight).float(), chosen, init_std=std)
    kl = bnn.kl()
    kl.backward()
    assert kl.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in bnn.parameters())


def test_moped_delta_starts_at_a_share_of_each_weight():
    bnn = bayesianize(constant_layer(1, -2.0), prior("moped", delta=0.1))
    assert nn.functional.softplus(bnn.rho).item() == pytest.approx(0.2)


def test_spin_gives_biases_a_standard_normal():
    layer = nn.Linear(2, 1)
    layer.load_state_dict({"weight": torch.tensor([[0.5, 0.0]]), "bias": torch.tensor([3.0])})
    state = bayesianize(layer, prior("spin", sigma=0.25, pruned_std=2)).prior_state
    assert state.mean.tolist() == [0.5, 0.0, 0.0]
    assert state.std.tolist() == [0.25, 2.0, 1.0]


def test_gates_get_gradients_from_the_data_and_are_hard_in_prediction():
    chosen = prior("spike-and-slab", init_inclusion=0.7)
    bnn = bayesianize(constant_layer(1, 1.0), chosen, init_std=1e-8)
    x = torch.ones(1, 1, dtype=torch.float64)
    bnn(x).sum().backward()
    assert bnn.prior_state.logit.grad.item() > 0
    draws = bnn.sample(x, 2000).round(decimals=4)
    assert draws.unique().tolist() == [0.0, 1.0]
    assert draws.mean().item() == pytest.approx(0.7, abs=0.04)
    assert bnn.mean_network().weight.item() == pytest.approx(0.7)


def test_a_log_density_that_sums_over_weights_is_refused():
    class Summed(spinbench.Prior):
        def log_prob(self, w, state):
            return -w.square().sum()

    with pytest.raises(ValueError, match="one value per element"):
        bayesianize(nn.Linear(2, 2), Summed()).kl()
