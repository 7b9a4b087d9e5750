import pytest

from spinbench.training import compiling


@pytest.fixture
def graphs(monkeypatch):
    """Steps are traced as ever, and their graphs are run without making machine code of them."""
    calls = []

    def interpreted(graph, *_):
        calls.append(0)
        number = len(calls) - 1

        def run(*arguments):
            calls[number] += 1
            return graph(*arguments)

        return run

    monkeypatch.setattr(compiling, "compile_graph", interpreted)
    monkeypatch.setattr(compiling, "_compiled_graphs", {})
    monkeypatch.setattr("spinbench.runner.start.check_compiler", lambda _: None)
    compiling._note.cache_clear()
    return calls
