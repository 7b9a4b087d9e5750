"""Choosing a GPU, setting it up and losing it. Most of it is shown with stand-ins for one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import spinbench
from spinbench.runner import device as devices
from spinbench.runner import pool
from spinbench.runner.device import cuda_switches, repeatable_float32
from spinbench.training import compiling
from spinbench_plugins.priors.gaussian import Gaussian
from support.suites import records, untimed, write_plugin, write_suite

CUDA = torch.device("cuda", 0)
without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs CUDA to fail")


@pytest.mark.parametrize(
    ("cuda", "mps", "broken", "chosen"),
    [
        (2, True, [], "cuda:0"),
        (2, True, ["cuda:0"], "cuda:1"),
        (0, True, [], "mps"),
        (1, True, ["cuda:0", "mps"], "cpu"),
        (0, False, [], "cpu"),
    ],
)
def test_auto_takes_the_first_device_that_works(cuda, mps, broken, chosen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(devices, "kernel_problem", lambda d: "old" if str(d) in broken else None)
    assert str(devices.choose_device("auto")) == chosen


@without_a_gpu
def test_a_gpu_that_is_listed_and_cannot_be_used(cli, monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "torch cannot use cuda:0" in cli.refusal("run", write_suite(), "--device", "cuda")
    assert list(spinbench.run("suite.toml", "out", progress=False).status) == ["ok"]
    assert "Using cpu instead" in caplog.text


def test_naming_the_second_gpu_touches_no_other(monkeypatch):
    touched, ones = [], torch.ones

    class Switch:
        def __init__(self, device):
            self.device = device

        def __enter__(self):
            touched.append(("current", str(self.device)))

        def __exit__(self, *_):
            pass

    def kernel(size, device):
        touched.append(("kernel", str(device)))
        return ones(size)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "device", Switch)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda d: touched.append(("state", d)))
    monkeypatch.setattr(torch, "ones", kernel)
    with devices.computing_on(devices.choose_device("cuda:1")):
        assert touched == [("kernel", "cuda:1"), ("current", "cuda:1")]


def switches():
    """All that a caller can read, through torch's old interface and its new one."""
    backends = torch.backends
    readers = [
        torch.get_float32_matmul_precision,
        torch.are_deterministic_algorithms_enabled,
        torch.is_deterministic_algorithms_warn_only_enabled,
        backends.cuda.mem_efficient_sdp_enabled,
        lambda: backends.cudnn.allow_tf32,
        lambda: backends.cuda.matmul.allow_tf32,
        lambda: (backends.cudnn.benchmark, backends.cudnn.deterministic),
        lambda: (backends.cudnn.conv.fp32_precision, backends.cudnn.rnn.fp32_precision),
        lambda: (backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision),
        lambda: torch.utils.deterministic.fill_uninitialized_memory,
    ]
    values = []
    for read in readers:
        try:
            values.append(read())
        except RuntimeError:
            values.append("unreadable")
    return values


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (torch.backends.cudnn, "benchmark", True),
        (torch.backends.cuda.matmul, "allow_tf32", True),
        (torch.backends.cudnn.conv, "fp32_precision", "ieee"),
        (torch.backends, "fp32_precision", "tf32"),
    ],
)
def test_switches_are_set_whatever_the_caller_chose_and_are_then_restored(owner, name, value):
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        before = switches()
        with repeatable_float32(CUDA):
            assert "unreadable" not in switches()
            assert torch.backends.cudnn.allow_tf32
            assert not torch.backends.cuda.matmul.allow_tf32
            assert cuda_switches() == {
                "tf32": True,
                "tf32_matmul": False,
                "fused_attention": False,
                "cudnn_benchmark": False,
                "deterministic": True,
            }
        assert switches() == before
        assert not cuda_switches()["deterministic"]
    finally:
        setattr(owner, name, original)


@pytest.mark.gpu
def test_a_cuda_stage_records_its_switches(cli):
    before = switches()
    cli("run", write_suite(), "--out", "out", "--device", "cuda")
    noted = {(r["environment"]["tf32"], r["environment"]["deterministic"]) for r in records()}
    assert noted == {(True, True)}
    assert switches() == before


# On a CPU, the stand-in for an assert is that the process can make no more tensors of ones.
RUINOUS = """
    import os

    @spinbench.hookimpl
    def spinbench_observe(event):
        if event.type == "finished":
            with open("finishers", "a") as file:
                print(os.getpid(), file=file)

    def refuse(*_, **__):
        raise RuntimeError("CUDA error: device-side assert triggered")

    class Ruinous(spinbench.Pruner):
        def masks(self, step):
            weight = next(iter(step.weights.values()))
            if weight.is_cuda:
                weight[torch.tensor([10**6], device=weight.device)].sum().item()
            torch.ones = refuse
            refuse()
"""


def ruinous_suite():
    priors = '[{ name = "spin", pruner = "ruinous", sparsity = 0.3 }, "gaussian"]'
    return write_suite(priors=priors), *json.loads(write_plugin(RUINOUS))


