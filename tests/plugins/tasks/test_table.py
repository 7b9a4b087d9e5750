import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import spinbench
from spinbench import DataSource
from spinbench.data.splits import hold_out
from spinbench_plugins.table.task import Table
from support.suites import write_suite


def frame(rows=60):
    random = np.random.default_rng(0)
    size = random.uniform(-2, 2, rows).round(2)
    return pd.DataFrame(
        {
            "size": np.where(np.arange(rows) % 7 == 0, np.nan, size),
            "town": random.choice(["Köln", "Bath, UK", "None"], rows),
            "price": (3 * size + 0.125).round(3),
        }
    )


def load(path="t.csv", split="train", **options):
    return Table(**{"path": path, "target": "price", **options}).load(
        split, DataSource(None, Path())
    )


def table_suite(options=""):
    return write_suite(task=f'{{ name = "table", path = "t.csv", target = "price"{options} }}')


CSV = frame().to_csv(index=False, lineterminator="\n")
SAVED = {
    "bom and crlf": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "cp1252": CSV.encode("cp1252"),
    "unicode text": frame().to_csv(index=False, sep="\t").encode("utf-16"),
    "german": frame().to_csv(index=False, sep=";", decimal=",").encode(),
    "sep line": f"sep=|\n{frame().to_csv(index=False, sep='|')}".encode(),
    "index": frame().to_csv().encode(),
    "NA": frame().to_csv(index=False, na_rep="NA").encode(),
    "title and footer": f"Prices,,\n\n{CSV},,\nSource: us\n".encode(),
    "title with a comma": f"Prices, 2020\n{CSV}".encode(),
    "trailing commas": CSV.replace("\n", ",\n").encode(),
    "some trailing commas": CSV.replace("5\n", "5,,\n").encode(),
    "space after commas": CSV.replace(",", ", ").replace(",  ", ", ").encode(),
    "joined files": CSV.replace(
        CSV.splitlines()[30], f"size,town,price\n{CSV.splitlines()[30]}"
    ).encode(),
    "aligned by spaces": frame()
    .to_csv(index=False, sep="~", na_rep="?", quoting=csv.QUOTE_NONNUMERIC)
    .replace("~", "  \t ")
    .encode(),
    "header case": CSV.replace("price", " Price ").encode(),
}


@pytest.mark.parametrize("form", [*SAVED, "parquet", "xlsx"])
def test_a_table_reads_as_pandas_reads_the_clean_file(form):
    if form == "parquet":
        frame().to_parquet(path := "t.parquet")
    elif form == "xlsx":
        frame().to_excel(path := "t.xlsx", startrow=2, startcol=1)
    else:
        Path(path := "t.csv").write_bytes(SAVED[form])
    clean = pd.get_dummies(pd.read_csv(io.StringIO(CSV), keep_default_na=False, na_values=[""]))
    train, test = load(path), load(path, "test")
    assert train.feature_names == ("size", "town=Bath, UK", "town=Köln", "town=None")
    found = np.vstack(
        [np.column_stack([s.inputs[:, 0], s.targets, s.inputs[:, 1:]]) for s in (train, test)]
    )
    assert sorted(map(str, found.tolist())) == sorted(map(str, clean.to_numpy(float).tolist()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.replace("price", "prices"), "has no column 'price'. Did you mean 'prices'?"),
        (CSV + "1.5kg,Köln,3\n", "line 62: '1.5kg' in the column 'size' is not a plain number"),
        (CSV + "1,Köln,inf\n", "line 62: 'inf' in the column 'price'"),
        ('a,price\n"1,234",1\n"2,345",2\n', "line 2: '1,234' in the column 'a' reads two ways"),
        ("a;price\n880;1\n1.234;2\n", "line 3: '1.234' in the column 'a' reads two ways"),
        ("a,price\n$5,1.5\n$6,2.5\n", "line 2: '$5' in the column 'a'"),
        (CSV + "1,Bath, UK,3\n", "line 62 has 4 cells, and the header 3"),
        (CSV + "1.2", "line 62 has 1 cells"),
        (CSV.replace("town", "size"), "two columns are called 'size'"),
        ("a,price\n" + "".join(f"{n}.5kg,{n}.5\n" for n in range(30)), "line 2: '0.5kg'"),
        ('a,price,b\n1,2,"x\ny"\n\n3,z,c\n4,5,d\n', "line 5: 'z' in the column 'price'"),
        ('a,price,b\n1,2,x\n3,4,"c\n4,5,d\n', "line 3 opens a quote that is never closed"),
        ("% Iris\n@RELATION iris\n@DATA\n1,2\n3,4\n", "is in Weka's ARFF format"),
        ("", "needs a header"),
        ("PK\x03\x04\x00", "is not text"),
    ],
    ids=lambda text: text[-12:].encode("ascii", "ignore").hex(),
)
def test_what_is_ambiguous_is_refused(cli, text, message):
    Path("t.csv").write_text(text, encoding="utf-8")
    assert f"t.csv: {message}" in cli.refusal("run", table_suite())


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ('"1,234.5",', 1234.5),
        ('"1,234",', 1234),
        ("1.234,", 1.234),
        ("1.234,5;", 1234.5),
        ("1 234,5;", 1234.5),
        ("1.234;", 1234),
        ("1,234;", 1.234),
        ("\u22121,5e3;", -1500),
    ],
)
def test_decimal_marks_and_thousands(row, expected):
    separator, mark = row[-1], "," if row[-1] == ";" else "."
    lines = [f"a{separator}price", *(f"{row}{number}{mark}5" for number in range(9))]
    Path("t.csv").write_text("\n".join(lines), encoding="utf-8")
    assert set(load().inputs[:, 0]) == {expected}


