import copy
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import spinbench
from spinbench import InputError, bayesianize
from spinbench.bayes.layout import prunable_weights
from support.networks import set_posterior
from support.suites import WEIGHT_PRIORS


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True)

    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0]


def tied():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    model[1].weight = model[0].weight
    return model


def with_norm():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 2))


MODELS = {
    "transposed": (
        lambda: nn.ConvTranspose2d(4, 4, 3, stride=2, padding=1, output_padding=1, groups=2),
        (2, 4, 5, 5),
    ),
    "oblong": (lambda: nn.Conv2d(2, 3, (1, 7)), (2, 2, 4, 9)),
    "no bias": (lambda: nn.Conv1d(2, 3, 3, bias=False), (2, 2, 9)),
    "attention": (SelfAttention, (2, 3, 8)),
    "encoder": (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), (2, 3, 8)),
    "tied": (tied, (2, 4)),
    "norm": (with_norm, (3, 4)),
    "weight norm": (lambda: parametrizations.weight_norm(nn.Linear(4, 2)), (3, 4)),
    "torch-pruned": (lambda: prune.l1_unstructured(nn.Linear(4, 2), "weight", 0.5), (3, 4)),
}


@pytest.mark.parametrize("prior", WEIGHT_PRIORS)
@pytest.mark.parametrize("name", MODELS)
def test_conversion(name, prior):
    build, shape = MODELS[name]
    model, x = build().eval(), torch.randn(shape)
    expected, before = model(x), copy.deepcopy(model.state_dict())
    bnn = bayesianize(model, prior)

    tolerance = 0.1 if prior == "spike-and-slab" else 1e-6
    torch.testing.assert_close(bnn.mean_network()(x), expected, atol=tolerance, rtol=0)
    first, second = bnn.sample(x, 2)
    assert first.shape == expected.shape
    assert not torch.equal(first, second)
    assert bnn.kl().isfinite()

    (bnn.train()(x).sum() + bnn.kl()).backward()
    torch.optim.SGD(bnn.parameters(), lr=0.1).step()
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert torch.equal(model(x), expected)
    assert not model.training


@pytest.mark.parametrize("noisy", [0, 2], ids=["in", "out"])
def test_each_attention_projection_is_sampled_and_prunable(noisy):
    model = SelfAttention()
    assert list(prunable_weights(model)) == [
        "attention.in_proj_weight",
        "attention.out_proj.weight",
    ]
    bnn = bayesianize(model, init_std=1e-12).eval()
    with torch.no_grad():
        bnn.rho.split([192, 24, 64, 8])[noisy].zero_()
        x = torch.randn(2, 3, 8)
        assert (bnn(x) - bnn(x)).abs().max() > 0.1


def test_a_tied_weight_has_one_posterior_and_one_draw():
    bnn = set_posterior(bayesianize(tied()), 1.0, 1.0)
    assert bnn.kl().item() == pytest.approx(16 * 0.5)
    seen = []
    for layer in bnn.network:
        layer.register_forward_pre_hook(lambda layer, _: seen.append(layer.weight))
    bnn(torch.randn(1, 4))
    assert torch.equal(*seen)
    mean = bnn.mean_network()
    assert mean[0].weight is mean[1].weight


