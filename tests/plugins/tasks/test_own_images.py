import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from spinbench import DataSource, InputError
from spinbench_plugins.tasks.image_folder import ImageFolder
from support.files import labelled_images, save_image, write_class_folders, write_parquet
from support.hub import run_against, serve_hub
from support.suites import stages, write_suite
from support.tasks import read


def rgb(rows, seed=0):
    return labelled_images(rows, seed, (8, 8, 3), classes=3)


def test_every_kind_of_image_becomes_three_channels():
    write_class_folders("own/train", *rgb(9))
    grey = Image.new("RGB", (20, 12), (100, 100, 100))
    for mode, suffix in [("L", "png"), ("CMYK", "JPG"), ("RGBA", "png"), ("LA", "png")]:
        save_image(f"own/test/000/{mode}.{suffix}", grey.convert(mode))
    save_image("own/test/000/palette.gif", grey.quantize())
    save_image("own/test/000/deep.png", np.full((8, 8), 100 * 257, np.uint16))
    for litter in (
        "own/test/000/._L.png",
        "own/train/.ipynb_checkpoints/a.png",
        "own/test/000/a.txt",
    ):
        Path(litter).parent.mkdir(exist_ok=True)
        Path(litter).write_text("not an image")
    images, _ = read("image-folder", path="own")
    assert images.shape == (6, 3, 8, 8)
    np.testing.assert_allclose(images, 100, atol=1)


def test_photographs_are_turned_upright():
    write_class_folders("own/Training", *rgb(9))
    upright, exif = rgb(1)[0][0], Image.Exif()
    exif[0x0112] = 6
    Path("own/val/001").mkdir(parents=True)
    Image.fromarray(np.rot90(upright)).save("own/val/001/a.png", exif=exif)
    images, labels = read("image-folder", path="own")
    np.testing.assert_array_equal(images[0], upright.transpose(2, 0, 1))
    assert labels.tolist() == [1]


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_whose_resolution_unit_is_text_is_turned_as_pillow_turns_it(orientation):
    write_class_folders("own/train", *rgb(9))
    Path("own/test/000").mkdir(parents=True)
    turned = struct.pack("<HHIHH", 0x0112, 3, 1, orientation, 0)
    resolution = struct.pack("<HHIHH", 0x011A, 3, 1, 72, 0)
    unit = struct.pack("<HHI4s", 0x0128, 2, 3, b"cm")
    for path, tags in (("own/test/000/a.jpg", [turned, resolution, unit]), ("sound.jpg", [turned])):
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + b"".join(tags) + bytes(4)
        Image.fromarray(rgb(1)[0][0]).save(path, exif=exif)
    with Image.open("sound.jpg") as sound:
        wanted = np.asarray(ImageOps.exif_transpose(sound)).transpose(2, 0, 1)
    np.testing.assert_array_equal(read("image-folder", path="own")[0][0], wanted)


def test_flat_class_folders_are_split_and_paths_are_relative_to_the_suite(cli):
    write_class_folders("project/own", *rgb(100))
    suite = write_suite("project/suite.toml", task='{ name = "image-folder", path = "own" }')
    assert cli.run(suite)[0]["status"] == "ok"
    record = json.loads(Path("out/data.json").read_text())["splits"].values()
    assert [split["rows"] for split in record] == [72, 8, 20]
    assert next(iter(record))["classes"] == ["000", "001", "002"]

    stored = stages()
    Path("project/own").rename("project/moved")
    cli.run(suite, "--set", "task.path=moved")
    assert stages() == stored


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("own/train/001/bad.jpg").write_bytes(b"\xff\xd8"), "001/bad.jpg: is not a"),
        (lambda: save_image("own/test/cat/a.png", rgb(1)[0][0]), "cat: is not a class of the"),
        (lambda: save_image("own/train/001/a.tif", np.ones((8, 8), "f")), "a.tif: holds floats"),
        (lambda: Image.new("L", (8, 8)).save("own/train/001/a.png", "PCX"), "a.png: is not a"),
        (
            lambda: [shutil.copytree("own/train", "own/b"), shutil.move("own/train", "own/a")],
            "a, b look like splits",
        ),
        (lambda: Path("own").rename("elsewhere"), "own: no such file or folder"),
    ],
)
def test_a_broken_folder(cli, damage, message):
    write_class_folders("own/train", *rgb(9))
    damage()
    suite = write_suite(task='{ name = "image-folder", path = "own" }')
    assert message in cli.refusal("run", suite)


