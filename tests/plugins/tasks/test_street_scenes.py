import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import spinbench
from spinbench import VOID
from spinbench.data import splits
from support.files import save_image, write_cityscapes
from support.suites import records, untimed, write_plugin, write_suite
from support.tasks import read

MASK = "data/cityscapes/gtFine/val/city1/city1_000001_000019_gtFine_labelIds.png"
PIXELWISE = """
    class Pixelwise(spinbench.Model):
        def build(self, data):
            layers = torch.nn.Conv2d(3, 16, 1), torch.nn.BatchNorm2d(16), torch.nn.ReLU()
            return torch.nn.Sequential(*layers, torch.nn.Conv2d(16, data.outputs, 1))
"""


def scenes_suite(**keys):
    defaults = {"plugins": write_plugin(PIXELWISE), "task": '"cityscapes"', "model": '"pixelwise"'}
    return write_suite(**{**defaults, **keys})


def test_ids_become_classes():
    write_cityscapes("data/cityscapes")
    assert read("cityscapes")[1][0, 0, ::16].tolist() == [VOID, 0, 1, 10, 13, 18]


def test_train_ids_are_not_mapped_again():
    write_cityscapes("data/cityscapes", ids=(VOID, 0, 7, 8, 13, 18), kind="labelTrainIds")
    assert read("cityscapes")[1][0, 0, ::16].tolist() == [VOID, 0, 7, 8, 13, 18]


@pytest.mark.parametrize("size", [[35, 53], [100, 131]])
def test_resizing_adds_no_new_id(size):
    write_cityscapes("data/cityscapes")
    images, masks = read("cityscapes", size=size)
    assert (images.shape[2:], masks.shape[1:]) == (tuple(size), tuple(size))
    assert np.unique(masks).tolist() == [0, 1, 10, 13, 18, VOID]


def test_each_archive_unpacked_into_a_folder_of_its_own():
    write_cityscapes("whole/cityscapes")
    for name in ("leftImg8bit", "gtFine"):
        shutil.copytree(f"whole/cityscapes/{name}", f"data/{name}_trainvaltest/{name}")
    np.testing.assert_equal(read("cityscapes"), read("cityscapes", root="whole"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: shutil.rmtree("data/cityscapes"), "Register at www.cityscapes-dataset.com"),
        (lambda: Path(MASK).unlink(), f"{MASK}: is missing"),
        (
            lambda: Path(MASK).write_bytes(Path(MASK).read_bytes()[:60]),
            f"{MASK}: is not a readable",
        ),
        (lambda: save_image(MASK, np.zeros((64, 96, 3), np.uint8)), "not a mask of class numbers"),
        (lambda: save_image(MASK, np.zeros((32, 96), np.uint8)), "is 96 x 32 pixels, not 96 x 64"),
    ],
)
@pytest.mark.parametrize("largest_row", [1, 2**20], ids=["streamed", "held"])
def test_missing_or_damaged_scenes(cli, monkeypatch, damage, message, largest_row):
    monkeypatch.setattr(splits, "_LARGEST_ROW_BYTES", largest_row)
    write_cityscapes("data/cityscapes")
    damage()
    assert message in cli.refusal("run", scenes_suite(), "--data", "data")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": '"mlp"'}, "Choose 'unet'"),
        ({"model": '"resnet20"'}, "Choose 'unet'"),
        ({"inputs": "{ resize = 32 }"}, "inputs.resize is for images without masks"),
        ({"fit": "{ mixup = 1 }"}, "fit.mixup is for image classification"),
    ],
)
def test_what_segmentation_rules_out(cli, keys, message):
    write_cityscapes("data/cityscapes")
    assert message in cli.refusal("run", scenes_suite(**keys), "--data", "data")


def test_segmentation_learns_and_divides_the_kl_by_the_labelled_pixels(cli, monkeypatch):
    write_cityscapes("data/cityscapes")
    suite = scenes_suite(
        dense="{ epochs = 60, lr = 0.1 }", augment="{ jitter = 0 }", fit="{ epochs = 1 }"
    )
    (row,) = cli.run(suite, "--data", "data")
    assert row["pixel_accuracy"] > 0.5
    assert row["partial"]
    (epoch,) = records(kind="fit")[0]["training"][0]["epochs"]
    assert row["kl"] / epoch["kl"] == pytest.approx(3 * 64 * 80, rel=0.01)
    bnn = spinbench.load("out", plugins=["mine.py"])
    assert bnn.sample(torch.rand(1, 3, 9, 7), 2).shape == (2, 1, 19, 9, 7)

    (single,) = cli.run(suite, "--data", "data", "--set", "evaluate.batch_size=1", out="single")
    assert untimed([single])[0] == pytest.approx(untimed([row])[0], abs=1e-5)
    monkeypatch.setattr(splits, "_LARGEST_ROW_BYTES", 1)
    assert untimed(cli.run(suite, "--data", "data", out="streamed")) == untimed([row])


def test_real_camvid(real_data):
    images, masks = read("camvid", root=real_data)
    assert images.shape[1:] == (3, 360, 480)
    assert set(np.unique(masks)) <= {*range(11), VOID}
    assert 0 < (masks == VOID).mean() < 0.1
