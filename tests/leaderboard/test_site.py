import csv
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect

from support.boards import made_up_entry, write_board
from support.programs import browser_page, program
from support.suites import ROOT

LABELS = ["<b>a_b</b> & 100%", "=1+1", "../../up", "σ = 0.1 $x^2$ {#}\\ é 先"]


@pytest.fixture
def site(cli):
    seeds = (0.1, 0.2, 0.4)
    entries = [
        made_up_entry(label, [n + seed * (1 + n / 100) for seed in seeds])
        for n, label in zip((10, 2, 3, 1), LABELS, strict=True)
    ]
    entries.append(made_up_entry("broken", [0.5, "failed in fit: <img src=x>", "missing"]))
    for entry in entries:
        entry["plugins"]["task"]["name"] = "mnist"
    write_board(*entries)
    cli("leaderboard", "build")
    return Path("site").resolve()


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_a_reader_sorts_filters_and_opens_an_entry_by_keyboard(site, width, scheme):
    with browser_page(site / "index.html", width, scheme) as page:
        table = page.locator("table.filtered")
        names = table.locator("tbody a")
        assert names.all_text_contents() == [LABELS[n] for n in (3, 1, 2, 0)] + ["broken"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width

        by_rank = table.get_by_role("button", name="Rank")
        by_rank.press("Enter")
        by_rank.press("Space")
        expect(names).to_have_text([LABELS[n] for n in (0, 2, 1, 3)] + ["broken"])
        table.get_by_role("button", name="NLL", exact=True).click()
        expect(names).to_have_text(["broken"] + [LABELS[n] for n in (3, 1, 2, 0)])

        page.get_by_label("Filter").fill("no such prior")
        expect(table).to_be_hidden()
        page.get_by_label("Filter").fill("A_B")
        expect(names).to_have_text(LABELS[:1])
        names.press("Enter")
        expect(page.locator("h1")).to_have_text(LABELS[0])
        expect(page.locator("pre")).to_contain_text("spinbench run blank")
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        page.goto(next(site.glob("entries/broken-*")).as_uri())
        expect(page.get_by_text("failed in fit: <img src=x>")).to_be_visible()


def test_a_long_table_shows_more_on_request_and_the_filter_searches_all_of_it(cli):
    write_board(*(made_up_entry(f"prior {n:03}", [n + 1.0, n + 2.1]) for n in range(130)))
    cli("leaderboard", "build")
    with browser_page(Path("site/index.html").resolve()) as page:
        names = page.locator("table.filtered tbody a")
        expect(names).to_have_count(100)
        page.get_by_label("Filter").fill("129")
        expect(names).to_have_text(["prior 129"])
        page.get_by_label("Filter").fill("")
        page.get_by_role("button", name="Show more (30 left)").click()
        expect(names).to_have_count(130)


def test_labels_stay_text_in_downloads_and_steer_no_file(site):
    with (site / "results.csv").open(encoding="utf-8") as file:
        labels = {row["label"] for row in csv.DictReader(file)}
    assert labels == {"broken", "'=1+1", *LABELS} - {"=1+1"}
    assert r"\<b\>a_b\</b\> \& 100%" in (site / "results.md").read_text("utf-8")
    assert {page.parent.name for page in Path().rglob("*.html")} == {"site", "entries"}


def test_reported_figures_stand_beside_ours_and_outside_the_ranking(site):
    ours, _, theirs = (site / "index.html").read_text("utf-8").partition("Reported by the SPIN")
    assert all(text in theirs for text in ("0.9683", "C-1", "ZB1UGu55EM"))
    assert "C-1" not in ours + (site / "results.json").read_text()


def test_the_latex_compiles(site):
    body = (site / "results.tex").read_text("utf-8")
    Path("paper.tex").write_text(
        f"\\documentclass{{article}}\\begin{{document}}\n{body}\\end{{document}}", encoding="utf-8"
    )
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    compiled = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert compiled.returncode == 0, compiled.stdout


def test_the_workflow_passes_actionlint():
    workflows = list(ROOT.glob(".github/workflows/*.yml"))
    assert workflows
    subprocess.run([program("actionlint"), *workflows], check=True)
