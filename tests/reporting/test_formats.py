import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.cells import cell_len
from scipy import stats

from spinbench import InputError
from spinbench.reporting.statistics import Estimate
from spinbench.reporting.tables import render
from support.programs import compile_latex
from support.rows import made_up_rows as rows

HOSTILE = r"=a|b <i>*c*</i> [d](e) _f_ 5% & \g{h} #$^~"


def test_the_known_interval():
    found = Estimate.of([0.004, 0.001, 0.003, 0.002, 0.005])
    assert found == pytest.approx((0.003, 0.001963), abs=1e-6)
    assert Estimate.of([0.5]) == (0.5, None)


@given(st.lists(st.integers(-99, 99), min_size=2, max_size=9, unique=True))
def test_intervals_match_scipy(values):
    mean, margin = Estimate.of(values)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (mean - margin, mean + margin) == pytest.approx(tuple(expected))


def test_a_failed_seed_is_shown_not_averaged_away():
    results = rows(values=(0.1, 0.3, None))
    table = render(results, "table")
    assert "2/3  0.2000 ±1.2706" in table
    assert "seed 2: diverged in fit" in table


@given(st.integers(1, 150), st.floats(1e-6, 1e9), st.integers(1, 9))
def test_a_table_fits_100_columns(length, size, columns):
    metrics = {f"metric_{index}": size for index in range(columns)}
    table = render(
        rows("x" * length, (size, 2 * size), metrics=metrics), "table", ["nll", *metrics]
    )
    assert max(map(cell_len, table.splitlines())) <= 100
    assert table.count("x") % length == 0
    assert all(name in table for name in metrics)


def test_users_text_stays_text():
    results = rows(HOSTILE)
    assert HOSTILE in render(results, "table")
    assert json.loads(render(results, "json"))[0]["label"] == HOSTILE
    assert next(csv.DictReader(io.StringIO(render(results, "csv"))))["label"] == f"'{HOSTILE}"

    tokens = MarkdownIt().enable("table").parse(render(results, "markdown"))
    cells = [[(c.type, c.content) for c in token.children] for token in tokens if token.children]
    assert [("text", HOSTILE)] in cells

    assert (
        r"=a\textbar{}b \textless{}i\textgreater{}{*}c{*}\textless{}/i\textgreater{} {[}d{]}(e) "
        r"\_f\_ 5\% \& \textbackslash{}g\{h\} \#\$\textasciicircum{}\textasciitilde{} & 3 & "
        r"0.2000 $\pm$0.2484 \\"
    ) in render(results, "latex")


@pytest.mark.parametrize("style", ["table", "markdown", "latex", "csv", "json"])
@pytest.mark.parametrize("flag", ["shortened", "unconverged", "chance-level", "negative-kl"])
def test_every_format_names_a_flag_on_its_own_row(style, flag):
    text = render(rows("sound") + rows("odd", flags=(flag,)), style)
    if style == "json":
        text = "\n".join(map(str, json.loads(text)))
    lines = {label: [x for x in text.splitlines() if label in x] for label in ("sound", "odd")}
    assert {flag in line for line in lines["odd"]} == {True}
    assert {flag in line for line in lines["sound"]} == {False}


def test_a_run_that_is_shortened_throughout_says_so_in_its_title():
    assert render(rows(flags=("shortened",)), "table").startswith("s: b [shortened]\n")


def test_latex_with_long_labels_and_many_wide_columns_fits_a_plain_article():
    metrics = {f"auroc_entropy/a_long_name_{n}": -12345.6 * n for n in range(9)}
    labels = [HOSTILE, "M" * 120, "先" * 30, *(f"prior {n}" for n in range(30))]
    results = [row for label in labels for row in rows(label, (0.1, 0.2, None), metrics=metrics)]
    compile_latex(render(results, "latex", ["nll", *metrics]))


def test_csv_keeps_numbers_exact():
    (row,) = csv.DictReader(io.StringIO(render(rows(values=[-1 / 3]), "csv")))
    assert float(row["nll"]) == -1 / 3


def test_an_unknown_metric():
    with pytest.raises(InputError, match="Did you mean 'nll'"):
        render(rows(), "table", ["nl"])
