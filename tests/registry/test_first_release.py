import json
from pathlib import Path

import pytest
import torch

import spinbench

FOLDER = Path(__file__).with_name("first-release")


def test_its_plugins_of_every_kind_give_what_they_gave_then(cli):
    """results.json was written by the first release, from this same suite."""
    rows = {row["label"]: row for row in cli.run(FOLDER / "suite.toml")}
    expected = json.loads((FOLDER / "results.json").read_text())
    assert len(rows) == len(expected) == 8
    for label, then in expected.items():
        # Fine-tuning has been corrected since.
        share = 2e-2 if "@" in label else 1e-3
        assert {key: rows[label][key] for key in then} == pytest.approx(then, rel=share)

    plugins = [FOLDER / "plugins.py"]
    bnn = spinbench.load("out", prior="signed", method="fixed-variance", plugins=plugins)
    assert bnn.posterior().std.unique().tolist() == pytest.approx([0.03])
    mean = spinbench.bayesianize(bnn.mean_network()).mean
    assert torch.equal(mean.sign(), bnn.prior_state.dense.sign())