def test_a_worker_takes_over_from_a_command_whose_device_is_ruined(cli, monkeypatch):
    monkeypatch.setattr(torch, "ones", torch.ones)
    suite, plugins = ruinous_suite()
    ruined, later = cli.run(suite, "--plugins", plugins, status=1)
    assert "device-side assert" in ruined["status"]
    assert later["status"] == "ok"
    first, *_, last = Path("finishers").read_text().split()
    assert first == str(os.getpid()) != last


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param("--device cpu --jobs 2", marks=pytest.mark.slow),
        pytest.param("--device cuda --jobs 1", marks=pytest.mark.gpu),
    ],
)
def test_a_process_whose_device_is_ruined_is_replaced(cli, flags):
    suite, plugins = ruinous_suite()
    command = [sys.executable, "-m", "spinbench", "run", suite, "--out", "out"]
    command += ["--plugins", plugins, "--set", "seeds=[0, 1]", *flags.split()]
    subprocess.run(command, capture_output=True, timeout=600)
    statuses = {(row["prior"], row["status"][:15]) for row in cli.rows()}
    assert statuses == {("spin", "failed in prune"), ("gaussian", "ok")}


@pytest.fixture
def placed(monkeypatch):
    """By benchmark, the devices that a run hands its stages to. Nothing is trained."""
    found = {}

    def note(self, assignments, here):
        used = {each.device for each in assignments}
        found.setdefault(self._schedule.take().experiment.benchmark, set()).update(used)

    monkeypatch.setattr(pool.Pool, "run", note)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(devices, "kernel_problem", lambda _: None)
    return found


@pytest.mark.parametrize(("device", "small"), [("auto", "cpu"), ("cuda", "cuda:0")])
def test_auto_leaves_small_steps_on_the_cpu_and_says_so(cli, placed, device, small):
    tail = """
        [[benchmarks]]
        model = { name = "mlp", hidden = [16] }
        [[benchmarks]]
        model = "resnet20"
    """
    said = cli("run", write_suite(model=None, tail=tail), "--device", device, status=1).err
    by_model = {benchmark.split()[2]: used for benchmark, used in placed.items()}
    assert by_model.get("resnet20", {"cuda:0"}) == {"cuda:0"}
    assert by_model["mlp"] == {small}
    assert len(by_model) == 1 + (device == "auto")
    assert ("mlp hidden=[16] / elbo runs on the CPU" in said) == (device == "auto")


def test_a_regression_that_needs_float64_works_under_mps(cli, monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "kernel_problem", lambda _: None)
    seconds = np.random.default_rng(0).uniform(0, 60, 100)
    table = np.column_stack([1.7e9 + seconds, 1.7e9 + 2 * seconds])
    np.savetxt("times.csv", table, "%.3f", ",", header="start,end", comments="")
    suite = write_suite(task='{ name = "table", path = "times.csv", target = "end" }')
    assert "need float64" in cli("run", suite, "--out", "out", "--device", "mps").err
    assert {record["environment"]["device"] for record in records()} == {"cpu"}
    cli("predict", "out", "times.csv", "--device", "mps", "--out", "predicted.csv")
    assert len(Path("predicted.csv").read_text().splitlines()) == 101


# On a card, waiting for the device during a capture really breaks it. On a CPU, the stand-in is a
# process that can draw no more noise.
UNRECORDABLE = """
    import os
    from contextlib import contextmanager

    from spinbench.errors import GraphCaptureError
    from spinbench.training import compiling

    record = torch.cuda.graph

    @contextmanager
    def interrupted(*args, **kwargs):
        with record(*args, **kwargs):
            torch.cuda.synchronize()
            yield

    def refuse(*_):
        torch.randn = None
        raise GraphCaptureError("operation not permitted when stream is capturing")

    @spinbench.hookimpl
    def spinbench_observe(event):
        torch.cuda.graph = interrupted
        if not torch.cuda.is_available():
            compiling._compile = refuse
        if event.kind == "fit" and event.type in ("started", "finished"):
            with open("fitters", "a") as file:
                print(os.getpid(), file=file)
"""


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=without_a_gpu), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_a_failed_capture_is_finished_uncompiled_in_a_new_worker(cli, device, monkeypatch):
    suite = write_suite(fit='{ epochs = 2, start = "random" }')
    cli("run", suite, "--out", "plain", "--device", device, "--no-compile")
    arguments = ["run", suite, "--out", "out", "--device", device, "--jobs", "1", "--compile"]
    arguments += ["--plugins", *json.loads(write_plugin(UNRECORDABLE))]
    if device == "cpu":
        for owner, name in ((torch, "randn"), (torch.cuda, "graph"), (compiling, "_compile")):
            monkeypatch.setattr(owner, name, getattr(owner, name))
        monkeypatch.setattr("spinbench.runner.start.check_compiler", lambda _: None)
        cli(*arguments)
    else:
        subprocess.run([sys.executable, "-m", "spinbench", *arguments], check=True)
    first, again, finisher = Path("fitters").read_text().split()
    assert first != again == finisher
    assert untimed(cli.rows()) == untimed(cli.rows("plain"))


class Narrow(Gaussian):
    version = "1"


@pytest.mark.parametrize(("plugins", "compiled"), [([], None), ([Narrow], False)])
def test_a_gpu_compiles_unasked_only_where_a_worker_could_take_over(
    placed, monkeypatch, plugins, compiled
):
    given = set()
    monkeypatch.setattr(pool.Pool, "run", lambda _, to, here: given.update(a.compiled for a in to))
    suite = write_suite(model='"resnet20"')
    spinbench.run(suite, "out", device="cuda", plugins=plugins, progress=False)
    assert given == {compiled}
