"""The suite that compares priors at fixed widths."""

import math
import tomllib

import pytest
import torch

import spinbench
from spinbench.hashing import digest
from spinbench.suite.suite import load_suite
from support.suites import ROOT

WRITTEN = tomllib.loads((ROOT / "suites/standard.toml").read_text("utf-8"))
LENET_PRIORS = WRITTEN["benchmarks"][-1]["priors"]


@pytest.fixture(scope="module")
def experiments():
    return load_suite("standard").experiments


def test_its_settings_never_change(experiments):
    """Nor may a default that it leaves unstated. A new setting is left out at its default."""
    rows = [
        [row.benchmark, row.label, row.seed, row.sparsity, row.settings.model_dump(mode="json")]
        + [c and c.plugin.model_dump(mode="json") for c in (row.model, row.method, row.prior)]
        for row in experiments
    ]
    assert digest(rows)[:16] == "9b80616bbea2862c"


def test_lenet_only_adds_the_correlated_prior():
    assert [each for each in LENET_PRIORS if each["name"] != "correlated"] == WRITTEN["priors"]


def test_the_ensembles_members_train_as_the_dense_network_does(experiments):
    for row in (row for row in experiments if row.method.name == "ensemble"):
        assert dict(row.settings.dense).items() - dict(row.settings.fit).items() == {
            ("checkpoint", None)
        }


@pytest.mark.parametrize("label", ["gaussian", "laplace", "student-t", "scale-mixture"])
def test_the_matched_priors_have_one_variance(label):
    (options,) = ({**each} for each in WRITTEN["priors"] if each["label"] == label)
    del options["label"]
    prior = spinbench.prior(options.pop("name"), **options)
    bnn = spinbench.bayesianize(torch.nn.Linear(50, 1, bias=False).double(), prior)
    # By quadrature, with w = sinh(u) / 100 so as to reach far into the tails.
    u = torch.linspace(-16, 16, 20_001, dtype=torch.float64)
    w = u.sinh() / 100
    density = prior.log_prob(w[:, None].expand(-1, 50), bnn.state())[:, 0].exp()
    assert math.isclose(torch.trapezoid(w**2 * density, w), 2 / 50, rel_tol=1e-3)
