import os
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from spinbench import InputError
from support.files import labelled_images, write_class_folders, write_parquet, write_svhn
from support.hub import run_against, serve_hub, write_card
from support.suites import write_suite
from support.tasks import read

SETS = {
    "cifar10": (10, "labels", [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]),
    "cifar100": (100, "fine_labels", ["train", "test"]),
}


def sample(task):
    images, labels = labelled_images(100, shape=(32, 32, 3), classes=SETS[task][0])
    return images[labels.argsort()], np.sort(labels)


def write_cifar(task, version, folder):
    classes, key, batches = SETS[task]
    images, labels = sample(task)
    planes = images.transpose(0, 3, 1, 2).reshape(100, -1)
    Path(folder).mkdir(parents=True)
    for batch in batches:
        if version == "python":
            content = {b"data": planes, key.encode(): labels.tolist()}
            Path(folder, batch).write_bytes(pickle.dumps(content, protocol=2))
        else:
            heads = [labels] if classes == 10 else [labels // 5, labels]
            Path(folder, f"{batch}.bin").write_bytes(np.column_stack([*heads, planes]).tobytes())


def write_archive(task, version, folder):
    write_cifar(task, version, "unpacked")
    Path(folder).mkdir(parents=True)
    with tarfile.open(f"{folder}/cifar-{SETS[task][0]}-{version}.tar.gz", "w:gz") as archive:
        archive.add("unpacked")


TORCHVISION = {"cifar10": "data/cifar-10-batches-py", "cifar100": "data/cifar-100-python"}
LAYOUTS = {
    "torchvision root": lambda task: write_cifar(task, "python", TORCHVISION[task]),
    "binary": lambda task: write_cifar(task, "binary", f"data/{task}/cifar-binary"),
    "python archive": lambda task: write_archive(task, "python", f"data/{task}"),
    "binary archive": lambda task: write_archive(task, "binary", "data"),
    "class folders": lambda task: [
        write_class_folders(f"data/{task}/{split}", *sample(task)) for split in ("train", "test")
    ],
    "parquet": lambda task: [
        write_parquet(f"data/{task}/{split}.parquet", *sample(task), ("img", SETS[task][1][:-1]))
        for split in ("train", "test")
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("task", SETS)
def test_cifar_in_every_layout(task, layout):
    LAYOUTS[layout](task)
    (images, labels), (found_images, found_labels) = sample(task), read(task)
    np.testing.assert_array_equal(found_images, images.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(found_labels, labels)


def test_a_test_folder_that_training_lacks_shifts_no_label():
    LAYOUTS["class folders"]("cifar10")
    Path("data/cifar10/test/000").rename("data/cifar10/test/zero")
    with pytest.raises(InputError, match="zero: is not a class of the training data"):
        read("cifar10")


def test_a_batch_as_python_2_pickled_it():
    write_cifar("cifar10", "python", "data/cifar10")
    pixels = bytes(range(256)) * 12
    Path("data/cifar10/test_batch").write_bytes(
        b"\x80\x02}(U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x01M\x00\x0c\x86cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x89T\x00\x0c\x00\x00" + pixels + b"tb"
        b"U\x06labels]K\x07au."
    )
    images, labels = read("cifar10")
    assert (images.tobytes(), labels.tolist()) == (pixels, [7])


def test_a_batch_cannot_run_code():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    write_cifar("cifar10", "python", "data/cifar10")
    Path("data/cifar10/data_batch_2").write_bytes(pickle.dumps({"data": Trap()}))
    with pytest.raises(InputError, match=r"data_batch_2: is not a CIFAR batch \(it asks to run"):
        read("cifar10")
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("task", "write", "file"),
    [
        ("cifar10", lambda: write_cifar("cifar10", "python", "data/cifar10"), "cifar10/test_batch"),
        (
            "cifar10",
            lambda: write_cifar("cifar10", "binary", "data/cifar10"),
            "cifar10/test_batch.bin",
        ),
        ("cifar10", lambda: write_archive("cifar10", "python", "data"), "cifar-10-python.tar.gz"),
        ("svhn", lambda: write_svhn("data/svhn"), "svhn/train_32x32.mat"),
    ],
)
def test_a_truncated_file_is_named(task, write, file):
    write()
    Path("data", file).write_bytes(Path("data", file).read_bytes()[:9000])
    with pytest.raises(InputError, match=f"{file}: .* Download it again"):
        read(task)


def test_svhn_writes_zero_as_ten():
    write_svhn("data/svhn")
    images, labels = labelled_images(80, 1, (32, 32, 3))
    np.testing.assert_array_equal(read("svhn")[0], images.transpose(0, 3, 1, 2))
    np.testing.assert_array_equal(read("svhn")[1], labels)


def test_svhn_from_the_hub_leaves_extra_and_the_other_config_alone():
    configs = {name: ["train", "test", "extra"] for name in ("full_numbers", "cropped_digits")}
    for config, splits in configs.items():
        for seed, split in enumerate(splits):
            path = f"hub/ufldl-stanford/svhn/{config}/{split}-{config}.parquet"
            write_parquet(path, *labelled_images(20, seed, (32, 32, 3)))
    write_card("hub/ufldl-stanford/svhn", configs)
    with serve_hub("hub") as hub:
        prepared = run_against(hub.url, "prepare", write_suite(task='"svhn"', ood="[]"))
    assert prepared.returncode == 0, prepared.stderr
    fetched = {name for name in hub.downloads if name.endswith(".parquet")}
    assert fetched == {"train-cropped_digits.parquet", "test-cropped_digits.parquet"}


def test_tiny_imagenet_labels_agree_however_the_validation_set_is_laid_out(real_data):
    folder = Path(
        shutil.copytree(
            real_data / "tiny-imagenet-200", "data/tiny-imagenet-200", copy_function=shutil.copyfile
        )
    )
    (folder / "val").chmod(0o755)
    (folder / "val/images").chmod(0o755)
    lines = (folder / "val/val_annotations.txt").read_text().splitlines()
    classes = dict(line.split()[:2] for line in lines)
    present = sorted(path.name for path in (folder / "val/images").iterdir())
    training_order = sorted(path.name for path in (folder / "train").iterdir())
    assert (folder / "wnids.txt").read_text().split() != training_order

    images, labels = read("tiny-imagenet")
    assert images.shape[1:] == (3, 64, 64)
    assert [training_order[label] for label in labels] == [classes[name] for name in present]
    assert (np.diff(read("tiny-imagenet", "train")[1]) >= 0).all()

    for name in present:
        (folder / "val" / classes[name]).mkdir(exist_ok=True)
        (folder / "val/images" / name).rename(folder / "val" / classes[name] / name)
    np.testing.assert_equal(read("tiny-imagenet"), (images, labels))
