import json
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest

from spinbench.board.folder import add_entries, read_board
from spinbench.board.privacy import local_paths, message_without_paths, without_paths
from spinbench.board.standings import rank_entries
from spinbench.errors import InputError
from support.boards import changed, made_up_entry, parsed, write_board
from support.suites import ROOT, untimed, write_plugin, write_suite


def entries(folder="leaderboard"):
    return {
        e["label"]: e for p in Path(folder).rglob("*.json") for e in [json.loads(p.read_text())]
    }


def contents(*folders):
    return {p: p.read_bytes() for f in folders for p in Path(f).rglob("[!.]*") if p.is_file()}


def test_the_board_holds_the_runs_rows_and_each_command_reproduces_its_own(cli):
    suite = write_suite(
        seeds="[0, 1]",
        priors="""[
            { name = "spin", sparsity = 0.6, pruner = "random", label = "it's \\"so\\"" },
            { name = "gaussian", tune = { "fit.lr" = [0.001, 0.01], std = [0.5, 1.0] } },
            { name = "gaussian", method = "pruned-bnn" },
        ]""",
        baselines='["dense", { name = "ensemble", members = 2 }]',
    )
    rows = cli.run(suite, "--limit", "100")
    cli("leaderboard", "add", "out")
    assert "5 entries" in cli("leaderboard", "validate").out
    cli("leaderboard", "build")
    published = json.loads(Path("site/results.json").read_text())
    assert published[0].keys() == {*rows[0], "table", "position", "rank_low", "rank_high"}
    # An entry holds only the candidate that was chosen.
    chosen = [row | {"tried": None} for row in rows]
    assert {str({k: r[k] for k in rows[0]}) for r in published} == set(map(str, chosen))

    for number, (label, entry) in enumerate(entries().items()):
        _, _, *arguments = shlex.split(entry["command"])
        again = cli.run(*arguments, "--only", "seed=1", out=f"again{number}")
        (original,) = untimed(r for r in rows if (r["label"], r["seed"]) == (label, 1))
        found = {key: again[0].get(key) for key in original}
        assert found == {**original, "suite": again[0]["suite"]}


def test_verify_reproduces_an_entry_and_exposes_a_doctored_one(cli):
    cli.run(write_suite(seeds="[0, 1]", priors='["spin"]'))
    cli("leaderboard", "add", "out")
    (path,) = Path("leaderboard").rglob("*.json")
    honest = cli("leaderboard", "verify", path, "--device", "cpu", "--tolerance", "0").out
    assert "is reproduced." in honest

    entry = json.loads(path.read_text())
    entry["runs"][1]["metrics"]["nll"] *= 1.01
    path.write_text(json.dumps(entry))
    assert "though not exactly" in cli("leaderboard", "verify", path, "--device", "cpu").out

    entry["runs"][1]["metrics"]["nll"] /= 2
    path.write_text(json.dumps(entry))
    exposed = cli("leaderboard", "verify", path, "--device", "cpu", status=1).out
    assert "Seed 1: nll differs" in exposed


def test_verify_names_what_changed_about_the_machine_without_failing_for_it(cli):
    cli.run(write_suite(seeds="[0, 1]"))
    cli("leaderboard", "add", "out")
    (path,) = Path("leaderboard").rglob("*.json")
    entry = json.loads(path.read_text())
    here = entry["runs"][0]["environment"]["instructions"]
    for run in entry["runs"]:
        run["environment"]["instructions"] = "MMX"
        del run["environment"]["hardware"]
    path.write_text(json.dumps(entry))
    lines = cli("leaderboard", "verify", path, "--device", "cpu").out.splitlines()
    assert [line for line in lines if line.startswith("The entry ran")] == [
        f"The entry ran with instructions = MMX, and this run with {here}."
    ]


