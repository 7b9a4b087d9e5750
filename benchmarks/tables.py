"""How long a large table takes from its file to tensors that are ready to train on.

    python benchmarks/tables.py [ROWS ...]

Each table has nine columns of numbers, the target among them, and one of text. Every figure comes
from a fresh process. "Ready" is the whole of `spinbench prepare`, with its imports. "Task" is the
`table` task alone, reading both splits, and "pandas" is pandas reading the same file.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

_WRITE = """
import numpy as np, pandas as pd
random = np.random.default_rng(0)
table = pd.DataFrame(random.normal(size=({rows}, 9)).round(6), columns=list("abcdefghy"))
table["town"] = random.choice(["Bath", "Bonn", "Lyon", "Oslo", "Pisa"], {rows})
table.to_csv("table.csv", index=False)
table.to_parquet("table.parquet")
"""
_TIMED = """
import time, pathlib, pandas, pyarrow.parquet, charset_normalizer, spinbench
from spinbench_plugins.table.task import Table
task, source = Table(path="table.{suffix}", target="y"), spinbench.DataSource(None, pathlib.Path())
start = time.process_time()
{statement}
print(time.process_time() - start)
"""
_SUITE = """
task = {{ name = "table", path = "table.{suffix}", target = "y" }}
model = "mlp"
priors = ["gaussian"]
"""


def seconds_of(statement: str, suffix: str, folder: Path) -> float:
    code = _TIMED.format(statement=statement, suffix=suffix)
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=folder))


def prepare(suffix: str, folder: Path) -> tuple[float, float]:
    """The CPU seconds and the peak megabytes of the command."""
    (folder / "suite.toml").write_text(_SUITE.format(suffix=suffix))
    command = [sys.executable, "-m", "spinbench", "prepare", "suite.toml"]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("spinbench prepare failed.")
    unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6


def main() -> None:
    print("| Rows | Format | pandas, s | Task, s | Ready, s | Peak MB |")
    print("|--:|---|--:|--:|--:|--:|")
    for rows in map(int, sys.argv[1:] or (100_000, 250_000, 500_000, 1_000_000)):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            subprocess.run([sys.executable, "-c", _WRITE.format(rows=rows)], cwd=folder, check=True)
            for suffix in ("csv", "parquet"):
                pandas = seconds_of(f"pandas.read_{suffix}(task.path)", suffix, folder)
                both = "task.load('train', source), task.load('test', source)"
                task = seconds_of(both, suffix, folder)
                ready, peak = prepare(suffix, folder)
                cells = f"{pandas:.2f} | {task:.2f} | {ready:.1f} | {peak:.0f}"
                print(f"| {rows:,} | {suffix} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
