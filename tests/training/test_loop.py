import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from spinbench import FitSettings, FitSetup, Split, bayesianize
from spinbench.contracts.settings import TrainingSettings
from spinbench.errors import DivergenceError
from spinbench.metrics.likelihoods import Regression
from spinbench.runner.fitting import still_improving
from spinbench.training.loop import Loop, Objective
from spinbench.training.optimizer import ScheduledOptimizer
from spinbench_plugins.methods.mean_field import MeanField
from support.batches import training_batches
from support.networks import set_posterior


def make_loop(settings):
    split = Split(torch.randn(1000, 3).numpy(), np.arange(1000) % 2, classes=2)
    batches = replace(training_batches(split), settings=settings)
    return Loop(batches, (0,), Path("checkpoint"), lambda _: None)


@pytest.mark.parametrize(
    ("options", "gain"),
    [
        ({"batch_size": 128}, 0.004),
        ({"batch_size": 7}, 0.004),
        ({"batch_size": 2000}, 0.004),
        ({"batch_size": 128, "kl_weight": 0.5}, 0.002),
        ({"batch_size": 128, "kl": "tensor-mean"}, 1 / 128),
    ],
)
def test_what_the_kl_adds_to_the_loss(options, gain):
    settings = FitSettings(epochs=1, lr=1e-30, **options)

    class Trainer:
        observations = 1000

        def train(self, module, *, penalty, scales):
            self.history = make_loop(settings).train(
                module, Objective(lambda: 0.0, penalty, scales)
            )

    bnn, trainer = set_posterior(bayesianize(nn.Linear(3, 2)), 1.0, 1.0), Trainer()
    MeanField().fit(bnn, FitSetup(settings, bnn.prior, None, None), trainer)
    assert trainer.history.epochs[0]["kl"] == pytest.approx(gain, rel=1e-5)


def test_sgd_follows_torchs_cosine_schedule():
    ours = nn.Linear(3, 2)
    theirs, x = copy.deepcopy(ours), torch.randn(8, 3)
    optimizer = ScheduledOptimizer(ours, TrainingSettings(weight_decay=0.1), total_steps=20)
    reference = torch.optim.SGD(theirs.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(reference, 20, eta_min=0.001)
    for step in range(20):
        reference.zero_grad()
        (ours(x).square().mean() + theirs(x).square().mean()).backward()
        optimizer.step(step)
        reference.step()
        schedule.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_scales_have_their_own_rate():
    layer = nn.Linear(1, 1)
    before = copy.deepcopy(layer)
    settings = FitSettings(optimizer="adam", lr=0.001)
    optimizer = ScheduledOptimizer(layer, settings, 10, scales=[layer.bias], scale_lr=0.01)
    layer(torch.ones(1)).backward()
    optimizer.step(0)
    moves = [(before.weight - layer.weight).item(), (before.bias - layer.bias).item()]
    assert moves == pytest.approx([0.001, 0.01], rel=1e-3)


@pytest.mark.parametrize(
    ("keep", "stop_at", "kept", "trained"),
    [("best", 0, 1, 4), ("last", 0, 3, 4), ("best", 1, 1, 2)],
)
def test_which_epoch_is_kept(keep, stop_at, kept, trained):
    layer, weights, scores = nn.Linear(3, 2), [], iter([3.0, 1.0, 2.0, 1.5])

    def validate():
        weights.append(layer.weight.detach().clone())
        return next(scores)

    loop = make_loop(TrainingSettings(epochs=4, keep=keep))
    assert len(loop.train(layer, Objective(validate, stop_at=stop_at)).epochs) == trained
    assert torch.equal(layer.weight, weights[kept])


def test_a_blow_up_is_divergence_while_still_finite():
    layer = nn.Linear(3, 2)
    objective = Objective(lambda: 0.0, penalty=lambda: 100 * layer.weight.square().sum())
    with pytest.raises(DivergenceError, match="grew to"):
        make_loop(TrainingSettings(epochs=5)).train(layer, objective)


def test_a_damaged_checkpoint_starts_the_stage_again():
    layer, loop = nn.Linear(3, 2), make_loop(TrainingSettings(epochs=2))
    again = copy.deepcopy(layer)
    loop.train(layer, Objective(lambda: 0.0))
    loop.checkpoint.write_bytes(loop.checkpoint.read_bytes()[:-9])
    loop.train(again, Objective(lambda: 0.0))
    assert torch.equal(layer.weight, again.weight)


def test_warm_up_rises_to_the_full_rate():
    layer, moves = nn.Linear(1, 1), []
    settings = TrainingSettings(lr=1, final_lr=0, warmup=0.4, momentum=0, weight_decay=0)
    optimizer = ScheduledOptimizer(layer, settings, total_steps=10)
    for step in range(10):
        before = layer.bias.item()
        layer.bias.sum().backward()
        optimizer.step(step)
        moves.append(before - layer.bias.item())
    assert moves[:5] + moves[7:8] == pytest.approx([0.25, 0.5, 0.75, 1, 1, 0.5], abs=1e-5)


def test_the_regression_loss_is_the_gaussian_nll():
    outputs, targets = torch.rand(5, 2) + 0.1, torch.randn(5)
    expected = -torch.distributions.Normal(*outputs.T).log_prob(targets).mean()
    torch.testing.assert_close(Regression().loss(outputs, targets), expected)


def test_a_falling_loss_is_flagged_and_a_flat_one_is_not():
    settings = FitSettings.model_construct(lr=0.1, final_lr=0.0, warmup=0.0)
    rates = (1 + np.cos(np.pi * (np.arange(20) + 0.5) / 20)) / 2

    def is_marked(losses):
        return still_improving([{"nll": 0.2, "kl": loss} for loss in losses], settings)

    assert is_marked(20 - rates.cumsum())
    assert is_marked(20 - rates.cumsum() + 3 * rates)
    # At its optimum from the start, and only the noise of its steps dies down.
    assert not is_marked(1 + 3 * rates)
    assert not is_marked(1 + 0.3 ** np.arange(20))


def test_a_penalty_warms_up_in_the_gradients_and_is_recorded_whole():
    layer, moves = nn.Linear(3, 2), []
    layer.extra = nn.Parameter(torch.zeros(()))
    plain_sgd = {"lr": 1e-3, "final_lr": 1e-3, "momentum": 0, "weight_decay": 0, "keep": "last"}
    objective = Objective(
        lambda: 0.0,
        penalty=lambda: 5 - layer.extra,
        after_step=lambda *_: moves.append(1000 * layer.extra.item()),
        penalty_warmup=0.5,
    )
    settings = TrainingSettings(epochs=2, batch_size=500, passes=2, **plain_sgd)
    history = make_loop(settings).train(layer, objective)
    assert np.diff([0, *moves]) == pytest.approx([0, 0.25, 0.5, 0.75, 1, 1, 1, 1], abs=1e-4)
    assert history.epochs[0]["kl"] == pytest.approx(5, abs=0.01)
