"""Packages import one way, so each can be understood from those below it."""

import ast

from support.suites import ROOT

# A package may import those on earlier lines, and no other.
ORDER = [
    {"errors", "hashing", "torch_private"},
    *({name} for name in ("contracts", "store", "suite", "data", "metrics", "bayes", "training")),
    *({name} for name in ("reporting", "board", "runner", "analysis", "cli", "api")),
    {"__init__", "__main__"},
]
LEVELS = {package: level for level, packages in enumerate(ORDER) for package in packages}


def packages_imported(source):
    """Wherever the import stands: at the top, in a function, or under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            modules = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        else:
            continue
        for top, *rest in (module.split(".") for module in modules):
            if top == "spinbench":
                yield rest[0] if rest and rest[0] in LEVELS else "__init__"


def test_packages_import_one_way():
    sources = {p.relative_to(ROOT / "spinbench"): p for p in ROOT.glob("spinbench/**/*.py")}
    homes = {name: name.parts[0].removesuffix(".py") for name in sources}
    assert set(homes.values()) <= set(LEVELS), "give each package a place in ORDER"
    upward = {
        f"{name} imports {imported}"
        for name, path in sources.items()
        for imported in packages_imported(path.read_text("utf-8"))
        if imported != homes[name] and LEVELS[imported] >= LEVELS[homes[name]]
    }
    assert not upward


def test_every_form_of_import_is_seen():
    source = "import spinbench.cli.app\ndef f():\n from spinbench import api, Prior\nimport os"
    assert list(packages_imported(source)) == ["cli", "api", "__init__"]
