import json
import textwrap
from pathlib import Path

from spinbench.contracts.registry import Registry

ROOT = Path(__file__).resolve().parents[2]
PRIORS = [
    name
    for name in Registry().names("prior")
    if Registry().origins("prior", name) == ["spinbench"] and name != "pretrained"
]
"""The built-in ones that suit any model. test_pretrained.py has the other."""
WEIGHT_PRIORS = [name for name in PRIORS if name not in ("emp-cov", "relevant-cov", "dirclip")]
"""Those that need neither inputs nor outputs. test_scale_and_data.py has the others."""

_TINY = {
    "name": '"tiny"',
    "seeds": "[0]",
    "task": '"digits"',
    "model": '{ name = "mlp", hidden = [16] }',
    "priors": '["gaussian"]',
    "dense": "{ epochs = 2 }",
    "fit": "{ epochs = 2 }",
    "prune": "{ steps = [0.3, 0.6] }",
    "evaluate": "{ samples = 4 }",
}


def write_suite(path="suite.toml", tail="", **keys):
    """A suite that runs in a blink. `keys` are TOML values; None leaves a key out."""
    lines = [f"{key} = {value}" for key, value in {**_TINY, **keys}.items() if value is not None]
    Path(path).write_text("\n".join([*lines, textwrap.dedent(tail)]), encoding="utf-8")
    return path


def write_plugin(source, path="mine.py"):
    header = "import torch\nimport spinbench\n"
    Path(path).write_text(header + textwrap.dedent(source), encoding="utf-8")
    return json.dumps([str(path)])


def stages(folder="out", kind="*"):
    """The finished stages of a run folder, each with the time at which it was written."""
    records = Path(folder).glob(f"stages/{kind}-*/record.json")
    return {path.parent.name: path.stat().st_mtime_ns for path in records}


def records(folder="out", kind="*"):
    paths = sorted(Path(folder).glob(f"stages/{kind}-*/record.json"))
    return [json.loads(path.read_text()) for path in paths]


def trained(folder="out"):
    """As `stages`, without those that only score."""
    return {name: time for name, time in stages(folder).items() if not name.startswith("evaluate")}


def released_finetuning(folder="out"):
    """The flags that bring back the fine-tuning which a stored folder had by default."""
    rows = json.loads(Path(folder, "run.json").read_text())["rows"]
    stored = next(row["settings"]["finetune"] for row in rows if row["settings"]["pruner"])
    keys = ("epochs", "lr", "final_lr", "weight_decay")
    return [word for key in keys for word in ("--set", f"finetune.{key}={stored[key]}")]


def untimed(rows):
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]
