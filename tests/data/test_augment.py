import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import functional as tv

from spinbench import VOID, DataInfo, Split
from spinbench.data.augment import crop_and_flip, jitter
from spinbench.data.pixels import resized_crops
from support.batches import training_batches


def epoch(split, augment=None, **settings):
    inputs, targets = zip(*training_batches(split, augment, **settings).epoch(0), strict=True)
    return torch.cat(inputs), torch.cat(targets)


def black_and_white(rows=400):
    labels = np.arange(rows) % 2
    return Split(
        np.tile((255 * labels).astype(np.uint8)[:, None, None, None], (1, 1, 16, 16)), labels, 2
    )


@given(st.integers(0, 4), st.integers(0, 4), st.booleans())
def test_crop_and_flip_match_torchvision(down, right, flip):
    images = torch.randint(256, (1, 3, 5, 7), dtype=torch.uint8)
    expected = tv.crop(tv.pad(images, [2]), down, right, 5, 7)
    ours = crop_and_flip(images, 2, torch.tensor([[down, right]]), torch.tensor([flip]))
    assert torch.equal(ours, tv.hflip(expected) if flip else expected)


@given(st.floats(0, 2), st.floats(0, 2), st.floats(0, 2))
def test_jitter_matches_torchvision(brightness, contrast, saturation):
    images = torch.rand(1, 3, 5, 7)
    expected = tv.adjust_contrast(tv.adjust_brightness(images, brightness), contrast)
    ours = jitter(images, torch.tensor([[brightness, contrast, saturation]]))
    torch.testing.assert_close(ours, tv.adjust_saturation(expected, saturation), atol=1e-3, rtol=0)


def test_each_image_gets_its_own_augmentation():
    images = np.tile(np.arange(1, 17, dtype=np.uint8).reshape(1, 1, 4, 4), (500, 1, 1, 1))
    inputs, _ = epoch(Split(images, np.zeros(500)), {"crop": 1, "flip": True}, batch_size=500)
    assert len(inputs.unique(dim=0)) == 3 * 3 * 2


def test_images_are_enlarged_before_they_are_cropped():
    white = Split(np.full((200, 1, 4, 4), 255, np.uint8), np.zeros(200))
    inputs, _ = epoch(white, {"crop": 1}, info=DataInfo("regression", (1, 16, 16), 1))
    assert inputs.shape[2:] == (16, 16)
    assert (inputs > 0).sum((1, 2, 3)).min() == 15 * 15


def test_masks_move_with_their_images_and_padding_is_void():
    masks = np.random.default_rng(0).integers(1, 5, (50, 6, 8), np.uint8)
    inputs, targets = epoch(Split(masks[:, None], masks, 5), {"crop": 2, "flip": True})
    assert (targets == VOID).any()
    assert torch.equal(inputs[:, 0], targets.masked_fill(targets == VOID, 0))


@pytest.mark.parametrize("mixing", [{"mixup": 1.0}, {"cutmix": 1.0}, {"mixup": 1.0, "cutmix": 1.0}])
def test_mixed_labels_are_the_shares_of_their_pixels(mixing):
    inputs, targets = epoch(black_and_white(), batch_size=4, **mixing)
    torch.testing.assert_close(targets[:, 1], inputs.mean((1, 2, 3)))
    torch.testing.assert_close(targets.sum(1), torch.ones(400))
    mixed = (targets.amax(1) < 1).view(100, 4).any(1)
    assert 0.3 < mixed.float().mean() < 0.6
    assert (inputs.frac() > 0).any() == ("mixup" in mixing)


def test_label_smoothing_is_torchs():
    split, logits = black_and_white(), torch.randn(400, 2)
    soft, hard = epoch(split, label_smoothing=0.1)[1], epoch(split)[1]
    loss = torch.nn.functional.cross_entropy
    torch.testing.assert_close(loss(logits, soft), loss(logits, hard, label_smoothing=0.1))


def test_erasing_covers_a_box_in_some_images():
    checks = np.tile(255 * (np.indices((32, 32)).sum(0) % 2).astype(np.uint8), (400, 1, 1, 1))
    inputs, _ = epoch(Split(checks, np.zeros(400)), erase=0.25)
    erased = (inputs == 0.5).float().mean((1, 2, 3))
    assert 0.18 < (erased > 0).float().mean() < 0.32
    assert erased.max() < 0.43


@pytest.mark.parametrize("size", [(56, 56), (7, 9)])
def test_resized_crops_are_torchvisions(size):
    from torchvision.transforms.v2.functional import resized_crop

    images, boxes = torch.rand(3, 3, 16, 20), [[0, 0, 16, 20], [3, 5, 9, 19], [15, 2, 16, 4]]
    for ours, image, (top, left, bottom, right) in zip(
        resized_crops(images, torch.tensor(boxes), size), images, boxes, strict=True
    ):
        torch.testing.assert_close(
            ours, resized_crop(image, top, left, bottom - top, right - left, size)
        )


def test_a_resized_crop_keeps_boxes_like_torchvisions():
    from scipy.stats import ks_2samp
    from torchvision.transforms import RandomResizedCrop

    # Each pixel holds its own row and column, so a crop's corners tell its box.
    grid = np.stack([*np.mgrid[:64, :64], np.zeros((64, 64))]).astype(np.uint8)
    split = Split(np.tile(grid, (1000, 1, 1, 1)), np.zeros(1000, np.int64), 2)
    info = DataInfo("classification", (3, 64, 64), 2)
    batches = training_batches(split, {"crop": "resized"}, "cpu", info, batch_size=1000)
    ((images, _),) = batches.epoch(0)
    first, last = (255 * images[:, :2, corner, corner] for corner in (0, -1))
    ours = torch.cat([first, last - first + 1], 1).round().numpy()
    ranges = (0.08, 1.0), (3 / 4, 4 / 3)
    theirs = np.array([RandomResizedCrop.get_params(images[0], *ranges) for _ in range(1000)])
    assert ks_2samp(ours, theirs).pvalue.min() > 0.01
