"""Priors that know about layers: scaled, hierarchical and correlated ones, and draws from all."""

import math

import pytest
import torch
from scipy import stats
from torch import distributions as dist
from torch import nn

import spinbench
from spinbench import InputError, bayesianize, prior
from support.networks import constant_layer
from support.suites import write_plugin, write_suite


def on_a_convolution(chosen):
    model = nn.Sequential(nn.Conv2d(2, 2, (2, 3)), nn.Linear(2, 3)).double()
    bnn = bayesianize(model, chosen, init_std=0.2)
    for parameter in bnn.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return bnn.requires_grad_(False)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(7, 3), (7,)),
        (nn.Conv2d(6, 4, (2, 3), groups=2), (6, 9, 9)),
        (nn.ConvTranspose2d(6, 4, 3), (6, 9, 9)),
        (nn.ConvTranspose1d(6, 4, 3, groups=2), (6, 9)),
    ],
)
def test_the_fan_in_and_the_input_units_are_what_a_unit_really_reads(layer, shape):
    weight = bayesianize(layer).tensors()[0]
    x = torch.ones(shape, requires_grad=True)
    outputs = layer(x)[0].flatten()
    (reach,) = torch.autograd.grad(outputs[len(outputs) // 2], x)
    assert weight.fan_in == reach.count_nonzero()
    for unit, one_hot in enumerate(torch.eye(shape[0])):
        only = one_hot.view(-1, *[1] * len(shape[1:])).expand(shape)
        (used,) = torch.autograd.grad(layer(only).sum(), layer.weight)
        assert torch.equal(used != 0, weight.input_units() == unit)


@pytest.mark.parametrize(
    ("name", "option", "family"),
    [
        ("gaussian", "std", dist.Normal),
        ("laplace", "scale", dist.Laplace),
        ("student-t", "scale", dist.Cauchy),
    ],
)
def test_fan_in_scales(name, option, family):
    bnn = on_a_convolution(prior(name, gain=2.0, **{option: "fan-in"}))
    scales = torch.tensor([2 / 12**0.5] * 24 + [1] * 2 + [2 / 2**0.5] * 6 + [1] * 3).double()
    exact = family(0.0, scales)
    torch.testing.assert_close(bnn.prior.log_prob(bnn.mean, bnn.state()), exact.log_prob(bnn.mean))
    q = dist.Normal(bnn.mean, bnn.posterior().std)
    brute = -q.entropy().sum() - exact.log_prob(q.sample([20_000])).sum(1).mean()
    assert torch.stack([bnn.kl() for _ in range(200)]).mean() == pytest.approx(
        brute.item(), abs=0.15
    )
    with pytest.raises(InputError, match="gain: multiplies a fan-in scale"):
        prior(name, gain=2.0)


def test_the_scale_mixture():
    bnn = on_a_convolution(prior("scale-mixture", wide=2.0, narrow=0.2, wide_share=0.3))
    shares, stds = torch.tensor([[0.3, 0.7], [2.0, 0.2]], dtype=torch.float64)
    exact = dist.MixtureSameFamily(dist.Categorical(shares), dist.Normal(0.0, stds))
    torch.testing.assert_close(bnn.prior.log_prob(bnn.mean, bnn.state()), exact.log_prob(bnn.mean))
    q = dist.Normal(bnn.mean, bnn.posterior().std)
    brute = -q.entropy().sum() - exact.log_prob(q.sample([20_000])).sum(1).mean()
    assert torch.stack([bnn.kl() for _ in range(200)]).mean() == pytest.approx(
        brute.item(), abs=0.15
    )


def test_the_correlated_prior_is_a_multivariate_normal():
    bnn = on_a_convolution(prior("correlated", std=0.5, length=2.0))
    pixels = [(row, column) for row in range(2) for column in range(3)]
    block = torch.tensor([[math.exp(-math.dist(a, b) / 2) for a in pixels] for b in pixels])
    covariance = 0.25 * torch.block_diag(*[block] * 4, torch.eye(11)).double()
    exact, w = dist.MultivariateNormal(torch.zeros(35), covariance), torch.randn(5, 35).double()
    close = {"rtol": 1e-6, "atol": 0}
    torch.testing.assert_close(bnn.prior.joint_log_prob(w, bnn.state()), exact.log_prob(w), **close)
    q = dist.MultivariateNormal(bnn.mean, bnn.posterior().std.square().diag())
    torch.testing.assert_close(bnn.kl(), dist.kl_divergence(q, exact), **close)
    drawn = torch.stack(list(bnn.prior_weights(4000)))
    torch.testing.assert_close(drawn.T.cov(), covariance, atol=0.025, rtol=0)


@pytest.mark.parametrize(
    ("per", "groups"),
    [
        ("layer", [0] * 24 + [1] * 2 + [2] * 6 + [3] * 3),
        ("unit", ([0] * 6 + [1] * 6) * 2 + [2] * 2 + [3, 4] * 3 + [5] * 3),
    ],
)
def test_ard_matches_a_brute_force_estimate(per, groups):
    bnn = on_a_convolution(prior("ard", per=per, scale=0.5))
    state, draws = bnn.state(), (100_000,)
    relevance = state["log_relevance"].exp()
    given = dist.Normal(0.0, 0.5 * relevance[groups])
    torch.testing.assert_close(bnn.prior.log_prob(bnn.mean, state), given.log_prob(bnn.mean))
    hyperprior = dist.HalfCauchy(1.0).log_prob(relevance) + relevance.log()
    torch.testing.assert_close(bnn.prior.log_hyperprior(state)["log_relevance"], hyperprior)

    q_w = dist.Normal(bnn.mean, bnn.posterior().std)
    spread = bnn.family_state.log_relevance_log_spread.exp()
    q_relevance = dist.LogNormal(state["log_relevance"], spread)
    w, drawn = q_w.sample(draws), q_relevance.sample(draws)
    of_weights = q_w.log_prob(w) - dist.Normal(0.0, 0.5 * drawn[:, groups]).log_prob(w)
    of_scales = q_relevance.log_prob(drawn) - dist.HalfCauchy(1.0).log_prob(drawn)
    ours = torch.stack([bnn.kl() for _ in range(1000)])
    brute = of_weights.sum(1).mean() + of_scales.sum(1).mean()
    assert abs(ours.mean() - brute) < 5 * ours.std() / math.sqrt(len(ours)) < 0.5


class Logistic(spinbench.Prior):
    def log_prob(self, w, state):
        return -w - 2 * nn.functional.softplus(-w)


class Pinned(spinbench.Prior):
    def setup(self, weights):
        return {"center": weights.values + 3}

    def log_prob(self, w, state):
        return dist.Cauchy(state["center"], 1e-3).log_prob(w)


class Shifted(type(prior("gaussian"))):
    def log_prob(self, w, state):
        return super().log_prob(w - 5, state)


def horseshoe_cdf(scale):
    normal, local = stats.norm.rvs(size=10**5, random_state=0), stats.halfcauchy(0, scale)
    return stats.ecdf(normal * local.rvs(10**5, random_state=1)).cdf.evaluate


@pytest.mark.parametrize(
    ("chosen", "cdf"),
    [
        (prior("gaussian", std="fan-in", gain=3.0), stats.norm(0, 3 / 2000**0.5).cdf),
        (prior("laplace", scale=0.3), stats.laplace(0, 0.3).cdf),
        (prior("student-t", df=3.0, scale=2.0), stats.t(3, 0, 2).cdf),
        (prior("moped", std=0.1), stats.norm(0.5, 0.1).cdf),
        (prior("spin"), stats.norm(0.5, 0.001).cdf),
        (prior("scale-mixture"), lambda w: (stats.norm.cdf(w) + stats.norm.cdf(w / 0.05)) / 2),
        (prior("ard", scale=0.5), horseshoe_cdf(0.5)),
        (Logistic(), stats.logistic.cdf),
        (Pinned(), stats.cauchy(3.5, 1e-3).cdf),
        (Shifted(), stats.norm(5).cdf),
    ],
    ids=lambda value: type(value).__name__,
)
def test_draws_follow_the_prior(chosen, cdf):
    outputs = bayesianize(constant_layer(2000, 0.5), chosen).sample_prior(
        torch.eye(2000).double(), 2
    )
    assert outputs.shape == (2, 2000, 1)
    assert stats.kstest(outputs.flatten(), cdf).pvalue > 0.001
    assert abs(stats.spearmanr(*outputs[..., 0]).statistic) < 0.08


def test_draws_from_the_horseshoe_and_from_spike_and_slab():
    x = torch.ones(1, 1).double()
    drawn = bayesianize(constant_layer(1, 0.5), prior("horseshoe", global_scale=0.5))
    shared = stats.halfcauchy(0, 0.5).rvs(2000, random_state=2)
    exact = shared * stats.halfcauchy.rvs(size=2000, random_state=3) * torch.randn(2000).numpy()
    assert stats.ks_2samp(drawn.sample_prior(x, 2000).flatten(), exact).pvalue > 0.001
    gated = bayesianize(constant_layer(5000, 0.5), prior("spike-and-slab", inclusion=0.2))
    (weights,) = gated.prior_weights(1)
    assert (weights != 0).double().mean() == pytest.approx(0.2, abs=0.02)
    assert stats.kstest(weights[weights != 0], "norm").pvalue > 0.001


def test_a_hyperprior_is_drawn_from_its_density():
    class UnknownMean(spinbench.Prior):
        def setup(self, weights):
            return {"mean": nn.Parameter(torch.zeros(()))}

        def log_prob(self, w, state):
            return dist.Normal(state["mean"], 0.01).log_prob(w)

        def log_hyperprior(self, state):
            return {"mean": dist.Normal(2.0, 0.5).log_prob(state["mean"])}

    drawn = torch.stack(list(bayesianize(nn.Linear(1, 1), UnknownMean()).prior_weights(100)))
    assert stats.kstest(drawn[:, 0], stats.norm(2, 0.5).cdf).pvalue > 0.001
    assert (drawn[:, 0] - drawn[:, 1]).std() == pytest.approx(0.01 * 2**0.5, rel=0.25)


def test_a_prior_that_cannot_be_drawn_from_says_so():
    class Dependent(spinbench.Prior):
        def log_prob(self, w, state):
            return Logistic().log_prob(w - w.roll(1, -1) / 2, state)

    class Doubled(spinbench.Prior):
        def log_prob(self, w, state):
            return Logistic().log_prob(w, state) + math.log(2)

    for chosen, message in ((Dependent(), "Define its draw_weights"), (Doubled(), "sums to 2 ")):
        with pytest.raises(InputError, match=message):
            bayesianize(nn.Linear(2, 2), chosen).sample_prior(torch.ones(2))


LEARNED = """
    class Learned(spinbench.Prior):
        def setup(self, weights):
            count = len(weights.tensors)
            log_scale = torch.nn.Parameter(torch.zeros(count))
            return {"log_scale": log_scale, "tensor": weights.spread(range(count))}

        def log_prob(self, w, state):
            scale = state["log_scale"].exp()[state["tensor"]]
            return torch.distributions.Normal(0.0, scale).log_prob(w)
"""


def test_a_scale_learned_without_a_hyperprior_marks_the_prior_as_data_dependent(cli):
    priors = '["learned", "ard", "horseshoe", "spike-and-slab", "scale-mixture"]'
    rows = cli.run(write_suite(plugins=write_plugin(LEARNED), priors=priors))
    assert [row["data_dependent"] for row in rows] == [True, False, False, False, False]
    learned = spinbench.load("out", prior="learned", plugins=["mine.py"]).prior_state.log_scale
    assert len(learned.unique()) == 4
    assert (learned < 0).all()
