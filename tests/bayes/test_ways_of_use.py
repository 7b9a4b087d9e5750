"""Models and calls that are out of the ordinary. Each works, or says why it cannot."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.checkpoint import checkpoint

from spinbench import InputError, bayesianize

X = torch.arange(12.0).view(4, 3)


@dataclass(frozen=True)
class Output:
    logits: torch.Tensor
    note: str = "the same each time"


class Returning(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.layer, self.wrap = nn.Linear(3, 2), wrap

    def forward(self, x):
        return self.wrap(self.layer, x)


def test_every_draw_of_a_dataclass_or_a_distribution_is_returned():
    stacked = bayesianize(Returning(lambda layer, x: Output(layer(x)))).sample(X, 30)
    assert (stacked.logits.shape, stacked.note) == ((30, 4, 2), "the same each time")
    model = Returning(lambda layer, x: torch.distributions.Normal(layer(x), 1.0))
    assert len({normal.loc.sum().item() for normal in bayesianize(model).sample(X, 30)}) == 30


@pytest.mark.parametrize("form", [np.float64, np.int64, pd.DataFrame], ids=lambda f: f.__name__)
def test_arrays_and_frames_are_taken_as_tensors(form):
    bnn = bayesianize(nn.Linear(3, 2), init_std=1e-9)
    torch.testing.assert_close(bnn.sample(form(X.numpy()), 2), bnn.sample(X, 2))


def test_wrong_arguments_to_sample_say_what_is_wanted():
    bnn = bayesianize(nn.Linear(3, 2))
    with pytest.raises(InputError, match="number of draws, not a Tensor"):
        bnn.sample(X, torch.ones(4))
    with pytest.raises(InputError, match="more than numbers"):
        bnn.sample(pd.DataFrame({"a": ["x"], "b": [1], "c": [2]}))


def test_pruning_one_side_of_a_tied_weight_leaves_the_other_alone():
    model = nn.Sequential(nn.Embedding(10, 4), nn.Linear(4, 10, bias=False))
    model[1].weight = model[0].weight
    prune.l1_unstructured(model[1], "weight", 0.5)
    ids = torch.arange(10)
    torch.testing.assert_close(bayesianize(model, layers="*").mean_network()(ids), model(ids))
    prune.l1_unstructured(model[0], "weight", 0.5)
    assert len(bayesianize(model, layers="*").mean) == 40


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize("normalize", [nn.utils.weight_norm, nn.utils.spectral_norm])
def test_old_style_normalisations_are_folded(normalize):
    model = normalize(nn.Linear(3, 2)).eval()
    expected = model(X)
    torch.testing.assert_close(bayesianize(model).mean_network()(X), expected)
    assert torch.equal(model(X), expected)


@pytest.mark.parametrize("reduction", ["sum", "tensor-mean"])
def test_the_kl_does_not_overflow_half_precision(reduction):
    bnn = bayesianize(nn.Linear(128, 128))
    whole = bnn.kl(reduction).item()
    assert bnn.half().kl(reduction).item() == pytest.approx(whole, rel=1e-3)
    assert bnn(torch.ones(128).half()).dtype == torch.float16


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_works_around_the_network_and_says_why_not_within(reentrant):
    inner = bayesianize(Returning(lambda layer, x: checkpoint(layer, x, use_reentrant=reentrant)))
    with pytest.raises(InputError, match="activation checkpointing"):
        inner(X.clone().requires_grad_()).square().sum().backward()

    bnn, gradients = bayesianize(nn.Linear(3, 2), init_std=1.0), []
    for call in (bnn, lambda x: checkpoint(bnn, x, use_reentrant=reentrant)):
        torch.manual_seed(0)
        bnn.zero_grad()
        call(X.clone().requires_grad_()).square().sum().backward()
        gradients.append(bnn.rho.grad)
    torch.testing.assert_close(*gradients)


def test_threads_can_sample_at_once():
    bnn = bayesianize(
        nn.Sequential(nn.Linear(3, 99), nn.Dropout(), nn.Linear(99, 2)), init_std=1e-9
    )
    expected = bnn.sample(X, 40)
    with ThreadPoolExecutor(4) as pool:
        for draws in pool.map(lambda _: bnn.sample(X, 40), range(12)):
            torch.testing.assert_close(draws, expected)
    assert bnn.training
    torch.testing.assert_close(pickle.loads(pickle.dumps(bnn)).sample(X, 40), expected)


def test_a_replica_of_data_parallel_trains_the_original(monkeypatch):
    def broadcast(tensors, devices, detach=False):
        return [[tensor.clone() for tensor in tensors] for _ in devices]

    # All of torch's replication but the copying between GPUs.
    monkeypatch.setitem(
        nn.parallel.replicate.__globals__, "_broadcast_coalesced_reshape", broadcast
    )
    bnn = bayesianize(nn.Sequential(nn.Linear(3, 2), nn.LayerNorm(2)), "spike-and-slab")
    original = copy.deepcopy(bnn)
    for module in (nn.parallel.replicate(bnn, [0, 1])[1], original):
        torch.manual_seed(0)
        module(X)[:, 0].sum().backward()
    for ours, theirs in zip(bnn.parameters(), original.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize("prior", ["horseshoe", "ard"])
def test_distributed_training_finds_the_priors_parameters(prior, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        bnn = bayesianize(nn.Linear(3, 2), prior)
        wrapped = nn.parallel.DistributedDataParallel(bnn, find_unused_parameters=True)
        for _ in range(2):
            (wrapped(X).sum() + bnn.kl()).backward()
    finally:
        torch.distributed.destroy_process_group()
    assert all(parameter.grad.any() for parameter in bnn.parameters())
