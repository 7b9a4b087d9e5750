import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect

from spinbench.board.folder import read_board
from spinbench.board.rules import PAPER_ADDRESS
from spinbench.board.site import build_site
from support.boards import (
    made_up_entry,
    made_up_standard,
    parsed,
    with_command,
    write_board,
)
from support.programs import browser_page, compile_latex, lacking, program
from support.suites import ROOT

LABELS = ["<b>a_b</b> & 100%", "=1+1", "../../up", "σ = 0.1 $x^2$ {#}\\ é 先"]
NOTHING_CUT_OFF = """[...document.querySelectorAll("html, #answer *")]
    .every((e) => e.scrollWidth <= e.clientWidth + 1 || !e.clientWidth)"""


@pytest.fixture
def site(cli):
    seeds = (0.1, 0.2, 0.4)
    entries = [
        made_up_entry(label, [(n + seed * (1 + n / 100)) / 10 for seed in seeds])
        for n, label in zip((10, 2, 3, 1), LABELS, strict=True)
    ]
    entries.append(made_up_entry("broken", [0.05, "failed in fit: <img src=x>", "missing"]))
    write_board(*entries)
    cli("leaderboard", "build")
    return Path("site").resolve()


@pytest.fixture(scope="module")
def committed(tmp_path_factory):
    out = tmp_path_factory.mktemp("site")
    build_site(list(read_board(ROOT / "leaderboard").values()), out)
    return out


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (375, "dark")])
def test_a_reader_sorts_filters_and_copies_a_command_by_keyboard(site, width, scheme):
    with browser_page(site / "studies.html", width, scheme) as page:
        table = page.locator("table.filtered")
        names = table.locator("tbody a")
        assert names.all_text_contents() == [LABELS[n] for n in (3, 1, 2, 0)] + ["broken"]
        assert page.evaluate(NOTHING_CUT_OFF)
        expect(page.locator("h3")).to_contain_text("provisional")

        by_rank = table.get_by_role("button", name="Rank")
        by_rank.press("Enter")
        by_rank.press("Space")
        expect(names).to_have_text([LABELS[n] for n in (0, 2, 1, 3)] + ["broken"])
        table.get_by_role("button", name="NLL", exact=True).press("Enter")
        expect(names).to_have_text(["broken"] + [LABELS[n] for n in (3, 1, 2, 0)])

        page.get_by_label("Filter").fill("no such prior")
        expect(table).to_be_hidden()
        page.get_by_label("Filter").fill("A_B")
        expect(names).to_have_text(LABELS[:1])
        names.press("Enter")
        expect(page.locator("h1")).to_have_text(LABELS[0])
        assert page.evaluate(NOTHING_CUT_OFF)
        page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        page.get_by_role("button", name="Copy").press("Enter")
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()").startswith("spinbench run blank")
        page.goto(next(site.glob("entries/broken-*")).as_uri())
        expect(page.get_by_text("failed in fit: <img src=x>")).to_be_visible()


def test_a_view_is_filtered_by_field_and_survives_sharing_and_going_back(committed):
    with browser_page(committed / "paper.html") as page:
        names = page.locator("section[data-task]:not([hidden]) tbody a")
        everything = names.all_text_contents()
        page.get_by_label("Filter").press_sequentially("spin mnist")
        unsorted = names.all_text_contents()
        assert unsorted
        assert all("spin" in name.lower() and "dense" not in name for name in unsorted)
        page.get_by_role("button", name="Entry").first.click()
        page.get_by_role("button", name="Entry").first.click()
        shared, view = page.url, names.all_text_contents()
        assert view != unsorted

        page.go_back()
        page.go_back()
        expect(names).to_have_text(unsorted)
        page.go_back()
        expect(names).to_have_text(everything)
        expect(page.get_by_label("Filter")).to_have_value("")

        page.get_by_label("Filter").fill("California")
        page.get_by_role("combobox", name="Prior").select_option("Horseshoe")
        expect(names).to_have_text(["horseshoe"])
        names.click()
        page.go_back()
        expect(names).to_have_text(["horseshoe"])

        page.goto(shared)
        expect(names).to_have_text(view)
        expect(page.get_by_label("Filter")).to_have_value("spin mnist")


def test_the_board_says_how_much_a_search_for_the_maximum_sparsity_pruned():
    entries = made_up_standard({"mean-field": {"spin": 0.5, "laplace": 0.7}}, {})
    for entry in entries:
        entry["sparsity"] = "max" if entry["label"] == "spin" else 0.5
        for run in entry["runs"]:
            run["metrics"]["sparsity"] = 0.4 if run["seed"] < 3 else 0.0
    build_site(parsed(*map(with_command, entries)), Path("site"))
    board = Path("site/standard.html").read_text()
    assert re.findall(r">(\d+) % pruned<", board) == ["12"] * 5


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("Gaussian (wide)", {"Gaussian, wide"}),
        ("fashion mnist", {"correlated"}),
        ("moped gaussian", {"MOPED, narrow", "gaussian"}),
    ],
)
def test_the_filter_is_a_few_tabs_away_matches_printed_names_and_clears(committed, typed, found):
    with browser_page(committed / "standard.html") as page:
        names = page.locator("section[data-task]:not([hidden]) tbody a")
        everything = names.count()
        for _ in range(10):
            page.keyboard.press("Tab")
        page.keyboard.type(typed)
        assert found <= set(names.all_text_contents())
        assert names.count() < everything
        page.goto(page.url)
        assert names.first.bounding_box()["y"] < 800
        page.get_by_role("button", name="Clear").click()
        expect(names).to_have_count(everything)


