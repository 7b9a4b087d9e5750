"""A model that compiles quickly, and a hook that kills a run in the middle of a fit."""

import os
import signal
from pathlib import Path

from torch import nn

import spinbench


class SmallCnn(spinbench.Model):
    """One convolution, BatchNorm and a linear layer."""

    def build(self, data):
        channels, height, width = data.input_shape
        return nn.Sequential(
            nn.Conv2d(channels, 8, 3, padding=1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(8 * height * width, data.outputs),
        )


@spinbench.hookimpl
def spinbench_observe(event):
    """Notes the epochs of fits, and ends the process after the first if `kill` exists."""
    if event.type == "epoch" and event.kind == "fit":
        with Path("epochs").open("a") as epochs:
            print(event.key, event.epoch, file=epochs)
        if Path("kill").exists():
            Path("kill").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
