"""What in a table would give a wrong result: codes, totals, row numbers and repeated rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from spinbench import DataSource, InputError
from spinbench.data.splits import hold_out
from spinbench_plugins.table.task import Table

ROWS = 120


def frame(**more):
    random = np.random.default_rng(0)
    x = random.uniform(0.5, 5, ROWS).round(4)
    return pd.DataFrame({**more, "x": x, "y": (10 * x + random.normal(size=ROWS)).round(2)})


def load(split="train", version=None, **options):
    source = DataSource(None, Path(), stored_version=version)
    return Table(**{"path": "t.csv", "target": "y", **options}).load(split, source)


def all_targets(**options):
    return sorted(np.concatenate([load(split, **options).targets for split in ("train", "test")]))


def save(table, **options):
    table.to_csv("t.csv", index=False, **options)


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize("codes", [[-200], [-1], [-9.99], [-999], [9999], [-999, -888]], ids=str)
def test_a_code_for_missing_is_never_a_measurement_unasked(column, codes):
    table, rows = frame(), np.arange(0, ROWS, 15)
    table.loc[rows, column] = np.nan
    save(table)
    blank = load()
    table.loc[rows, column] = np.resize(codes, len(rows))
    save(table)
    with pytest.raises(InputError) as refusal:
        load()
    assert f"set missing = {codes}. If it is a measurement, set missing = []" in str(refusal.value)
    for missing in (codes, {column.upper(): codes}):
        np.testing.assert_equal(load(missing=missing).inputs, blank.inputs)
        np.testing.assert_equal(load(missing=missing).targets, blank.targets)
    kept = load(missing=[])
    assert codes[0] in np.append(kept.inputs, kept.targets)


def test_a_code_is_noticed_among_counts_of_a_wide_range():
    counts = np.random.default_rng(0).integers(0, 2000, ROWS)
    counts[::9] = -1
    save(frame(count=counts))
    with pytest.raises(InputError, match="'count' is -1 in 14 of its rows"):
        load()
    assert load(keep=["count"]).inputs.min() == -1


@pytest.mark.parametrize("share", [0.1, 0.6])
def test_marks_for_missing(share):
    table, rows = frame().astype(str), np.arange(ROWS) < share * ROWS
    table.loc[rows, "x"] = np.resize([".", "***"], rows.sum())
    save(table)
    with pytest.raises(InputError, match=r'set missing = \["\.", "\*\*\*"\]'):
        load()
    parts = [load(split, missing=[".", "***"]).inputs for split in ("train", "test")]
    assert np.isnan(np.vstack(parts)).sum() == rows.sum()


@pytest.mark.parametrize("above", ["Nr.,1,2\n", "Table 1,,\n,day,day\n,31.12.2024,31.12.2024\n"])
def test_a_header_under_other_headers_is_found(above):
    table = frame(shop=["a", "b"] * 60)
    Path("t.csv").write_text(above + table.to_csv(index=False))
    line = above.count("\n") + 1
    assert all_targets() == all_targets(header_line=line) == sorted(table.y)
    assert load(header=["a", "b", "y"], header_line=line).feature_names == ("a=a", "a=b", "b")
    with pytest.raises(InputError, match="header_line"):
        load(target="z")


def with_totals(table, size, place, grand_total):
    parts = []
    for start in range(0, ROWS, size):
        part = table[start : start + size]
        total = pd.DataFrame([{"shop": f"Σύνολο {start}", **part[["x", "y"]].sum()}])
        parts += [part, total] if place == "under" else [total, part]
    grand = [pd.DataFrame([{"shop": "Όλα", **table[["x", "y"]].sum()}])] * grand_total
    return pd.concat(parts + grand if place == "under" else grand + parts).round(4)


@pytest.mark.parametrize("grand_total", [False, True])
@pytest.mark.parametrize("place", ["under", "over"])
@pytest.mark.parametrize("size", [2, 5, 40, 120])
def test_totals_are_skipped_in_any_language(size, place, grand_total):
    table = frame(shop=["a", "b"] * 60, share=np.random.default_rng(1).random(ROWS))
    written = with_totals(table, size, place, grand_total and size < ROWS)
    save(written)
    assert all_targets() == sorted(table.y)
    assert len(all_targets(totals="keep")) == len(written)


def test_totals_by_category_are_skipped_wherever_they_stand():
    table = frame(shop=["a", "b", "c"] * 40)
    totals = table.groupby("shop", as_index=False).sum()
    save(pd.concat([table, totals]).sample(frac=1, random_state=0))
    assert all_targets() == sorted(table.y)


@pytest.mark.parametrize("label", ["Subtotal", "Zwischensumme"])
def test_a_lone_subtotal_is_asked_about(label):
    table = frame(shop=["a", "b"] * 60)
    table.loc[50] = [label, *table[["x", "y"]][45:50].sum().round(4)]
    save(table)
    with pytest.raises(InputError, match=r'line 52 .* may be a total.*totals = "skip"'):
        load()
    assert all_targets(totals="skip") == sorted(table.y.drop(50))
    assert all_targets(totals="keep") == sorted(table.y)


@pytest.mark.parametrize("seed", range(12))
def test_ordinary_numbers_raise_no_alarm(seed):
    random = np.random.default_rng(seed)
    rows = [20, 100, 1000][seed % 3]
    kinds = {
        "counts": random.poisson(3, rows),
        "signed": random.integers(-5, 6, rows),
        "skewed": random.lognormal(3, 1, rows).round(),
        "sparse": (random.random(rows) < 0.2) * random.exponential(2, rows).round(2),
        "periodic": np.arange(rows) % 3 + 1,
        "doses": random.choice([1, 2, 5, 10, 20, 50, 100], rows),
        "normal": random.normal(size=rows).round(2),
    }
    for chosen in (kinds, *({name: values} for name, values in kinds.items())):
        save(pd.DataFrame({**chosen, "y": random.normal(size=rows).round(2)}))
        assert len(all_targets()) == rows


@pytest.mark.parametrize(
    "numbers",
    [
        range(ROWS),
        [None, *range(5000, 5001 - ROWS, -1)],
        np.random.default_rng(0).permutation(ROWS),
    ],
)
def test_a_column_that_numbers_the_rows_is_left_out_unless_asked_for(numbers):
    save(frame(number=numbers))
    assert load().feature_names == ("x",)
    assert 'set keep = ["number"]' in load().notes[1]
    assert load(keep=["number"]).feature_names == ("number", "x")


@pytest.mark.parametrize("numbers", [np.arange(ROWS) ** 2, 5000 - 7 * np.arange(ROWS)])
def test_whole_numbers_in_order_are_asked_about(numbers):
    save(frame(id=numbers))
    assert load().feature_names == ("x",)
    save(frame(size=numbers))
    with pytest.raises(InputError, match=r'drop = \["size"\].*keep = \["size"\]'):
        load()


def rows_in(split):
    return set(map(bytes, split.inputs))


def test_equal_rows_stay_on_one_side():
    save(pd.concat([frame()] * 2).assign(name=[f"row {row}" for row in range(2 * ROWS)]))
    train, validation = hold_out(load(), "t")
    sizes = [len(rows_in(split)) for split in (train, validation, load("test"))]
    assert (sum(sizes), sizes[2]) == (ROWS, ROWS / 5)


def test_no_test_row_of_spambase_is_a_training_row(real_data):
    options = {"path": str(real_data / "spambase/spambase.csv"), "target": "result"}
    train, test = load(**options), load("test", **options)
    assert not rows_in(train) & rows_in(test)
    assert len(train.inputs) + len(test.inputs) == 4601
    assert len(test.inputs) == pytest.approx(920, abs=10)


def test_natural_repeats_are_split_as_any_rows_are():
    save(frame().assign(x=np.arange(ROWS) % 4))
    assert rows_in(load()) == rows_in(load("test"))
    assert len(load("test").inputs) == ROWS / 5


def test_a_stored_row_of_version_1_gets_the_rows_that_it_had():
    table = pd.concat([frame()] * 2).assign(number=range(2 * ROWS))
    table.iloc[::9, 0] = -200
    save(table)
    in_test = np.random.RandomState(0).permutation(2 * ROWS) < 0.2 * 2 * ROWS
    np.testing.assert_equal(load("test", "1").inputs, table[["x", "number"]][in_test].to_numpy())


def test_a_point_is_judged_by_the_whole_table():
    lines = ["x\ty", *(f"{size}\t{row},5" for row, size in enumerate(["880", "1.872"] * 9))]
    Path("t.csv").write_text("\n".join(lines))
    assert set(load().inputs[:, 0]) == {880, 1872}
    Path("t.csv").write_text("\n".join(lines).replace(",5", ""))
    with pytest.raises(InputError, match=r"reads two ways\. Set decimal"):
        load()


def test_a_count_that_is_the_only_feature_is_used_unless_it_is_called_an_id():
    save(frame().assign(x=range(ROWS)))
    assert load().feature_names == ("x",)
    save(frame(id=range(ROWS)).drop(columns="x"))
    with pytest.raises(InputError, match="name one in `keep`"):
        load()


@pytest.mark.parametrize(("levels", "code"), [(2, -9), (2, -999), (5, 99)])
def test_a_code_is_noticed_among_a_few_levels(levels, code):
    answers = np.arange(ROWS) % levels
    answers[::11] = code
    save(frame(answer=answers))
    with pytest.raises(InputError, match=f"'answer' is {code} in 11"):
        load()


def test_rows_that_were_entered_twice_do_not_hide_their_numbers():
    table = frame(number=range(ROWS))
    save(pd.concat([table, table[:30]]))
    assert load().feature_names == ("x",)
