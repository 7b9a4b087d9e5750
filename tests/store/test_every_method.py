"""A folder that release 0.1.0 wrote, with every built-in method and prior. Never write it again.

Beside the run folder, the archive holds its suite and made-up table, `results.json` as that release
printed it, and `answers.json`: for each row, the mean and sd of 4,000 draws' outputs on two inputs,
and the mean and sd of 1,000 estimates of its KL.
"""

import json
import math
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import pytest
import torch

import spinbench
from spinbench.contracts.options import Place
from spinbench.contracts.registry import Registry
from spinbench.runner.plan import with_ancestors
from spinbench.runner.session import Request, Session
from support.suites import released_finetuning, trained

ARCHIVE = Path(__file__).with_name("format-1-every-method.tar.xz")
DRAWS, KL_ESTIMATES = 300, 50
# That release learned a table's noise by gradient steps, which left its intervals too wide.
RELEASED_NOISE = [
    word for table in ("dense", "fit") for word in ("--set", f"{table}.noise=training")
]


def archived(name):
    with tarfile.open(ARCHIVE) as archive:
        return json.load(archive.extractfile(name))


RESULTS, ANSWERS, LISTED = map(archived, ("results.json", "answers.json", "out/run.json"))
EACH_ROW = pytest.mark.parametrize(
    ("listed", "answer"),
    list(zip(LISTED["rows"], ANSWERS, strict=True)),
    ids=[f"{a['label']}-{len(a['mean'][0])}-outputs" for a in ANSWERS],
)


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    return folder


def released_columns(rows):
    return [{column: row[column] for column in RESULTS[0]} for row in rows]


def test_it_opens_whole_and_its_fits_are_scored_again_as_they_were(cli, unpacked):
    shutil.copytree(unpacked, ".", dirs_exist_ok=True)
    assert (len({r["method"] for r in RESULTS}), len({r["prior"] for r in RESULTS})) == (11, 8)
    assert released_columns(cli.rows()) == RESULTS
    before, released_pruning = trained(), released_finetuning()
    # The corrected noise leaves a table of classes as it was. Only those are fitted with SPIN.
    cli.run("suite.toml", "--only", "prior=spin", *released_pruning)
    # The sampler has been replaced, so its fits open, and would be made anew.
    methods = ",".join({row["method"] for row in RESULTS} - {"hmc"})
    rows = cli.run("suite.toml", *RELEASED_NOISE, *released_pruning, "--only", f"method={methods}")
    assert trained() == before
    kept = [pair for pair in zip(RESULTS, ANSWERS, strict=True) if pair[0]["method"] != "hmc"]
    for row, (released, answer) in zip(rows, kept, strict=True):
        assert row["status"] == "ok"
        # Sampled draws may come from other random numbers. The next test covers those.
        if answer["draws"] < 4000:
            names = ("nll", "validation_nll", "brier", "aurc", "crps", "coverage95")
            for name in filter(released.get, names):
                assert row[name] == pytest.approx(released[name], rel=1e-4), (row["label"], name)


@EACH_ROW
@torch.no_grad()
def test_a_row_predicts_as_it_did(unpacked, listed, answer):
    module = spinbench.load(unpacked / "out", benchmark=listed["benchmark"], label=listed["label"])
    stored = listed["settings"]["method"]
    method = Registry().choose("method", stored["name"], stored["options"], Place("")).plugin
    inputs, mean, std = (torch.tensor(answer[key]) for key in ("inputs", "mean", "std"))
    outputs = torch.stack([draw(inputs) for draw in method.draws(module, DRAWS)])

    sampled = answer["draws"] == 4000
    assert len(outputs) == (DRAWS if sampled else answer["draws"])
    error = 4.5 * std / math.sqrt(DRAWS) if sampled else 0
    assert ((outputs.mean(0) - mean).abs() <= error + 1e-5).all()
    spread = outputs.std(0, correction=0).norm().item()
    assert spread == pytest.approx(std.norm().item(), rel=0.25 if sampled else 1e-3, abs=1e-5)

    if "kl" in answer:
        kl = sum(module.kl().item() for _ in range(KL_ESTIMATES)) / KL_ESTIMATES
        error = 4.5 * answer["kl_std"] / math.sqrt(KL_ESTIMATES)
        assert kl == pytest.approx(answer["kl"], rel=1e-5, abs=error)


def test_quick_keeps_the_keys_of_the_fits_that_no_correction_reaches():
    session = Session(Request("quick", "out"))
    session.prepare()
    names = sorted(stage.name for stage in with_ancestors(session.evaluations))
    released = Path(__file__).with_name("quick-stages.txt").read_text().split()
    kept = Counter(name.partition("-")[0] for name in {*names} & {*released})
    # Three seeds, and the baseline and every prior but SPIN.
    assert kept == {"dense": 3, "fit": 21}
