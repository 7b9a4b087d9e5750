import shutil
import socket
from pathlib import Path

import numpy as np
import pytest

from spinbench import DataSource
from spinbench_plugins.tasks.mnist import Mnist
from support.files import labelled_images, write_idx, write_mnist, write_parquet
from support.hub import run_against, serve_hub, write_card
from support.suites import stages, write_suite


def mnist_suite(**keys):
    return write_suite(**{"task": '"mnist"', "ood": "[]", **keys})


def write_shards(folder):
    images, labels = labelled_images(200)
    write_parquet(f"{folder}/train-00000-of-00002.parquet", images[:120], labels[:120])
    write_parquet(f"{folder}/train-00001-of-00002.parquet", images[120:], labels[120:])
    write_parquet(f"{folder}/test-00000-of-00001.parquet", *labelled_images(50, seed=1))


def write_renamed(folder):
    write_mnist(folder)
    for path in list(Path(folder).iterdir()):
        path.rename(path.with_name(path.name.replace("-idx", ".idx") + ".gz"))


@pytest.mark.parametrize(
    "write",
    [
        lambda: write_mnist("other/mnist", ".gz"),
        lambda: write_mnist("other/MNIST/raw"),
        lambda: write_renamed("other/mnist"),
        lambda: write_shards("other/mnist"),
        lambda: write_shards("other/mnist/mnist"),
    ],
    ids=["packed", "torchvision", "unpacked by a browser", "parquet", "hub clone"],
)
def test_every_layout_is_the_same_data(cli, write):
    write_mnist("data/mnist")
    rows, stored = cli.run(mnist_suite(), "--data", "data"), stages()
    write()
    assert cli.run("suite.toml", "--data", "other") == rows
    assert stages() == stored
    assert rows[0]["partial"]


def test_the_environment_names_the_data_and_an_ood_set_needs_only_its_test_split(cli, monkeypatch):
    write_mnist("data/mnist")
    write_idx("data/FashionMNIST/raw", "test", *labelled_images(30, seed=2))
    monkeypatch.setenv("SPINBENCH_DATA", "data")
    assert "OOD fashion-mnist  30 (partial)" in cli("prepare", mnist_suite(ood=None)).out


def cut(path, keep):
    Path(path).write_bytes(Path(path).read_bytes()[:keep])


IMAGES, LABELS = "data/mnist/train-images-idx3-ubyte", "data/mnist/train-labels-idx1-ubyte"
SHARD = "data/mnist/train-00001-of-00002.parquet"


@pytest.mark.parametrize(
    ("layout", "damage", "message"),
    [
        ("", lambda: cut(IMAGES, 5000), f"{IMAGES}: is truncated"),
        ("", lambda: cut(IMAGES, 0), f"{IMAGES}: is not the IDX file"),
        ("", lambda: Path(IMAGES).write_text("<html>Forbidden</html>"), "is not the IDX file"),
        ("", lambda: Path(LABELS).unlink(), "lacks train-labels-idx1-ubyte"),
        ("", lambda: shutil.copy(LABELS.replace("train", "t10k"), LABELS), "has 50 labels"),
        ("", lambda: Path("data/fashion-mnist").mkdir(), "--set 'ood=[]' does without"),
        (".gz", lambda: cut(IMAGES + ".gz", 5000), f"{IMAGES}.gz: is truncated"),
        (None, lambda: cut(SHARD, 5000), f"{SHARD}: is truncated"),
        (None, lambda: Path(SHARD).unlink(), "1 files for a split of 2 shards"),
        (None, lambda: write_parquet(SHARD, *labelled_images(9), ("img", "y")), "columns img, y"),
        (None, lambda: write_parquet(SHARD, *labelled_images(9, shape=(32, 32))), "is 32 x 32"),
    ],
)
def test_damaged_data_are_refused(cli, layout, damage, message):
    write_shards("data/mnist") if layout is None else write_mnist("data/mnist", layout)
    damage()
    assert message in cli.refusal("run", mnist_suite(ood=None), "--data", "data")


def test_the_hub_serves_only_the_needed_splits_and_then_is_not_needed(cli):
    for repository, config in [("ylecun/mnist", "mnist"), ("zalando-datasets/fashion_mnist", "f")]:
        write_shards(f"hub/{repository}/{config}")
        write_card(f"hub/{repository}", {config: ["train", "test"]})
    suite = mnist_suite(ood=None)
    with serve_hub("hub") as hub:
        prepared = run_against(hub.url, "prepare", suite)
    assert prepared.returncode == 0, prepared.stderr
    shards = sorted(name[:5] for name in hub.downloads if name.endswith(".parquet"))
    assert shards == ["test-", "test-", "train", "train"]

    write_mnist("data/mnist")
    write_mnist("data/fashion-mnist")
    assert cli("prepare", suite, "--data", "data").out == prepared.stdout
    shutil.rmtree("hf-home")
    with serve_hub("empty") as hub:
        assert run_against(hub.url, "run", suite).returncode == 0


def test_an_unreachable_hub():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        outcome = run_against(f"http://127.0.0.1:{closed.getsockname()[1]}", "run", mnist_suite())
    assert outcome.returncode == 2
    (line,) = outcome.stderr.splitlines()
    assert "cannot get ylecun/mnist" in line
    assert "--data" in line


def test_the_real_files(real_data):
    source = DataSource(real_data / "mnist", Path())
    train, test = Mnist().load("train", source), Mnist().load("test", source)
    assert (train.inputs.shape, train.partial, test.partial) == ((60000, 1, 28, 28), False, False)
    assert train.targets[:5].tolist() == [5, 0, 4, 1, 9]
    assert np.bincount(test.targets)[:3].tolist() == [980, 1135, 1032]
    assert train.inputs.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


def test_the_shipped_suites_learn_real_mnist(cli, real_data):
    flags = ["--data", real_data, "--epochs", "1", "--only", "seed=0"]
    flags += ["--only", "label=gaussian", "--only", "label=dense", "--set", "evaluate.samples=3"]
    # One epoch on cropped and mirrored digits is too little to tell them from garments.
    for row in cli.run("suites/mnist.toml", *flags, out="paper"):
        assert row["accuracy"] > 0.7
        assert not row["partial"]
    for row in cli.run("suites/mnist.toml", *flags, "--set", "protocol=elbo", out="elbo"):
        assert row["accuracy"] > 0.95
        assert row["auroc_entropy"] > 0.7
