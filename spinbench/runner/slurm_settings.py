"""The settings of a cluster. They are kept apart from suites, and are in no stage's key."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from spinbench.contracts.options import Options, Place, parse_options, show
from spinbench.errors import InputError
from spinbench.suite.document import read_document


def _one_line(text: str) -> str:
    if text.splitlines() != [text]:
        raise ValueError("must be one line of text. Fill it in, or remove the key.")
    return text


OneLine = Annotated[str, AfterValidator(_one_line)]


class SlurmSettings(Options):
    """The `[slurm]` table of a machine file: what each job reserves, and how many jobs run."""

    partition: OneLine | None = None
    account: OneLine | None = None
    gpus: NonNegativeInt = 0
    cpus: PositiveInt = 1
    memory_gb: PositiveFloat | None = None
    minutes: Annotated[int, Field(ge=5)] = 240
    max_jobs: PositiveInt = 8
    fits_per_job: PositiveInt = 4
    setup: list[str] = []
    options: dict[Annotated[str, Field(pattern=r"^[a-z][a-z-]*$")], OneLine | int | bool] = {}


class _MachineFile(Options):
    """The top level of a machine file."""

    slurm: Any = {}


def read_slurm_settings(given: str | Path | None) -> SlurmSettings:
    """Reads `--machine`, else SPINBENCH_MACHINE, else the file in the user's configuration."""
    home = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    usual = home / "spinbench" / "machine.toml"
    path = Path(given or os.environ.get("SPINBENCH_MACHINE") or usual).expanduser()
    if not path.exists():
        if path == usual and not given:
            return SlurmSettings()
        raise InputError(f"{path}: no such machine settings file. Correct --machine.")
    document, place = read_document(path), Place(str(path))
    for key in document.keys() & SlurmSettings.model_fields.keys():
        (place / key).fail("belongs under [slurm]. Add that line above it.")
    table = parse_options(_MachineFile, document, place).slurm
    if not isinstance(table, dict):
        (place / "slurm").fail(f"must be a table, [slurm], not {show(table)}.")
    return parse_options(SlurmSettings, table, place / "slurm")
