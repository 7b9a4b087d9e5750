import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spinbench import InputError, LazyArray, Split
from spinbench.data import splits
from spinbench.data.statistics import observations, standardization
from support.batches import training_batches


@given(st.integers(2, 60), st.integers(2, 20))
def test_an_epoch_uses_each_row_once_and_no_batch_of_one(rows, batch_size):
    split = Split(np.arange(rows)[:, None], np.arange(rows))
    batches = list(training_batches(split, batch_size=batch_size).epoch(0))
    assert sorted(torch.cat([y for _, y in batches]).tolist()) == list(range(rows))
    assert all(len(x) > 1 and torch.equal(x[:, 0], y) for x, y in batches)


def test_a_streamed_split_gives_the_same_batches_and_reads_just_ahead(monkeypatch):
    images, reads = np.random.default_rng(0).integers(0, 256, (20, 3, 4, 4), np.uint8), []
    whole = Split(images, np.arange(20), classes=20)
    resident = training_batches(whole, {"crop": 1}, batch_size=3)
    lazy = LazyArray(range(20), lambda row: reads.append(row) or images[row], (3, 4, 4))
    monkeypatch.setattr(splits, "_LARGEST_ROW_BYTES", 1)
    streamed = training_batches(Split(lazy, np.arange(20), classes=20), {"crop": 1}, batch_size=3)
    epoch = streamed.epoch(0)
    first = next(epoch)
    assert len(reads) <= 6
    torch.testing.assert_close([first, *epoch], list(resident.epoch(0)))
    torch.testing.assert_close(list(streamed.data.in_order(7)), list(resident.data.in_order(7)))
    assert splits.fingerprint(streamed.data.split, "x") == splits.fingerprint(whole, "x")


def test_standardization_matches_numpy():
    images = np.random.default_rng(0).integers(0, 256, (9, 3, 4, 4), dtype=np.uint8)
    found = standardization(Split(images, np.zeros(9), classes=2))
    np.testing.assert_allclose(found["input_mean"].flatten(), images.mean((0, 2, 3)) / 255, 1e-6)
    np.testing.assert_allclose(found["input_std"].flatten(), images.std((0, 2, 3)) / 255, 1e-6)


def test_constant_blank_and_indicator_features():
    table = np.array([[0.1, 1, 0, np.nan], [0.1, 5, 0, np.nan], [0.1, np.nan, 1, np.nan]], "f")
    found = standardization(Split(table, np.array([0, 2, 4.0])))
    assert found["input_std"].tolist() == [np.inf, 2, 1, np.inf]
    assert (found["input_mean"][1], found["target_mean"]) == (3, 2)


def test_segmentation_observes_each_labelled_pixel():
    masks = np.array([[[0, 255], [1, 1]]] * 3, np.uint8)
    assert observations(Split(np.zeros((3, 1, 2, 2), np.uint8), masks, classes=2)) == 9


@given(st.integers(3, 500))
def test_a_tenth_is_held_out(rows):
    train, validation = splits.hold_out(Split(np.arange(rows)[:, None], np.arange(rows)), "x")
    assert sorted([*train.targets, *validation.targets]) == list(range(rows))
    assert len(validation.targets) == max(1, round(rows / 10))


def test_a_limit_samples_a_sorted_file_throughout():
    split = Split(np.zeros((1000, 1)), np.arange(1000) // 100, classes=10)
    sample = splits.limited(split, 100)
    assert (len(sample.targets), len(set(sample.targets)), sample.partial) == (100, 10, True)
    assert not splits.limited(split, 1000).partial


def test_ood_images_take_the_shape_of_the_task():
    red = np.zeros((2, 3, 16, 16), np.uint8)
    red[:, 0] = 255
    grey = splits.shaped_like(Split(red, np.zeros(2)), (1, 8, 8), "x")
    assert grey.inputs.shape == (2, 1, 8, 8)
    assert (grey.inputs == 76).all()
    assert (splits.shaped_like(grey, (3, 4, 4), "x").inputs == np.full((2, 3, 4, 4), 76)).all()


@pytest.mark.parametrize(
    ("split", "message"),
    [
        (Split(np.zeros((4, 8, 8), int), np.zeros(4)), "inputs must be"),
        (Split(np.zeros((4, 2)), np.zeros(3)), "one target for each"),
        (Split(np.full((4, 2), np.inf), np.zeros(4)), "infinite"),
        (Split(np.zeros((4, 2)), np.full(4, np.nan)), "NaN"),
        (Split(np.zeros((2, 2)), np.array([0, 3]), classes=3), "has the label 3"),
    ],
)
def test_a_malformed_split_is_refused(split, message):
    with pytest.raises(InputError, match=message):
        splits.checked(split, "mine")
