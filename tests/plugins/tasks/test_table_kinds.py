"""Tables as people bring them: totals, identifiers, dates, free text and missing headers."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinbench import DataSource, InputError
from spinbench_plugins.table import columns
from spinbench_plugins.table import task as table_module
from spinbench_plugins.table.task import Table
from spinbench_plugins.tasks.splitting import rows_of
from support.suites import write_suite

ROWS = 120
HERE = DataSource(None, Path())
TRAINING = rows_of("train", ROWS, 0.2)
DAYS = [date(2019, 12, 1) + timedelta(3 * row) for row in range(ROWS)]


def frame(**more):
    random = np.random.default_rng(0)
    x = random.uniform(0, 5, ROWS).round(3)
    return pd.DataFrame({**more, "x": x, "y": (10 * x + random.normal(size=ROWS)).round(3)})


def load(path="t.csv", **options):
    return Table(**{"path": path, "target": "y", **options}).load("train", HERE)


def saved(table, **options):
    table.to_csv("t.csv", index=False)
    return load(**options)


def warnings_of(split):
    return " ".join(split.notes[1:])


def assert_same_data(found, expected):
    np.testing.assert_array_equal(found.inputs, expected.inputs)
    np.testing.assert_array_equal(found.targets, expected.targets)


@pytest.mark.parametrize(
    "closing",
    [
        "Total,{x},{y}",
        "Grand total:,,{y}",
        ",{x},{y}",
        "All of it,{x:.0f},{y:.0f}",
        "Total,{x},{y}\nMean,2.5,25",
    ],
)
def test_a_closing_total_is_skipped_and_named(closing):
    table = frame(shop=["a", "b", "c"] * 40)
    clean = saved(table)
    with Path("t.csv").open("a") as file:
        print(closing.format(**table.sum()), file=file)
    assert_same_data(load(), clean)
    assert "total: line" in load().notes[0]
    assert str(ROWS + 2) in load().notes[0]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_total_that_pandas_added(suffix):
    clean, table = saved(frame()), frame()
    table.index = table.index.astype(str)
    table.loc["Total"] = table.sum()
    {"csv": table.to_csv, "parquet": table.to_parquet, "xlsx": table.to_excel}[suffix](
        f"t.{suffix}"
    )
    assert_same_data(load(f"t.{suffix}"), clean)


def test_an_ordinary_last_row_is_kept():
    for more in ({"grade": ["Good", "Average"] * 60}, {"rare": [0] * 118 + [1, 1]}):
        assert saved(frame(**more)).notes[0].startswith("t.csv: 120 rows.")


def test_ordinary_columns_bring_no_warning():
    ages = np.random.default_rng(0).integers(18, 90, ROWS)
    split = saved(frame(age=ages, blood=["A+", "A-", "<=5", ">5"] * 30, day=DAYS))
    assert split.notes == (
        "t.csv: 120 rows. Target y: regression. "
        "Numbers: age, x. Dates: day. Categories: blood (4).",
    )


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y-%m-%d 00:00:00", "%Y-%m-%dT02:00:00+02:00", "%d.%m.%Y"),
        *("%d/%m/%Y", "%m/%d/%y", "%m/%d/%Y 12:00 AM", "%d-%b-%y", "%B %d, %Y", "parquet", "xlsx"),
    ],
)
def test_dates_become_days_since_1970(form):
    days = [None, *DAYS[1:]]
    if form in ("parquet", "xlsx"):
        table = frame(day=days)
        (table.to_parquet if form == "parquet" else table.to_excel)(f"t.{form}")
        split = load(f"t.{form}")
    else:
        split = saved(frame(day=[day and day.strftime(form) for day in days]))
    expected = np.array([(day - date(1970, 1, 1)).days if day else np.nan for day in days])
    np.testing.assert_array_equal(split.inputs[:, 0], expected[TRAINING])


def test_dates_that_read_two_ways_need_an_option():
    table = frame(day=[f"{row % 12 + 1}/{row // 12 + 1}/1970" for row in range(ROWS)])
    with pytest.raises(InputError, match=r"line 3: '2/1/1970' .* Set day_first"):
        saved(table)
    assert 1 in TRAINING
    row = list(TRAINING).index(1)
    assert load(day_first=True).inputs[row, 0] == 1
    assert load(day_first=False).inputs[row, 0] == 31


def test_an_impossible_date_names_its_line():
    with pytest.raises(
        InputError, match="line 121: '2021-02-30' in the column 'day' is not a date"
    ):
        saved(frame(day=[*DAYS[1:], "2021-02-30"]))


def test_a_few_recurring_dates_are_categories():
    assert saved(frame(wave=DAYS[:2] * 60)).feature_names[0] == "wave=2019-12-01"


def test_free_text():
    remarks = [f"remark number {min(row, 100)}" for row in range(ROWS)]
    assert "'remark' looks like free text" in warnings_of(saved(frame(remark=remarks)))


@pytest.mark.parametrize("other", ["very low.", "Very Low", "very_low", "véry low"])
def test_nearly_equal_labels(other):
    table = frame(level=["very low", "high", other] * 40)
    assert "'level' has nearly equal values" in warnings_of(saved(table))
    assert f"'{other}'" in warnings_of(load())
    with pytest.raises(InputError, match=r'nearly equal values.*set text = \["level"\]'):
        load(target="level")
    assert load(target="level", text=["level"]).classes == 3


@pytest.mark.parametrize("separator", [",", " ", "\t"])
def test_a_table_without_a_header(separator):
    table = frame(shop=["a", "b"] * 60)
    clean = saved(table)
    table.to_csv("t.csv", index=False, header=False, sep=separator)
    with pytest.raises(InputError, match=r'looks like data.*header = false.*"column3"'):
        load()
    assert_same_data(load(header=False, target="column3"), clean)
    assert load(header=["shop", "x", "y"]).feature_names == clean.feature_names
    with pytest.raises(InputError, match="has 3 columns, and `header` lists 2"):
        load(header=["x", "y"])
    assert "looks like data" in warnings_of(load(target="a"))


def test_numbers_that_numpy_saved():
    clean = saved(frame())
    np.savetxt("t.txt", frame(), header="x y")
    assert_same_data(load("t.txt"), clean)


def test_spaces_within_text_do_not_separate():
    frame(**{"the month": ["Jan 2020", "Feb 2020"] * 60}).drop(columns="x").to_csv(
        "t.csv", index=False, sep="\t"
    )
    assert load().feature_names == ("the month=Feb 2020", "the month=Jan 2020")


def test_numbers_within_an_address_do_not_separate():
    Path("t.csv").write_text("the full address,y\n" + "1 2 Oak,1.5\n3 4 Elm,2.5\n" * 9)
    assert load().feature_names == ("the full address=1 2 Oak", "the full address=3 4 Elm")


def test_spaces_beside_a_tab_or_decimal_commas():
    Path("t.csv").write_text('18.0  8  ?\t"ford pinto"\n15.5  6  70\t"fiat 128"\n' * 9)
    names = ("column2", "column3", "column4=fiat 128", "column4=ford pinto")
    assert load(header=False, target="column1").feature_names == names
    Path("t.csv").write_text("x z y\n" + "1,5 2,5 3,5\n1,5 2,5 4,5\n" * 9)
    assert load().inputs[0].tolist() == [1.5, 2.5]


def test_a_class_with_one_row():
    levels = ["low", "high"] * 60
    levels[TRAINING[3]] = "hihg"
    assert f"slip: line {TRAINING[3] + 2}." in warnings_of(saved(frame(c=levels), target="c"))


def test_the_decimal_option_settles_what_reads_two_ways():
    Path("t.csv").write_text("x;y\n" + "".join(f"1.234;{row}\n" for row in range(9)))
    assert (load(decimal=".").inputs[0, 0], load(decimal=",").inputs[0, 0]) == (1.234, 1234)


def test_a_workbook_with_several_tables():
    clean = saved(frame())
    with pd.ExcelWriter("t.xlsx") as workbook:
        frame()[::-1].to_excel(workbook, sheet_name="old")
        frame().to_excel(workbook, sheet_name="new")
    with pytest.raises(InputError, match=r'sheets old, new\. Choose one, as in sheet = "old"'):
        load("t.xlsx")
    with pytest.raises(InputError, match="has no sheet 'newer'"):
        load("t.xlsx", sheet="newer")
    assert_same_data(load("t.xlsx", sheet="new"), clean)


@pytest.mark.parametrize(
    ("name", "message"), [("t.xls", "Excel 97"), ("t.csv.gz", "compressed"), ("t.xlsx", "damaged")]
)
def test_other_formats_are_named(name, message):
    Path(name).write_bytes(b"\xd0\xcf\x11\xe0\0")
    with pytest.raises(InputError, match=message):
        load(name)


@given(st.lists(st.floats(-1e30, 1e30), min_size=10, max_size=10))
def test_numbers_keep_every_bit(numbers):
    table = pd.DataFrame({"x": numbers, "z": np.arange(10) / 3, "y": 1.7e9 + np.arange(10) / 4})
    split = saved(table, totals="keep", keep=["x"])
    rows = rows_of("train", 10, 0.2)
    assert split.inputs[:, 0].tolist() == [numbers[row] for row in rows]
    assert split.targets.tolist() == [1.7e9 + row / 4 for row in rows]


def test_plain_numbers_are_never_handled_as_text(monkeypatch):
    monkeypatch.setattr(columns, "_as_text", None)
    frame(count=np.arange(ROWS) % 7).to_parquet("t.parquet")
    assert_same_data(load("t.parquet"), saved(frame(count=np.arange(ROWS) % 7)))


def test_a_run_parses_once_and_says_once_how_it_understood(cli, monkeypatch, caplog):
    frame().to_csv("once.csv", index=False)
    calls, read_table = [], table_module.read_table
    monkeypatch.setattr(table_module, "read_table", lambda *a: calls.append(a) or read_table(*a))
    task = '{ name = "table", path = "once.csv", target = "y" }'
    cli.run(write_suite(task=task, seeds="[0, 1]"))
    assert len(calls) == 1
    assert caplog.text.count("once.csv: 120 rows. Target y: regression. Numbers: x.") == 1


def test_the_encoding_applies_to_another_table():
    saved(frame(shop=["10", "b", "c"] * 40, day=[day.strftime("%m/%d/%Y") for day in DAYS]))
    task, new = Table(path="t.csv", target="y"), Path("new.csv")
    new.write_text("X,extra,day,shop\n1.5,q,02/01/1970,10\n,r,01/03/1970,11\n")
    expected = [[1, 0, 0, 31, 1.5], [0, 0, 0, 2, np.nan]]
    np.testing.assert_array_equal(task.load_inputs(new, HERE, (5,))[0], expected)
    new.write_text("x,shop\n1.5,b\n")
    with pytest.raises(InputError, match="has no column 'day'"):
        task.load_inputs(new, HERE, (5,))


def test_a_table_to_predict_for_may_have_one_column_and_one_row():
    saved(frame())
    task = Table(path="t.csv", target="y")
    Path("new.csv").write_text("x\n1.5\n")
    assert task.load_inputs(Path("new.csv"), HERE, (1,))[0].tolist() == [[1.5]]


def test_an_unusual_separator_needs_its_option():
    clean = saved(frame())
    frame().to_csv("t.csv", index=False, sep=":")
    with pytest.raises(InputError, match="set `separator`"):
        load()
    assert_same_data(load(separator=":"), clean)


def test_the_newer_options_stay_out_of_stage_keys():
    dumped = Table(path="t.csv", target="y").model_dump()
    assert list(dumped) == ["path", "target", "kind", "drop", "text", "test_share"]