def test_an_entry_that_two_suites_list_is_added_once(cli):
    cli.run(write_suite(name='"first"'))
    cli.run(write_suite(name='"second"', seeds="[0, 1]"))
    (line,) = cli("leaderboard", "add", "out").out.splitlines()
    assert line.startswith("added")
    assert entries()["gaussian"]["seeds"] == [0, 1]


def test_missing_seeds_are_declared_and_filled_in_later_but_results_are_not_overwritten(cli):
    suite = write_suite(seeds="[0, 1]")
    cli.run(suite, "--only", "seed=0")
    cli("leaderboard", "add", "out")
    assert [run["status"] for run in entries()["gaussian"]["runs"]] == ["ok", "missing"]
    cli.run(suite)
    assert "updated" in cli("leaderboard", "add", "out").out
    assert "unchanged" in cli("leaderboard", "add", "out").out

    cli.run(write_suite(seeds="[5]"), out="other")
    assert "--replace" in cli("leaderboard", "add", "other", status=2).err
    assert entries()["gaussian"]["seeds"] == [0, 1]
    cli("leaderboard", "add", "other", "--replace")
    assert entries()["gaussian"]["seeds"] == [5]


def test_seeds_that_ran_in_separate_folders_make_the_entry_of_one_whole_run(cli):
    suite = write_suite(seeds="[0, 1, 2]")
    cli.run(suite, out="whole")
    cli("leaderboard", "add", "whole", "--board", "expected")
    parts = {
        "first": ["--set", "seeds=[0]"],
        "last": ["--only", "seed=2"],
        "middle": ["--set", "seeds=[1]"],
    }
    for folder, selection in parts.items():
        cli.run(suite, *selection, out=folder)
        cli("leaderboard", "add", folder)
    assert "unchanged" in cli("leaderboard", "add", "last").out
    joined, expected = (entries(board)["gaussian"] for board in ("leaderboard", "expected"))
    assert {**joined, "runs": untimed(joined["runs"])} == {
        **expected,
        "runs": untimed(expected["runs"]),
    }


@pytest.mark.parametrize(
    ("nlls", "changes"),
    [
        ([0.6, "missing", 0.7], {}),
        (["missing", 0.6, 0.7], {}),
        (["missing", "missing", 0.7], {"settings.shifts": ["rotate"]}),
    ],
    ids=["another score", "a failure made good", "other shifts"],
)
def test_parts_that_disagree_are_not_joined(nlls, changes):
    first = made_up_entry("a", [0.5, "diverged", "missing"])
    first, second = parsed(first, changed(made_up_entry("a", nlls), changes))
    add_entries(Path("board"), [first], replace=False)
    before = contents("board")
    with pytest.raises(InputError, match="already holds other results"):
        add_entries(Path("board"), [second], replace=False)
    assert contents("board") == before


def test_a_newcomer_adds_their_own_row_and_leaves_the_boards_rivals_alone(cli):
    cli.run(write_suite(seeds="[0, 1]"))
    cli("leaderboard", "add", "out")
    before = entries()["gaussian"]
    cli.run(write_suite(seeds="[1, 2]", priors='["gaussian", "laplace"]'), out="mine")
    assert "--only" in cli("leaderboard", "add", "mine", status=2).err
    assert "all its seeds" in cli("leaderboard", "add", "mine", "--only", "seed=1", status=2).err
    cli("leaderboard", "add", "mine", "--only", "prior=laplace")
    assert entries()["gaussian"] == before
    assert [run["status"] for run in entries()["laplace"]["runs"]] == ["ok", "ok"]


