"""Compares runs that ought to agree. usage: agreement.py DEVICE [devices] [compiled] [killed]

Each comparison has a control: the same run with one setting wrong, which must disagree. So a
comparison that could not have noticed a fault fails too. It writes to the working folder.
"""

import json
import math
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import spinbench
import spinbench.runner.device
from spinbench.training import compiling

HERE = Path(__file__).resolve().parent
EXACT, NOISY = HERE / "exact.toml", HERE / "noisy.toml"
# The largest relative difference allowed in any row's test NLL or KL. On a CPU, other convolution
# kernels and other noise moved the exact suite by 0.0001, and other noise the noisy one by 0.02.
ROUNDING, RANDOM_NUMBERS = 0.002, 0.1
LONGER_FIT, WIDER_POSTERIOR = {"fit.epochs": 4}, {"fit.init_std": 0.1}

Scores = dict[str, float]


@dataclass(frozen=True)
class Run:
    """A run of one of the two suites."""

    suite: Path
    device: str
    only: Mapping[str, list[str]] = field(default_factory=dict)
    overrides: Mapping[str, Any] = field(default_factory=dict)
    limit: int = 256
    compiled: bool = False
    keeps_tf32: bool = False

    def scores(self, out: str | None = None) -> Scores:
        """Each row's test NLL and KL. Without `out` it trains afresh, as keys name no device."""
        # TF32 rounds far more coarsely than the exact suite allows. The noisy one keeps it.
        with patch.object(
            spinbench.runner.device, "TF32_CONVOLUTIONS", self.suite != EXACT or self.keeps_tf32
        ):
            return self._scores(out)

    def _scores(self, out: str | None) -> Scores:
        rows = spinbench.run(
            self.suite,
            out or tempfile.mkdtemp(dir="."),
            only=self.only,
            overrides=self.overrides,
            limit=self.limit,
            device=self.device,
            compile=self.compiled,
            jobs=1,
            progress=False,
        )
        scores = {}
        for row in rows.itertuples():
            name = f"{row.model} {row.label}"
            if row.status != "ok":
                raise RuntimeError(f"{name} on {self.device}: {row.status}")
            scores[f"{name} NLL"] = row.nll
            if row.method != "dense":
                scores[f"{name} KL"] = row.kl
        return scores

    def changed(self, overrides: Mapping[str, Any]) -> "Run":
        return replace(self, overrides={**self.overrides, **overrides})


@dataclass(frozen=True)
class Comparison:
    """The scores of a reference run, of a run that should agree with it, and of a control."""

    title: str
    tolerance: float
    reference: Scores
    same: Scores
    control: Scores

    def passes(self) -> bool:
        return self._worst(self.same)[0] <= self.tolerance < self._worst(self.control)[0]

    def __str__(self) -> str:
        (gap, where), (control_gap, _) = self._worst(self.same), self._worst(self.control)
        found = f"{gap:.1e} ({where})" if gap else "0"
        verdict = "passed" if self.passes() else "FAILED"
        return f"| {self.title} | {found} | {self.tolerance:g} | {control_gap:.1e} | {verdict} |"

    def _worst(self, other: Scores) -> tuple[float, str]:
        """The largest relative difference from the reference, and the score that has it."""
        gaps = []
        for name, value in self.reference.items():
            gap = abs(other.get(name, math.nan) - value) / abs(value)
            gaps.append((math.inf if math.isnan(gap) else gap, name))
        return max(gaps)


def compare_devices(device: str) -> Iterator[Comparison]:
    exact = Run(EXACT, device, {"model": _models(device)})
    noisy = Run(NOISY, device, {"prior": ["horseshoe", "spin"]} if device == "cpu" else {})
    for title, tolerance, run, wrong in (
        (f"cpu and {device}, narrow posterior", ROUNDING, exact, LONGER_FIT),
        (f"cpu and {device}, ordinary fits", RANDOM_NUMBERS, noisy, WIDER_POSTERIOR),
    ):
        on_cpu = replace(run, device="cpu").scores()
        yield Comparison(title, tolerance, on_cpu, run.scores(), run.changed(wrong).scores())


def compare_compiled(device: str) -> Iterator[Comparison]:
    exact = Run(EXACT, device, {"model": ["small-cnn"]})
    noisy = Run(NOISY, device, {"prior": ["gaussian"]})
    # A rehearsal runs each traced step as it is, and saves the minute of generating code.
    rehearsal = patch.object(compiling, "compile_graph", lambda graph, _: graph)
    stance = torch.compiler.set_stance(force_backend="eager" if device == "cpu" else None)
    with stance, rehearsal if device == "cpu" else nullcontext():
        for title, tolerance, run, wrong in (
            ("eager and compiled, narrow posterior", ROUNDING, exact, LONGER_FIT),
            ("eager and compiled, ordinary fit", RANDOM_NUMBERS, noisy, WIDER_POSTERIOR),
        ):
            out = tempfile.mkdtemp(dir=".")
            compiled = replace(run, compiled=True).scores(out)
            records = [json.loads(p.read_text()) for p in Path(out).glob("stages/*/record.json")]
            if not all(each["environment"]["compiled"] for each in records if each["training"]):
                raise RuntimeError(f"{title}: a step could not be compiled, and ran as written")
            yield Comparison(title, tolerance, run.scores(), compiled, run.changed(wrong).scores())


def compare_killed(device: str) -> Iterator[Comparison]:
    """With weight noise and random crops, which a resumed run has to draw again exactly."""
    settings = {"fit.init_std": 0.01, "augment.crop": 1}
    run = Run(EXACT, device, {"model": _models(device)[-2:]}, settings, keeps_tf32=True)
    Path("epochs").write_text("")
    Path("kill").touch()
    command = [sys.executable, "-m", "spinbench", "run", str(run.suite), "--out", "killed"]
    command += ["--device", device, "--jobs", "1", "--limit", str(run.limit)]
    command += ["--only", f"model={','.join(run.only['model'])}"]
    command += [f"--set={key}={value}" for key, value in settings.items()]
    killed = subprocess.run(command, capture_output=True, text=True)
    if killed.returncode != -signal.SIGKILL:
        raise RuntimeError(f"the run ended before it could be killed:\n{killed.stderr}")
    resumed, epochs = run.scores("killed"), Path("epochs").read_text().splitlines()
    if len(set(epochs)) != len(epochs):
        raise RuntimeError("the killed fit began again, where it should have resumed")
    control = run.changed({"fit.init_std": 0.01001}).scores()
    yield Comparison("undisturbed and killed", 0, run.scores(), resumed, control)


def _models(device: str) -> list[str]:
    return ["small-cnn"] if device == "cpu" else ["small-cnn", "resnet20", "vit"]


def main() -> None:
    device, *names = sys.argv[1:]
    kinds = {"devices": compare_devices, "compiled": compare_compiled, "killed": compare_killed}
    print("| Runs | Largest relative difference | Allowed | Control's difference | |")
    print("|---|--:|--:|--:|---|")
    passed = True
    for name in names:
        for comparison in kinds[name](device):
            print(comparison)
            passed &= comparison.passes()
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
