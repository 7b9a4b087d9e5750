import pytest
import torch
from torch import nn

import spinbench
from spinbench_plugins.methods.full_covariance import FullCovarianceNetwork
from spinbench_plugins.methods.mean_field import FlipoutNetwork
from spinbench_plugins.tasks.digits import Digits
from support.suites import records, stages, write_plugin, write_suite

PIXELS = torch.rand(6, 1, 8, 8)


def test_a_pruned_bnn_draws_only_the_weights_that_were_kept(cli):
    method = '[{ name = "pruned-bnn", sparsity = 0.6 }]'
    sparse, bnn_row = cli.run(
        write_suite(methods=method, baselines='[{ name = "sparse", sparsity = 0.6 }]')
    )
    assert bnn_row["sparsity"] == sparse["sparsity"] == 0.6
    bnn = spinbench.load("out", method="pruned-bnn")
    kept = spinbench.bayesianize(spinbench.load("out", method="sparse")).mean != 0
    q = bnn.posterior()
    assert torch.equal(bnn.sample_weights() != 0, kept)
    normal = torch.distributions.Normal
    kl = torch.distributions.kl_divergence(normal(q.mean, q.std), normal(0, 1))
    assert bnn_row["kl"] == pytest.approx(kl[kept].sum().item(), rel=1e-5)


def test_an_ensemble_trains_as_the_dense_network_does_and_mixes_its_members(cli):
    suite = write_suite(
        priors=None,
        baselines='[{ name = "ensemble", members = 5 }]',
        dense="{ epochs = 3, lr = 0.05 }",
        fit=None,
    )
    (row,) = cli.run(suite)
    (fit,) = records(kind="fit")
    assert [len(history["epochs"]) for history in fit["training"]] == [3] * 5
    assert (fit["inputs"]["fit"]["lr"], fit["inputs"]["fit"]["optimizer"]) == (0.05, "sgd")
    assert not stages(kind="dense")

    test = Digits().load("test", None)
    members = spinbench.load("out")(torch.from_numpy(test.inputs)).softmax(-1)
    assert (members[0] - members[1]).abs().max() > 0.05
    nll = nn.functional.nll_loss(members.mean(0).log(), torch.from_numpy(test.targets))
    assert row["nll"] == pytest.approx(nll.item(), rel=1e-5)


@pytest.mark.parametrize("model", ['{ name = "mlp", hidden = [16] }', '"resnet20"'])
def test_dropout_stays_on_and_no_batch_size_changes_its_score(cli, model):
    suite = write_suite(priors=None, baselines='["mc-dropout"]', model=model)
    (row,) = cli.run(suite, "--limit", "64")
    (again,) = cli.run(suite, "--limit", "64", "--set", "evaluate.batch_size=7", out="again")
    assert again["nll"] == pytest.approx(row["nll"], rel=1e-4)
    assert row["auroc_mi"] != 0.5
    module = spinbench.load("out")
    assert not torch.equal(module(PIXELS), module(PIXELS))


def test_dropout_keeps_the_mean_of_a_linear_readout(cli):
    cli.run(write_suite(priors=None, baselines='[{ name = "mc-dropout", rate = 0.4 }]'))
    module = spinbench.load("out").requires_grad_(False)
    plain = module._call([torch.ones(16)], PIXELS)
    mean = torch.stack([module.draw()(PIXELS) for _ in range(3000)]).mean(0)
    torch.testing.assert_close(mean, plain, atol=0.06, rtol=0)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Linear(4, 3, bias=False), (4,)),
        (nn.Linear(4, 3, bias=False), (2, 4)),
        (nn.Conv2d(4, 2, 2, groups=2, bias=False), (4, 3, 3)),
    ],
)
@torch.no_grad()
def test_flipout_gives_each_row_its_own_draw_from_the_same_posterior(layer, shape):
    flipout = FlipoutNetwork(layer, spinbench.prior("gaussian"), init_std=0.5).train()
    shared = spinbench.bayesianize(layer, init_std=0.5)
    twins = torch.randn(shape).expand(2, *shape)
    ours = torch.stack([flipout(twins).flatten() for _ in range(6000)]).T
    theirs = torch.stack([shared(twins[:1]).flatten() for _ in range(6000)]).T

    scale, half = theirs.var(1).max().item(), len(theirs)
    torch.testing.assert_close(ours[:half].mean(1), theirs.mean(1), atol=0.08 * scale**0.5, rtol=0)
    torch.testing.assert_close(ours[:half].cov(), theirs.cov(), atol=0.1 * scale, rtol=0)
    assert ours.cov()[:half, half:].abs().max() < 0.08 * scale


