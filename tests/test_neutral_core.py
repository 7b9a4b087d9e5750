import ast

from spinbench.contracts.registry import Registry
from support.suites import ROOT

# Data, not logic: the defaults of a suite and of `bayesianize`, the board's rules, and names
# in words.
DEFAULTS = {
    "suite/protocols.py",
    "api.py",
    "board/rules.py",
    "reporting/names.py",
}
# Also the names of a stage, a table of settings, a start, and a network that a prior `needs`.
ORDINARY_WORDS = {"dense", "random", "pretrained"}


def constants(source):
    """Less the attribute names given to getattr, such as an embedding's "sparse"."""
    nodes = list(ast.walk(ast.parse(source)))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    attributes = {call.args[1] for call in calls if getattr(call.func, "id", "") == "getattr"}
    return {n.value for n in nodes if isinstance(n, ast.Constant) and n not in attributes}


def test_the_core_names_no_prior_pruner_or_method():
    kinds = ("prior", "pruner", "method")
    names = {name for kind in kinds for name in Registry().names(kind)} - ORDINARY_WORDS
    naming = {
        path.relative_to(ROOT / "spinbench").as_posix()
        for path in ROOT.glob("spinbench/**/*.py")
        if names & constants(path.read_text("utf-8"))
    }
    assert "suite/protocols.py" in naming
    assert naming <= DEFAULTS
