"""Reading what earlier releases stored. No other module knows that they stored less.

Folders of release 0.1.0 have no `shortened`, no `chance` and no seals on their rows. The earliest
of them also have no `plan.json`, no seals at all, and rows without `declared` and `data`.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from spinbench.store.records import Chance, StageRecord

_RECIPE_EPOCHS = 90


def upgraded_row(
    row: Mapping[str, Any],
    siblings: Sequence[Mapping[str, Any]],
    record_of: Callable[[str], StageRecord | None],
) -> dict[str, Any]:
    """A row of `run.json` with all of today's keys. `siblings` are all the rows of that file."""
    upgraded = {"data": {}, **row}
    if "shortened" not in row:
        # The command line was not kept. Only `--epochs 1` left a mark that a suite hardly would.
        tables = (row["settings"][table] for table in ("dense", "finetune", "fit"))
        upgraded["shortened"] = all(table["epochs"] == 1 for table in tables)
    if "declared" not in row:
        names = ("suite", "benchmark", "label")
        seeds = [other for other in siblings if all(other[name] == row[name] for name in names)]
        fitted = next(filter(None, (record_of(other["fit"]) for other in seeds)), None)
        read_if_unfinished = row["settings"]["fit"] if row["prior"] else ()
        upgraded["declared"] = {
            "task": seeds[0]["settings"]["task"],
            "seeds": [other["seed"] for other in seeds],
            "fit_keys": sorted(fitted.inputs.fit if fitted else read_if_unfinished),
            "fit_epochs": _RECIPE_EPOCHS,
            "dense_epochs": _RECIPE_EPOCHS,
        }
    return upgraded


def parents_by_record(stages: Path, record: StageRecord | None) -> dict[str, str]:
    """The names of a finished stage's parents by role, which needs no `plan.json`."""
    keys = record.inputs.parents if record else {}
    found = {role: next(stages.glob(f"*-{key[:24]}"), None) for role, key in keys.items()}
    return {role: path.name for role, path in found.items() if path}


def estimated_chance(scored: StageRecord, fit_weights: Path) -> Chance | None:
    """For scores stored without `chance`: equally common classes, or the training targets' sd."""
    if scored.data.kind != "regression":
        return Chance.of_classes(scored.data.outputs)
    if scored.inputs.unstandardized:
        return None
    with suppress(OSError, SafetensorError), safe_open(fit_weights, framework="numpy") as file:
        for name in file.keys():  # noqa: SIM118 - not a dict
            if name.endswith("target_std"):
                return Chance(rmse=float(file.get_tensor(name)))
    return None
