"""A new table is read as training read its own, whatever else the new file holds."""

import json
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from spinbench import DataSource, InputError
from spinbench_plugins.table.task import Table

ROWS = 24
CATEGORIES = [["Average", "Good", "Total"], ["10", "20", "030"], ["a b", "c;d", "e,f", ""]]


def trained(**options):
    """Reads new files with what a run folder stores, and no training file."""
    task = Table(path="t.csv", target="y", **options)
    reading = json.loads(json.dumps(task.load("train", DataSource(None, Path())).reading))
    Path("t.csv").unlink()

    def read(text):
        Path("new.csv").write_text(text, encoding="utf-8")
        return task.load_inputs(Path("new.csv"), DataSource(None, Path(), reading=reading), ())

    return read


def written(value, decimal, group, places):
    text = "" if np.isnan(value) else f"{value:,.{places}f}"
    return text.translate({ord("."): decimal, ord(","): group})


FORMATS = list(product([(".", ""), (",", ""), (".", ","), (",", "."), (",", " ")], ",;\t|"))


@pytest.mark.parametrize(("marks", "separator"), FORMATS)
def test_any_row_is_read_the_same_alone_as_within_its_file(separator, marks):
    # Every separator and every pair of marks meets both orders of a date.
    seed = sum(divmod(FORMATS.index((marks, separator)), 4))
    random = np.random.default_rng([seed, ord(separator)])
    whole = np.append(random.integers(100, 9000, ROWS - 1), 1872).astype(float)
    fine = random.uniform(1, 9, ROWS).round(3)
    whole[random.random(ROWS) < 0.2] = fine[3] = np.nan
    days = random.integers(18000, 19000, ROWS)
    form = ["%d/%m/%Y", "%m/%d/%Y"][seed % 2]
    table = pd.DataFrame(
        {
            "kind": np.resize(CATEGORIES[seed % 3], ROWS),
            "whole": [written(value, *marks, 0) for value in whole],
            "fine": [written(value, *marks, 3) for value in fine],
            "day": [(date(1970, 1, 1) + timedelta(int(day))).strftime(form) for day in days],
            "y": [written(value, *marks, 2) for value in random.uniform(0, 9, ROWS)],
        }
    )
    table.to_csv("t.csv", index=False, sep=separator)
    # Between commas, a decimal comma is odd enough to be asked about.
    decimal = "," if separator == marks[0] else None
    read = trained(text=["kind"], totals="keep", decimal=decimal)
    features = table.drop(columns="y")
    within, _ = read(features.to_csv(index=False, sep=separator))
    np.testing.assert_array_equal(within[:, -3:], np.column_stack([whole, fine, days]))
    assert (within[:, :-3].sum(1) == 1).all()
    for row in (3, ROWS - 1, *random.choice(ROWS, 2)):
        alone, _ = read(features[row : row + 1].to_csv(index=False, sep=separator))
        np.testing.assert_array_equal(alone, within[row : row + 1])


@pytest.fixture
def read():
    zones = ["Average", 10, 20] * 8
    lines = ["id\tzone\tsize\tday\ty"] + [
        f"{row:04}\t{zone}\t{row % 9 + 1}.{row + 500}\t{row + 1}/02/2024\t{row},5"
        for row, zone in enumerate(zones)
    ]
    Path("t.csv").write_text("\n".join(lines))
    return trained(drop=["id"], text=["zone"], missing=[-200])


def test_a_last_row_is_data_if_training_knew_its_label(read):
    rows = "zone\tsize\tday\n10\t1\t\n20\t2\t\n"
    for last, count in (("Average\t3\t", 3), ("Average\t\t", 3), ("\t3\t", 3), ("Sum\t3\t", 2)):
        assert len(read(rows + last)[0]) == count


def test_a_number_is_the_category_that_it_spells(read):
    inputs, _ = read("zone,size,day\n20.0,1,\n10.0,-200,\n")
    np.testing.assert_array_equal(inputs[:, :4], [[0, 1, 0, 1], [1, 0, 0, np.nan]])


def test_identifiers_are_carried_as_they_were_written(read):
    assert read("ID,zone,size,day\n007,10,1,\n")[1] == {"line": [2], "ID": ["007"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("zone\tsize\tday\n10\t1.872\t\n10\t2.5\t\n", "'1.872' .* reads two ways"),
        ("zone,size,day\n10,1.872,\n", "'1.872' .* reads two ways"),
        ("zone,size,day\n10,1,02/03/2024\n10,1,02/13/2024\n", "another order than in training"),
    ],
)
def test_what_contradicts_the_training_table_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
