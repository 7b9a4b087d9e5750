"""Compiled steps against the same steps as written."""

import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import spinbench
from spinbench.contracts.options import Place
from spinbench.contracts.registry import Registry
from spinbench.torch_private import compile_graph
from spinbench.training import compiling
from spinbench.training.tracing import trace
from spinbench_plugins.methods.mean_field import FlipoutNetwork
from support.suites import (
    PRIORS,
    WEIGHT_PRIORS,
    records,
    stages,
    untimed,
    write_plugin,
    write_suite,
)


def assert_compiling_changes_nothing(cli, suite, device="cpu", tolerance=2e-4):
    for out, flags in (("plain", ["--no-compile"]), ("out", ["--compile"])):
        cli("run", suite, "--limit", "100", "--out", out, "--device", device, *flags)
    assert stages("plain").keys() == stages().keys()
    for stage in (*stages(kind="dense"), *stages(kind="prune"), *stages(kind="fit")):
        plain, compiled = (
            load_file(f"{o}/stages/{stage}/weights.safetensors") for o in ("plain", "out")
        )
        torch.testing.assert_close(compiled, plain, atol=tolerance, rtol=10 * tolerance)


# A bias before BatchNorm has no gradient but rounding, which Adam would blow up.
SMALL = {
    "model": '{ name = "mlp", hidden = [4], batch_norm = false, activation = "tanh" }',
    "dense": "{ epochs = 2, batch_size = 32 }",
    "fit": "{ epochs = 2, batch_size = 32, kl_warmup = 0.5 }",
    "prune": "{ steps = [0.5] }",
    "evaluate": "{ samples = 1, temperature = 1.0 }",
    "ood": "[]",
}


def suite_of_every_prior():
    with_density = [name for name in PRIORS if name != "spike-and-slab"]
    sampled = [
        f'{{ name = "{name}", method = {{ name = "sghmc", chains = 2 }} }}' for name in with_density
    ]
    priors = f"[{', '.join([*map(json.dumps, PRIORS), *sampled])}]"
    return write_suite(priors=priors, **SMALL)


def test_every_prior_compiles_under_mean_field_and_the_sampler(cli, graphs, caplog):
    assert_compiling_changes_nothing(cli, suite_of_every_prior())
    assert "cannot be compiled" not in caplog.text
    trainings = [r for r in records() if r["training"]]
    assert sum(graphs) == 2 * sum(len(r["training"][0]["epochs"]) for r in trainings)


def test_every_method_and_optimiser_compiles(cli, graphs, caplog):
    methods = """["map", "fixed-variance", "pruned-bnn",
        { name = "full-covariance", from_mean_field = true },
        { name = "mean-field", estimator = "flipout" },
        { name = "mean-field", fit = { optimizer = "adamw", weight_decay = 0.5, warmup = 0.3 } },
        { name = "mean-field", fit = { optimizer = "sgd", momentum = 0.0, kl = "tensor-mean" } },
    ]"""
    baselines = '["mc-dropout", { name = "ensemble", members = 2 }]'
    assert_compiling_changes_nothing(
        cli, write_suite(methods=methods, baselines=baselines, **SMALL)
    )
    assert "cannot be compiled" not in caplog.text
    assert min(graphs) > 0


def test_one_graph_serves_every_seed_scale_and_kl_weight(cli, graphs):
    priors = '["gaussian", { name = "gaussian", std = 0.5, fit = { kl_weight = 0.1, lr = 0.01 } }]'
    cli.run(write_suite(seeds="[0, 1]", priors=priors, **SMALL), "--compile", "--limit", "100")
    assert len(graphs) == 2
    assert len({row["nll"] for row in cli.rows()}) == 4


