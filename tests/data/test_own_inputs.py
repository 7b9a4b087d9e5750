"""Inputs that reach the model as they are, and numbers that lie far from zero."""

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset, TensorDataset

import spinbench
from spinbench import InputError, Split
from spinbench.bayes.task_network import TaskNetwork
from spinbench.data import splits
from spinbench.data.statistics import standardization
from support.suites import write_plugin, write_suite

OWN_INPUTS = """
    from typing import Literal
    from torch import nn

    class Own(spinbench.Task):
        "The class is given away by the first value."

        form: Literal["tokens", "images", "sequences", "dataset"] = "tokens"

        def load(self, split, source):
            random = torch.Generator().manual_seed(len(split))
            shape = {"images": (1, 3, 3), "sequences": (4, 2)}.get(self.form, (6,))
            inputs = torch.randint(1000, 1010, (200, *shape), generator=random)
            labels = inputs.flatten(1)[:, 0] % 2
            if self.form == "dataset":
                pairs = torch.utils.data.TensorDataset(inputs.int(), labels)
                return spinbench.Split.from_dataset(pairs, classes=2)
            if self.form == "tokens":
                return spinbench.Split(inputs.numpy(), labels.numpy(), 2, as_is=True)
            return spinbench.Split(inputs.double().numpy(), labels.numpy(), 2)

    class Lookup(nn.Module):
        def __init__(self, data):
            super().__init__()
            self.takes_ids = data.as_is == "int64"
            self.table, self.head = nn.Embedding(1010, 8), nn.Linear(8, data.outputs)

        def forward(self, inputs):
            first = inputs.flatten(1)[:, 0]
            return self.head(self.table(first if self.takes_ids else first.long()))

    class Reader(spinbench.Model):
        "It can learn only from unscaled values."

        def build(self, data):
            return Lookup(data)
"""


@pytest.mark.parametrize("form", ["tokens", "images", "sequences", "dataset"])
def test_inputs_reach_the_model_as_they_are_from_training_to_load(cli, form):
    keys = {
        "plugins": write_plugin(OWN_INPUTS),
        "task": f'{{ name = "own", form = "{form}" }}',
        "model": '"reader"',
        "priors": '["gaussian", { name = "spin", sparsity = 0.3 }]',
        "dense": '{ epochs = 8, batch_size = 20, optimizer = "adam", lr = 0.05 }',
        "finetune": "{ epochs = 1 }",
        "baselines": '["dense"]',
    }
    assert "augment.flip is for images" in cli.refusal(
        "run", write_suite(**keys, augment="{ flip = true }")
    )
    rows = {row["label"]: row for row in cli.run(write_suite(**keys))}
    assert {row["status"] for row in rows.values()} == {"ok"}
    assert rows["dense"]["accuracy"] == rows["spin@0.3"]["accuracy"] == 1

    bnn = spinbench.load("out", prior="spin", plugins=["mine.py"])
    shape = {"images": (1, 3, 3), "sequences": (4, 2)}.get(form, (6,))
    inputs = torch.stack([torch.full(shape, 1004), torch.full(shape, 1007)])
    assert bnn.sample(inputs, 5).mean(0).argmax(1).tolist() == [0, 1]


@pytest.mark.parametrize("form", ["tokens", "sequences", "dataset"])
def test_check_runs_such_a_task(cli, form):
    write_plugin(OWN_INPUTS.replace('= "tokens"\n', f'= "{form}"\n'))
    assert "ok       the run's network loads" in cli("check", "own", "--plugins", "mine.py").out


def test_integers_are_features_unless_they_are_marked():
    ids, labels = np.arange(8).reshape(4, 2), np.zeros(4)
    assert splits.checked(Split(ids, labels), "x").inputs.dtype == np.float32
    plain, marked = (splits.checked(Split(ids / 1, labels, as_is=v), "x") for v in (False, True))
    assert splits.fingerprint(plain, "x") != splits.fingerprint(marked, "x")


class Items(Dataset):
    def __init__(self, item):
        self.item = item

    def __len__(self):
        return 4

    def __getitem__(self, row):
        return self.item(row)


