import copy
import json
from pathlib import Path

from support.suites import ROOT

_TEMPLATE = json.loads(next(ROOT.glob("tests/leaderboard/format-1/*/gaussian-*.json")).read_text())


def made_up_entry(label, nlls, method="mean-field", prior="laplace", fit=None, **changes):
    """An entry whose seeds have these NLLs. Text in their place is a status."""
    entry = copy.deepcopy(_TEMPLATE)
    first = entry["runs"][0]
    entry["plugins"]["method"]["name"] = method
    entry["plugins"]["prior"] = prior and {"name": prior, "options": {}, "version": "1"}
    entry["settings"]["fit"] |= fit or {}
    runs = [
        {"seed": seed, "status": nll}
        if isinstance(nll, str)
        else {**first, "seed": seed, "metrics": {**first["metrics"], "nll": nll}}
        for seed, nll in enumerate(nlls)
    ]
    return {**entry, "label": label, "seeds": list(range(len(nlls))), "runs": runs, **changes}


def write_board(*entries, folder="leaderboard"):
    Path(folder).mkdir(exist_ok=True)
    for number, entry in enumerate(entries):
        Path(folder, f"{number}.json").write_text(json.dumps(entry))
