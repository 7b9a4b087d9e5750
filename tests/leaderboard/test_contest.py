"""The contest: its data, its pinned settings, and its verdicts."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from scipy import stats

from spinbench import DataSource
from spinbench.board import rules
from spinbench.board.contest import (
    Gain,
    contenders,
    digest_of_conditions,
    shipped_references,
    verdict_tables,
)
from spinbench.board.folder import read_board
from spinbench.board.site import build_site
from spinbench.board.submission import _entry
from spinbench.metrics.draws import JointLoss
from spinbench.runner.session import Request, Session
from spinbench_plugins.tasks.mnist import Mnist
from spinbench_plugins.tasks.uci import Spambase, Uci
from support.boards import changed, parsed
from support.programs import browser_page
from support.suites import ROOT, write_suite

SPREAD = np.array([-1.5, -1, -0.5, 0, 0, 0.5, 1, 1.5])


def entrant(label, gain, spread=0.001, method="hmc", **changes):
    """Five entries whose NLLs are the shipped reference's, less a gain that varies by seed."""
    entries = []
    for reference in (e for e in shipped_references() if e.plugins.method.name == method):
        entry = reference.model_dump(mode="json")
        for run, own in zip(entry["runs"], gain + spread * SPREAD, strict=True):
            run["metrics"]["nll"] -= float(own)
        prefix = "hmc: " if method == "hmc" else ""
        entries.append(
            changed(entry, {"label": prefix + label, "plugins.prior.name": "x", **changes})
        )
    return entries


def test_the_board_pins_what_the_suite_says(real_data):
    session = Session(
        Request("contest", "out", real_data, {"seed": [0], "prior": ["gaussian", None]})
    )
    with session.running():
        session.prepare()
        session.begin()
    entries = [_entry(session.folder, {}, [row]) for row in session.folder.rows()]
    found = {(e.plugins.method.name, digest_of_conditions(e)) for e in entries}
    assert found == {(m, one) for m, digests in rules.CONTEST_CONDITIONS.items() for one in digests}
    assert {(*one.lacks,) for one in contenders(entries)} == {("has 0 of the contest's 8 seeds",)}
    first = {e.runs[0].data["test"] for e in shipped_references()}
    assert {e.runs[0].data["test"] for e in entries} == first


