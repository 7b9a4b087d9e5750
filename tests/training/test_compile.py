import pytest
import torch
from torch._dynamo.utils import counters

import spinbench
from support.suites import PRIORS, records, write_suite


@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
def test_compiled_steps_agree_and_serve_every_seed_and_pruning_step(cli, device):
    suite = write_suite(
        seeds="[0, 1]",
        priors='[{ name = "spin", grid = { sparsity = [0.3, 0.6] } }]',
        baselines='["dense"]',
    )
    torch._dynamo.reset()
    cli("run", suite, "--out", "plain", "--device", device)
    counters.clear()
    cli("run", suite, "--out", "out", "--device", device, "--compile")

    # The compiler's check, the deterministic step, and SPIN's: for ten trainings.
    assert counters["stats"]["unique_graphs"] == 3
    assert not counters["graph_break"]
    assert all(record["environment"]["compiled"] for record in records())
    # A CUDA graph draws its own random numbers.
    closeness = 1e-3 if device == "cpu" else 0.1
    for compiled, plain in zip(cli.rows(), cli.rows("plain"), strict=True):
        assert compiled["nll"] == pytest.approx(plain["nll"], rel=closeness)


def test_a_missing_compiler_is_named_before_training(cli, monkeypatch):
    torch._dynamo.reset()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "empty")
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        refusal = cli.refusal("run", write_suite(), "--device", "cpu", "--compile")
    assert "C++ compiler" in refusal


@pytest.mark.parametrize("prior", PRIORS)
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