class Stream(IterableDataset):
    def __iter__(self):
        return ((torch.full((3, 2, 2), row, dtype=torch.uint8), row % 2) for row in range(4))


def test_a_dataset_of_uint8_images_is_the_same_as_an_array_of_them():
    images = np.arange(4, dtype=np.uint8).repeat(12).reshape(4, 3, 2, 2)
    forms = Split(images, np.arange(4) % 2, 2), Split.from_dataset(Stream(), 2)
    assert len({splits.fingerprint(splits.checked(split, "x"), "x") for split in forms}) == 1


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (lambda row: (torch.rand(2), 0), "differs from one read to the next"),
        (lambda row: (torch.ones(row + 1), 0), r"Items\[1\]: has a float32 input \(2,\)"),
        (lambda row: {"input_ids": torch.ones(2)}, "must be a pair"),
        (lambda row: (torch.full((2,), torch.nan), 0), "NaN or infinite"),
    ],
)
def test_an_unusable_dataset_is_explained(item, message):
    with pytest.raises(InputError, match=message):
        splits.fingerprint(splits.checked(Split.from_dataset(Items(item), 2), "x"), "x")


def test_a_bare_dataset_is_told_how_to_become_a_split():
    with pytest.raises(InputError, match=r"Split\.from_dataset"):
        splits.checked(TensorDataset(torch.ones(4, 2), torch.ones(4)), "x")


SHIFTED = """
    import numpy as np

    class Shifted(spinbench.Task):
        "A line with noise of sd 1.7, whose feature and target are both moved by `offset`."

        offset: float = 0.0

        def load(self, split, source):
            x, noise = np.random.RandomState(len(split)).normal(0, 17, (2, 200))
            return spinbench.Split(x[:, None] + self.offset, x + noise / 10 + self.offset)
"""


def test_an_offset_changes_no_score_and_load_predicts_in_the_targets_units(cli):
    scores = []
    for offset in (0.0, 1.7e9):
        suite = write_suite(
            plugins=write_plugin(SHIFTED),
            task=f'{{ name = "shifted", offset = {offset} }}',
            model='{ name = "mlp", hidden = [4], activation = "tanh", batch_norm = false }',
            dense='{ epochs = 10, passes = 10, optimizer = "adam", lr = 0.03 }',
            baselines='["dense"]',
        )
        rows = cli.run(suite, out=f"out-{offset:.0f}")
        scores.append([row[name] for row in rows for name in ("rmse", "nll", "crps")])
    assert scores[1] == pytest.approx(scores[0], rel=1e-3)

    inputs = torch.tensor([[-10.0], [10.0]], dtype=torch.float64) + 1.7e9
    means = spinbench.load("out-1700000000", method="dense")(inputs)[:, 0]
    assert (means - 1.7e9).tolist() == pytest.approx([-10, 10], abs=2)


@pytest.mark.parametrize("offset", [1.7e9, -1.7e12, 2**40])
def test_a_far_feature_is_standardised_as_in_float64(offset):
    column = np.arange(60) + offset
    split = splits.checked(Split(column[:, None], np.arange(60) % 2, classes=2), "x")
    network = TaskNetwork(torch.nn.Identity(), splits.info_of(split))
    network.load_state_dict(standardization(split))
    found = network.float()(torch.from_numpy(split.inputs))[:, 0]
    np.testing.assert_allclose(found, (column - column.mean()) / column.std(), atol=1e-4)


@pytest.mark.parametrize(
    "column",
    [
        np.arange(1990.0, 2020),
        1.7e9 + 86_400 * np.arange(30.0),
        np.full(30, 0.998),
        np.array([0.3, 0.1 + 0.2] * 15),
    ],
)
def test_ordinary_columns_stay_float32(column):
    split = splits.checked(Split(column[:, None], column), "x")
    assert (split.inputs.dtype, split.targets.dtype) == (np.float32, np.float32)


def test_a_single_test_row_keeps_the_precision_of_the_training_rows():
    column = 1.7e9 + np.arange(30.0)
    train = splits.checked(Split(column[:, None], column), "x")
    test = splits.checked(Split(column[3:4, None], column[3:4]), "x", train)
    assert test.inputs.item() == test.targets.item() == 1.7e9 + 3