def test_laplace_chooses_a_subnetwork_and_leaves_the_dense_one_as_it_was(cli):
    laplace = '{ name = "subnetwork-laplace", size = 30, selection = "magnitude" }'
    dense, row = cli.run(write_suite(priors=None, baselines=f'["dense", {laplace}]'))
    assert row["prior_precision"] > 0
    assert row["accuracy"] == pytest.approx(dense["accuracy"], abs=0.05)
    module = spinbench.load("out", method="subnetwork-laplace")
    weights = nn.utils.parameters_to_vector(spinbench.load("out", method="dense").parameters())
    assert torch.equal(nn.utils.parameters_to_vector(module.parameters()), weights)
    assert {*module.chosen.tolist()} == {*weights.abs().topk(30).indices.tolist()}
    assert not torch.equal(module(PIXELS), module(PIXELS))


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"methods": '["full-covariance"]', "model": '"mlp"'}, "33,908 weights"),
        ({"methods": '["hmc"]', "model": '"mlp"'}, "max_weights"),
        ({"methods": '["map"]', "priors": '["horseshoe"]'}, "log density"),
        ({"methods": '["hmc"]', "priors": '["spike-and-slab"]'}, "log density"),
        ({"methods": '["hmc"]', "fit": '{ kl = "tensor-mean" }'}, "fit.kl"),
        ({"methods": '["map"]', "priors": '["spike-and-slab"]'}, "log density"),
        ({"methods": '["full-covariance"]', "priors": '["spike-and-slab"]'}, "Gaussian draws"),
        (
            {
                "methods": '[{ name = "mean-field", estimator = "flipout" }]',
                "priors": '["spike-and-slab"]',
            },
            "Gaussian draws",
        ),
        ({"baselines": '[{ name = "subnetwork-laplace", memory_gb = 0.001 }]'}, "memory_gb"),
        ({"baselines": '["mc-dropout"]', "model": '{ name = "mlp", hidden = [] }'}, "no hidden"),
        ({"priors": '["gaussian", { name = "laplace", fit = { batch_size = 1 } }]'}, "BatchNorm"),
    ],
)
def test_a_method_refuses_before_training_with_the_reason(cli, keys, reason):
    refusal = cli.refusal("run", write_suite(**keys))
    assert reason in refusal
    assert "suite.toml" in refusal


@pytest.mark.parametrize(
    "method", ["map", "fixed-variance", "full-covariance", "hmc", "pruned-bnn"]
)
def test_each_family_classifies_under_a_data_dependent_prior(cli, method):
    short = ", chains = 2, max_tree_depth = 3, doublings = 0" * (method == "hmc")
    suite = write_suite(
        methods=f'[{{ name = "{method}"{short} }}]',
        priors='[{ name = "spin", sigma = 0.1, sparsity = 0.3 }]',
        model='{ name = "mlp", hidden = [8] }',
        dense="{ epochs = 6 }",
    )
    (row,) = cli.run(suite)
    assert row["accuracy"] > 0.7
    assert spinbench.load("out")(PIXELS).shape == (6, 8)


