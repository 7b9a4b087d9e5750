from pathlib import Path

import numpy as np
import pytest

from spinbench import DataSource
from spinbench_plugins.tasks.uci import Uci
from support.suites import write_suite

# The features are: distinct, two values, constant. The target is the row's number.
TABLE = np.column_stack(
    [np.random.default_rng(0).permutation(60), np.arange(60) % 2, np.ones(60), np.arange(60)]
)
GAP = '{ name = "uci", dataset = "made", split = "gap" }'


@pytest.fixture(autouse=True)
def _made_up_set(_isolated):
    (folder := Path("data/uci/made")).mkdir(parents=True)
    for name, values in {"data": TABLE, "index_features": [0, 1, 2], "index_target": [3]}.items():
        np.savetxt(folder / f"{name}.txt", values)


def load(seed, root=Path("data"), **options):
    task = Uci(**{"dataset": "made", "split": "gap", **options}).for_seed(seed)
    return [task.load(part, DataSource(root / "uci", Path())) for part in ("train", "test")]


def test_seed_k_tests_on_the_middle_third_of_feature_k():
    train, test = load(0)
    assert sorted(test.inputs[:, 0]) == list(range(20, 40))
    assert sorted([*train.targets, *test.targets]) == list(range(60))
    assert not train.notes
    assert np.array_equal(load(5, feature=0)[1].targets, test.targets)


def test_ties_keep_the_order_of_the_file_and_are_pointed_out():
    train, test = load(1)
    assert list(test.targets) == [*range(1, 20, 2), *range(40, 60, 2)]
    assert "has 2 values. 20 of its gap's 20 rows" in train.notes[0]


def test_real_gaps_hold_no_training_row_and_are_as_large_as_forecast(real_data):
    size = Uci(dataset="concrete", split="gap").expected_size()
    for seed in range(8):
        train, test = (part.inputs[:, seed] for part in load(seed, real_data, dataset="concrete"))
        assert not ((test.min() < train) & (train < test.max())).any()
        assert (len(train), len(test)) == (size.train_rows, size.test_rows) == (687, 343)


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"seeds": "[0, 2]"}, "feature 2 of made is constant"),
        ({"seeds": "[3]"}, "list seeds among [0, 1]"),
        ({"task": '{ name = "uci", dataset = "made", feature = 1 }'}, 'Add split = "gap"'),
    ],
)
def test_a_gap_that_cannot_be_made_is_refused(cli, keys, problem):
    assert problem in cli.refusal("run", write_suite(**{"task": GAP, **keys}), "--data", "data")


def test_overlap_widens_intervals_at_any_share_unless_all_seeds_have_one_gap(cli):
    grid = '{ train_share = [0.5, 1.0], "task.feature" = ["seed", 0] }'
    short = "{ epochs = 1, passes = 1 }"
    keys = {"priors": None, "baselines": '["dense"]', "dense": short}
    rows = cli.run(write_suite(task=GAP, grid=grid, **keys), "--data", "data")
    assert [row["test_ratio"] for row in rows] == [0.5, None, 0.5, None]
