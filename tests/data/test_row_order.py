"""The colour image sets give one benchmark, whatever order their rows come in."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from spinbench.contracts.options import Place
from spinbench.contracts.registry import Registry
from spinbench.contracts.settings import InputSettings
from spinbench.data import splits
from spinbench.data.catalog import Catalog, split_refs
from support.files import write_class_folders, write_parquet
from support.suites import stages, trained

RELEASED = Path(__file__).parent / "file-order"
"""A suite, and the folder that version 0.1.0 made of it on the data of `write_sets`."""

SETS = {
    "cifar10": (10, 32, ("img", "label"), "test"),
    "cifar100": (100, 32, ("img", "fine_label"), "test"),
    "svhn": (10, 32, ("image", "label"), "test"),
    "tiny-imagenet": (200, 64, ("image", "label"), "valid"),
    "mnist": (10, 28, ("image", "label"), "test"),
}


def rows(task, seed):
    """Thirty rows, of which the first two are one image under two labels."""
    side, channels = SETS[task][1], () if task == "mnist" else (3,)
    images = np.random.RandomState(seed).randint(0, 256, (30, side, side, *channels), np.uint8)
    images[1] = images[0]
    return images, np.arange(30) % 10


def write_sets(root, tasks=("cifar10", "svhn"), order=slice(None)):
    for task in tasks:
        for seed, split in enumerate(("train", SETS[task][3])):
            images, labels = rows(task, seed + 2 * len(task))
            path = f"{root}/{task}/{split}.parquet"
            write_parquet(path, images[order], labels[order], SETS[task][2])


def refs(task, ood="svhn", limit=None):
    task, ood = (Registry().choose("task", name, {}, Place("test")) for name in (task, ood))
    return split_refs(task, [ood], limit)


def fingerprints(catalog, *arguments):
    return {role: catalog.fingerprint(ref) for role, ref in refs(*arguments).items()}


@pytest.mark.parametrize("limit", [None, 7])
@pytest.mark.parametrize("task", SETS)
def test_order_matters_only_for_mnist(task, limit):
    write_sets("a", {task, "svhn"})
    write_sets("b", {task, "svhn"}, slice(None, None, -1))
    first, second = (fingerprints(Catalog(Path(root)), task, "svhn", limit) for root in "ab")
    same = {role for role in first if first[role] == second[role]}
    assert same == ({"ood-0"} if task == "mnist" else {"train", "validation", "test", "ood-0"})


def test_class_folders_and_streamed_rows_give_the_same_splits(monkeypatch):
    write_sets("a")
    write_sets("b", ["svhn"])
    for seed, split in enumerate(("train", "test")):
        write_class_folders(f"b/cifar10/{split}", *rows("cifar10", seed + 14))
    wanted = fingerprints(Catalog(Path("a")), "cifar10")
    assert fingerprints(Catalog(Path("b")), "cifar10") == wanted
    monkeypatch.setattr(splits, "_LARGEST_ROW_BYTES", 1)
    assert fingerprints(Catalog(Path("b")), "cifar10") == wanted


def test_every_image_keeps_its_label():
    write_sets("a")
    catalog, wanted = Catalog(Path("a")), refs("cifar10")
    parts = [catalog.get(wanted[role]) for role in ("train", "validation")]
    found = [(x.tobytes(), y) for p in parts for x, y in zip(p.inputs, p.targets, strict=True)]
    images, labels = rows("cifar10", 14)
    planes = [image.transpose(2, 0, 1).tobytes() for image in images]
    assert sorted(found) == sorted(zip(planes, labels, strict=True))


def test_a_folder_of_the_first_release_resumes_extends_and_is_analysed(cli):
    write_sets("data")
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    before = trained()
    cli.run("suite.toml", "--data", "data")
    assert trained() == before

    cli.run("suite.toml", "--data", "data", "--set", 'priors=["gaussian", "laplace"]')
    assert before.items() < stages().items()
    assert len(stages(kind="dense")) == 1
    cli("analyze", "calibration", "out", "--data", "data")


def test_an_entrys_fingerprints_bring_back_the_order_of_the_files():
    write_sets("data")
    recorded = json.loads((RELEASED / "out/data.json").read_text())["splits"]
    old = {role: recorded[ref.id]["fingerprint"] for role, ref in refs("cifar10").items()}
    new = fingerprints(Catalog(Path("data")), "cifar10")
    assert not {*old.values()} & {*new.values()}

    catalog = Catalog(Path("data"))
    catalog.recognize(old.values())
    assert fingerprints(catalog, "cifar10") == old

    in_a_new_folder = {ref.id: new[role] for role, ref in refs("cifar10").items()}
    catalog = Catalog(Path("data"), recorded=in_a_new_folder)
    catalog.recognize(old.values())
    assert fingerprints(catalog, "cifar10") == new


def test_the_forecast_reads_nothing():
    catalog, inputs = Catalog(None), InputSettings(resize=8)
    info, rows = catalog.expected(refs("cifar10")["train"], inputs)
    assert (info.input_shape, rows) == ((3, 8, 8), 45_000)
    assert catalog.expected(refs("cifar10", "svhn", 50)["train"], inputs)[1] == 50