def test_no_local_path_reaches_an_entry(cli, tmp_path):
    table = tmp_path / "Ada Lovelace" / "rows.csv"
    table.parent.mkdir()
    table.write_text("x,y\n" + "".join(f"{n},{n * 0.37}\n" for n in range(60)))
    plugins = write_plugin(f"""
        class Reading(spinbench.Prior):
            def log_prob(self, w, state):
                open({str(table.parent / "gone.txt")!r})
    """)
    task = f'{{ name = "table", path = {json.dumps(str(table))}, target = "y" }}'
    cli.run(write_suite(plugins=plugins, task=task, priors='["gaussian", "reading"]'), status=1)
    cli("leaderboard", "add", "out")
    assert "'gone.txt'" in entries()["reading"]["runs"][0]["status"]
    for content in contents("leaderboard").values():
        assert b"Lovelace" not in content
        assert tmp_path.name.encode() not in content
    (path,) = Path("leaderboard").rglob("gaussian-*.json")
    cli("leaderboard", "verify", path, "--data", table.parent, "--device", "cpu")


def test_overlapping_splits_carry_their_ratio(cli, real_data):
    suite = write_suite(
        task='{ name = "uci", dataset = "yacht" }', seeds="[0, 1]", priors='["gaussian", "laplace"]'
    )
    cli.run(suite, "--data", real_data, "--epochs", "1")
    cli("leaderboard", "add", "out")
    assert entries()["gaussian"]["test_ratio"] == pytest.approx(31 / 277)
    cli("leaderboard", "build")
    assert Path("site/studies.html").read_text("utf-8").count("data-task=") == 1
    (cell,) = re.findall(r"gaussian.*?(\S+ ±\S+)", cli("results", "out", "--metrics", "nll").out)
    assert cell in Path("site/results.md").read_text("utf-8")


def spoiled(change):
    entry = made_up_entry("spoiled", [1.0, 2.0])
    change(entry)
    return json.dumps(entry)


