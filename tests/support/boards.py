import copy
import json
import math
import re
from pathlib import Path

import numpy as np

from spinbench.board.command import reproducing_command
from spinbench.board.entry import Entry
from support.suites import ROOT

_TEMPLATE = json.loads(next(ROOT.glob("tests/leaderboard/format-1/*/gaussian-*.json")).read_text())


def made_up_entry(label, nlls, method="mean-field", prior="laplace", fit=None, **changes):
    """An entry whose seeds have these NLLs. Text in their place is a status."""
    entry = copy.deepcopy(_TEMPLATE)
    first = entry["runs"][0]
    entry["plugins"]["method"]["name"] = method
    options = {"std": 1.0} if prior == "gaussian" else {}
    entry["plugins"]["prior"] = prior and {"name": prior, "options": options, "version": "1"}
    entry["settings"]["fit"] |= fit or {}
    runs = []
    for seed, nll in enumerate(nlls):
        if isinstance(nll, str):
            runs.append({"seed": seed, "status": nll})
        else:
            metrics = {**first["metrics"], "nll": nll, "accuracy": math.exp(-nll)}
            runs.append({**copy.deepcopy(first), "seed": seed, "metrics": metrics})
    entry |= {"label": label, "seeds": list(range(len(nlls))), "runs": runs, **changes}
    return with_command(entry)


def changed(entry, changes):
    """Sets dotted keys. Those under `data` and `metrics` are set for every seed."""
    for path, value in changes.items():
        *parents, last = path.split(".")
        for target in entry["runs"] if parents[:1] in (["data"], ["metrics"]) else [entry]:
            for key in parents:
                target = target[key]
            target[last] = value
    return with_command(entry)


def with_command(entry):
    return {**entry, "command": reproducing_command(entry, None)}


def parsed(*entries):
    return [Entry.model_validate_json(json.dumps(entry)) for entry in entries]


def write_board(*entries, folder="leaderboard"):
    Path(folder).mkdir(exist_ok=True)
    for number, entry in enumerate(entries):
        Path(folder, f"{number}.json").write_text(json.dumps(with_command(entry)))


STANDARD_TASKS = [
    "uci dataset=concrete",
    "uci dataset=energy",
    "uci dataset=yacht",
    "mnist",
    "fashion-mnist",
]
STANDARD_FITS = {"mean-field": {"epochs": 50, "passes": 100}, "sghmc": {"epochs": 20, "passes": 7}}


def made_up_standard(levels, baselines, seeds=10):
    """Entries of `standard`. `levels[method][prior]` is an NLL, or one for each benchmark."""
    random, entries = np.random.default_rng(0), []
    rows = [(method, *pair) for method, priors in levels.items() for pair in priors.items()]
    for number, task in enumerate(STANDARD_TASKS):
        shared = random.normal(0, 0.05, seeds)
        for method, label, level in [*rows, *((m, None, v) for m, v in baselines.items())]:
            if (level := level[number] if isinstance(level, list) else level) is None:
                continue
            nlls = (level + shared + random.normal(0, 0.01, seeds)).tolist()
            prior = label and re.match(r"[\w-]+", label)[0]
            if method != "mean-field":
                label = f"{method}: {label}" if label else method
            entry = made_up_entry(label, nlls, method, prior, STANDARD_FITS.get(method))
            unread = {"mean-field": (), "dense": entry["fit_keys"]}.get(method, ("kl", "kl_weight"))
            for run in entry["runs"]:
                run["flags"] = []
            changes = {
                "suite": "standard",
                "benchmark": f"{task} / mlp / elbo",
                "plugins.task.name": task.split()[0],
                "data.test": f"{number:064}",
                "fit_keys": [key for key in entry["fit_keys"] if key not in unread],
            }
            if not task.startswith("uci"):
                changes["settings.train_share"] = 0.04
            entries.append(changed(entry, changes))
    return entries
