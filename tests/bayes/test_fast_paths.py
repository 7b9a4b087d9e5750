"""Each shortcut against plain autograd, or against the distribution that it stands for."""

import copy
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import nn

import spinbench
from spinbench.metrics.likelihoods import Classification
from spinbench.training.step import GradientStep
from spinbench_plugins.priors.student_t import StudentT
from support.networks import constant_layer, set_posterior
from support.suites import WEIGHT_PRIORS

UNUSUAL = {
    "ard": {"scale": "fan-in"},
    "correlated": {"std": 0.4},
    "scale-mixture": {"wide_share": 0.3},
    "gaussian": {"std": 0.3},
    "laplace": {"scale": 0.4},
    "student-t": {"df": 3.0, "scale": 0.2},
    "spike-and-slab": {"inclusion": 0.2, "slab_std": 2.0},
    "horseshoe": {"local_scale": 0.5, "global_scale": 3.0},
    "regularized-horseshoe": {"cap": 0.7},
    "moped": {"std": 0.3},
    "spin": {"sigma": 0.05, "pruned_std": 0.7},
}


class Logistic(spinbench.Prior):
    def log_prob(self, w, state):
        return -w - 2 * nn.functional.softplus(-w)


def scattered(prior, spread=1.0):
    model = nn.Sequential(nn.Linear(5, 7), nn.BatchNorm1d(7), nn.Tanh(), nn.Linear(7, 3)).double()
    model[0].weight.data[::2] = 0
    chosen = spinbench.prior(prior, **UNUSUAL[prior]) if isinstance(prior, str) else prior
    bnn = spinbench.bayesianize(model, chosen, init_std=0.2)
    for parameter in bnn.parameters():
        parameter.data += spread * torch.randn_like(parameter)
    return bnn


def by_autograd(function):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spinbench.contracts.posterior.runs_eagerly", lambda: False)
        return function()


@pytest.mark.parametrize("prior", [*WEIGHT_PRIORS, Logistic()], ids=str)
@settings(max_examples=12)
@given(st.integers(0, 10**6), st.floats(0, 1), st.sampled_from(["sum", "tensor-mean"]))
def test_a_step_has_the_loss_and_gradients_of_plain_autograd(prior, seed, spread, reduction):
    torch.manual_seed(seed)
    fast, x, y = scattered(prior, spread), torch.randn(6, 5).double(), torch.randint(3, (6,))
    plain = copy.deepcopy(fast)

    torch.manual_seed(seed)
    no_optimizer = SimpleNamespace(step=lambda _: None)
    step = GradientStep(fast, Classification(), lambda: fast.kl(reduction) / 9, no_optimizer)
    losses = step(x, y, 0)
    torch.manual_seed(seed)
    nll = nn.functional.cross_entropy(plain(x), y)
    penalty = by_autograd(lambda: plain.kl(reduction) / 9)
    (nll + penalty).backward()

    torch.testing.assert_close(losses, torch.stack([nll, penalty]))
    for ours, theirs in zip(fast.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize("prior", WEIGHT_PRIORS)
def test_a_graph_can_be_used_again_and_differentiated_twice(prior):
    bnn = scattered(prior, 0.3)

    def derivatives():
        torch.manual_seed(0)
        kl = 3 * bnn.kl()
        firsts = [torch.autograd.grad(kl, bnn.rho, retain_graph=True) for _ in range(2)]
        (slope,) = torch.autograd.grad(kl, bnn.mean, create_graph=True)
        return firsts, torch.autograd.grad(slope.square().sum(), bnn.mean)

    torch.testing.assert_close(derivatives(), by_autograd(derivatives))


def test_torch_func_sees_through_the_kl():
    def kl(mean):
        return spinbench.Posterior(mean, torch.ones(3), (3,), True).kl_to_normal(0.0, 2.0).sum()

    means = torch.randn(4, 3)
    torch.testing.assert_close(torch.vmap(torch.func.grad(kl))(means), means / 4)


def test_a_learned_prior_sd_gets_its_gradient():
    std = torch.full((3,), 2.0, requires_grad=True)
    q = spinbench.Posterior(torch.zeros(3, requires_grad=True), torch.ones(3), (3,), True)
    q.kl_to_normal(0.0, std).sum().backward()
    assert std.grad.tolist() == pytest.approx([1 / 2 - 1 / 8] * 3)


def test_student_t_windows_leave_each_gradient_the_spread_of_ten_draws():
    bnn = set_posterior(spinbench.bayesianize(constant_layer(40_000, 0), "student-t"), 0.3, 0.8)
    windows = torch.autograd.grad(bnn.train().kl(), (bnn.mean, bnn.rho))
    independent = torch.autograd.grad(bnn.eval().kl(), (bnn.mean, bnn.rho))
    for ours, theirs in zip(windows, independent, strict=True):
        assert stats.ks_2samp(ours[::10], theirs).pvalue > 0.01


def test_a_subclass_of_student_t_keeps_its_own_density():
    class Shifted(StudentT):
        def log_prob(self, w, state):
            return super().log_prob(w - 5, state)

    bnn = spinbench.bayesianize(constant_layer(10, 0), Shifted())
    assert (torch.autograd.grad(bnn.kl(), bnn.mean)[0] < -0.3).all()
