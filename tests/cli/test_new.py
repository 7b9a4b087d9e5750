import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from spinbench.contracts.registry import KINDS
from support.installing import install
from support.suites import ROOT, write_suite


def command(site, *arguments, status=0):
    environment = {**os.environ, "PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, "-m", *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_a_new_prior_reaches_the_page_with_no_edit_to_spinbench(cli):
    cli("new", "prior", "bell-curve")
    site = install("./bell-curve")
    assert "FAILED" not in command(site, "spinbench", "check", "bell-curve").stdout
    command(site, "spinbench", "run", "bell-curve/suite.toml", "--epochs", "3")
    cli("leaderboard", "add", "runs/bell-curve")
    cli("leaderboard", "build")
    assert ">bell-curve</a>" in Path("site/studies.html").read_text("utf-8")
    rows = json.loads(Path("site/results.json").read_text())
    assert [row["seed"] for row in rows if row["prior"] == "bell-curve"] == [0, 1, 2]


def test_every_kind_and_the_example_work_as_they_are(cli):
    names = [f"my_{kind}-2" for kind in KINDS]
    for kind, name in zip(KINDS, names, strict=True):
        cli("new", kind, name)
    site = install(*(f"./{name}" for name in names), ROOT / "plugins/example")
    suites = [f"{name}/suite.toml" for name in names] + [str(ROOT / "plugins/example/suite.toml")]
    Path("test_suites.py").write_text(f"""
import spinbench
def test_them():
    spinbench.check("hyperbolic-secant")
    for suite in {suites}:
        assert set(spinbench.run(suite, epochs=1, only={{"seed": 0}}).status) == {{"ok"}}
""")
    assert "6 passed" in command(site, "pytest", "test_suites.py", *names).stdout
    assert len((ROOT / "plugins/example/spinbench_example.py").read_text().splitlines()) < 25


def test_an_installed_plugin_that_fails_on_import_harms_nothing_else(cli, monkeypatch):
    cli("new", "prior", "fragile")
    Path("fragile/spinbench_fragile.py").write_text("import no_such_library")
    monkeypatch.syspath_prepend(install("./fragile"))
    listing = " ".join(cli("plugins").out.split())
    assert "the prior 'fragile' from spinbench_fragile is broken" in listing
    assert "no_such_library" in listing
    assert "no_such_library" in cli("check", "fragile", status=1).out
    cli("check", "laplace")
    cli.run(write_suite())
    cli("leaderboard", "add", "out")


@pytest.mark.parametrize(
    ("kind", "name", "problem"),
    [
        ("prior", "../up", "cannot name"),
        ("prior", "2fast", "cannot name"),
        ("prior", "a b", "cannot name"),
        ("prior", "spin", "is taken"),
        ("prior", "plugins", "is taken"),
        ("prior", "here", "already exists"),
        ("priors", "fine", "Did you mean 'prior'"),
    ],
)
def test_a_bad_name_writes_nothing(cli, kind, name, problem):
    Path("here").mkdir()
    assert problem in cli.refusal("new", kind, name)
    assert list(Path().rglob("*")) == [Path("here")]
