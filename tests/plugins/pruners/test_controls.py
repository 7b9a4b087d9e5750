from pathlib import Path

import torch
from torch import nn

from spinbench import PruneStep
from spinbench.store.tensors import read_tensors
from spinbench_plugins.pruners import Fisher
from support.suites import records, write_suite


def test_random_matches_magnitude_layer_by_layer_and_layerwise_is_even(cli):
    pruners = '["magnitude", "random", "layerwise", "fisher"]'
    suite = write_suite(
        priors=f'[{{ name = "spin", sparsity = 0.6, grid = {{ pruner = {pruners} }} }}]',
        model='{ name = "mlp", hidden = [20, 10] }',
    )
    assert len({row["nll"] for row in cli.run(suite)}) == 4
    masks = {}
    for record in records(kind="prune"):
        weights = Path(f"out/stages/prune-{record['key'][:24]}/weights.safetensors")
        which = record["inputs"]["pruner"]["name"], record["inputs"]["sparsity"]
        masks[which] = read_tensors(weights)[0]["masks"]
    assert len(masks) == 8

    for level in (0.3, 0.6):
        for name, by_magnitude in masks["magnitude", level].items():
            assert masks["random", level][name].sum() == by_magnitude.sum()
            assert not torch.equal(masks["random", level][name], by_magnitude)
            even = masks["layerwise", level][name]
            assert (~even).sum() == round(level * even.numel())


def test_fisher_spares_a_small_weight_on_which_the_loss_is_sharp():
    layer = nn.Linear(4, 1, bias=False)
    layer.weight.data = torch.tensor([[0.1, 1.0, 2.0, 0.5]])
    x = torch.randn(4000, 4) * torch.tensor([30, 0.1, 1, 1])
    y = layer(x).detach() + torch.randn(4000, 1)

    def losses():
        for rows in torch.arange(4000).split(20):
            yield nn.functional.mse_loss(layer(x[rows]), y[rows])

    # Removing a weight costs w² var(x): 9, 0.01, 4 and 0.25.
    kept = {"weight": torch.ones(1, 4, dtype=torch.bool)}
    for sparsity, expected in ((0.25, [1, 0, 1, 1]), (0.5, [1, 0, 1, 0]), (0.75, [1, 0, 0, 0])):
        step = PruneStep(layer, {"weight": layer.weight}, kept, sparsity, losses)
        assert Fisher().masks(step)["weight"].tolist() == [expected]