BAD = {
    "truncated": (spoiled(dict)[:500], "not an entry's JSON"),
    "a list": ("[]", "object"),
    "deep": ("[" * 100_000, "not an entry's JSON"),
    "oversized": (spoiled(dict) + " " * 2**20, "over 1 MiB"),
    "newer": (spoiled(lambda e: e.update(format=2)), "has format 2"),
    "repeated key": (spoiled(dict)[:-1] + ', "label": "other"}', "repeated"),
    "NaN": (spoiled(lambda e: e["runs"][0]["metrics"].update(nll=float("nan"))), "not an entry's"),
    "range": (spoiled(lambda e: e["runs"][0]["metrics"].update(accuracy=1.2)), "accuracy = 1.2"),
    "negative": (spoiled(lambda e: e["runs"][0]["metrics"].update(nll=-1.0)), "nll = -1.0"),
    "dropped seed": (spoiled(lambda e: e["runs"].pop()), "declared seeds"),
    "duplicate": (spoiled(lambda e: e.update(label="good")), "duplicate of"),
    "path": (
        spoiled(lambda e: e["plugins"]["task"]["options"].update(path="/home/ada/x")),
        "local path",
    ),
    "shell": (spoiled(lambda e: e.update(command=e["command"] + "; touch ran")), "command"),
    "code": (
        spoiled(lambda e: e.update(command=e["command"] + " --set 'plugins=[\"x.py\"]'")),
        "command",
    ),
    "impossible": (
        spoiled(lambda e: e["runs"][0]["metrics"].update(accuracy=0.5, nll=0.0003)),
        "no less than 0.3466",
    ),
    "other epochs": (spoiled(lambda e: e["settings"]["fit"].update(epochs=9)), "about 'priors'"),
    "other draws": (spoiled(lambda e: e["settings"]["evaluate"].update(samples=9)), "'evaluate'"),
    "hidden limit": (spoiled(lambda e: e.update(command=e["command"] + " --limit 9")), "--limit"),
    "unread key": (spoiled(lambda e: e["fit_keys"].append("speed")), "'speed'"),
    "unknown key": (spoiled(lambda e: e.update(rank=1)), "rank"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_entry_is_refused_by_name_and_the_board_and_site_stay_whole(cli, fault):
    write_board(made_up_entry("good", [1.0, 2.0]))
    cli("leaderboard", "build")
    text, problem = BAD[fault]
    Path("leaderboard/bad.json").write_text(text)
    before = contents("leaderboard", "site")
    for command in (["validate"], ["build"], ["add", ROOT / "tests/store/format-1"]):
        refusal = cli.refusal("leaderboard", *command)
        assert "bad.json" in refusal
        assert problem in refusal
    assert contents("leaderboard", "site") == before


def test_a_site_overwrites_no_one_elses_files_and_drops_its_own_old_pages(cli):
    write_board(made_up_entry("first", [1.0]))
    assert "within the board" in cli.refusal("leaderboard", "build", "--out", "leaderboard/site")
    cli("leaderboard", "build")
    for number, made in enumerate(Path("site").iterdir()):
        (home := Path(f"home-{number}")).mkdir()
        (home / made.name).write_text("mine")
        assert "overwrite" in cli.refusal("leaderboard", "build", "--out", home)
    Path("site/CNAME").touch()
    write_board(made_up_entry("second", [1.0]))
    cli("leaderboard", "build")
    assert [page.name[:6] for page in Path("site/entries").iterdir()] == ["second"]
    assert Path("site/CNAME").exists()


def test_stored_entries_and_first_release_runs_open_without_torch():
    shutil.copytree(Path(__file__).with_name("format-1"), "leaderboard")
    script = f"""
import sys
from spinbench.cli.app import app
for command in (["add", {str(ROOT / "tests/store/format-1")!r}], ["validate"], ["build"]):
    app(["leaderboard", *command], standalone_mode=False)
print(*sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout
    modules, owners = set(output.decode().splitlines()[-1].split()), packages_distributions()
    assert not {"torch", "pandas", "pluggy"} & modules
    used = {name.lower() for module in modules for name in owners.get(module, ())}
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requires("spinbench")}
    workflow = (ROOT / ".github/workflows/leaderboard.yml").read_text()
    assert used & declared - {"spinbench"} <= set(workflow.split()), "the workflow lacks one"
    rows = json.loads(Path("site/results.json").read_text())
    stored = entries(Path(__file__).with_name("format-1"))
    expected = {run["metrics"]["nll"] for entry in stored.values() for run in entry["runs"]}
    assert {row["nll"] for row in rows if row["suite"] == "kept"} == expected
    assert {row["label"] for row in rows if row["suite"] == "format-1"} == {"dense", "spin@0.5"}


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("/home/Ada King/data/x.png: is damaged", "x.png: is damaged"),
        (r"cannot read C:\Users\Ada King\x.png", "cannot read x.png"),
        ("no access to /home/ada", "no access to home"),
        ("file:///srv/ada/w.pt", "w.pt"),
        ("local-dir:/srv/ada/vit", "vit"),
        ("https://example.org/a/b and ylecun/mnist, 1/2", None),
    ],
)
def test_what_counts_as_a_local_path(text, kept):
    assert message_without_paths(text) == (kept or text)
    if " " not in text:
        assert without_paths(text, local_paths(text)) == kept


def test_a_shortened_dense_stage_gets_a_table_of_its_own(cli):
    suite = write_suite(baselines='["dense"]', dense=None, fit=None, ood="[]")
    for out, flags in (("full", []), ("short", ["--set", "dense.epochs=1"])):
        cli.run(suite, "--limit", "2", *flags, out=out)
        cli("leaderboard", "add", out)
    tables = rank_entries(read_board(Path("leaderboard")).values())
    shortened = [[standing.entry.shortened for standing in table.standings] for table in tables]
    assert shortened == [[False, False], [True, True]]


@pytest.mark.parametrize(("passes", "shortened"), [(89, True), (90, False)])
def test_an_entry_is_shortened_by_its_passes_in_all(cli, passes, shortened):
    dense = f"{{ epochs = 1, passes = {passes} }}"
    cli.run(write_suite(priors=None, baselines='["dense"]', dense=dense, ood="[]"), "--limit", "2")
    cli("leaderboard", "add", "out")
    (entry,) = read_board(Path("leaderboard")).values()
    assert entry.shortened is shortened