@pytest.mark.parametrize(
    ("scale", "reason"),
    [
        ("1 + w.abs().max().item()", "reads a tensor's value"),
        ("1 + w.flatten()[:1].tolist()[0] ** 2", "reads a tensor's value"),
        ("2.0 if w.sum() > 0 else 1.0", "reads a tensor's value"),
        ("CALLS.append(w.requires_grad) or 1 + sum(CALLS) // 4", "changes a Python value"),
    ],
)
def test_what_cannot_be_compiled_runs_as_written(cli, graphs, caplog, scale, reason):
    plugins = write_plugin(f"""
        CALLS = []
        class Odd(spinbench.Prior):
            def log_prob(self, w, state):
                return -w.abs() * ({scale})
    """)
    assert_compiling_changes_nothing(cli, write_suite(plugins=plugins, priors='["odd"]', **SMALL))
    assert caplog.text.count("cannot be compiled") == 1
    assert reason in caplog.text


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_machine_code_agrees_too(cli, device, caplog):
    suite = write_suite(
        protocol='"paper"',
        priors='[{ name = "gaussian", method = { name = "mean-field", estimator = "flipout" } }]',
        fit="{ epochs = 2, batch_size = 32 }",
        ood="[]",
    )
    assert_compiling_changes_nothing(cli, suite, device, 2e-4 if device == "cpu" else 1e-2)
    assert "cannot be compiled" not in caplog.text
    assert all(record["environment"]["compiled"] for record in records(kind="fit"))


@pytest.mark.slow
def test_machine_code_agrees_for_every_prior(cli, caplog):
    assert_compiling_changes_nothing(cli, suite_of_every_prior())
    assert "cannot be compiled" not in caplog.text
    assert all(record["environment"]["compiled"] for record in records(kind="fit"))


REWRITTEN = {
    "tanh": torch.tanh,
    "log1p": torch.log1p,
    "softplus": torch.nn.functional.softplus,
    "log_sigmoid_forward": torch.nn.functional.logsigmoid,
    "logaddexp": lambda x: torch.logaddexp(x, -x) + torch.logaddexp(x.abs(), x.abs()),
}


def numbers_of_every_size():
    x = torch.cat([torch.logspace(-20, 3, 5000), torch.tensor([0, 1, 1e30, torch.inf, torch.nan])])
    return torch.cat([x, -x])


def assert_has_single_precision(found, exact):
    underflows = (exact != 0) & (exact.abs() < torch.finfo().tiny)
    assert (found[underflows].abs() <= torch.finfo().tiny).all()
    torch.testing.assert_close(
        found[~underflows].double(), exact[~underflows], atol=0, rtol=2e-6, equal_nan=True
    )


@pytest.mark.parametrize("name", REWRITTEN)
def test_a_rewritten_function_keeps_its_digits_at_every_size(name):
    x, function = numbers_of_every_size(), REWRITTEN[name]
    traced = trace(function, [x])
    assert f"aten.{name}." not in traced.graph.code
    assert_has_single_precision(traced.graph(x, *traced.captured), function(x.double()))
    assert f"aten.{name}." in trace(function, [x.double()]).graph.code


def test_machine_code_keeps_those_digits(caplog):
    def every_function(x):
        return torch.stack([function(x) for function in REWRITTEN.values()])

    x = numbers_of_every_size()
    compiled = compiling.compiled_function(every_function, [x])
    assert compiled is not every_function, caplog.text
    assert_has_single_precision(compiled(x), every_function(x.double()))