def test_back_and_reload_return_to_the_same_place_and_no_column_covers_another(committed):
    with browser_page(committed / "standard.html", 390) as page:
        link = page.locator("tbody a").nth(90)
        link.scroll_into_view_if_needed()
        place = page.evaluate("scrollY")
        link.click()
        assert page.get_by_text("Reproduce it").bounding_box()["y"] < 800
        for returning in (page.go_back, page.reload):
            returning()
            page.wait_for_function(f"Math.abs(scrollY - {place}) < 50", timeout=5000)
        row = page.locator("tbody tr").first
        row.evaluate("row => row.closest('.scroll').scrollLeft = 20")
        name, rank = (row.locator("th, td").nth(n).bounding_box() for n in (0, 1))
        assert name["x"] + name["width"] <= rank["x"] + 1


def test_a_long_table_shows_more_on_request_and_the_filter_searches_all_of_it(cli):
    write_board(
        *(made_up_entry(f"prior {n:03}", [n / 200 + 0.1, n / 199 + 0.2]) for n in range(130))
    )
    cli("leaderboard", "build")
    with browser_page(Path("site/studies.html").resolve()) as page:
        names = page.locator("table.filtered tbody a")
        expect(names).to_have_count(100)
        page.get_by_label("Filter").fill("129")
        expect(names).to_have_text(["prior 129"])
        page.get_by_label("Filter").fill("")
        page.get_by_role("button", name="Show more (30 left)").click()
        expect(names).to_have_count(130)
    compile_latex(Path("site/results.tex").read_text("utf-8"))


def test_labels_stay_text_in_downloads_and_steer_no_file(site):
    with (site / "results.csv").open(encoding="utf-8") as file:
        labels = {row["label"] for row in csv.DictReader(file)}
    assert labels == {"broken", "'=1+1", *LABELS} - {"=1+1"}
    assert r"\<b\>a_b\</b\> \& 100%" in (site / "results.md").read_text("utf-8")
    assert {page.parent.name for page in Path().rglob("*.html")} == {"site", "entries"}
    compile_latex((site / "results.tex").read_text("utf-8"))
    rows = json.loads((site / "results.json").read_text("utf-8"))
    places = {
        (r["position"], r["rank_low"], r["rank_high"]) for r in rows if r["label"] == "broken"
    }
    assert places == {(None, None, None)}


def test_a_table_and_a_label_identify_an_entry_in_the_downloads(committed):
    rows = pd.read_csv(committed / "results.csv")
    assert not rows.duplicated(["table", "label", "seed"]).any()
    means = rows.dropna(subset="position").groupby(["table", "label"])[["nll", "position"]].mean()
    assert (means.groupby("table").nll.rank(method="min") == means.position).all()
    assert "unconverged" in set(rows[rows.method == "sghmc"]["flags"])


def test_the_downloads_show_which_seeds_a_table_counts(tmp_path):
    scores = {"a": [0.2, 0.4], "b": [0.3, 0.6], "extra": [0.5, 0.7, 0.3, 0.3]}
    build_site(parsed(*(made_up_entry(label, nlls) for label, nlls in scores.items())), tmp_path)
    extra = pd.read_csv(tmp_path / "results.csv").query("label == 'extra'")
    assert extra.position.fillna(0).tolist() == [3, 3, 0, 0]
    assert re.search(
        r"extra.*\| 2 \| [^|]*\| 0\.6000 ", (tmp_path / "results.md").read_text("utf-8")
    )


def test_a_studys_tables_stand_together_from_warm_to_cold(committed):
    headings = re.findall(r"<h3>(.*?)<", (committed / "studies.html").read_text("utf-8"))
    sampled = [n for n, heading in enumerate(headings) if "training rows" in heading]
    assert sampled == list(range(sampled[0], sampled[-1] + 1))
    assert re.findall(r"temperature ([\d.]+)", " ".join(headings)) == ["0.3", "0.03"]


def test_the_committed_latex_fits_the_page_and_keeps_its_warnings(committed):
    body = (committed / "results.tex").read_text("utf-8")
    assert all(word in body for word in ("unconverged", "shortened", "provisional"))
    compile_latex(body)


def test_the_latex_warns_of_partial_data(cli):
    write_board(made_up_entry("a", [1.0, 1.1]) | {"partial": True})
    cli("leaderboard", "build")
    assert "partial data" in Path("site/results.tex").read_text("utf-8")