def test_hub_parquet_with_its_own_columns_and_labels():
    images, labels = rgb(30)
    write_parquet("set/train.parquet", images, 10 * labels + 5, ("photo", "kind"))
    write_parquet("set/validation.parquet", images[:4], [25, 25, 5, 15], ("photo", "kind"))
    options = {"path": "set", "image_column": "photo", "label_column": "kind"}
    assert read("huggingface", **options)[1].tolist() == [2, 2, 0, 1]
    assert len(read("huggingface", **options, test_share=0.5)[1]) == 15
    write_parquet("set/test.parquet", images[:1], [-1], ("photo", "kind"))
    with pytest.raises(InputError, match="name another in test_split"):
        read("huggingface", **options)
    with pytest.raises(InputError, match="has the columns photo, kind"):
        read("huggingface", path="set")


def test_a_hub_repository_of_loose_images(cli):
    for split, rows in (("train", 12), ("test", 6)):
        write_class_folders(f"hub/someone/pictures/{split}", *rgb(rows))
    suite = write_suite(task='{ name = "huggingface", repository = "someone/pictures" }')
    with serve_hub("hub") as hub:
        prepared = run_against(hub.url, "prepare", suite)
    assert prepared.returncode == 0, prepared.stderr
    local = write_suite(task='{ name = "image-folder", path = "hub/someone/pictures" }')
    fingerprints = [
        [word for word in listing.split() if len(word) == 16 and word.isalnum()]
        for listing in (prepared.stdout, cli("prepare", local).out)
    ]
    assert len(fingerprints[0]) == 3
    assert fingerprints[0] == fingerprints[1]


def test_real_hub_files_are_read_alike_by_name_and_by_path(real_data):
    generic = read("huggingface", path=str(real_data / "cifar100"))
    np.testing.assert_equal(generic, read("cifar100", root=real_data))


def test_every_file_is_read_or_counted():
    write_class_folders("own/train", *rgb(9))
    write_class_folders("own/test", *rgb(3))
    grey = Image.new("RGB", (8, 8), "grey")
    grey.save("own/test/000/a.jfif")
    save_image("elsewhere/b.png", grey)
    Path("own/test/000/linked").symlink_to(Path("elsewhere").resolve())
    Path("own/test/000/loop").symlink_to(Path("own").resolve())
    Path("own/test/000/c.heic").write_bytes(b"ftypheic")
    split = ImageFolder(path="own").load("test", DataSource(None, Path()))
    assert len(split.inputs) == 5
    assert "1 .heic, such as 000/c.heic" in split.notes[0]
    stored = DataSource(None, Path(), stored_version="1")
    assert len(ImageFolder(path="own").load("test", stored).inputs) == 3


@pytest.mark.parametrize(
    ("pixels", "message"),
    [(np.int32(200), "unknown range"), (np.uint16(4000), "12 of its 16 bits")],
)
def test_a_tiff_is_never_read_as_black(pixels, message):
    write_class_folders("own/train", *rgb(9))
    save_image("own/test/000/deep.tif", np.full((8, 8), pixels))
    with pytest.raises(InputError, match=message):
        read("image-folder", path="own")
    save_image("own/test/000/deep.tif", np.full((8, 8), 100 * 257, np.uint16))
    assert (read("image-folder", path="own")[0] == 100).all()


def test_a_huge_image_is_called_too_large(monkeypatch):
    write_class_folders("own", *rgb(9))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 20)
    with pytest.raises(InputError, match="too large"):
        read("image-folder", path="own")


def test_copies_of_an_image_stay_on_one_side():
    images, labels = rgb(30)
    write_class_folders("own", np.concatenate([images, images]), np.tile(labels, 2))
    train, test = (
        set(
            map(
                bytes,
                np.asarray(ImageFolder(path="own").load(part, DataSource(None, Path())).inputs),
            )
        )
        for part in ("train", "test")
    )
    assert (len(train), len(test), len(train | test)) == (24, 6, 30)