def test_the_first_compilation_of_a_process_is_like_its_later_ones(monkeypatch):
    """Otherwise a fit's rounding would depend on which fits ran before it."""

    @torch.library.custom_op("spinbench_tests::unknown", mutates_args=())
    def unknown(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    def function(x, y):
        shared = x * y + x
        return (shared * 2).sum() + unknown(shared)

    def stop_before_building(lowered):
        raise RuntimeError(str([(b.get_size(), [*b.get_read_names()]) for b in lowered.buffers]))

    unknown.register_fake(torch.empty_like)
    monkeypatch.setattr("torch._inductor.graph.GraphLowering.codegen", stop_before_building)
    arguments, plans = [torch.ones(50), torch.ones(50)], []
    for _ in range(2):
        traced = trace(function, arguments)
        with pytest.raises(RuntimeError, match=r"\[50\]") as stopped:
            compile_graph(traced.graph, [*arguments, *traced.captured])
        plans.append(str(stopped.value))
    assert plans[0] == plans[1]


@pytest.mark.parametrize("sizes", [(1, 3, 4), (5, 1, 4), (5, 3, 1), (5, 3, 4)])
def test_a_traced_product_calls_the_library_only_for_two_matrices(sizes):
    rows, inner, columns = sizes
    given = [torch.randn(rows, inner), torch.randn(columns, inner), torch.randn(columns)]
    traced = trace(torch.nn.functional.linear, given)
    assert ("addmm" in traced.graph.code) == (1 not in sizes)
    expected = given[0] @ given[1].T + given[2]
    torch.testing.assert_close(traced.graph(*given, *traced.captured), expected)


def test_a_long_stage_compiles_unasked_and_resumes_to_the_same_result(cli, graphs, monkeypatch):
    monkeypatch.setattr(compiling, "_BAYESIAN_STEPS_THAT_REPAY", 12)
    plugins = write_plugin("""
        import pathlib
        @spinbench.hookimpl
        def spinbench_observe(event):
            if (event.kind, event.epoch) == ("fit", 2) and pathlib.Path("stop").exists():
                raise KeyboardInterrupt
    """)
    priors = '["gaussian", { name = "laplace", fit = { epochs = 3 } }]'
    suite, short = write_suite(plugins=plugins, priors=priors, **SMALL), ("--limit", "100")
    whole = cli.run(suite, *short, out="whole")
    compiled = {
        r["inputs"]["prior"]["name"]: r["environment"]["compiled"] for r in records("whole", "fit")
    }
    assert compiled == {"gaussian": False, "laplace": True}

    Path("stop").touch()
    cli("run", suite, *short, "--out", "out", "--only", "prior=laplace", status=130)
    Path("stop").unlink()
    assert untimed(cli.run(suite, *short)) == untimed(whole)

    monkeypatch.setenv("CXX", "no-such-compiler")
    cli.run(suite, *short, out="bare")
    assert not any(record["environment"]["compiled"] for record in records("bare"))


def test_flipout_gives_identical_rows_different_outputs_under_torch_compile():
    bnn = FlipoutNetwork(torch.nn.Linear(30, 2), spinbench.prior("gaussian"), init_std=1.0)
    outputs = torch.compile(bnn, backend="eager")(torch.ones(2, 30))
    assert not torch.equal(*outputs)


def test_a_missing_compiler_is_named_before_training(cli, monkeypatch):
    torch._dynamo.reset()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "empty")
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        refusal = cli.refusal("run", write_suite(), "--device", "cpu", "--compile")
    assert "C++ compiler" in refusal


@pytest.mark.parametrize("prior", WEIGHT_PRIORS)
def test_every_prior_traces_as_one_graph(prior):
    """A break would split the CUDA graph."""
    torch._dynamo.reset()
    bnn = spinbench.bayesianize(torch.nn.Linear(3, 2), prior)
    traced = torch.compile(lambda x: bnn(x).sum() + bnn.kl(), fullgraph=True, backend="eager")
    gradients = []
    for loss in (traced, lambda x: bnn(x).sum() + bnn.kl()):
        torch.manual_seed(0)
        gradients.append(torch.autograd.grad(loss(torch.ones(3)), list(bnn.parameters())))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(
    ("name", "compiles"), [("mlp", True), ("resnet20", True), ("lenet", False), ("resnet18", False)]
)
def test_which_networks_compile_unasked_at_the_published_length(name, compiles, monkeypatch):
    model = Registry().choose("model", name, {}, Place("")).plugin
    network = model.build(spinbench.DataInfo("classification", (3, 32, 32), 10))

    def devices_that_compile():
        devices = map(torch.device, ("cpu", "cuda", "mps"))
        return [d.type for d in devices if compiling.repays_compiling(network, d, 90 * 352, True)]

    monkeypatch.setattr(compiling, "find_spec", {"triton": "installed"}.get)
    assert devices_that_compile() == (["cpu", "cuda"] if compiles else [])
    monkeypatch.setattr(compiling, "find_spec", {}.get)
    assert devices_that_compile() == (["cpu"] if compiles else [])
