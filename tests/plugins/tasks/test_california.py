import math
import shutil
import tarfile
import urllib.error
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import _california_housing as sklearn_loader

from spinbench import DataSource
from spinbench_plugins.tasks.california_housing import CaliforniaHousing
from support.suites import write_suite

FEW_DRAWS = ("--set", "evaluate.samples=3")


@pytest.fixture
def table():
    path = Path("data/california-housing/cal_housing.data")
    path.parent.mkdir(parents=True)
    np.savetxt(path, np.random.default_rng(0).uniform(1, 99, (20640, 9)), "%f", ",")
    return path


def load(folder, split="test"):
    loaded = CaliforniaHousing().load(split, DataSource(folder, Path("cache")))
    return np.column_stack([loaded.inputs, loaded.targets])


def test_local_files_give_scikit_learns_features(table, monkeypatch):
    Path("packed").mkdir()
    with tarfile.open("packed/cal_housing.tgz", "w:gz") as archive:
        archive.add(table, "CaliforniaHousing/cal_housing.data")
    monkeypatch.setattr(
        sklearn_loader, "_fetch_remote", lambda *_, **__: shutil.copy("packed/cal_housing.tgz", "x")
    )
    expected = load(None)
    np.testing.assert_array_equal(load(table.parent), expected)
    np.testing.assert_array_equal(load(Path("packed")), expected)
    table.write_bytes(b"\xef\xbb\xbf" + table.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    np.testing.assert_array_equal(load(table.parent), expected)


@pytest.mark.parametrize("keep", [0, 5000, None], ids=["empty", "mid-row", "whole rows"])
def test_a_truncated_table_is_refused(cli, table, keep):
    text = table.read_text()
    table.write_text("".join(text.splitlines(True)[:500]) if keep is None else text[:keep])
    suite = write_suite(task='"california-housing"')
    assert "cal_housing.data: is truncated" in cli.refusal("run", suite, "--data", "data")


def test_a_failed_download(cli, monkeypatch):
    def unreachable(*_, **__):
        raise urllib.error.URLError("no route")

    monkeypatch.setattr(sklearn_loader, "_fetch_remote", unreachable)
    assert "pass --data" in cli.refusal("run", write_suite(task='"california-housing"'))


def test_the_real_table(real_data):
    train, test = (load(real_data / "california-housing", split) for split in ("train", "test"))
    assert (len(train), len(test)) == (16512, 4128)
    whole = np.concatenate([train, test])
    assert len(np.unique(whole, axis=0)) == 20640
    assert whole.mean(0)[[0, 2, 8]] == pytest.approx([3.8707, 5.4290, 2.0686], abs=1e-4)


def test_the_shipped_suite_does_not_diverge(cli, real_data):
    flags = ["--data", real_data, "--epochs", "1", "--only", "seed=0", *FEW_DRAWS]
    rows = cli.run("suites/california.toml", *flags)
    assert all(math.isfinite(row[key]) for row in rows for key in ("rmse", "nll", "crps"))
    assert rows[0]["label"] == "dense"
    assert rows[0]["crps"] < 0.45


def test_spin_keeps_a_sane_noise_on_every_shipped_seed(cli, real_data):
    flags = ["--data", real_data, "--epochs", "2", "--only", "label=spin@0.0", *FEW_DRAWS]
    assert max(row["validation_nll"] for row in cli.run("suites/california.toml", *flags)) < 2
