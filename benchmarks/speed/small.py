"""Times spinbench beside NumPyro on a small network: 50 tanh units, on data of yacht's size.

Both get the same model, data and one thread, and take turns. Times are the median of the rounds.
A sampler's time is for one gradient of one chain, with four chains computed together.
"""

import argparse
import contextlib
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from spinbench.training.loop import Objective

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import jax
import numpy as np
import numpyro
import torch
from numpyro import distributions, infer

import spinbench
from spinbench.bayes.task_network import TaskNetwork
from spinbench.contracts.settings import AugmentSettings
from spinbench.data.batches import DeviceSplit, TrainingBatches
from spinbench.training.loop import Loop
from spinbench_plugins.methods.mean_field import MeanField
from spinbench_plugins.methods.sghmc import Sghmc
from spinbench_plugins.models.mlp import Mlp

ROWS, FEATURES, UNITS, CHAINS, LR = 249, 6, 50, 4, 0.005
X, Y = (np.random.default_rng(0).normal(size=s).astype("f") for s in ((ROWS, FEATURES), ROWS))

# Does a round's work, and returns the number of steps or gradients that it took.
Work = Callable[[], int]


class _Enough(Exception):  # noqa: N818 - it is no error
    """Ends a fit once the method has handed its work to the loop."""


def ours(method: spinbench.Method, steps: int, compiled: bool) -> Work:
    info = spinbench.DataInfo("regression", (FEATURES,), 1)
    model = Mlp(hidden=[UNITS], activation="tanh", batch_norm=False)
    settings = spinbench.FitSettings(optimizer="adam", lr=LR, batch_size=ROWS, passes=steps)
    setup = spinbench.FitSetup(
        settings, spinbench.prior("gaussian"), lambda _: TaskNetwork(model.build(info), info), info
    )
    data, asked = DeviceSplit(spinbench.Split(X, Y), torch.device("cpu")), []

    def note(module, **objective):
        asked.append(Objective(float, **objective))
        raise _Enough

    module = method.build(setup)
    with contextlib.suppress(_Enough):
        method.fit(
            module, setup, SimpleNamespace(observations=ROWS, batches=data.in_order, train=note)
        )
    batches = TrainingBatches(data, info, settings, AugmentSettings())
    loop = Loop(batches, (0,), Path(), lambda _: None, compiled)
    step, _ = loop.make_step(module, asked[0])

    def work() -> int:
        loop.epoch(module, asked[0], step, 0)
        return steps * asked[0].steps_per_batch * getattr(method, "chains", 1)

    return work


def network(x, y):
    def weights(name, *shape):
        return numpyro.sample(name, distributions.Normal().expand(shape).to_event(len(shape)))

    hidden = jax.numpy.tanh(x @ weights("w1", FEATURES, UNITS) + weights("b1", UNITS))
    mean = hidden @ weights("w2", UNITS) + weights("b2", 1)
    noise = numpyro.sample("noise", distributions.LogNormal(0, 2))
    numpyro.sample("y", distributions.Normal(mean, noise), obs=y)


def numpyro_mean_field(steps: int) -> Work:
    guide = infer.autoguide.AutoNormal(network, init_scale=0.01)
    svi = infer.SVI(network, guide, numpyro.optim.Adam(LR), infer.TraceMeanField_ELBO())
    state = svi.init(jax.random.key(0), X, Y)
    run = jax.jit(lambda at: jax.lax.scan(lambda s, _: svi.update(s, X, Y), at, length=steps))

    def work() -> int:
        jax.block_until_ready(run(state))
        return steps

    return work


def numpyro_sampler(steps: int) -> Work:
    """Its HMC, on long trajectories, so that nearly all the time goes to gradients."""
    kernel = infer.HMC(
        network, step_size=1e-3, adapt_step_size=False, num_steps=steps, trajectory_length=None
    )
    keys = jax.random.split(jax.random.key(0), CHAINS)
    state = kernel.init(keys, 0, None, (X, Y), {})
    run = jax.jit(lambda at: kernel.sample(at, (X, Y), {}))

    def work() -> int:
        return int(jax.block_until_ready(run(state)).num_steps.sum())

    return work


def race(title: str, contenders: dict[str, Callable[[], Work]], rounds: int) -> None:
    works, first, times = {}, {}, {name: [] for name in contenders}
    for name, prepare in contenders.items():
        began = time.perf_counter()
        works[name] = prepare()
        works[name]()
        first[name] = time.perf_counter() - began
    for _ in range(rounds):
        for name, work in works.items():
            began = time.perf_counter()
            count = work()
            times[name].append(1000 * (time.perf_counter() - began) / count)
    print(f"\n{title}\n\n| | ms | against NumPyro | first call, s |\n|---|--:|--:|--:|")
    for name, own in times.items():
        ratio = statistics.median(a / b for a, b in zip(own, times["NumPyro"], strict=True))
        print(f"| {name} | {statistics.median(own):.3f} | {ratio:.2f} | {first[name]:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--steps", type=int, default=500, help="in a round")
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        # XLA has no setting that keeps all its work on one thread.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, NumPyro {numpyro.__version__}, JAX {jax.__version__}")
    for title, method, peer in (
        ("A mean-field step", MeanField(), numpyro_mean_field),
        ("A sampler's gradient", Sghmc(chains=CHAINS, full_batch_steps=1), numpyro_sampler),
    ):
        contenders = {
            "spinbench": partial(ours, method, options.steps, compiled=True),
            "spinbench, not compiled": partial(ours, method, options.steps, compiled=False),
            "NumPyro": partial(peer, options.steps),
        }
        race(title, contenders, options.rounds)


if __name__ == "__main__":
    main()
