import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import entropy, norm
from sklearn.metrics import log_loss

import spinbench
from spinbench_plugins.tasks.digits import Digits
from support.suites import stages, write_suite

GAUSSIAN = ("--only", "label=gaussian")


def predict(cli, *arguments):
    return pd.read_csv(io.StringIO(cli("predict", "out", *arguments).out))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home, random = tmp_path_factory.mktemp("trained"), np.random.RandomState(0)
    table = pd.DataFrame({"area": random.rand(120) * 90, "town": random.choice([*"abc"], 120)})
    table["price"] = table.area + 30 * (table.town == "a") + 9 * random.randn(120)
    table.to_csv(home / "houses.csv", index=False)
    suite = write_suite(
        home / "suite.toml",
        seeds="[1, 0]",
        task='{ name = "table", path = "houses.csv", target = "price" }',
        baselines='["dense"]',
        fit="{ epochs = 2, init_std = 0.2 }",
    )
    return home, table, spinbench.run(suite, home / "out", device="cpu", progress=False, jobs=1)


@pytest.fixture
def houses(trained):
    shutil.copytree(trained[0], ".", dirs_exist_ok=True)
    return trained[1]


@pytest.mark.parametrize("seed", [0, 1])
def test_regression_metrics_follow_from_the_file(cli, houses, trained, seed):
    before = stages()
    cli("predict", "out", *GAUSSIAN, "--only", f"seed={seed}", "--out", "p.parquet")
    found, (row,) = (
        pd.read_parquet("p.parquet"),
        trained[2].query("label == 'gaussian' and seed == @seed").itertuples(),
    )
    assert np.sqrt(((found["mean"] - found.target) ** 2).mean()) == pytest.approx(row.rmse, 1e-9)
    assert found.nll.mean() == pytest.approx(row.nll, 1e-9)
    assert found.target.between(found.low, found.high).mean() == pytest.approx(row.coverage95)
    assert stages() == before


def test_one_draw_has_the_interval_of_a_gaussian(cli, houses):
    found = predict(cli, "--only", "method=dense")
    for column, share in (("low", 0.025), ("high", 0.975)):
        assert found[column].to_numpy() == pytest.approx(
            norm.ppf(share, found["mean"], found["std"])
        )


def test_a_new_table_is_prepared_as_the_test_rows_were(cli, houses):
    new = houses[["town", "area"]].assign(owner="x").rename(columns={"area": "AREA"})
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    found, scored = predict(cli, "new.csv", *GAUSSIAN), predict(cli, *GAUSSIAN)
    assert list(found) == ["line", "mean", "std", "low", "high"]
    assert found.line.tolist() == list(range(2, 122))
    rows = [(houses.price - target).abs().idxmin() for target in scored.target]
    columns = ["mean", "std", "low", "high"]
    np.testing.assert_allclose(found.loc[rows, columns], scored[columns], rtol=1e-5, atol=1e-4)


def test_an_unseen_category_sets_no_indicator_and_is_reported(cli, houses, caplog):
    Path("new.csv").write_text("town,area\nzed,40\n")
    outcome = cli("predict", "out", "new.csv", "--only", "method=dense")
    expected = spinbench.load("out", method="dense", seed=0).sample(np.array([[40.0, 0, 0, 0]]), 1)
    assert pd.read_csv(io.StringIO(outcome.out))["mean"][0] == pytest.approx(
        expected[0, 0, 0].item()
    )
    assert "'zed', in 1 of 1 rows" in caplog.text
    assert "'dense', seed 0" in caplog.text


