import json
from pathlib import Path

import pytest
import torch

import spinbench
from spinbench.store.tensors import read_tensors
from support.suites import records, stages, untimed, write_plugin, write_suite


def sparse(*levels):
    return f'[{{ name = "sparse", grid = {{ sparsity = {list(levels)} }} }}]'


def test_masks_hold_through_momentum_and_weight_decay_and_nest(cli):
    prune = "{ steps = [0.3, 0.6], early_stop = false }"
    finetune = "{ lr = 0.1, weight_decay = 0.01 }"
    cli.run(write_suite(priors="[]", baselines=sparse(0.8), prune=prune, finetune=finetune))
    chain = sorted(records(kind="prune"), key=lambda record: record["result"]["sparsity"])
    zeros = torch.zeros(64 * 16 + 16 * 8, dtype=torch.bool)
    for level, record in zip((0.3, 0.6, 0.8), chain, strict=True):
        stored, _ = read_tensors(f"out/stages/prune-{record['key'][:24]}/weights.safetensors")
        weights = torch.cat([stored["module"][name].flatten() for name in stored["masks"]])
        masks = torch.cat([mask.flatten() for mask in stored["masks"].values()])
        assert torch.equal(weights != 0, masks)
        assert (~masks).sum() == round(level * len(masks))
        assert not (masks & zeros).any()
        zeros = ~masks


def test_a_sparsity_between_steps_branches_and_changes_no_other_entry(cli):
    (alone,) = cli.run(write_suite(priors="[]", baselines=sparse(0.6)), out="alone")
    between, at_step = cli.run(write_suite(priors="[]", baselines=sparse(0.45, 0.6)))
    assert untimed([at_step]) == untimed([alone])
    assert between["sparsity"] == 0.45
    parents = {r["result"]["sparsity"]: r["inputs"]["parents"] for r in records(kind="prune")}
    assert parents[0.45] == parents[0.6] != parents[0.3]


def test_sparsity_zero_is_the_dense_network(cli):
    baselines = '["dense", { name = "sparse", sparsity = 0 }]'
    dense, unpruned = cli.run(write_suite(priors="[]", baselines=baselines))
    assert (unpruned["nll"], unpruned["sparsity"]) == (dense["nll"], 0)
    assert not stages(kind="prune")


@pytest.mark.parametrize(
    ("steps", "tolerance", "maximum", "tried"),
    [
        ([0.05, 0.1, 0.98, 0.99], 0.1, 0.1, 3),
        ([0.98, 0.99], 0.1, 0.0, 1),
        ([0.98, 0.99], 100, 0.99, 2),
    ],
)
def test_the_search_stops_at_the_first_step_that_does_not_recover(
    cli, steps, tolerance, maximum, tried
):
    prune = f"{{ steps = {steps}, tolerance = {tolerance} }}"
    spin, pruned = cli.run(write_suite(priors='["spin"]', baselines='["sparse"]', prune=prune))[
        ::-1
    ]
    assert spin["sparsity"] == pruned["sparsity"] == maximum
    assert len(stages(kind="prune")) == tried
    (dense,) = records(kind="dense")
    assert pruned["validation_nll"] <= dense["result"]["validation_nll"] + tolerance
    assert spin["seconds"] > sum(r["seconds"][r["key"]] for r in records(kind="prune"))


def test_spins_prior_is_the_pruned_network_and_its_start_the_dense_one(cli):
    priors = '[{ name = "spin", sparsity = 0.6, fit = { lr = 1e-30 } }]'
    cli.run(write_suite(priors=priors, baselines='["dense", { name = "sparse", sparsity = 0.6 }]'))
    bnn = spinbench.load("out", prior="spin")
    pruned, dense = (
        spinbench.load("out", method=name).model[1].weight for name in ("sparse", "dense")
    )
    first = slice(pruned.numel())
    assert torch.equal(bnn.prior_state.mean[first], pruned.flatten())
    assert torch.equal(bnn.prior_state.std[first] == 1, pruned.flatten() == 0)
    assert torch.equal(bnn.mean[first], dense.flatten())


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("next(step.losses()).backward(); return step.keep_highest(gradients(step))", "ok"),
        ("return step.kept", "reached sparsity 0.0000, not 0.3"),
        ("return {}", "must give model.1.weight a boolean mask"),
    ],
)
def test_a_pruner_can_use_gradients_and_is_held_to_its_contract(cli, body, status):
    plugins = write_plugin(f"""
        def gradients(step):
            return {{name: weight.grad.abs() for name, weight in step.weights.items()}}
        class Mine(spinbench.Pruner):
            def masks(self, step):
                {body}
    """)
    suite = write_suite(plugins=plugins, priors='[{ name = "spin", pruner = "mine" }]')
    assert status in cli.run(suite, status=int(status != "ok"))[0]["status"]


SCRIPTED = """
    class Scripted(torch.nn.Linear):
        '''Confidently wrong once it is pruned, except after its 5th pass of fine-tuning.'''
        passes = 0
        def forward(self, x):
            outputs = super().forward(x.flatten(1))
            if (self.weight != 0).all():
                return outputs
            if self.training:
                self.passes += 1
                with open("draws", "a") as file:
                    print(torch.rand(()).item(), file=file)
            return outputs if self.training or self.passes == 5 else -outputs
    class Mine(spinbench.Model):
        def build(self, data):
            return Scripted(64, data.outputs)
"""


@pytest.mark.parametrize(("early_stop", "passes"), [("true", 5), ("false", 12)])
def test_recovery_is_checked_after_every_pass_and_that_pass_is_kept(cli, early_stop, passes):
    suite = write_suite(
        plugins=write_plugin(SCRIPTED),
        model='"mine"',
        priors="[]",
        baselines='["dense", "sparse"]',
        dense="{ epochs = 1, batch_size = 5000 }",
        finetune="{ epochs = 3, passes = 4, lr = 0.1 }",
        prune=f"{{ steps = [0.1], early_stop = {early_stop} }}",
    )
    dense, pruned = cli.run(suite)
    assert pruned["sparsity"] == 0.1
    (step,) = records(kind="prune")
    assert step["result"]["validation_nll"] < dense["validation_nll"]
    draws = Path("draws").read_text().split()
    assert len(draws) == len(set(draws)) == passes


def test_a_row_that_pruned_nothing_is_flagged_wherever_it_is_shown(cli):
    priors = '["gaussian", { name = "spin", grid = { sparsity = ["max", 0.0, 1e-6, 0.5] } }]'
    rows = cli.run(write_suite(seeds="[0, 1]", priors=priors, prune="{ steps = [0.99] }"))
    unpruned = {"spin@max", "spin@0.0", "spin@1e-06"}

    def flagged(rows):
        return {row["label"] for row in rows if "unpruned" in row["flags"]}

    assert flagged(rows) == unpruned
    assert flagged(json.loads(cli("compare", "out", "--format", "json").out)) == unpruned
    assert "nothing was pruned" in cli("compare", "out", "--format", "latex").out
    cli("leaderboard", "add", "out")
    cli("leaderboard", "build")
    assert flagged(json.loads(Path("site/results.json").read_text())) == unpruned
    assert Path("site/studies.html").read_text().count(">unpruned</span>") == len(unpruned)
