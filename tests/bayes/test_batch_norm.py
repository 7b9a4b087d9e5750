import copy

import torch
from torch import nn

from spinbench import bayesianize
from spinbench.bayes.batch_norm import PerDrawStatistics
from support.suites import write_suite


def test_each_draw_is_normalised_by_its_own_statistics():
    bnn = bayesianize(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)), init_std=1.0)
    train, before = 5 + torch.randn(500, 3), copy.deepcopy(bnn.state_dict())
    draws = bnn.sample(train, 5, normalize_on=train)
    torch.testing.assert_close(draws.mean(1), torch.zeros(5, 4), atol=1e-4, rtol=0)
    torch.testing.assert_close(draws.std(1), torch.ones(5, 4), atol=1e-3, rtol=0)
    torch.testing.assert_close(bnn.state_dict(), before, atol=0, rtol=0)
    assert (bnn.network[1].training, bnn.network[1].momentum) == (True, 0.1)

    x = train[:2].clone().requires_grad_()
    bnn.sample(x, 3, normalize_on=train).sum().backward()
    assert x.grad.abs().sum() > 0


def test_it_changes_how_a_wide_posterior_predicts_and_not_how_it_trains(cli):
    grid = '{ "fit.batch_norm" = ["running", "per-draw"] }'
    priors, fit = f'[{{ name = "gaussian", grid = {grid} }}]', "{ epochs = 2, init_std = 0.3 }"
    running, per_draw = cli.run(write_suite(priors=priors, fit=fit))
    assert running["elbo"] == per_draw["elbo"]
    assert running["nll"] != per_draw["nll"]


def test_statistics_are_the_plain_average_and_the_buffers_stay_where_they_were():
    norm, batches = nn.BatchNorm1d(3), [5 * torch.randn(20, 3) + shift for shift in range(4)]
    reference = nn.BatchNorm1d(3, momentum=None)
    for batch in batches:
        reference(batch)
    before = [buffer.data_ptr() for buffer in norm.buffers()]
    for _ in PerDrawStatistics(norm.eval(), lambda: batches).applied_to([norm]):
        torch.testing.assert_close(norm.state_dict(), reference.state_dict())
    assert [buffer.data_ptr() for buffer in norm.buffers()] == before


def test_measuring_reads_nothing_from_the_device():
    bnn = bayesianize(nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4))).to("meta")
    x = torch.ones(5, 3, device="meta")
    assert bnn.sample(x, 2, normalize_on=x).shape == (2, 5, 4)
