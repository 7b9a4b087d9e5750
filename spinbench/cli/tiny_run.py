"""A plugin in a real run, on a few rows."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from torch import nn

from spinbench.cli import sample
from spinbench.cli.findings import require
from spinbench.results.rows import Row
from spinbench.run.loading import load_fit
from spinbench.run.session import Request, Session
from spinbench.run.start import Resources, launch

_FILE = tomllib.loads(files(__package__).joinpath("tiny.toml").read_text("utf-8"))
COMPANIONS: Mapping[str, Any] = _FILE["with"]
_ROWS = 4


def sample_task(form: sample.Form) -> dict[str, str]:
    return {"name": "conformance-sample", "form": form}


@dataclass(frozen=True)
class TinyRun:
    """A run of a few rows around the plugin under test.

    `keys` are those of a suite. Everything is written under `scratch`.
    """

    keys: Mapping[str, Any]
    scratch: Path
    data: str | Path | None
    plugins: tuple[Path, ...]

    def session(self, out: str = "first") -> Session:
        request = Request(
            "check",
            self.scratch / out,
            self.data,
            limit=_ROWS,
            plugins=(Path(sample.__file__), *self.plugins),
            document={**_FILE["suite"], "task": sample_task("numbers"), **self.keys},
        )
        return Session(request)

    def row(self, out: str = "first") -> Row:
        (row,) = launch(self.session(out), Resources("cpu"), progress=False)
        require(row.ok, row.status)
        return replace(row, seconds=None)

    def repeats(self) -> None:
        require(
            self.row() == self.row("second"),
            "two runs with one seed differ. Draw from torch's global generator, or a fixed seed",
        )

    def loaded(self) -> nn.Module:
        self.row()
        session = self.session()
        return load_fit(session.folder, {}, session.suite.registry)
