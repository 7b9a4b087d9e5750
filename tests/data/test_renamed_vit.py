"""A ViT's run folder outlives the renaming of its parameters in transformers 5."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import spinbench
from support.suites import released_finetuning, stages

STORED = Path(__file__).parent / "transformers-4"
"""A suite, the folder that version 0.1.0 made of it with transformers 4.57, and the outputs of
its networks then."""


def test_the_dense_network_and_the_posterior_predict_as_they_did():
    shutil.copytree(STORED / "out", "out")
    wanted = json.loads((STORED / "outputs.json").read_text())
    image = torch.linspace(0, 1, 64).view(1, 1, 8, 8)
    networks = {
        "dense": spinbench.load("out", method="dense"),
        "spin": spinbench.load("out", prior="spin").mean_network().eval(),
    }
    for name, network in networks.items():
        assert network(image)[0].tolist() == pytest.approx(wanted[name], abs=1e-4)


def test_pruning_goes_on_from_the_stored_masks(cli):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    before = stages()
    cli.run(
        "suite.toml", "--set", 'priors=[{ name = "spin", sparsity = 0.6 }]', *released_finetuning()
    )
    assert before.items() < stages().items()
    assert len(stages(kind="prune")) == 2


def test_stored_masks_are_given_to_the_weights_that_they_pruned():
    shutil.copytree(STORED / "out", "out")
    stored = load_file(next(Path("out").glob("stages/prune-*/weights.safetensors")))
    weights, masks = (
        {key.partition("/")[2]: value for key, value in stored.items() if key.startswith(group)}
        for group in ("module", "masks")
    )
    network = spinbench.load("out", method="dense")
    network.load_state_dict(weights)
    current = network.current_masks(masks)
    assert len(current) == len(masks) == 8
    for name, mask in current.items():
        assert torch.equal(mask, network.get_parameter(name) != 0)
