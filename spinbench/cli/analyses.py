"""The commands that draw figures from a run folder."""

from collections.abc import Iterable
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from spinbench.cli.arguments import Data, Device, Only, Plugins, RunDir, names_in
from spinbench.errors import InputError
from spinbench.store.files import replacing
from spinbench.store.folder import RunFolder
from spinbench.suite.flags import parse_selection


class Kind(StrEnum):
    """The analyses. Each is the module of its name in `spinbench.analysis`."""

    sparsity = auto()
    calibration = auto()
    layers = auto()
    embedding = auto()
    landscape = auto()
    robustness = auto()
    segmentation = auto()
    overpruning = auto()
    curves = auto()
    chains = auto()
    sweep = auto()
    prior = auto()
    theory = auto()


def analyze(
    kind: Annotated[Kind, Argument(metavar="KIND", help=", ".join(Kind) + ".")],
    folder: Annotated[
        Path | None, Argument(metavar="DIR", help="A run folder. theory needs none.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="For the figures.  [default: DIR/analysis]")
    ] = None,
    only: Only = None,
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="sweep: a metric, or several.  [default: nll]"),
    ] = None,
    size: Annotated[
        int | None, Option(metavar="N", min=1, help="Test rows or images to use.")
    ] = None,
    samples: Annotated[
        int | None, Option(metavar="N", min=1, help="Draws to predict with.")
    ] = None,
    planes: Annotated[int, Option(metavar="N", min=1, help="landscape: random planes.")] = 5,
    grid: Annotated[int, Option(metavar="N", min=3, help="landscape: points on each side.")] = 11,
    data: Data = None,
    device: Device = "auto",
    plugins: Plugins = None,
) -> None:
    """Write figures, as PNG and PDF, and their numbers as CSV. Nothing is trained."""
    from spinbench.analysis.study import Effort, drawing, exhibits_of, open_studies, write_analysis
    from spinbench.analysis.sweep import write_sweeps

    effort, home = Effort(size, samples, planes, grid), (folder or Path()).expanduser()
    out = (out or home / "analysis").expanduser()
    if out.is_file():
        raise InputError(f"--out: {out} is a file. Name a folder.")
    if metric and kind != "sweep":
        raise InputError(f"--metric: is for analyze sweep alone. Leave it out for {kind}.")
    selection = parse_selection(only or ())
    written: Iterable[Path]
    with drawing():
        if kind == "theory":
            written = (each.write(out, each.name) for each in exhibits_of(kind, effort))
        elif folder is None:
            raise InputError(
                f"analyze {kind}: needs a run folder, as in: analyze {kind} runs/quick"
            )
        elif kind == "sweep":
            written = write_sweeps(RunFolder(home), selection, names_in(metric or ["nll"]), out)
        else:
            studies = open_studies(RunFolder(home), selection, effort, data, plugins or (), device)
            written = write_analysis(kind, studies, out)
        for path in written:
            print(path, flush=True)


def report(
    folder: RunDir,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The page.  [default: DIR/report.html]")
    ] = None,
    only: Only = None,
    size: Annotated[int, Option(metavar="N", min=1, help="Test rows for calibration.")] = 1000,
    data: Data = None,
    device: Device = "auto",
    plugins: Plugins = None,
) -> None:
    """Write the results, comparisons, sweeps and cheap analyses as one HTML page."""
    from spinbench.analysis.page import report_page
    from spinbench.analysis.study import Effort, drawing, open_studies

    run, selection = RunFolder(folder), parse_selection(only or ())
    studies = open_studies(run, selection, Effort(size), data, plugins or (), device)
    out = (out or run.path).expanduser()
    page = out if out.suffix in (".html", ".htm") else out / "report.html"
    with drawing(), replacing(page) as scratch:
        scratch.write_text(report_page(run, selection, studies, size), encoding="utf-8")
    print(page)