def test_a_category_may_differ_in_case_and_a_row_of_units_is_reported(cli, houses, caplog):
    Path("new.csv").write_text("town,area\n-,-\na,40\nA,40\nb,40\n")
    _, lower, upper, other = predict(cli, "new.csv", *GAUSSIAN)["mean"]
    assert lower == pytest.approx(upper) != other
    assert "No value is known in 1 of the rows, such as line 2" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "--only 'label=dense'"),
        (("short.csv", *GAUSSIAN), "short.csv: has no column 'town'"),
        (("words.csv", *GAUSSIAN), "big"),
        (("absent.csv", *GAUSSIAN), "absent.csv: no such file"),
        (("--out", "p.xlsx", *GAUSSIAN), ".csv or .parquet"),
        (("houses.csv", "--out", "./houses.csv", *GAUSSIAN), "is the file to predict for"),
    ],
)
def test_bad_input_is_named(cli, houses, arguments, message):
    Path("short.csv").write_text("area,price\n1,2\n")
    Path("words.csv").write_text("area,town\n1,a\nbig,b\n")
    assert message in cli("predict", "out", *arguments, status=2).err


def test_a_new_table_needs_no_training_table_and_the_test_set_does(cli, houses):
    Path("moved").mkdir()
    Path("houses.csv").rename("moved/houses.csv")
    before = predict(cli, "moved/houses.csv", "--only", "method=dense")
    gone = cli("predict", "out", *GAUSSIAN, status=2).err
    assert all(words in gone for words in ("houses.csv", "--data"))
    cli("predict", "out", *GAUSSIAN, "--data", "moved")
    houses.assign(town=houses.town[::-1].to_numpy()).to_csv("houses.csv", index=False)
    assert "not the data that the run read" in cli("predict", "out", *GAUSSIAN, status=2).err
    pd.testing.assert_frame_equal(
        predict(cli, "moved/houses.csv", "--only", "method=dense"), before
    )


@pytest.mark.parametrize("name", ["houses.csv", "other.csv"])
def test_only_predictions_are_overwritten(cli, houses, name):
    houses.to_csv("other.csv")
    before = Path(name).read_bytes()
    assert "would be lost" in cli("predict", "out", *GAUSSIAN, "--out", name, status=2).err
    assert Path(name).read_bytes() == before
    for _ in range(2):
        cli("predict", "out", *GAUSSIAN, "--out", "p.csv")


def test_a_loaded_network_takes_columns_by_name(houses):
    network = spinbench.load("out", method="dense", seed="0")
    features = pd.get_dummies(houses[["area", "town"]], prefix_sep="=", dtype=float)
    expected = network.sample(features.to_numpy(), 1)
    np.testing.assert_array_equal(network.sample(features[features.columns[::-1]], 1), expected)
    with pytest.raises(spinbench.InputError, match="one column called 'town=a'"):
        network.sample(features[["area"]], 1)
    with pytest.raises(spinbench.InputError, match=r"takes \(rows, 4\)"):
        network.sample(features[["area"]].to_numpy(), 1)


def test_predictions_for_the_test_set_can_be_joined(cli, houses):
    table = houses.assign(key=np.arange(120) * 7, mean="m")
    table.to_csv("keyed.csv", index=False)
    task = '{ name = "table", path = "keyed.csv", target = "price", drop = ["key", "mean"] }'
    shutil.rmtree("out")
    cli.run(write_suite(task=task), "--jobs", 1)
    joined = predict(cli).merge(table, on="key")
    assert set(joined.input_mean) == {"m"}
    assert joined.target.to_numpy() == pytest.approx(joined.price.to_numpy())
    assert len(joined) == 24


MODEL = """
from torch import nn
import spinbench

class Mine(spinbench.Model):
    {version}
    def build(self, info):
        return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, info.outputs))
"""


@pytest.mark.parametrize("version", ["", 'version = "1"'])
def test_an_edited_model_is_refused(cli, version):
    plugin = Path("mine.py")
    plugin.write_text(MODEL.format(version=version))
    cli.run(write_suite(model='"mine"'), "--plugins", plugin, "--jobs", 1)
    cli("predict", "out", "--plugins", plugin)
    plugin = Path("edited.py")
    plugin.write_text(MODEL.format(version=version).replace("ReLU", "Sigmoid"))
    assert "the model 'mine'" in cli("predict", "out", "--plugins", plugin, status=2).err
    assert "the model 'mine'" in cli("analyze", "layers", "out", "--plugins", plugin, status=2).err
    with pytest.raises(spinbench.InputError, match="the model 'mine'"):
        spinbench.load("out", plugins=[plugin])


