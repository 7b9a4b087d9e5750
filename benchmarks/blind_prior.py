"""A prior that is bad on purpose, as a control for the contest. See docs/leaderboard.md."""

import math

import torch

import spinbench


class Blind(spinbench.Prior):
    """A Gaussian under which the network can hardly read about the first 40 % of its inputs."""

    version = "1"

    def setup(self, weights):
        std, first = torch.ones_like(weights.values), weights.tensors[0]
        # Under half, or the median magnitude that a learned scale goes by would be theirs.
        hidden = min(0.4 * first.fan_in, (first.fan_in - 1) // 2)
        std[first.slice][first.input_units().flatten() < hidden] = 1e-3
        return {"std": std}

    def log_prob(self, w, state):
        return -0.5 * ((w / state["std"]).square() + math.log(math.tau)) - state["std"].log()

    def weight_scales(self, state):
        return state["std"]
