import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spinbench import InputError, Split
from spinbench.data import splits
from spinbench.data.batches import DeviceSplit, crop_and_flip, training_batches
from spinbench.suite.settings import AugmentSettings


@given(st.integers(2, 60), st.integers(2, 20))
def test_an_epoch_uses_each_row_once_and_no_batch_of_one(rows, batch_size):
    split = DeviceSplit(torch.arange(rows)[:, None], torch.arange(rows))
    batches = list(training_batches(split, batch_size, AugmentSettings(), seed=0))
    assert sorted(torch.cat([y for _, y in batches]).tolist()) == list(range(rows))
    assert all(len(x) > 1 and torch.equal(x[:, 0], y) for x, y in batches)


@given(st.integers(0, 4), st.integers(0, 4), st.booleans())
def test_crop_and_flip_match_torchvision(down, right, flip):
    from torchvision.transforms import functional as tv

    images = torch.randint(256, (1, 3, 5, 7), dtype=torch.uint8)
    expected = tv.crop(tv.pad(images, [2]), down, right, 5, 7)
    ours = crop_and_flip(images, 2, torch.tensor([[down, right]]), torch.tensor([flip]))
    assert torch.equal(ours, tv.hflip(expected) if flip else expected)


def test_each_image_gets_its_own_augmentation():
    image = torch.arange(1, 17, dtype=torch.uint8).view(1, 1, 4, 4)
    split = DeviceSplit(image.expand(500, -1, -1, -1), torch.zeros(500))
    ((batch, _),) = training_batches(split, 500, AugmentSettings(crop=1, flip=True), seed=0)
    assert len(batch.unique(dim=0)) == 3 * 3 * 2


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
        (Split(np.zeros((4, 8, 8)), np.zeros(4)), "inputs must be"),
        (Split(np.zeros((4, 2)), np.zeros(3)), "one target for each"),
        (Split(np.full((4, 2), np.nan), np.zeros(4)), "NaN"),
        (Split(np.zeros((2, 2)), np.array([0, 3]), classes=3), "has the label 3"),
    ],
)
def test_a_malformed_split_is_refused(split, message):
    with pytest.raises(InputError, match=message):
        splits.checked(split, "mine")
