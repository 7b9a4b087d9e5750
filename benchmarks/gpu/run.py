"""Checks spinbench on a CUDA device and times it there, offline and in under nine minutes.

It runs the clone that it is in, which need not be installed. On a machine that lists no GPU it
rehearses every part on the CPU at a tiny size. It exits with 1 unless every part passed.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# Seconds from the start. The checks run side by side, and then the timing has the card to itself.
CHECKS_END, TIMING_ENDS = 370, 520
SECONDS_FOR_LAST_WORDS = 3
# A process with torch, CUDA and the compiler loaded.
PROCESS_BYTES = 3 * 2**30
# A rehearsal may share its cores with a whole test suite.
REHEARSAL_SLACK = 3

_running: set[subprocess.Popen] = set()


@dataclass(frozen=True)
class Part:
    """A piece of the check, which runs as a Python process of its own."""

    title: str
    arguments: list[str | Path]
    needs: tuple[str, ...] = ()
    """Modules without which it cannot run."""
    shows_all_output: bool = True


@dataclass(frozen=True)
class Outcome:
    """How a part ended: "passed", or what went wrong."""

    verdict: str
    output: str = ""


def use_this_clone(scratch: Path) -> None:
    """Make the clone importable, here and in child processes, with its plugins' entry points."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    metadata = scratch / f"spinbench-{project['version']}.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: spinbench\nVersion: {project['version']}\n"
    )
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (metadata / "entry_points.txt").write_text("\n".join(lines))

    folders = [str(folder) for folder in (scratch, ROOT, ROOT / "plugins")]
    sys.path[:0] = folders
    earlier = filter(None, [os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join([*folders, *earlier])


def choose_device(name: str) -> str:
    """A card that is listed and does not work is an error, and never a reason to rehearse."""
    import torch

    from spinbench.errors import InputError
    from spinbench.runner import device

    if name == "auto":
        name = "cuda" if torch.cuda.device_count() else "cpu"
    try:
        chosen = device.choose_device(name)
    except InputError as error:
        sys.exit(f"error: {error}")
    if chosen.type not in ("cpu", "cuda"):
        sys.exit("error: --device: this checks CUDA devices, or rehearses on the CPU.")
    return str(chosen)


def checks(device: str) -> list[Part]:
    """The slowest first. A rehearsal has fewer processes, as each spends seconds on imports."""
    files = [
        path for path in sorted(ROOT.glob("tests/**/test_*.py")) if "mark.gpu" in path.read_text()
    ]
    comparisons = ["compiled", "devices", "killed"]
    if device == "cpu":
        agreements, test_groups = [comparisons], {"GPU tests, which skip on a CPU": files}
    else:
        agreements = [[name] for name in comparisons]
        files.sort(key=lambda path: path.name != "test_compile.py")
        test_groups = {f"GPU tests in {path.relative_to(ROOT)}": [path] for path in files}
    pytest = ["-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", "--tb=short"]
    if device == "cpu" and find_spec("pytest") is None:
        print("Without pytest, the rehearsal leaves out the GPU tests. On a card they need it.")
        test_groups = {}
    return [
        *(
            Part(f"Agreement: {', '.join(names)}", [HERE / "agreement.py", device, *names])
            for names in agreements
        ),
        *(
            Part(title, [*pytest, *paths], ("pytest",), shows_all_output=False)
            for title, paths in test_groups.items()
        ),
    ]


def run_part(part: Part, deadline: float) -> Outcome:
    if missing := [name for name in part.needs if find_spec(name) is None]:
        return Outcome(f"NOT RUN, as it needs {' and '.join(missing)}")
    if time.monotonic() >= deadline:
        return Outcome("NOT RUN, as the time was up")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-u", *part.arguments]
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, process_group=0)
        _running.add(process)
        try:
            verdict = "FAILED" if process.wait(deadline - time.monotonic()) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "STOPPED, as the time was up"
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(SECONDS_FOR_LAST_WORDS)
        finally:
            stop(process)
        log.seek(0)
        output = log.read().strip()
    if verdict == "passed" and not part.shows_all_output:
        output = output.rpartition("\n")[2]
    return Outcome(verdict, output)


def stop(process: subprocess.Popen) -> None:
    """Ends a part, with the processes that it started."""
    _running.discard(process)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_parts(parts: list[Part], at_once: int, deadline: float) -> bool:
    """Prints each part's outcome, and returns whether all passed."""
    passed, threads = True, ThreadPoolExecutor(at_once)
    try:
        outcomes = threads.map(lambda part: run_part(part, deadline), parts)
        for part, outcome in zip(parts, outcomes, strict=True):
            print(f"\n## {part.title}: {outcome.verdict}\n\n{outcome.output}".rstrip(), flush=True)
            passed &= outcome.verdict == "passed"
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for process in list(_running):
            stop(process)
    return passed


def main() -> None:
    began = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="auto, cuda:N, or cpu for a rehearsal")
    wanted = parser.parse_args().device
    os.environ.pop("SPINBENCH_DATA", None)
    with tempfile.TemporaryDirectory() as scratch:
        use_this_clone(Path(scratch))
        from spinbench.runner.hardware import free_memory, usable_cores

        device = choose_device(wanted)
        at_once = max(1, min(usable_cores(), free_memory() // PROCESS_BYTES))
        os.environ |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
        slack = 1
        if device == "cpu":
            print("A rehearsal on the CPU at a tiny size. It shows nothing about a GPU.")
            slack, os.environ["CUDA_VISIBLE_DEVICES"] = REHEARSAL_SLACK, ""
        else:
            print(f"Checking {device}. This takes under nine minutes.", flush=True)
            device = show_only(device)
        agreed = run_parts(checks(device), at_once, began + slack * CHECKS_END)
        timing = Part("Training steps", [HERE / "steps.py", device])
        timed = run_parts([timing], 1, began + slack * TIMING_ENDS)
    what = "The rehearsal" if device == "cpu" else "The GPU check"
    verdict = "passed" if agreed and timed else "DID NOT PASS"
    print(f"\n{what} {verdict}, in {time.monotonic() - began:.0f} seconds.")
    sys.exit(0 if agreed and timed else 1)


def show_only(device: str) -> str:
    """Hides the other cards from child processes, since the tests take the first that they see."""
    index, visible = int(device.partition(":")[2]), os.environ.get("CUDA_VISIBLE_DEVICES")
    os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[index] if visible else str(index)
    return "cuda:0"


if __name__ == "__main__":
    main()
