"""Whether a finished run's draws of the horseshoe's local scales can be from its posterior.

Raising a tensor's global scale and lowering all its local ones changes no weight. So whatever the
data, the posterior mean of tanh(log local scale), the *balance*, is 0 to within the number of
tensors over the number of weights. The shares in the prior's tails show where it fails.
"""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path

import torch

import spinbench
from spinbench.reporting.statistics import Estimate

COLUMNS = ("Balance", "Lowest 1 %", "Highest 1 %, early draws", "Highest 1 %, late draws")
# Beyond this, on either side, lies 1 % of the log of a standard half-Cauchy.
LOG_EDGE = -math.log(math.tan(math.pi / 2 * 0.01))


def measured(chains: torch.nn.Module) -> list[float]:
    """A value for each of `COLUMNS`."""
    in_order = chains.points.transpose(0, 1).flatten(0, 1)
    logs = torch.stack([chains.posterior.state(point)["local_center"] for point in in_order])
    logs -= math.log(chains.bnn.prior.local_scale)
    parts = (logs.tanh(), logs < -LOG_EDGE, *(logs > LOG_EDGE).chunk(2))
    return [part.float().mean().item() for part in parts]


def spelled(values: Sequence[float]) -> str:
    """The mean over seeds, and the half-width of its 95 % interval."""
    mean, margin = Estimate.of(values)
    return f"{mean:.4f}" if margin is None else f"{mean:.4f} ±{margin:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    rows = spinbench.results(folder)
    rows = rows[(rows.method == "sghmc") & (rows.prior == "horseshoe") & (rows.status == "ok")]
    print(f"| Benchmark | Seeds | {' | '.join(COLUMNS)} |\n|---|--:|--:|--:|--:|--:|")
    for (suite, benchmark, label), group in rows.groupby(["suite", "benchmark", "label"]):
        chosen = {"suite": suite, "benchmark": benchmark, "label": label}
        fits = (spinbench.load(folder, **chosen, seed=int(seed)) for seed in group.seed)
        cells = map(spelled, zip(*map(measured, fits), strict=True))
        print(f"| {benchmark} | {len(group)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