def test_active_units_are_counted_by_layer_with_channels_as_units(cli):
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Linear(3, 5), nn.Linear(5, 1))
    bnn = spinbench.bayesianize(model, spinbench.prior("gaussian", std=0.5), init_std=0.45)
    bnn.rho.data[[18, 20, 4 * 18 + 4 + 14]] = -5
    units = {name: active.tolist() for name, active in bnn.active_units().items()}
    assert units == {"0.weight": [0, 1, 0, 0], "1.weight": [0, 0, 0, 0, 1]}

    (row,) = cli.run(write_suite(model='{ name = "mlp", hidden = [4, 4] }'))
    assert (row["active_share/1"], row["active_share/4"], row["active_share"]) == (1, 1, 1)


def test_a_fan_in_sd_follows_the_layer():
    model = nn.Sequential(nn.Conv2d(4, 2, 3, bias=False), nn.Linear(25, 1))
    model[0].weight.data[0] = model[1].weight.data[0, 1] = 0
    bnn = spinbench.bayesianize(model, spinbench.prior("spin", pruned_std="fan-in"))
    stds = bnn.prior_state.std[[0, 36, 72, 73, -1]]
    assert stds.tolist() == pytest.approx([1 / 6, 0.001, 0.001, 1 / 5, 1])


@pytest.mark.parametrize("method", ["ensemble", "mc-dropout"])
def test_baselines_start_from_pretrained_weights_as_the_dense_network_does(cli, method):
    plugins = write_plugin("""
        from spinbench_plugins.models.mlp import Mlp
        class Pretrained(Mlp):
            def initialize(self, model, data):
                model[1].weight.data.fill_(9)
    """)
    cli.run(
        write_suite(plugins=plugins, model='"pretrained"', priors=None, baselines=f'["{method}"]')
    )
    weights = spinbench.load("out", plugins=["mine.py"]).state_dict()
    assert min(w.mean() for name, w in weights.items() if name.endswith("model.1.weight")) > 8


def test_fixed_sds_are_all_the_same_from_a_random_start(cli):
    cli.run(write_suite(protocol='"paper"', methods='["fixed-variance"]'))
    assert spinbench.load("out").posterior().std.unique().tolist() == pytest.approx(
        [0.0486], abs=1e-4
    )


class Chain(spinbench.Prior):
    """AR(1), written as the first release allowed: each weight given the one before it."""

    def log_prob(self, w, state):
        before = nn.functional.pad(w[..., :-1], (1, 0))
        return torch.distributions.Normal(0.9 * before, 0.19**0.5).log_prob(w)


def test_full_covariance_has_no_kl_from_a_correlated_prior_that_it_equals():
    bnn = FullCovarianceNetwork(nn.Linear(9, 1), Chain(), init_std=0.19**0.5)
    steps = torch.arange(10)
    bnn.mean.data.zero_()
    bnn.family_state.covariance_lower.data.copy_(0.9 ** (steps[:, None] - steps))
    assert bnn.kl().item() == pytest.approx(0, abs=1e-4)


@pytest.mark.parametrize("method", ["full-covariance", "pruned-bnn"])
def test_a_closed_form_for_dependent_weights_is_refused_outside_mean_field(cli, method):
    plugins = write_plugin("""
        class Smooth(spinbench.Prior):
            def kl(self, q, state):
                return q.kl_to_normal(0.5 * q.mean.roll(1), 1.0)
    """)
    suite = write_suite(plugins=plugins, priors='["smooth"]', methods=f'["{method}"]')
    assert "independent" in cli.refusal("run", suite)


@pytest.mark.parametrize("method", ["map", "full-covariance", "pruned-bnn"])
def test_a_loaded_network_has_the_users_prior(cli, method):
    cli.run(write_suite(priors='[{ name = "laplace", scale = 0.5 }]', methods=f'["{method}"]'))
    assert spinbench.load("out").prior == spinbench.prior("laplace", scale=0.5)
