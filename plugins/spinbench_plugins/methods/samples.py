"""What the samplers share: the draws that they keep, and how well their chains mixed."""

import logging
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from spinbench import BayesianNetwork, DataInfo, FitSetup, InputError, LogPosterior
from spinbench_plugins.methods.variational import untrained

ROWS_WATCHED = 100
_OUTPUTS_WATCHED = 2000
_FEWEST_DRAWS = 4
_NOT_MIXED = {"r_hat": 1e6, "r_hat_median": 1e6, "ess": 1.0}
_log = logging.getLogger("spinbench")


class Samples(nn.Module):
    """The draws that some chains kept. A call predicts with one of them, chosen at random.

    `points` is `(chains, draws, numbers)`: points of `posterior`, each with a place for the noise.
    """

    points: Tensor

    def __init__(self, bnn: BayesianNetwork, chains: int, draws: int) -> None:
        super().__init__()
        self.posterior = LogPosterior(bnn)
        self.bnn = bnn.requires_grad_(False)
        numbers = self.posterior.noise_index + 1
        self.register_buffer("points", bnn.mean.new_zeros(chains, draws, numbers))

    def forward(self, inputs: Tensor) -> Tensor:
        points = self.kept().flatten(0, 1)
        return self.posterior.network(points[torch.randint(len(points), ())])(inputs)

    def kept(self) -> Tensor:
        """The part of `points` that has been filled."""
        return self.points

    def draws(self, count: int) -> Iterator[Callable[[Tensor], Tensor]]:
        """Up to `count` networks, spaced evenly along the chains."""
        points = self.kept()
        total = points.shape[0] * points.shape[1]
        for index in torch.linspace(0, total - 1, min(count, total)).round().long().tolist():
            yield self.posterior.network(points[divmod(index, points.shape[1])])

    @torch.no_grad()
    def mixing(self, inputs: Tensor, data: DataInfo) -> dict[str, float]:
        """The worst and the median split R-hat, and the least effective sample size.

        They are of predictions, as networks that differ in their weights can be the same function.
        """
        from pyro.ops import stats

        points, is_regression = self.kept(), data.kind == "regression"
        if points.shape[1] < _FEWEST_DRAWS:
            return dict(_NOT_MIXED)

        def predictions(point: Tensor) -> Tensor:
            outputs = self.posterior.network(point)(inputs)
            if is_regression:
                return torch.cat([outputs[:, 0], outputs[:1, 1]]).cpu()
            # Logits can all shift together and predict the same.
            flat = outputs.log_softmax(1).flatten()
            return flat[:: 1 + len(flat) // _OUTPUTS_WATCHED].cpu()

        watched = torch.stack(
            [torch.stack([*map(predictions, chain)]) for chain in points]
        ).double()
        watched = watched[..., watched.std((0, 1)) > 0]
        if not watched.numel():
            return dict(_NOT_MIXED)
        r_hat = stats.split_gelman_rubin(watched).nan_to_num(1e6).clamp(max=1e6)
        ess = stats.effective_sample_size(watched).nan_to_num().clamp(1, watched[..., 0].numel())
        return {
            "r_hat": r_hat.max().item(),
            "r_hat_median": r_hat.median().item(),
            "ess": ess.min().item(),
        }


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
            *(type(bnn.prior).__name__, ", ".join(vague)),
        )
    return bnn