def test_the_kind_of_target():
    frame().assign(grade=np.arange(60) % 3 * 5).to_csv("t.csv", index=False)
    assert load().classes is None
    assert load(target="town").class_names == ("Bath, UK", "Köln", "None")
    assert load(target="grade").class_names == ("0", "5", "10")
    assert 'set kind = "regression"' in load(target="grade").notes[0]
    assert load(target="grade", kind="regression").classes is None
    assert load(text=["grade"], drop=["town"]).feature_names == (
        "size",
        "grade=0",
        "grade=10",
        "grade=5",
    )
    assert len(load(target="size").targets) + len(load(split="test", target="size").targets) == 51
    assert "rows left out for having no size: 9" in load(target="size").notes[1]


@pytest.mark.parametrize("label", ["7", "1.5", ""])
def test_a_test_label_changes_nothing_about_training(label):
    table = frame().assign(price=["0", "1"] * 30, row=np.arange(60) + 0.5)
    table.to_csv("t.csv", index=False)
    before = load()
    table.loc[int(load(split="test").inputs[0, -1]), "price"] = label
    table.to_csv("t.csv", index=False)
    np.testing.assert_equal(vars(load()) | {"notes": ()}, vars(before) | {"notes": ()})
    if label:
        with pytest.raises(spinbench.InputError, match=f"is {label} in a test row"):
            load(split="test")


def test_signs_and_ordinals_are_categories_and_names_are_ignored_aloud():
    names = [f"person {number}" for number in range(60)]
    pd.DataFrame(
        {"name": names, "deck": ["1st", "2nd", "3rd"] * 20, "price": ["+", "-"] * 30}
    ).to_csv("t.csv")
    assert (load().class_names, load().feature_names[0]) == (("+", "-"), "deck=1st")
    assert "never repeats: name" in load().notes[1]


def test_preprocessing_sees_training_rows_only(cli):
    frame(200).assign(row=np.arange(200) + 0.5).to_csv("t.csv", index=False)
    train, validation = (split.inputs[:, -1].astype(int) for split in hold_out(load(), "t"))
    unseen = ~np.isin(np.arange(200), train)
    altered = frame(200).assign(row=np.arange(200) + 0.5)
    altered.loc[unseen, "size"] = 1e3
    altered.loc[unseen, "town"] = np.where(np.isin(np.flatnonzero(unseen), validation), "V", "T")
    altered.to_csv("t.csv", index=False)
    assert load(missing=[]).feature_names[-3:-1] == ("town=None", "town=V")

    cli.run(table_suite(", missing = []"), "--set", 'baselines=["dense"]')
    network, mean = spinbench.load("out", method="dense"), altered["size"][train].mean()
    assert network.input_mean[0].item() == pytest.approx(mean, abs=1e-6)
    blank, filled, novel = network(
        torch.tensor([[np.nan, 0, 0, 0, 0, 9], [mean, 0, 0, 0, 0, 9], [mean, 0, 0, 0, 1, 9]])
    )
    torch.testing.assert_close(blank, filled)
    torch.testing.assert_close(novel, filled)


@pytest.mark.parametrize(
    ("target", "metric", "low", "high"),
    [("median_house_value", "rmse", 30_000, 80_000), ("ocean_proximity", "accuracy", 0.7, 1)],
)
def test_a_real_table_as_it_is(cli, real_data, target, metric, low, high):
    task = f'{{ name = "table", path = "tables/housing.csv", target = "{target}" }}'
    (row,) = cli.run(write_suite(task=task, model='"mlp"'), "--data", real_data)
    assert low < row[metric] < high