@pytest.mark.parametrize(
    ("task", "folder", "test_rows"),
    [
        (Uci(dataset="power-plant", disjoint_seeds=8), "uci", 870),
        (Spambase(disjoint_seeds=8), "spambase", 4207 // 8 - 320),
        (Mnist(disjoint_seeds=8, pool=4), "mnist", 1000),
    ],
)
def test_no_two_splits_or_seeds_share_a_row(real_data, task, folder, test_rows):
    source, names = DataSource(real_data / folder, Path()), ("train", "validation", "test")
    splits = [task.for_seed(seed).load(name, source).inputs for seed in range(8) for name in names]
    assert [len(inputs) for inputs in splits] == [256, 64, test_rows] * 8
    assert len(np.unique(np.concatenate(splits), axis=0)) == sum(map(len, splits))


def test_irrelevant_inputs_are_a_splits_own_rows_shuffled_and_pooling_averages(real_data):
    task = Uci(dataset="kin8nm", disjoint_seeds=8, irrelevant_copies=3).for_seed(1)
    split = task.load("test", DataSource(real_data / "uci", Path()))
    real, *copies = np.split(split.inputs, 4, axis=1)
    assert all(np.array_equal(np.sort(copy, 0), np.sort(real, 0)) for copy in copies)
    assert np.abs(np.corrcoef(split.inputs[:, 8:].T, split.targets)[-1, :-1]).max() < 0.15
    source = DataSource(real_data / "mnist", Path())
    whole, pooled = (torch.tensor(Mnist(pool=n).load("test", source).inputs[:50]) for n in (1, 4))
    assert (torch.nn.functional.avg_pool2d(whole.float(), 4) - pooled).abs().max() <= 0.5


def test_a_seed_without_a_share_is_refused(cli):
    suite = write_suite(task='{ name = "spambase", disjoint_seeds = 8 }', seeds="[8]")
    assert "disjoint_seeds = 8" in cli.refusal("run", suite)


def test_the_joint_loss_is_that_of_ten_rows_drawn_from_a_pair():
    random = np.random.default_rng(0)
    log_likelihoods = np.log(random.beta(2, 1, (5, 1)) * random.beta(5, 1, (5, 1000)))
    pairs = random.integers(1000, size=(50_000, 2))
    rows = np.take_along_axis(pairs, random.integers(2, size=(50_000, 10)), 1)
    exact = -np.log(np.exp(log_likelihoods[:, rows].sum(2)).mean(0)).mean() / 10
    loss = JointLoss()
    loss.add(torch.tensor(log_likelihoods))
    assert loss.mean() == pytest.approx(exact, abs=0.002)


@pytest.mark.parametrize(
    ("gain", "spread", "verdict"),
    [
        (0.05, 0.01, "better"),
        (-0.05, 0.01, "worse"),
        (0.005, 0.001, "equivalent"),
        (0.005, 0.02, "unresolved"),
        (0.0, 0.0, "equivalent"),
    ],
)
def test_a_verdict_follows_from_the_t_interval(gain, spread, verdict):
    (one,) = contenders(parsed(*entrant("mine", gain, spread)))
    margin = stats.t.ppf(0.975, 7) * stats.sem(spread * SPREAD)
    assert [one.overall.mean, one.overall.margin] == pytest.approx([gain, margin], abs=1e-9)
    assert {found.verdict for found in (one.overall, *one.gains.values())} == {verdict}
    assert Gain(one.overall.by_seed, unconverged=1).verdict == "unconverged"


@pytest.mark.parametrize(
    ("changes", "lack"),
    [
        ({"plugins.method.options.chains": 2}, "other settings than the contest (method.chains)"),
        ({"settings.evaluate.samples": 30}, "evaluate.samples"),
        ({"settings.fit.learn_scale": False}, "does not learn its scale"),
        ({"plugins.task.options.disjoint_seeds": 9}, "other data than the contest"),
        ({"data.test": "0" * 64}, "other data than the reference"),
    ],
)
def test_an_entry_made_otherwise_has_no_verdict(changes, lack):
    (one,) = contenders(parsed(*entrant("mine", 0.1, **changes)))
    assert one.overall is None
    assert lack in " ".join(one.lacks)


@pytest.mark.parametrize("benchmark", range(5))
def test_an_unconverged_benchmark_gives_way_to_a_longer_run_of_it(benchmark):
    entries = entrant("mine", 0.1)
    entries[benchmark]["runs"][3]["metrics"]["r_hat_95"] = 1.3
    entries[benchmark]["runs"][3]["flags"] = ["unconverged"]
    for doublings, verdict in ((5, "unconverged"), (8, "better")):
        again = entrant("mine", 0.1, **{"plugins.method.options.doublings": doublings})
        found = contenders(parsed(*entries, again[benchmark]))
        assert [one.overall.verdict for one in found] == [verdict]
        (table,) = verdict_tables(found)
        assert ("doublings" in " ".join(table.notes)) == (verdict == "unconverged")


def test_the_tutorials_longer_run_differs_from_the_suite_in_doublings_alone():
    (written,) = re.findall(r"--set '(methods=.*)'", (ROOT / "docs/tutorial.md").read_text("utf-8"))
    (longer,) = tomllib.loads(written)["methods"]
    usual = tomllib.loads((ROOT / "suites/contest.toml").read_text("utf-8"))["methods"][0]
    assert longer.pop("doublings") > usual.pop("doublings")
    assert longer == usual


def test_no_other_entry_changes_a_verdict_and_the_first_screen_says_the_answer():
    mine = entrant("<mine>", 0.09, 0.02)
    others = [*entrant("rival", 0.02), *entrant("bad", -0.3), *entrant("x", 0, 0.1, "mean-field")]
    build_site(parsed(*mine), Path("alone"))
    build_site(
        [*parsed(*mine, *others, *entrant("late", 1e-3)[:4]), *shipped_references()], Path("all")
    )
    (alone,), among = (json.loads(Path(f, "verdicts.json").read_text()) for f in ("alone", "all"))
    assert alone in among
    assert [alone[key] for key in ("label", "method", "verdict")] == ["<mine>", "hmc", "better"]
    exact, mean_field = (
        np.mean(
            [r.metrics["nll"] for e in shipped_references() if e.label == label for r in e.runs]
        )
        for label in ("hmc: gaussian", "gaussian")
    )
    assert f"itself {mean_field - exact:.3f} behind" in Path("all/index.html").read_text()
    for width in (1280, 390):
        with browser_page(Path("all/index.html").resolve(), width) as page:
            expect(page.locator(".answer")).to_contain_text("<mine> gains 0.090 ±0.017 nats a row")
            expect(page.locator("main")).to_contain_text(
                "late under hmc: it has 4 of the contest's"
            )
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert width < 1000 or page.get_by_text("Enter your own").bounding_box()["y"] < 800


def test_a_run_and_compare_end_with_the_same_verdict_as_the_site(cli, real_data):
    """The real fits take minutes, so it is a baseline, on one benchmark."""
    chosen = ["--only", "label=dense", "--only", "task=spambase", "--data", real_data]
    printed = cli("run", "contest", "--out", "out", "--jobs", "1", *chosen).out
    cli("leaderboard", "add", "out")
    (gain, _) = (
        one.gains["Spambase"] for one in contenders(read_board(Path("leaderboard")).values())
    )
    for text in (printed, cli("compare", "out", "--published").out):
        assert re.search(rf"dense +Spambase +{re.escape(str(gain))} +{gain.verdict}", text)
        assert "No verdict on dense: it has 1 of the contest's 5 benchmarks." in text
