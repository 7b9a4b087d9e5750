import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from support.suites import ROOT, stages


def test_a_wheel_built_from_the_sdist_runs_the_quick_suite_elsewhere(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    (sdist,) = tmp_path.glob("*.tar.gz")
    install = ["install", "--no-deps", "--no-build-isolation", "--no-index", "--target", "site"]
    subprocess.run([sys.executable, "-m", "pip", *install, sdist], check=True)

    def spinbench(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site"), "HF_HUB_OFFLINE": "1"}
        command = [sys.executable, "site/bin/spinbench", *arguments]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    first = spinbench("run", "suites/quick.toml", "--only", "seed=0")
    assert str(Path("site/spinbench/_suites/quick.toml")) in first.stderr
    rows = json.loads(spinbench("results", "runs/quick", "--format", "json").stdout)
    listed = tomllib.loads((ROOT / "suites/quick.toml").read_text())["priors"]
    assert {row["prior"] for row in rows} == {None, *listed}
    assert min(row["accuracy"] for row in rows) >= 0.9

    stored = stages("runs/quick")
    assert spinbench("run", "suites/quick.toml", "--only", "seed=0").stdout == first.stdout
    assert stages("runs/quick") == stored


def test_make_quick_installs_no_extras(tmp_path):
    command = ["make", "-C", ROOT, "--dry-run", "quick", f"VENV={tmp_path / 'venv'}"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    (install,) = [line for line in lines if "pip install" in line]
    assert install.endswith("--editable .")
