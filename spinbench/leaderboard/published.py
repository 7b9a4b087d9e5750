"""The figures of the SPIN paper, as it printed them. They are shown, and never ranked."""

import csv
from functools import cache
from importlib.resources import files


@cache
def reported() -> dict[tuple[str, str], list[dict[str, str]]]:
    """By task and model. Cells that the paper left empty are left out."""
    rows: dict[tuple[str, str], list[dict[str, str]]] = {}
    text = files(__package__).joinpath("published.csv").read_text("utf-8")
    for row in csv.DictReader(text.splitlines()):
        filled = {key: value for key, value in row.items() if value}
        rows.setdefault((row["task"], row["model"]), []).append(filled)
    return rows
