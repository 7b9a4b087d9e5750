"""Each page's examples, run in order in one folder, with training cut short."""

import json
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from spinbench.contracts.registry import KINDS, Registry
from spinbench.contracts.settings import TABLES
from support.installing import install
from support.programs import program as installed
from support.suites import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORT = {
    "run": "--epochs 1 --limit 32 --set seeds=[0] --set evaluate.samples=2",
    "analyze": "--size 20 --samples 2 --planes 1 --grid 3",
    "report": "--only method=dense",
}
SHORT_HMC = '{ name = "hmc", per_epoch = 8, max_tree_depth = 1, doublings = 0 }'


def blocks(page):
    return re.findall(
        r"^```(sh|python|toml|latex)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S
    )


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem == "analysis"))
        for page in PAGES
        if blocks(page)
    ],
)
def test_the_examples_run(page, cli, contest_data, monkeypatch):
    monkeypatch.setenv("SPINBENCH_DATA", str(contest_data))
    Path("data").symlink_to(contest_data)
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    queries = json.loads((contest_data / "clinc150/data_small.json").read_text())["train"][:100]
    pd.DataFrame(queries, columns=["message", "team"]).to_csv("tickets.csv")
    Path("new.csv").write_text("message\nwhere is my card\n")
    namespace = {}
    for language, text in blocks(page):
        if named := re.match(r"[#%] (\w+\.(py|toml|tex))\n", text):
            Path(named[1]).write_text(text, encoding="utf-8")
        elif language == "python":
            exec(text, namespace)
        else:
            assert language == "sh", "start a TOML example with its file name"
            for line in text.splitlines():
                run_command(cli, monkeypatch, *shlex.split(line, comments=True))


def run_command(cli, monkeypatch, program, *arguments):
    if program == "make":
        subprocess.run([program, "--dry-run", *arguments], cwd=ROOT, check=True)
    elif program == "python" and arguments[0] != "benchmarks/findings.py":
        # These take minutes, so test_benchmarks.py has to run a short form of each.
        assert f'ROOT / "{arguments[0]}"' in (ROOT / "tests/test_benchmarks.py").read_text("utf-8")
    elif program == "python":
        with monkeypatch.context() as checking:
            checking.setattr(Path, "write_text", assert_unchanged)
            checking.setattr("sys.argv", list(arguments))
            runpy.run_path(str(ROOT / arguments[0]), run_name="__main__")
    elif program == "pip":
        if arguments[-1] != ".":  # test_packaging.py installs that
            monkeypatch.syspath_prepend(install(arguments[-1]))
    elif program == "pdflatex":
        command = [installed(program), "-halt-on-error", "-interaction=nonstopmode", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stdout
        assert "Overfull" not in done.stdout, done.stdout
    elif ">" in arguments:
        *command, _, file = arguments
        Path(file).write_text(cli(*command).out, encoding="utf-8")
    elif "slurm" in arguments or "cuda:0,cuda:1" in arguments:
        # As far as a machine without them gets. tests/runner has the rest.
        with monkeypatch.context() as bare:
            bare.setenv("PATH", "")
            bare.setattr("torch.cuda.device_count", lambda: 0)
            assert re.search("no sbatch|not available", cli(*arguments, status=2).err)
    else:
        assert program == "spinbench"
        expanded = [str(next(Path().glob(word))) if "*" in word else word for word in arguments]
        expanded += SHORT.get(arguments[0], "").split()
        if arguments[0] == "run" and arguments[1] in ("contest", "convergence"):
            expanded += ["--set", f'methods=[{SHORT_HMC}, "mean-field"]', "--jobs", "1"]
        if arguments[:2] == ("run", "contest"):
            expanded += ["--only", "task=california-housing"]
        if arguments[:2] == ("run", "suites/cifar.toml"):
            expanded += ["--limit", "4"]
        if arguments[:2] == ("run", "tickets.toml"):
            expanded += ["--set", 'baselines=[{ name = "ensemble", members = 1 }]']
        cli(*expanded)


def assert_unchanged(path, text, *_, **__):
    assert path.read_text("utf-8") == text


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], file


def test_every_setting_and_built_in_is_documented():
    manual, registry = "".join(page.read_text("utf-8") for page in PAGES), Registry()
    words = [key for table in TABLES.values() for key in table.model_fields]
    for kind in KINDS:
        words += [n for n in registry.names(kind) if registry.origins(kind, n) == ["spinbench"]]
    assert [word for word in words if f"`{word}`" not in manual] == []
