"""What the samplers share: the draws that they keep, and how well their chains mixed."""

import logging
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from spinbench import (
    BayesianNetwork,
    Coordinates,
    DataInfo,
    FitSetup,
    InputError,
    LogPosterior,
    mixing_of,
)
from spinbench_plugins.methods.variational import scale_columns, untrained

ROWS_WATCHED = 100
_OUTPUTS_WATCHED, _SETTLED_CHANCE = 1000, 0.01
_NUMBERS_AT_ONCE = 2**20
_DIAGNOSTICS = ("r_hat_median", "r_hat_95", "r_hat", "ess_median", "ess")
_log = logging.getLogger("spinbench")


class Samples(nn.Module):
    """The draws that some chains kept. A call predicts with one of them, chosen at random.

    `points` is `(chains, draws, numbers)`: points of `posterior`, each with a place for the noise.
    """

    points: Tensor

    def __init__(
        self, bnn: BayesianNetwork, chains: int, draws: int, noise_rows: float = 0.0
    ) -> None:
        super().__init__()
        self.posterior = LogPosterior(bnn, noise_rows)
        self.bnn = bnn.requires_grad_(False)
        self.diagnostics: Mapping[str, float] = {}
        numbers = self.posterior.noise_index + 1
        self.register_buffer("points", bnn.mean.new_zeros(chains, draws, numbers))

    def forward(self, inputs: Tensor) -> Tensor:
        points = self.kept().flatten(0, 1)
        return self.posterior.network(points[torch.randint(len(points), ())])(inputs)

    def kept(self) -> Tensor:
        """The part of `points` that has been filled."""
        return self.points

    def points_at(self, positions: Tensor, coordinates: Coordinates) -> Tensor:
        """The points of `posterior` that rows of positions in those coordinates stand for."""

        def point_at(position: Tensor) -> Tensor:
            return self.posterior.point_at(coordinates.weights(position), position)

        points: Tensor = coordinates.for_each(point_at, positions)
        return points

    def draws(self, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        """Up to `count` networks, spaced evenly along the chains."""
        points = self.kept()
        total = points.shape[0] * points.shape[1]
        for index in torch.linspace(0, total - 1, min(count, total)).round().long().tolist():
            yield self.posterior.network(points[divmod(index, points.shape[1])])

    def report(self) -> dict[str, float]:
        """The diagnostics, and the geometric mean of each learned scale."""
        state = self.posterior.state(self.kept().mean((0, 1)))
        return {**self.diagnostics, **scale_columns(self.bnn.learned_scales(state))}

    @torch.no_grad()
    def predictions(self, inputs: Tensor, data: DataInfo) -> Tensor:
        """`(chains, draws, values)`: each row's mean and then the noise, or the open class chances.

        Chains are judged by these, as networks with different weights can be the same function.
        """

        def of(point: Tensor) -> Tensor:
            outputs = self.posterior.network(point)(inputs)
            if data.kind == "regression":
                return torch.cat([outputs[:, 0], outputs[:1, 1]])
            flat = outputs.softmax(1).movedim(1, 0).flatten()
            return flat[:: 1 + len(flat) // _OUTPUTS_WATCHED]

        points = self.kept()
        at_once = max(1, _NUMBERS_AT_ONCE // (points.shape[2] * inputs[0].numel()))
        parts = [
            self.posterior.for_each(of, part) if at_once > 1 else of(part[0])[None]
            for part in points.flatten(0, 1).split(at_once)
        ]
        values: Tensor = torch.cat(parts).cpu().unflatten(0, points.shape[:2])
        # Ranks would count a chance of 1e-9 against 1e-12 as much as 0.3 against 0.6.
        is_open = (values.mean((0, 1)) - 0.5).abs() < 0.5 - _SETTLED_CHANCE
        if data.kind == "regression" or not is_open.any():
            return values
        return values[..., is_open].clamp(_SETTLED_CHANCE, 1 - _SETTLED_CHANCE)

    def mixing(self, inputs: Tensor, data: DataInfo) -> dict[str, float]:
        """Over the predictions: quantiles of R-hat, and of the effective sample size."""
        r_hat, ess = mixing_of(self.predictions(inputs, data))
        found = [*np.nanquantile(r_hat, [0.5, 0.95, 1]), *np.nanquantile(ess, [0.5, 0])]
        return dict(zip(_DIAGNOSTICS, map(float, found), strict=True))


def check_sampling(setup: FitSetup) -> BayesianNetwork:
    """Refuse what no sampler can do. Returns an untrained network, for further checks."""
    bnn, settings = untrained(setup), setup.settings
    LogPosterior(bnn)
    if settings.kl != "sum" or not settings.kl_weight:
        raise InputError('it samples a posterior. Set fit.kl = "sum", and kl_weight above 0.')
    if settings.layers and settings.start == "random":
        raise InputError(
            'what is outside fit.layers would stay untrained. Set fit.start = "dense".'
        )
    if vague := bnn.prior_traits().fitted_parameters:
        _log.warning(
            "%s gives %s no hyperprior, so it is sampled under N(its first value, 2²).",
            *(type(bnn.prior_traits().written).__name__, ", ".join(vague)),
        )
    return bnn
