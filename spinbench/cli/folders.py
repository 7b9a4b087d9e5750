"""The commands that read a run folder. None of them imports torch."""

import sys
from collections import Counter
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, get_args

import typer
from filelock import Timeout
from typer import Option

from spinbench.cli.arguments import Only, RunDir, names_in
from spinbench.reporting.formats import aligned
from spinbench.reporting.rows import read_rows
from spinbench.reporting.tables import render, render_comparisons
from spinbench.store.folder import RunFolder
from spinbench.store.graph import StageStatus, deletable_files, survey
from spinbench.store.slurm_jobs import job_log, live_jobs, queued_stages
from spinbench.suite.flags import parse_selection

_MOST_WAITING_SHOWN = 20


class Format(StrEnum):
    """The values of `--format`."""

    table = "table"
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    json = "json"


def results(
    folder: RunDir,
    style: Annotated[
        Format, Option("--format", help="csv and json have a row per seed; the rest aggregate.")
    ] = Format.table,
    metrics: Annotated[
        str | None, Option(metavar="A,B", help="The columns of an aggregated table.")
    ] = None,
    only: Only = None,
) -> None:
    """Print the results in a run folder."""
    rows = read_rows(RunFolder(folder), parse_selection(only or ()))
    print(render(rows, style, names_in([metrics or ""])))


def status(
    folder: RunDir,
    everything: Annotated[bool, Option("--all", help="List every stage, done ones too.")] = False,
) -> None:
    """Show which stages are done, running, waiting and failed."""
    run = RunFolder(folder)
    stages = survey(run)
    counts, body = Counter[str](), []
    for stage in stages:
        counts[stage.state] += 1
        surplus = (
            stage.state in ("waiting", "blocked") and counts[stage.state] > _MOST_WAITING_SHOWN
        )
        if everything or not (stage.state == "done" or surplus):
            epochs = f"{stage.epochs_saved}/{stage.epochs_planned}" if stage.epochs_saved else ""
            body.append([stage.title, stage.state, epochs])
    if body:
        print(*aligned(["stage", "state", "epochs"], body), "", sep="\n")
    for stage in stages:
        if stage.state == "failed":
            print(f"{stage.title}: {stage.failure}\n  log: {run.stage(stage.name).log}\n")
    print(", ".join(f"{counts[state]} {state}" for state in get_args(StageStatus)) + ".")
    jobs, waiting = run.jobs(), {s.name for s in stages if s.state == "waiting"}
    # Where there is no squeue, nothing can be said about the jobs.
    with suppress(OSError):
        live = live_jobs(jobs)
        for number, job in jobs.items():
            if number in live:
                print(f"Slurm job {number} is in the queue.")
            elif waiting & {*job.stages}:
                log = job_log(run, number)
                where = f"log: {log}" if log.exists() else "it never started"
                print(f"Slurm job {number} ended with work left ({where}). Repeat the run.")


def clean(
    folder: RunDir,
    yes: Annotated[bool, Option("--yes", "-y", help="Delete without asking.")] = False,
) -> None:
    """Show the weights and checkpoints that no result needs, and then delete them."""
    run = RunFolder(folder)
    found, graph = deletable_files(run, queued_stages(run)), run.graph()
    if run.claimed_stages():
        print("A command is running in this folder. What it needs is kept.")
    if not found:
        print("Nothing to delete.")
        return
    sizes = {name: sum(file.stat().st_size for file in files) for name, files in found.items()}
    body = [
        [graph[name].title if name in graph else "-", f"stages/{name}", f"{size / 1e6:.1f}"]
        for name, size in sizes.items()
    ]
    print(*aligned(["weights and checkpoints of", "folder", "MB"], body), sep="\n")
    total = f"{sum(sizes.values()) / 1e6:.1f} MB"
    if not (yes or (sys.stdin.isatty() and typer.confirm(f"Delete {total}?", err=True))):
        print(f"Nothing was deleted. Add --yes to free {total}.")
        return
    # Looked for again, under the lock, as a run may have begun while the question stood.
    freed = 0
    with run.lock():
        run.forget_dead_claims()
        for name in found.keys() & deletable_files(run, queued_stages(run)).keys():
            with suppress(Timeout), run.stage(name).lock(timeout=0):
                run.stage(name).free()
                freed += sizes[name]
    print(
        f"Freed {freed / 1e6:.1f} MB. Records are kept, and a stage is trained again if it is ever "
        "needed."
    )


def compare(
    folder: RunDir,
    against: Annotated[
        str | None,
        Option(
            metavar="LABEL",
            help="The entry to compare the others with.  "
            "[default: gaussian; with --published, the run's first prior]",
        ),
    ] = None,
    metric: Annotated[
        list[str] | None, Option(metavar="NAME", help="A metric, or several.  [default: nll]")
    ] = None,
    only: Only = None,
    published: Annotated[
        bool, Option("--published", help="Add the entries of the board that ships with spinbench.")
    ] = False,
    style: Annotated[
        Format, Option("--format", help="latex is one table, with the benchmarks as columns.")
    ] = Format.table,
) -> None:
    """Test the differences between a run's entries, paired by seed."""
    from spinbench.board.comparing import compare_run, verdicts_of

    selection, metrics = parse_selection(only or ()), names_in(metric or ["nll"])
    run = RunFolder(folder)
    print(render_comparisons(compare_run(run, against, metrics, selection, published), style))
    if style in ("table", "markdown") and (
        verdicts := verdicts_of(run, read_rows(run, selection), style, published)
    ):
        print("", verdicts, sep="\n")
