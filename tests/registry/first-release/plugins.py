"""A plugin of each kind, using all that the first release's contracts offered. Never edit them."""

import numpy as np
import torch
from torch import nn

import spinbench


class Signed(spinbench.Prior):
    """It draws, averages and starts in its own way: each weight keeps the dense network's sign."""

    needs = "dense"
    version = "1"

    def setup(self, weights):
        assert [shape.numel() for shape in weights.shapes] == [16, 8, 16, 2]
        assert (len(weights.names), int(weights.is_bias.sum())) == (4, 10)
        return {"dense": weights.values, "log_std": nn.Parameter(torch.zeros(len(weights.names)))}

    def kl(self, q, state):
        return q.kl_to_normal(0.0, q.spread(state["log_std"].exp()))

    def sample(self, q, state):
        return (q.mean + q.std * q.noise(len(q.mean))).abs() * state["dense"].sign()

    def posterior_mean(self, q, state):
        return q.mean.abs() * state["dense"].sign()

    def start(self, state):
        return state["dense"].abs(), torch.full_like(state["dense"], 0.03)


class Sloped(spinbench.Prior):
    version = "1"

    scale: float = 2.0

    def log_prob(self, w, state):
        return torch.distributions.Normal(0.0, self.scale).log_prob(w)

    def kl(self, q, state):
        def plain(mean):
            return mean.square() / (2 * self.scale**2)

        of_mean = spinbench.with_slopes(plain, lambda m: (plain(m), [m / self.scale**2]), q.mean)
        return of_mean + plain(q.std) - q.entropy() + np.log(2 * np.pi * self.scale**2) / 2

    def centered_std(self):
        return self.scale


class Steepest(spinbench.Pruner):
    version = "1"

    def masks(self, step):
        slopes = torch.autograd.grad(next(step.losses()), list(step.weights.values()))
        pairs = zip(step.weights.items(), slopes, strict=True)
        return step.keep_highest({name: (w * slope).abs() for (name, w), slope in pairs})


class Narrow(spinbench.Model):
    version = "1"

    def recipe(self, protocol):
        return {"dense": {"lr": 0.2}}

    def build(self, data):
        return nn.Sequential(nn.Linear(*data.input_shape, 8), nn.Tanh(), nn.Linear(8, data.outputs))

    def initialize(self, model, data):
        model[2].bias.data.zero_()


class Halves(spinbench.Task):
    version = "1"

    def load(self, split, source):
        points = np.random.RandomState(split == "test").normal(size=(300, 2))
        return spinbench.Split(points, (points.sum(1) > 0).astype(int), 2)


class ByHand(spinbench.Method):
    version = "1"

    def needs(self, settings):
        return ["dense"]

    def build(self, setup):
        return spinbench.BayesianNetwork(setup.network("dense"), setup.prior, init_std=0.02)

    def fit(self, module, setup, trainer):
        inputs, targets = next(trainer.batches(10))
        assert trainer.nll(module.with_weights(module.mean)(inputs), targets) < 1
        scales = [module.rho, *module.prior_state.parameters()]
        trainer.train(module, penalty=lambda: module.kl() / trainer.observations, scales=scales)

    def draws(self, module, count):
        return (module.draw() for _ in range(count))

    def report(self, module):
        state = module.prior_state.state_dict()
        return {"kl": module.prior.kl(module.posterior(), state).sum().item()}


@spinbench.hookimpl
def spinbench_metrics(predictions):
    return {"draws": len(predictions.outputs)}
