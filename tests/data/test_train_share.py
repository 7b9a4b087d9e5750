import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch

import spinbench
from spinbench import LazyArray, Split
from spinbench.contracts.options import Place
from spinbench.contracts.registry import Registry
from spinbench.contracts.settings import InputSettings
from spinbench.data.catalog import Catalog, split_refs
from spinbench.data.splits import share_of
from spinbench.runner.loading import SavedRow
from spinbench.store.folder import RunFolder
from support.suites import records, stages, write_suite


def splits(share, limit=None):
    task, catalog = Registry().choose("task", "digits", {}, Place("test")), Catalog(None)
    return {role: catalog.get(ref) for role, ref in split_refs(task, [], limit, share).items()}


@pytest.mark.parametrize("lazy", [False, True])
def test_shares_are_nested_and_spread_over_rows_that_are_sorted_by_class(lazy):
    numbers = np.arange(1000)
    inputs = LazyArray(numbers, np.atleast_1d, (1,), np.int64) if lazy else numbers[:, None]
    whole, kept = Split(inputs, numbers // 250, 4, as_is=True), []
    for share, rows in [(0.05, 50), (0.1, 100), (0.333, 333), (0.9999, 1000)]:
        part = share_of(whole, share)
        own = np.asarray(part.inputs)[:, 0]
        assert len(set(own)) == rows
        assert (part.targets == own // 250).all()
        assert np.bincount(part.targets).min() > rows / 8
        kept.append(set(own))
    assert all(smaller < larger for smaller, larger in pairwise(kept))


@pytest.mark.parametrize("limit", [None, 100])
def test_only_the_training_rows_change(limit):
    whole, part = splits(1.0, limit), splits(0.25, limit)
    assert len(part["train"].inputs) == round(len(whole["train"].inputs) / 4)
    assert {x.tobytes() for x in part["train"].inputs} < {
        x.tobytes() for x in whole["train"].inputs
    }
    assert part["train"].partial == (limit is not None)
    for role in ("validation", "test"):
        assert np.array_equal(part[role].inputs, whole[role].inputs)


def test_a_trial_keeps_two_rows_and_a_whole_run_refuses_to(cli):
    assert len(splits(0.001, limit=20)["train"].inputs) == 2
    suite = write_suite(train_share="0.0001")
    assert "train_share = 0.0001 leaves fewer than 2" in cli.refusal("run", suite)


@pytest.mark.parametrize("value", ["0", "1.5", "10", '"half"', "true", "[0.1, 1.0]"])
def test_a_share_that_is_none_is_refused(cli, value):
    assert "suite.toml: train_share: must be" in cli.refusal("plan", write_suite(train_share=value))


def test_the_forecast_of_unread_data_counts_the_share():
    task = Registry().choose("task", "mnist", {}, Place("test"))
    train = split_refs(task, [], None, 0.1)["train"]
    assert Catalog(None).expected(train, InputSettings())[1] == 5400


def test_a_grid_of_shares_reuses_the_whole_data_and_can_be_selected_and_loaded(cli):
    (plain,) = cli.run(write_suite())
    before = stages()
    suite = write_suite(grid="{ train_share = [0.1, 1] }")
    cli.run(suite, "--only", "train_share=1.0")
    assert stages() == before

    small, whole = cli.run(suite)
    assert whole["nll"] == plain["nll"] < small["nll"]
    assert small["benchmark"].endswith("/ elbo / train_share=0.1")
    assert not small["partial"]
    for role, count in {"train": 2, "validation": 1, "test": 1}.items():
        assert len({r["inputs"]["data"][role] for r in records(kind="evaluate")}) == count
    assert list(spinbench.results("out", only={"train_share": 0.1})["nll"]) == [small["nll"]]

    run = RunFolder(Path("out"))
    saved = SavedRow(run, run.rows()[0], Registry(), Catalog(None), torch.device("cpu"))
    assert np.array_equal(saved.context.split("train").inputs, splits(0.1)["train"].inputs)


def test_shares_are_compared_and_ranked_apart_and_an_entry_carries_its_own(cli):
    tail = "[[benchmarks]]\ntrain_share = 0.2\n[[benchmarks]]"
    cli.run(write_suite(seeds="[0, 1]", baselines='["dense"]', tail=tail))
    compared = spinbench.compare("out", against="dense")
    assert list(compared.groupby("benchmark").size()) == [2, 2]

    cli("leaderboard", "add", "out")
    cli("leaderboard", "build")
    rows = json.loads(Path("site/results.json").read_text())
    assert len({row["table"] for row in rows}) == 2 == len(rows) / 4
    entries = {path: json.loads(path.read_text()) for path in Path().glob("lead*/*/gaussian*")}
    (path,) = (path for path, entry in entries.items() if "train_share" in json.dumps(entry))
    assert "--set train_share=0.2" in entries[path]["command"]
    verified = cli("leaderboard", "verify", path, "--device", "cpu", "--tolerance", "0")
    assert "is reproduced" in verified.out