def test_norm_layers_and_bare_parameters_stay_deterministic():
    model = with_norm()
    model.gain = nn.Parameter(torch.ones(1))
    bnn = bayesianize(model)
    assert set(bnn.deterministic_names()) == {"gain", "1.weight", "1.bias"}
    assert bnn.variational_names() == ("0.weight", "0.bias", "3.weight", "3.bias")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bayesianize(nn.LayerNorm(3)), "no convolution, linear or attention layer"),
        (lambda: bayesianize(nn.LazyLinear(3)), "Call it on one batch"),
        (lambda: bayesianize(nn.Linear(1, 1), init_std=0), "init_std"),
        (lambda: bayesianize(nn.Linear(1, 1), "gausian"), "Did you mean 'gaussian'"),
        (lambda: spinbench.prior("spin", sigma=0), "sigma: must be greater than 0"),
        (lambda: spinbench.prior("spin", simga=1), "Did you mean 'sigma'"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_sampling_changes_no_buffer_and_restores_each_mode():
    bnn, x = bayesianize(with_norm()), torch.randn(5, 4)
    bnn.network[2].eval()
    before = copy.deepcopy(bnn.state_dict())
    draws = bnn.sample(x, 3)
    assert draws.shape == (3, 5, 2)
    assert not draws.requires_grad
    torch.testing.assert_close(bnn.state_dict(), before, atol=0, rtol=0)
    assert [layer.training for layer in bnn.network] == [True, True, False, True]
    assert bnn.sample(x.requires_grad_(), 2).requires_grad


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_layers_keep_their_dtype_and_the_kl_has_at_least_single_precision(dtype):
    bnn = bayesianize(nn.Linear(3, 2, dtype=dtype), "horseshoe")
    assert bnn(torch.ones(1, 3, dtype=dtype)).dtype == dtype
    assert bnn.kl().dtype == torch.promote_types(dtype, torch.float32)


def seeded_outputs(bnn):
    torch.manual_seed(1)
    return bnn.kl().detach(), bnn.sample(torch.ones(2, 4), 3)


@pytest.mark.parametrize("prior", WEIGHT_PRIORS)
def test_deepcopy_after_a_backward_pass(prior):
    bnn = bayesianize(with_norm(), prior)
    (bnn(torch.randn(3, 4)).sum() + bnn.kl()).backward()
    duplicate, expected = copy.deepcopy(bnn), seeded_outputs(bnn)
    set_posterior(bnn, 0.0, 1.0)
    torch.testing.assert_close(seeded_outputs(duplicate), expected, atol=0, rtol=0)


def test_a_state_dict_carries_the_prior_into_a_new_process():
    saved = {}
    for prior in WEIGHT_PRIORS:
        bnn = bayesianize(prune.l1_unstructured(nn.Linear(4, 2), "weight", 0.5), prior)
        saved[prior] = (bnn.state_dict(), seeded_outputs(bnn))
    torch.save(saved, "saved.pt")
    script = """if True:
        import torch, spinbench
        for prior, (state, expected) in torch.load("saved.pt").items():
            bnn = spinbench.bayesianize(torch.nn.Linear(4, 2), prior)
            bnn.load_state_dict(state)
            torch.manual_seed(1)
            outputs = bnn.kl().detach(), bnn.sample(torch.ones(2, 4), 3)
            torch.testing.assert_close(outputs, expected, atol=0, rtol=0)
            print(prior)
    """
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True).split() == WEIGHT_PRIORS
    )


def test_active_units_are_hidden_ones_whose_sd_left_the_prior():
    model = nn.Sequential(nn.Linear(2, 4, bias=False), nn.Linear(4, 1, bias=False))
    stds = [1, 1, 1.1, 0.9, 1, 0.7, 0.85, 1, 0.1, 0.1, 0.1, 0.1]
    assert set_posterior(bayesianize(model), 0.0, stds).active_share() == 0.25
    assert bayesianize(model, "moped").active_share() is None


def test_mean_field_recovers_the_exact_posterior_of_orthogonal_regression():
    x = torch.linalg.qr(torch.randn(40, 3)).Q * torch.tensor([2.0, 4.0, 1.0])
    y = x @ torch.tensor([1.0, -0.5, 2.0]) + 0.5 * torch.randn(40)
    precision = x.square().sum(0) / 0.25 + 1
    bnn = bayesianize(nn.Linear(3, 1, bias=False), init_std=0.1)
    optimizer = torch.optim.Adam(bnn.parameters(), lr=0.03)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1500)
    for _ in range(1500):
        optimizer.zero_grad()
        misfit = sum((bnn(x)[:, 0] - y).square().sum() for _ in range(4)) / 4
        (misfit / (2 * 0.25) + bnn.kl()).backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(bnn.mean.data, x.T @ y / 0.25 / precision, atol=0.04, rtol=0)
    torch.testing.assert_close(bnn.rho.data.exp().log1p(), precision.rsqrt(), atol=0, rtol=0.08)
