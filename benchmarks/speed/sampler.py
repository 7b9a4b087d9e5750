"""Races `hmc` with NumPyro's NUTS, on one thread each, and leaving out compiling.

Both sample 32 tanh units under a fan-in Gaussian, on 256 rows of concrete, with eight chains. A
rate is the median effective size of the predictions on validation rows, over all the seconds of
sampling, warm-up included. A shared machine's speed drifts, so they take turns. Each round has
its own random numbers, and medians are shown. Before that, `hmc` runs alone, on ten times the rows
and the draws.

With learned scales the posterior is that of the suite `convergence`, and NUTS samples either the
weights (centred) or the weights over their scales.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import numpy as np
import torch

import spinbench

CHAINS, UNITS, GAIN, HYPERPRIOR_STD, NOISE_ROWS = 8, 32, 1.41, 1.5, 2.0
CONCRETE = {"task": {"name": "uci", "dataset": "concrete", "split": 0}, "train_share": 0.307}
LEARNED = {"learn_scale": True, "noise_rows": NOISE_ROWS}
Timing = dict[str, float]


def ours(out: str, transitions: int, learns: bool = False, **keys: object) -> Timing:
    suite = {
        **CONCRETE,
        "seeds": [0],
        "model": {"name": "mlp", "hidden": [UNITS]},
        "priors": [{"name": "gaussian", "std": "fan-in", "gain": GAIN}],
        "methods": [{"name": "hmc", "per_epoch": transitions // 10, "doublings": 0}],
        "fit": {"start": "random", "epochs": 10, **(LEARNED if learns else {})},
        **keys,
    }
    row = spinbench.run(suite, out, device="cpu", jobs=1, progress=False).iloc[0]
    record = json.loads(next(Path(out).glob("stages/fit-*/record.json")).read_text())
    seconds = sum(epoch["seconds"] for epoch in record["training"][0]["epochs"])
    return {"seconds": seconds, "gradients": row.gradients, "ess": row.ess_median}


def nuts(
    out: str, transitions: int, depth: int, chain_method: str, scales: str
) -> Callable[[int], Timing]:
    """A run by seed, on the rows of ours in `out`. `scales`: fixed, centred or non-centred."""
    import jax
    import numpyro
    from numpyro import distributions, infer

    from spinbench.runner.loading import open_rows
    from spinbench.store.folder import RunFolder

    folder = RunFolder(Path(out))
    (saved,) = open_rows(folder, folder.rows(), Path(os.environ["SPINBENCH_DATA"]))
    train, held_out = saved.split("train"), saved.split("validation").inputs
    x, held_out = (
        (v - train.inputs.mean(0)) / train.inputs.std(0) for v in (train.inputs, held_out)
    )
    y = (train.targets - train.targets.mean()) / train.targets.std()

    shapes = {"w1": (x.shape[1], UNITS), "b1": (UNITS,), "w2": (UNITS,), "b2": (1,)}
    stds = {"w1": GAIN / x.shape[1] ** 0.5, "b1": 1.0, "w2": GAIN / UNITS**0.5, "b2": 1.0}

    def outputs(drawn, inputs):
        w = drawn
        if scales == "non-centred":
            w = {name: drawn[name] * jax.numpy.exp(drawn[f"log {name}"]) for name in shapes}
        return jax.numpy.tanh(inputs @ w["w1"] + w["b1"]) @ w["w2"] + w["b2"]

    def model():
        w = {}
        for name, std in stds.items():
            if scales != "fixed":
                hyperprior = distributions.Normal(np.log(std), HYPERPRIOR_STD)
                w[f"log {name}"] = numpyro.sample(f"log {name}", hyperprior)
                std = jax.numpy.exp(w[f"log {name}"]) if scales == "centred" else 1.0
            w[name] = numpyro.sample(name, distributions.Normal(0, std).expand(shapes[name]))
        noise = numpyro.sample("noise", distributions.LogNormal(0, 2))
        if scales != "fixed":
            numpyro.factor("imagined", NOISE_ROWS * distributions.Normal(0, noise).log_prob(1.0))
        numpyro.sample("y", distributions.Normal(outputs(w, x), noise), obs=y)

    # One compiled loop for the whole run, as NumPyro's own driver compiles again on every call.
    kernel, warmup = infer.NUTS(model, max_tree_depth=depth), round(0.3 * transitions)
    initialize = jax.jit(jax.vmap(lambda key: kernel.init(key, warmup, None, (), {})))

    def starts_of(seed):
        return jax.block_until_ready(initialize(jax.random.split(jax.random.key(seed), CHAINS)))

    def step(state, _):
        state = kernel.sample(state, (), {})
        return state, (state.z, state.num_steps)

    def chain(start):
        return jax.lax.scan(step, start, length=transitions)[1]

    run = jax.vmap(chain) if chain_method == "vectorized" else lambda s: jax.lax.map(chain, s)
    compiled = jax.jit(run).lower(starts_of(0)).compile()

    def timed(seed: int) -> Timing:
        starts = starts_of(seed)
        began = time.perf_counter()
        draws, steps = jax.block_until_ready(compiled(starts))
        seconds = time.perf_counter() - began
        means = np.array(jax.vmap(jax.vmap(lambda w: outputs(w, held_out)))(draws))[:, warmup:]
        ess = float(np.median(spinbench.mixing_of(torch.tensor(means))[1]))
        return {"seconds": seconds, "gradients": int(steps.sum()), "ess": ess}

    return timed


def race(transitions: int, depths: list[int], rounds: int, learns: bool) -> None:
    forms = ("centred", "non-centred") if learns else ("fixed",)
    with tempfile.TemporaryDirectory() as out:
        ours(out, transitions, learns)
        contenders = {
            "hmc": lambda seed: ours(tempfile.mkdtemp(dir=out), transitions, learns, seeds=[seed])
        }
        for setting in product(depths, ("sequential", "vectorized"), forms):
            contenders["NUTS, depth {}, {}, {}".format(*setting)] = nuts(out, transitions, *setting)
        timings = [{name: run(seed) for name, run in contenders.items()} for seed in range(rounds)]
    print("| | Seconds | µs a gradient | Effective draws a second | By round |")
    print("|---|--:|--:|--:|--:|")
    for name in contenders:
        own = [timing[name] for timing in timings]
        seconds = np.median([each["seconds"] for each in own])
        cost = np.median([1e6 * each["seconds"] / each["gradients"] for each in own])
        rates = [round(each["ess"] / each["seconds"]) for each in own]
        print(f"| {name} | {seconds:.1f} | {cost:.1f} | {np.median(rates):.0f} | {rates} |")


def alone(share: float, transitions: int) -> None:
    with tempfile.TemporaryDirectory() as out:
        task = {"name": "uci", "dataset": "kin8nm"}
        seconds = ours(out, transitions, task=task, train_share=share)["seconds"]
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"| {share * 6636:.0f} | {transitions} | {seconds:.1f} | {gigabytes:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transitions", type=int, default=400, help="of each chain")
    parser.add_argument("--depths", type=int, nargs="*", default=[5, 6, 7], help="of NUTS")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--learn-scale", action="store_true", help="in the race")
    parser.add_argument("--alone", type=float, help="only hmc, on this share of kin8nm")
    parser.add_argument("--no-growth", action="store_true", help="only the race")
    options = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        # XLA has no setting that keeps all its work on one thread.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    if options.alone:
        return alone(options.alone, options.transitions)
    # First, as a process inherits the peak memory of the one that starts it.
    if not options.no_growth:
        print("| Rows | Transitions | Seconds | Peak GB |\n|--:|--:|--:|--:|", flush=True)
        for share, factor in ((0.0386, 1), (0.386, 1), (0.0386, 10)):
            flags = ["--alone", str(share), "--transitions", str(factor * options.transitions)]
            subprocess.run([sys.executable, __file__, *flags], check=True)
        print()
    return race(options.transitions, options.depths, options.rounds, options.learn_scale)


if __name__ == "__main__":
    main()
