import ast
import json
import textwrap
from pathlib import Path

import pytest

import spinbench
from support.suites import ROOT, stages, write_plugin, write_suite

TWO_PRIORS = """
    def width():
        return 1.0
    class Narrow(spinbench.Prior):
        def log_prob(self, w, state):
            return -(w / 0.5).square()
    class WideTail(spinbench.Prior):
        power: float = 1.0
        def log_prob(self, w, state):
            return -(w / width()).abs() ** self.power
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a distribution out as pip would."""

    def install(name, group, entry, source):
        site = tmp_path / f"site-{name}"
        info = site / f"{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[spinbench.{group}]\n{entry}\n")
        write_plugin(source, site / f"{name}.py")
        monkeypatch.syspath_prepend(site)

    return install


def test_an_installed_prior_is_listed_and_runs(cli, install):
    install("stranger", "priors", "tails = stranger:WideTail", TWO_PRIORS)
    assert "tails  (stranger)\n      options: power = 1.0" in cli("plugins").out
    (row,) = cli.run(write_suite(priors='[{ name = "tails", power = 2 }]'))
    assert (row["label"], row["status"]) == ("tails power=2.0", "ok")


def test_a_broken_plugin_harms_only_suites_that_name_it(cli, install):
    install("wreck", "priors", "wreck = wreck:Wreck", "import no_such_library")
    install("wreck_hooks", "hooks", "logger = wreck_hooks", "raise SystemExit('no key')")
    listing = " ".join(cli("plugins").out.split())
    assert "'wreck' from wreck is broken (ModuleNotFoundError" in listing
    assert "logger unusable: SystemExit: no key" in listing
    assert "no_such_library" in cli("run", write_suite(priors='["wreck"]'), status=2).err
    assert cli.run(write_suite())[0]["status"] == "ok"


def test_a_clash_names_both_distributions(cli, install):
    install("rival", "priors", "gaussian = rival:Narrow", TWO_PRIORS)
    assert "both rival and spinbench" in cli.refusal("run", write_suite())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Mine(spinbench.Prior): pass", "neither log_prob nor kl"),
        ("class Mine(spinbench.Prior):\n  sparsity: float = 0.5", "'sparsity' is reserved"),
        ("class Mine(spinbench.Prior):\n  scale = 0.5", "mine.py: cannot be imported"),
        ("class Mine(", "mine.py: cannot be imported (SyntaxError"),
        ("@spinbench.hookimpl\ndef spinbench_metric(): pass", "a hook is wrong"),
    ],
)
def test_a_wrong_local_plugin(cli, source, message):
    suite = write_suite(plugins=write_plugin(source), priors='["mine"]')
    assert message in cli.refusal("run", suite)


@pytest.mark.parametrize(
    ("old", "new", "refits"),
    [
        ("0.5", "0.7", 1),
        ("return 1.0", "return 2.0", 2),
        ("0.5).square()", "0.5).square()  # x", 0),
    ],
    ids=["one class", "a shared function", "a comment"],
)
def test_editing_a_prior_reruns_what_the_edit_can_reach(cli, old, new, refits):
    priors = '["gaussian", "narrow", "wide-tail"]'
    suite = write_suite(plugins=write_plugin(TWO_PRIORS), priors=priors)
    cli.run(suite)
    write_plugin(TWO_PRIORS.replace(old, new))
    assert len(cli.run(suite)) == 3
    assert (len(stages(kind="fit")), len(stages(kind="dense"))) == (3 + refits, 1)


def test_a_subclass_does_not_hide_behind_its_parents_version(cli):
    source = """
        from spinbench_plugins.priors.gaussian import Gaussian
        class Mine(Gaussian):
            def kl(self, q, state):
                return q.kl_to_normal(0.0, 2.0)
    """
    suite = write_suite(plugins=write_plugin(source), priors='["mine"]')
    (before,) = cli.run(suite)
    write_plugin(source.replace("2.0", "3.0"))
    assert cli.run(suite)[0]["kl"] > before["kl"]


def test_hooks_offer_plugins_add_metrics_and_observe(cli):
    cli.run(write_suite())
    fits = stages(kind="fit")
    plugins = write_plugin("""
        import json
        from spinbench_plugins.priors.laplace import Laplace
        @spinbench.hookimpl
        def spinbench_plugins():
            return [("double-exponential", Laplace)]
        @spinbench.hookimpl
        def spinbench_metrics(predictions):
            return {"draws": len(predictions.outputs)}
        @spinbench.hookimpl
        def spinbench_observe(event):
            with open("events", "a") as file:
                print(json.dumps([event.kind, event.type, event.epoch]), file=file)
            raise RuntimeError("the logger is down")
    """)
    rows = cli.run(write_suite(plugins=plugins, priors='["gaussian", "double-exponential"]'))
    assert [row["draws"] for row in rows] == [4, 4]
    assert fits.items() < stages(kind="fit").items()
    events = [json.loads(line) for line in Path("events").read_text().splitlines()]
    fit = [event[1:] for event in events if event[0] == "fit"]
    assert fit == [["started", 0], ["epoch", 1], ["epoch", 2], ["finished", 0]]


def imported_modules(folder):
    for path in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(textwrap.dedent(path.read_text(encoding="utf-8")))):
            if isinstance(node, ast.ImportFrom):
                yield node.module
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def test_built_ins_have_no_privileges():
    assert not [m for m in imported_modules(ROOT / "spinbench") if "spinbench_plugins" in m]
    assert not [m for m in imported_modules(ROOT / "plugins") if m.startswith("spinbench.")]


def test_every_public_name_resolves():
    assert all(getattr(spinbench, name) is not None for name in spinbench.__all__)
    assert {"bayesianize", "prior", "run", "load", "Prior"} <= set(dir(spinbench))


@pytest.mark.filterwarnings("error")
def test_options_with_everyday_names_clash_with_no_member_of_a_contract(cli):
    plugins = write_plugin("""
        from spinbench_plugins.methods.trained import Dense
        from spinbench_plugins.tasks.digits import Digits
        class Noisy(Digits):
            noise_std: float = 0.1
            validation: float = 0.1
            standardize: bool = False
            true_weights: str = "w.npy"
        class Checked(Dense):
            check: bool = True
    """)
    suite = write_suite(plugins=plugins, task='"noisy"', priors=None, baselines='["checked"]')
    plain = write_suite("plain.toml", priors=None, baselines='["dense"]')
    assert cli.run(suite)[0]["nll"] == cli.run(plain, out="plain")[0]["nll"]