@pytest.mark.parametrize(
    ("protocol", "statistics"), [("elbo", "per-draw"), ("paper", "running")], ids=str
)
def test_classification_metrics_follow_from_the_file(cli, protocol, statistics):
    suite = write_suite(
        protocol=f'"{protocol}"',
        fit=f'{{ epochs = 1, batch_norm = "{statistics}" }}',
        dense="{ epochs = 1 }",
    )
    (row,) = cli.run(suite, "--limit", 40, "--jobs", 1)
    assert "BatchNorm" in repr(spinbench.load("out"))
    cli("predict", "out", "--out", "p.csv")
    found = pd.read_csv("p.csv")
    probabilities = found[[f"p_{digit}" for digit in range(8)]].to_numpy()
    assert (found.prediction == found.target).mean() == pytest.approx(row["accuracy"])
    assert log_loss(found.target, probabilities, labels=range(8)) == pytest.approx(row["nll"], 1e-9)
    assert found.nll.mean() == pytest.approx(row["nll"], 1e-9)
    assert found.entropy.to_numpy() == pytest.approx(entropy(probabilities, axis=1))
    assert (found.mutual_information > 0).all()


def test_a_folder_of_images_is_prepared_as_the_test_images_were(cli):
    random = np.random.RandomState(0)
    for split, name, number in np.ndindex(2, 2, 5):
        file = Path("photos", ("train", "test")[split], ("cat", "dog")[name], f"{number}.png")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.randint(256, size=(12, 15, 3), dtype=np.uint8)).save(file)
    task = '{ name = "image-folder", path = "photos", size = 8 }'
    cli.run(write_suite(task=task, baselines='["dense"]'), "--jobs", 1)
    scored = predict(cli, *GAUSSIAN)
    shutil.copytree("photos/test", "new")
    found = predict(cli, "new", *GAUSSIAN)
    assert found.file.tolist()[4:6] == ["cat/4.png", "dog/0.png"]
    pd.testing.assert_frame_equal(found.drop(columns="file"), scored[found.columns[1:]])
    assert set(found.prediction) <= {"cat", "dog"}
    assert "holds no images" in cli("predict", "out", "suite.toml", *GAUSSIAN, status=2).err
    before = predict(cli, "new", "--only", "method=dense")
    for split in ("train", "test"):
        Path("photos", split, "cat").rename(Path("photos", split, "zebra"))
    cli("prepare", "suite.toml", "--out", "out")
    pd.testing.assert_frame_equal(predict(cli, "new", "--only", "method=dense"), before)
    with pytest.raises(spinbench.InputError, match="Pixels must be uint8"):
        spinbench.load("out", method="dense").sample(np.full((1, 3, 8, 8), 255), 1)
    shutil.rmtree("photos")
    assert "statistics on training rows" in cli("predict", "out", "new", *GAUSSIAN, status=2).err
    assert len(predict(cli, "new", "--only", "method=dense")) == 10


def test_a_published_task_of_images_reads_a_folder_too(cli):
    cli.run(write_suite(), "--jobs", 1)
    Path("new").mkdir()
    for number, image in enumerate(Digits().load("test", None).inputs[:3]):
        Image.fromarray(image[0]).save(f"new/{number}.png")
    found, scored = predict(cli, "new"), predict(cli)[:3]
    np.testing.assert_allclose(found.filter(like="p_"), scored.filter(like="p_"), rtol=1e-4)


def test_results_takes_only(cli, houses):
    shown = cli("results", "out", "--only", "method=dense", "--only", "seed=1", "--format", "csv")
    assert pd.read_csv(io.StringIO(shown.out))[["label", "seed"]].to_numpy().tolist() == [
        ["dense", 1]
    ]