def test_the_papers_figure_stands_in_the_row_of_ours_and_in_no_download(committed):
    repeats = (committed / "paper.html").read_text("utf-8")
    board = read_board(ROOT / "leaderboard").values()
    (entry,) = [each for each in board if (each.suite, each.label) == ("mnist", "spin@0.3")]
    ours = sum(run.metrics["nll"] for run in entry.runs) / len(entry.runs)
    (row,) = [row for row in repeats.split("<tr") if f">{ours:.4f} " in row]
    assert all(text in row for text in (">spin@0.3<", ">0.0683<", ">0.9761<"))
    assert "0.0683" not in (committed / "results.md").read_text("utf-8")


def test_the_stated_distance_from_the_papers_accuracies_is_a_bound(committed):
    printed = pd.read_csv(ROOT / "spinbench/board/published.csv")
    printed = printed.query("table == 'C-1' or (table == 'B-1' and model == 'resnet20')")
    printed["label"] = printed.prior + printed.sparsity.map("@{}".format).replace("@nan", "")
    gaps = {
        (entry.suite, entry.label): 100 * (mean - row.accuracy)
        for entry in read_board(ROOT / "leaderboard").values()
        if entry.suite in ("mnist", "cifar")
        for mean in [sum(run.metrics["accuracy"] for run in entry.runs) / len(entry.runs)]
        for row in printed.itertuples()
        if (row.task, row.label) == (entry.plugins.task.name, entry.label)
    }
    page = (committed / "paper.html").read_text("utf-8")
    shortfall = -gaps.pop(("cifar", "spin@0.8"))
    assert re.search(rf"leaves out spin@0.8 on CIFAR-10, [^.]* {shortfall:.1f} points below", page)
    ((runs, stated),) = re.findall(r"our (\d+) runs [^.]* within ([\d.]+) points", page)
    worst = max(map(abs, gaps.values()))
    assert int(runs) == len(gaps)
    assert worst <= float(stated) < worst + 0.1


def test_the_guides_have_the_repositorys_address_only_when_it_is_given(cli, monkeypatch):
    def pages():
        return {page: page.read_text("utf-8") for page in Path("site").rglob("*.html")}

    write_board(made_up_entry("a", [1.0]))
    monkeypatch.delenv("SPINBENCH_REPOSITORY", raising=False)
    cli("leaderboard", "build")
    assert not any("http" in text.replace(PAPER_ADDRESS, "") for text in pages().values())
    for page, text in pages().items():
        for target in re.findall(r'(?:href|src)="(?!data:)([^"#]+)', text):
            assert target == PAPER_ADDRESS or (page.parent / target).is_file(), (page, target)
    monkeypatch.setenv("SPINBENCH_REPOSITORY", "https://example.org/a/b")
    cli("leaderboard", "build")
    assert "pip install git+https://example.org/a/b" in pages()[Path("site/install.html")]
    assert "url = {https://example.org/a/b}" in pages()[Path("site/cite.html")]
    assert "web address" in cli.refusal("leaderboard", "build", "--repository", "a/b; ls")


def test_the_workflow_passes_actionlint():
    workflows = list(ROOT.glob(".github/workflows/*.yml"))
    assert workflows
    subprocess.run([program("actionlint"), *workflows], check=True)


def test_the_workflows_own_commands_build_the_site_from_a_copy_of_the_repository():
    """In a new environment, which gets only the packages that the workflow names."""
    import yaml

    if not os.environ.get("SPINBENCH_REQUIRE_PROGRAMS"):
        lacking("a package index, which CI has")
    jobs = yaml.safe_load((ROOT / ".github/workflows/leaderboard.yml").read_text())["jobs"]
    for folder in ("spinbench", "plugins", "suites"):
        shutil.copytree(ROOT / folder, Path("clone", folder))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, "clone")
    shutil.copytree(ROOT / "leaderboard/mnist-mlp", "clone/leaderboard/mnist-mlp")
    subprocess.run([sys.executable, "-m", "venv", "venv"], check=True)
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {"PATH": f"{Path('venv/bin').resolve()}{os.pathsep}{os.environ['PATH']}"}
    environment |= {"PIP_COMPILE": "0", "SPINBENCH_REPOSITORY": "https://example.org/spinbench"}
    *steps, upload = jobs["build"]["steps"]
    for script in (step["run"] for step in steps if "run" in step):
        subprocess.run(["bash", "-e", "-c", script], cwd="clone", env=environment, check=True)
    assert "MNIST" in Path("clone", upload["with"]["path"], "paper.html").read_text()


def test_the_workflows_actions_are_releases_that_run_on_node_24():
    first_on_node_24 = {
        "checkout": 5,
        "setup-python": 6,
        "upload-pages-artifact": 5,
        "deploy-pages": 5,
    }
    workflow = (ROOT / ".github/workflows/leaderboard.yml").read_text()
    used = dict(re.findall(r"uses: actions/([\w-]+)@v(\d+)", workflow))
    assert used.keys() == first_on_node_24.keys()
    assert all(int(used[name]) >= first for name, first in first_on_node_24.items())
