import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import spinbench
from spinbench_plugins.tasks.prior_sample import PriorSample
from support.suites import write_suite
from support.tasks import read

YACHT = '{ name = "uci", dataset = "yacht" }'


@pytest.mark.parametrize(("dataset", "target"), [("yacht", 6), ("naval-propulsion-plant", 16)])
def test_uci_rows_are_those_of_the_standard_split(real_data, dataset, target):
    folder = real_data / "uci" / dataset
    table, rows = np.loadtxt(folder / "data.txt"), np.loadtxt(folder / "index_test_7.txt", int)
    inputs, targets = read("uci", root=real_data, dataset=dataset, split=7)
    assert inputs == pytest.approx(table[np.sort(rows), :target])
    assert targets == pytest.approx(table[np.sort(rows), target])
    rest = [read("uci", p, real_data, dataset=dataset, split=7)[1] for p in ("train", "validation")]
    assert np.sort(np.concatenate([targets, *rest])) == pytest.approx(np.sort(table[:, target]))


def test_seed_k_uses_split_k_and_every_family_beats_a_constant(cli, real_data):
    selection = (
        "--data",
        real_data,
        "--only",
        "seed=0,3",
        "--epochs",
        "2",
        "--set",
        "fit.passes=100",
    )
    rows = cli.run("overpruning-uci", *selection, "--set", f"benchmarks=[{{task={YACHT}}}]")
    splits = json.loads(Path("out/data.json").read_text())["splits"].values()
    assert {split["task"] for split in splits} == {f"uci dataset=yacht split={k}" for k in (0, 3)}
    assert len(rows) == 10
    for row in rows:
        test, train = (
            read("uci", p, real_data, dataset="yacht", split=row["seed"])[1]
            for p in ("test", "train")
        )
        errors = (test - train.mean()) / train.std()
        assert row["nll"] < (errors**2).mean() / 2 + math.log(train.std() * math.tau**0.5)


@pytest.mark.parametrize(
    ("file", "text", "keys", "problem"),
    [
        ("data.txt", "1 2\n3", {}, "data.txt: is damaged"),
        ("index_test_0.txt", "308", {}, "from 0 to 307"),
        ("index_target.txt", "0", {}, "no feature"),
        ("other", "", {"seeds": "[20]"}, "seeds below 20"),
        ("other", "", {"task": '{ name = "uci", dataset = "boat" }'}, "one of: yacht"),
    ],
)
def test_damaged_uci_files_are_named(cli, real_data, file, text, keys, problem):
    folder = Path("data/uci/yacht")
    folder.mkdir(parents=True)
    for source in (real_data / "uci/yacht").iterdir():
        shutil.copyfile(source, folder / source.name)
    (folder / file).write_text(text)
    suite = write_suite(**{"task": YACHT, **keys})
    assert problem in cli.refusal("run", suite, "--data", "data")


@pytest.mark.slow
def test_the_toy_overprunes_from_the_true_weights_and_more_with_fewer_rows(cli):
    tail = "".join(
        f'[[benchmarks]]\ntask = {{ name = "prior-sample", rows = {n} }}\n' for n in (5, 100)
    )
    suite = write_suite(
        task=None,
        model='"mlp"',
        priors='[{ name = "gaussian", std = 5.0 }]',
        methods='[{ name = "mean-field", estimator = "flipout" }]',
        baselines='["dense"]',
        dense=None,
        fit="{ epochs = 40, lr = 0.03, final_lr = 0.03, scale_lr = 0.03 }",
        tail=tail,
    )
    truth, few, _, many = cli.run(suite)
    assert few["active_share"] < many["active_share"] < 0.5
    assert truth["nll"] == pytest.approx(math.log(3 * math.sqrt(math.tau * math.e)), abs=0.07)

    dense = spinbench.load("out", benchmark=truth["benchmark"], method="dense")
    weights = spinbench.bayesianize(dense).mean
    assert weights.tolist() == pytest.approx(PriorSample(function=0).generating_weights())
    fitted = spinbench.load("out", benchmark=few["benchmark"], prior="gaussian")
    assert fitted(torch.zeros(1, 1))[0, 1].item() == pytest.approx(3)


def test_the_toy_refuses_another_architecture(cli):
    assert "made the data 151" in cli.refusal("run", write_suite(task='"prior-sample"'))
