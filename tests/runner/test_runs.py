import json
import math
from pathlib import Path

import pytest
import torch

import spinbench
from spinbench.reporting.rows import read_rows
from spinbench.store.folder import RunFolder
from spinbench_plugins.tasks.digits import Digits
from support.suites import PRIORS, WEIGHT_PRIORS, stages, write_plugin, write_suite

CLASSIFICATION = [
    *("accuracy", "nll", "ece", "brier", "aurc", "temperature", "nll_scaled", "ece_scaled"),
    *("nll_joint", "auroc_msp", "auroc_entropy", "auroc_mi", "fpr95"),
]
LINE = """
    import numpy as np
    class Line(spinbench.Task):
        def load(self, split, source):
            random = np.random.default_rng(split == "train")
            x = random.uniform(-3, 3, (2000, 1))
            return spinbench.Split(x, 100 + 10 * (x[:, 0] + random.normal(size=2000)))
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("protocol", ["elbo", "paper"])
def test_every_prior_runs_and_loads(protocol, device):
    priors = PRIORS if protocol == "elbo" else WEIGHT_PRIORS
    suite = write_suite(
        protocol=f'"{protocol}"',
        priors=json.dumps(priors),
        baselines='["dense", "sparse"]',
        model='{ name = "mlp", hidden = [64] }',
        augment="{ crop = 1 }",
    )
    frame = spinbench.run(suite, "out", device=device, progress=False)
    assert list(frame.status) == ["ok"] * (2 + len(priors))
    assert list(frame.columns[:24]) == [
        *("suite", "task", "model", "protocol", "method", "prior", "label", "sparsity", "seed"),
        *("partial", "status", *CLASSIFICATION),
    ]
    assert frame[[*CLASSIFICATION, "seconds"]].map(math.isfinite).all(axis=None)
    informed = sorted({"dirclip", "emp-cov", "moped", "relevant-cov", "spin"} & {*priors})
    assert list(frame.prior[frame.data_dependent.eq(True)]) == informed
    assert list(frame.prior[frame.active_share.notna()]) == ["gaussian"]
    for row in frame[frame.prior.notna()].itertuples():
        bnn = spinbench.load("out", prior=row.prior, seed=0)
        assert bnn.kl_of_weights().item() == pytest.approx(row.kl, rel=0.02)


def test_a_bare_suite_learns(cli):
    Path("bare.toml").write_text(
        'name = "bare"\nseeds = [0]\npriors = ["gaussian"]\ntask = "digits"\nmodel = "mlp"'
    )
    assert cli.run("bare.toml")[0]["accuracy"] > 0.8


def test_run_returns_the_rows_of_results_and_leaves_the_callers_randomness(cli):
    state = torch.get_rng_state()
    frame = spinbench.run(write_suite(), "out", overrides={"seeds": [3, 4]}, device="cpu")
    spinbench.load("out", seed=3)
    assert torch.equal(torch.get_rng_state(), state)
    assert frame.to_dict("records") == cli.rows()


def test_a_loaded_network_takes_raw_inputs_and_scores_as_recorded(cli):
    (row,) = cli.run(write_suite(priors="[]", baselines='["dense"]'))
    test, network = Digits().load("test", None), spinbench.load("out", method="dense")
    images, labels = torch.from_numpy(test.inputs), torch.from_numpy(test.targets)
    for inputs in (images, images / 255, images.flatten(1) / 255):
        nll = torch.nn.functional.cross_entropy(network(inputs), labels)
        assert nll.item() == pytest.approx(row["nll"], rel=1e-5)


def test_load_chooses_one_row_or_says_how(cli):
    priors = '["gaussian", { name = "spin", grid = { sparsity = [0.6, "max"] } }]'
    rows = cli.run(write_suite(priors=priors, prune="{ steps = [0.3] }"))
    assert spinbench.load("out", prior="spin").kl().item() == pytest.approx(rows[2]["kl"])
    assert spinbench.load("out", sparsity=0.6).kl().item() == pytest.approx(rows[1]["kl"])
    with pytest.raises(spinbench.InputError, match="label='gaussian'"):
        spinbench.load("out", seed=0)
    with pytest.raises(spinbench.InputError, match="Did you mean 'spin'"):
        spinbench.load("out", prior="spinn")


def test_load_runs_a_local_plugin_only_when_told_to(cli):
    plugins = write_plugin(
        "class Mine(spinbench.Prior):\n  def log_prob(self, w, state): return -w * w"
    )
    cli.run(write_suite(plugins=plugins, priors='["mine"]'))
    with pytest.raises(spinbench.InputError, match="plugins="):
        spinbench.load("out")
    assert spinbench.load("out", plugins=["mine.py"]).kl().isfinite()


def test_a_script_may_give_its_suite_as_a_dict_and_its_plugin_as_a_class():
    class Mine(spinbench.Prior):
        def log_prob(self, w, state):
            return -w * w - math.log(math.pi) / 2

    suite = {"task": "digits", "model": "mlp", "seeds": [0], "priors": ["mine"]}
    suite["grid"] = {"fit.kl_weight": [0.1, 1.0]}
    frame = spinbench.run(suite, "out", plugins=[Mine], epochs=1, limit=32, device="cpu")
    assert list(frame.status) == ["ok", "ok"]
    (chosen,) = read_rows(RunFolder(Path("out")), {"kl_weight": 0.1})
    loaded = spinbench.load("out", plugins=[Mine], benchmark=chosen.benchmark)
    assert isinstance(loaded.prior, Mine)


def test_the_papers_random_start_applies_unless_the_prior_has_its_own(cli):
    priors = '["moped", { name = "moped", delta = 0.1 }]'
    model, fit = '{ name = "mlp", hidden = [200] }', "{ epochs = 1, lr = 1e-30 }"
    cli.run(write_suite(protocol='"paper"', priors=priors, model=model, fit=fit))
    bnn, own = (spinbench.load("out", label=label) for label in ("moped", "moped delta=0.1"))
    moments = [bnn.mean.mean(), bnn.mean.std(), bnn.rho.mean(), bnn.rho.std()]
    assert [moment.item() for moment in moments] == pytest.approx([0, 0.1, -3, 0.1], abs=0.005)
    assert (bnn.network.model[2].weight == 1).all()
    assert torch.equal(own.mean, own.prior_state.mean)


def test_the_evaluation_batch_size_changes_no_metric(cli):
    suite = write_suite(priors='["spike-and-slab"]')
    (small,) = cli.run(suite, "--set", "evaluate.batch_size=7", out="small")
    (large,) = cli.run(suite, out="large")
    for metric in CLASSIFICATION:
        assert small[metric] == pytest.approx(large[metric], abs=1e-3), metric


def test_regression_learns_its_noise_in_the_targets_units(cli):
    suite = write_suite(plugins=write_plugin(LINE), task='"line"', baselines='["dense"]')
    for row in cli.run(suite, "--epochs", "15"):
        assert 0.90 <= row["coverage95"] <= 0.98
        assert row["rmse"] == pytest.approx(10, rel=0.1)
        assert row["nll"] == pytest.approx(math.log(10 * math.sqrt(math.tau * math.e)), abs=0.1)
        assert row["crps"] == pytest.approx(10 / math.sqrt(math.pi), rel=0.1)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": '"resnet18"'}, "takes images"),
        ({"dense": '{ checkpoint = "mine.py" }'}, "dense.checkpoint is for classification"),
        ({"ood": '["digits"]'}, "Set ood = []"),
        ({"augment": "{ flip = true }"}, "is for images"),
    ],
)
def test_settings_that_the_data_rule_out(cli, keys, message):
    suite = write_suite(plugins=write_plugin(LINE), task='"line"', **keys)
    assert message in cli.refusal("run", suite)


def test_each_ood_set_is_scored(cli):
    ood = '[{ name = "digits", classes = [8] }, { name = "digits", classes = [9] }]'
    (row,) = cli.run(write_suite(ood=ood))
    (swapped,) = cli.run(write_suite(ood='[{ name = "digits", classes = [9] }]'))
    assert row["auroc_msp"] != row["auroc_msp/digits classes=[9]"] == swapped["auroc_msp"]


def test_a_limit_marks_results_as_partial(cli):
    assert not cli.run(write_suite())[0]["partial"]
    assert cli.run("suite.toml", "--limit", "64")[0]["partial"]
    assert "(partial data)" in cli("results", "out").out


def test_failures_are_recorded_the_rest_finish_and_nothing_failed_is_cached(cli):
    plugins = write_plugin("""
        import os
        class Moody(spinbench.Prior):
            def log_prob(self, w, state):
                if not os.path.exists("mended"):
                    raise RuntimeError("not today")
                return -w * w
    """)
    priors = '["moody", { name = "gaussian", std = 1e-4 }, "laplace"]'
    suite = write_suite(protocol='"paper"', plugins=plugins, priors=priors)
    outcome = cli("run", suite, "--out", "out", status=1)
    raised, diverged, fine = cli.rows()
    assert raised["status"] == "failed in fit: RuntimeError: not today"
    assert diverged["status"].startswith("diverged in fit")
    assert "widen the prior" in outcome.out
    assert (fine["status"], raised["nll"], diverged["nll"]) == ("ok", None, None)
    assert "nan" not in outcome.out.lower()
    assert "Traceback" not in outcome.err
    assert any("mine.py" in log.read_text() for log in Path("out").rglob("failure.log"))

    Path("mended").touch()
    assert cli.run(suite, "--only", "prior=moody")[0]["status"] == "ok"


def test_a_failed_stage_fails_its_descendants_only(cli):
    suite = write_suite(protocol='"paper"', priors='["spin", "gaussian"]', dense="{ lr = 1e30 }")
    spin, gaussian = cli.run(suite, status=1)
    assert spin["status"].startswith("diverged in dense")
    assert gaussian["status"] == "ok"
    assert not stages(kind="prune")
    with pytest.raises(spinbench.InputError, match="diverged in dense"):
        spinbench.load("out", prior="spin")


def test_a_method_may_train_several_networks(cli):
    plugins = write_plugin("""
        class Pair(spinbench.Method):
            takes_prior = False
            def build(self, setup):
                return torch.nn.ModuleList([setup.network("fresh"), setup.network("fresh")])
            def fit(self, module, setup, trainer):
                for member in module:
                    trainer.train(member)
            def draws(self, module, count):
                yield from module if isinstance(module, torch.nn.ModuleList) else [module]
    """)
    (row,) = cli.run(
        write_suite(plugins=plugins, protocol='"paper"', priors="[]", baselines='["pair"]')
    )
    assert row["accuracy"] > 0.8
    assert row["auroc_mi"] != 0.5
