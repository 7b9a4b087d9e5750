import ast

from spinbench.registry.registry import Registry
from support.suites import ROOT

# Data, not logic: the defaults of a suite and of `bayesianize`, the leaderboard's rules, and the
# names that came after the first release.
DEFAULTS = {"suite/protocols.py", "api.py", "leaderboard/rules.py", "registry/newer_names.py"}
# Also the names of a stage, a table of settings, and a start.
ORDINARY_WORDS = {"dense", "random"}


def test_the_core_names_no_prior_pruner_or_method():
    kinds = ("prior", "pruner", "method")
    names = {name for kind in kinds for name in Registry().names(kind)} - ORDINARY_WORDS
    naming = {
        path.relative_to(ROOT / "spinbench").as_posix()
        for path in ROOT.glob("spinbench/**/*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert "suite/protocols.py" in naming
    assert naming <= DEFAULTS
