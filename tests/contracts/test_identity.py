"""A plugin's version changes when, and only when, the code that it runs does."""

import subprocess
import sys
import textwrap
from importlib.metadata import EntryPoints, distribution
from pathlib import Path

import pytest

import spinbench
from spinbench.contracts.options import Place
from spinbench.contracts.registry import Registry
from spinbench.suite.suite import load_suite
from support.suites import stages, write_plugin, write_suite

PRIOR = """
{top}
class Mine(spinbench.Prior):
    def width(self):
        {body}
    def log_prob(self, w, state):
        return -(w / self.width()).square() / 2
"""


def chosen(*plugins):
    choice = Registry(plugins).choose("prior", "mine", {}, Place(""))
    return choice.describe()["version"], choice.plugin.width()


def write(files):
    for name, source in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)


@pytest.mark.parametrize(
    ("top", "body", "files"),
    [
        ("import widths", "return widths.W", {"widths.py": "W = 1"}),
        ("", "from widths import W; return W", {"widths.py": "W = 1"}),
        ("from near import W", "return W", {"near.py": "from far import W", "far.py": "W = 1"}),
        (
            "from lab import W",
            "return W",
            {"lab/__init__.py": "from .inner import W", "lab/inner.py": "W = 1"},
        ),
        ("from bare import inner", "return inner.W", {"bare/inner.py": "W = 1"}),
        ("import importlib", "return importlib.import_module('late').W", {"late.py": "W = 1"}),
    ],
    ids=["beside", "within a method", "through another", "package", "folder", "by name"],
)
def test_an_edit_to_an_imported_module_counts_and_takes_effect(top, body, files):
    write({f"own/{name}": source for name, source in files.items()})
    write_plugin(PRIOR.format(top=top, body=body), "own/mine.py")
    edited = Path("own", [*files][-1])
    first, width = chosen("own/mine.py")
    assert width == 1
    edited.write_text("W = 2")
    second, width = chosen("own/mine.py")
    assert (second != first, width) == (True, 2)
    edited.write_text("W  =  1  # as before")
    assert chosen("own/mine.py") == (first, 1)


def test_a_module_on_the_python_path_counts(monkeypatch):
    write({"elsewhere/shared_widths.py": "W = 1"})
    monkeypatch.syspath_prepend(Path("elsewhere").absolute())
    write_plugin(PRIOR.format(top="from shared_widths import W", body="return W"))
    before = chosen("mine.py")
    write({"elsewhere/shared_widths.py": "W = 2"})
    after = chosen("mine.py")
    assert (after[0] != before[0], after[1]) == (True, 2)


def test_libraries_leave_the_version_as_the_first_release_gave_it():
    write({"numpy.py": "raise SystemExit('not the library')"})
    top = "import math, numpy\nfrom spinbench_plugins.priors import gaussian"
    write_plugin(PRIOR.format(top=top, body="return 1"))
    assert chosen("mine.py")[0] == "source-0748cc033e2812fb"


def test_two_modules_of_one_name_are_refused():
    for folder in ("a", "b"):
        write({f"{folder}/twin.py": "", f"{folder}/mine.py": "import twin"})
    with pytest.raises(spinbench.InputError, match="Rename one of the two"):
        Registry(["a/mine.py", "b/mine.py"])


def test_a_worker_imports_the_module_and_an_edit_trains_again(cli):
    write({"own/scales.py": "W = 1.0"})
    plugins = write_plugin(PRIOR.format(top="import scales", body="return scales.W"), "own/mine.py")
    suite = write_suite(plugins=plugins, priors='["mine"]')
    (before,) = cli.run(suite, "--jobs", "2")
    write({"own/scales.py": "W = 0.1"})
    (after,) = cli.run(suite)
    assert after["kl"] != before["kl"]
    assert (len(stages(kind="fit")), len(stages(kind="dense"))) == (2, 1)


CELL = """
import torch, spinbench
SCALE, TABLE, unrelated = 1, torch.ones(2), 0
def helper():
    return SCALE * int(TABLE.sum()) // 2
class Mine(spinbench.Prior):
    power: float = 2.0
    def width(self):
        return helper()
    def log_prob(self, w, state):
        return -(w / self.width()).abs() ** self.power / 2
"""


def notebook():
    namespace = {"__name__": "a_notebook"}
    exec(CELL, namespace)
    return namespace


@pytest.mark.parametrize(
    ("cell", "changes"),
    [
        ("SCALE = 3", True),
        ("TABLE[0] = 5", True),
        ("def helper(): return 7", True),
        (CELL.replace("power / 2", "power / 3"), True),
        ("unrelated = 1", False),
        ("\n\n# run again\n" + CELL, False),
    ],
    ids=["value", "tensor", "function", "method", "unrelated", "same cell"],
)
def test_a_class_from_a_notebook(cell, changes):
    namespace = notebook()
    before, _ = chosen(namespace["Mine"])
    exec(cell, namespace)
    assert (chosen(namespace["Mine"])[0] != before) == changes


def test_a_notebook_class_has_the_same_version_in_the_next_session():
    program = f"""
        from spinbench.contracts.identity import plugin_version
        namespace = {{"__name__": "a_notebook"}}
        exec({CELL!r}, namespace)
        print(plugin_version(namespace["Mine"]))
    """
    printed = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True)
    assert printed.strip() == chosen(notebook()["Mine"])[0]


def test_classes_from_one_function_differ_by_what_they_enclose():
    def make(width):
        class Mine(spinbench.Prior):
            def width(self):
                return width

            def log_prob(self, w, state):
                return -w.square()

        return Mine

    assert chosen(make(1)) == chosen(make(1))
    assert chosen(make(1))[0] != chosen(make(2))[0]


def test_a_suite_can_be_a_dict_with_classes():
    document = {"task": "digits", "model": "mlp", "priors": ("mine",), "seeds": range(2)}
    suite = load_suite(document, plugins=[notebook()["Mine"]])
    assert [(each.label, each.seed) for each in suite.experiments] == [("mine", 0), ("mine", 1)]
    with pytest.raises(spinbench.InputError, match="the suite: modle: unknown key"):
        load_suite({**document, "modle": "mlp"})
    for wrong in (int, notebook()["Mine"]()):
        with pytest.raises(spinbench.InputError, match="plugin"):
            spinbench.run(document, plugins=[wrong])


def test_a_stored_row_opens_though_a_built_in_has_since_taken_its_priors_name(cli, monkeypatch):
    Path("mine.py").write_text(
        "import spinbench\n"
        "class Ard(spinbench.Prior):\n"
        "    def log_prob(self, w, state):\n"
        "        return -w.abs() - 0.6931\n"
    )
    suite = write_suite(plugins='["mine.py"]', priors='["ard"]')
    assert "comes from both" in cli.refusal("run", suite)
    earlier = EntryPoints(
        entry for entry in distribution("spinbench").entry_points if entry.name != "ard"
    )
    with monkeypatch.context() as before:
        before.setattr("spinbench.contracts.registry.entry_points", earlier.select)
        cli.run(suite)
    prior = spinbench.load("out", plugins=["mine.py"]).prior
    assert type(prior).__module__.startswith("spinbench_local")
