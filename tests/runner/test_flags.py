"""Rows that finish without an error, and still must not be trusted."""

import json
import math
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from spinbench.reporting.flags import flags_of
from spinbench.runner.session import Request, Session
from spinbench.store.records import Chance
from support.files import write_cityscapes
from support.suites import ROOT, write_plugin, write_suite

TEN_CLASSES, RARE_CLASS = Chance.of_classes(10), Chance.of_counts([990, 10, 0])
NOISE = """
    import numpy as np
    class Slope(spinbench.Task):
        slope: float
        def load(self, split, source):
            x, noise = np.random.default_rng(split == "train").normal(size=(2, 600))
            return spinbench.Split(x[:, None], 50 + 10 * (self.slope * x + noise))
"""


def flags(rows):
    assert {row["status"] for row in rows} == {"ok"}
    return [row["flags"] for row in rows]


@pytest.mark.parametrize(
    ("metrics", "chance", "expected"),
    [
        ({"r_hat": 2.7}, None, ["unconverged"]),
        ({"r_hat": 1.2}, None, ["unconverged"]),
        ({"r_hat": 1.05, "kl": None}, None, []),
        ({"r_hat": 1.4, "r_hat_median": 1.05, "r_hat_95": 1.1}, None, []),
        ({"r_hat": 1.6, "r_hat_median": 1.05}, None, ["unconverged"]),
        ({"r_hat": 1.3, "r_hat_median": 1.2}, None, ["unconverged"]),
        ({"r_hat": 1.02, "heat": 3.0}, None, ["unconverged"]),
        ({"r_hat": 1.02, "heat": 1.1}, None, []),
        ({"kl": -55_234.0, "brier": 1.7}, None, ["chance-level", "negative-kl"]),
        ({"kl": -0.01, "brier": 0.3}, None, []),
        ({"accuracy": 0.11, "nll": 2.3}, TEN_CLASSES, ["chance-level"]),
        ({"accuracy": 0.1, "nll": 160.0}, TEN_CLASSES, ["chance-level"]),
        ({"accuracy": 0.8, "nll": 3.0}, TEN_CLASSES, []),
        ({"accuracy": 0.99, "nll": 0.056}, RARE_CLASS, ["chance-level"]),
        ({"accuracy": 0.99, "nll": 0.03}, RARE_CLASS, []),
        ({"pixel_accuracy": 0.99, "nll": 0.07}, RARE_CLASS, ["chance-level"]),
        ({"rmse": 3.1, "crps": 1.7}, Chance(rmse=3.0), ["chance-level"]),
        ({"rmse": 2.5, "crps": 1.7}, Chance(rmse=3.0), []),
        ({"rmse": 1.57, "crps": 0.28}, Chance(rmse=1.15), []),
    ],
)
def test_the_rule(metrics, chance, expected):
    assert list(flags_of(metrics, chance=chance)) == expected


def test_chance_is_the_score_of_the_base_rates():
    assert RARE_CLASS.accuracy == 0.99
    assert RARE_CLASS.nll == pytest.approx(-0.99 * math.log(0.99) - 0.01 * math.log(0.01))


def test_dead_fits_and_an_unnormalised_prior_are_flagged(cli):
    plugins = write_plugin("""
        class Lifted(spinbench.Prior):
            def log_prob(self, w, state):
                return 30 - w * w
    """)
    priors = '["gaussian", "lifted", { name = "laplace", fit = { init_std = 100.0 } }]'
    suite = write_suite(plugins=plugins, priors=priors, model='{ name = "mlp", hidden = [32] }')
    assert flags(cli.run(suite)) == ["", "negative-kl", "chance-level"]


def test_a_regression_that_learned_nothing_is_flagged(cli):
    tail = "".join(f'[[benchmarks]]\ntask = {{ name = "slope", slope = {s} }}\n' for s in (0, 2))
    suite = write_suite(plugins=write_plugin(NOISE), task=None, tail=tail)
    assert flags(cli.run(suite)) == ["chance-level", ""]


def test_a_segmentation_that_ignores_its_images_is_flagged(cli):
    write_cityscapes("data/cityscapes")
    plugins = write_plugin("""
        class Blind(torch.nn.Conv2d):
            def forward(self, x):
                return super().forward(0 * x)
        class Ignoring(spinbench.Model):
            def build(self, data):
                return Blind(3, data.outputs, 1)
    """)
    keys = {"task": '"cityscapes"', "model": '"ignoring"', "priors": "[]", "baselines": '["dense"]'}
    assert flags(cli.run(write_suite(plugins=plugins, **keys), "--data", "data")) == [
        "chance-level"
    ]


def shortened(suite, **flags):
    return ["shortened" in row.flags for row in Session(Request(suite, "out", **flags)).rows()]


def test_shortened_means_that_the_command_cut_a_training_which_the_row_rests_on():
    suite = write_suite(baselines='["dense", "sparse", "ensemble"]')
    assert shortened(suite) == [False] * 4
    assert shortened(suite, epochs=1) == [True] * 4
    assert shortened(suite, epochs=3) == [False] * 4
    assert shortened(suite, assignments={"fit.epochs": 1}) == [False, False, True, True]
    assert shortened(suite, assignments={"finetune.epochs": 1}) == [False, True, False, False]
    assert shortened(suite, assignments={"fit.lr": 0.1}, limit=10) == [False] * 4
    assert not any(shortened("quick"))

    whole = {"task": "digits", "model": "mlp", "priors": ["gaussian"], "fit.epochs": 2}
    assert not any(shortened("blank", assignments=whole))


def test_a_released_folder_shows_flags(cli):
    with tarfile.open(ROOT / "tests/store/format-1-every-method.tar.xz") as archive:
        archive.extractall(filter="data")
    rows = cli.rows()
    assert [row["label"] for row in rows if "unconverged" in row["flags"]] == ["hmc", "hmc"]
    spread = np.loadtxt("points.csv", delimiter=",", skiprows=1, usecols=0).std()
    for row in rows:
        if row["rmse"] and abs(row["rmse"] / spread - 1) > 0.15:
            assert ("chance-level" in row["flags"]) == (row["rmse"] > spread)
    assert not any("shortened" in row["flags"] for row in rows)

    shutil.copytree(ROOT / "tests/store/format-1", "trial")
    listing = json.loads(Path("trial/run.json").read_text())
    for table in ("dense", "finetune", "fit"):
        listing["rows"][0]["settings"][table]["epochs"] = 1
    Path("trial/run.json").write_text(json.dumps(listing))
    assert flags(cli.rows("trial")) == ["shortened", ""]
