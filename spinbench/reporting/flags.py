"""Flags: the reasons not to trust a row that finished without an error, and lesser marks."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from spinbench.store.records import Chance


class Mark(NamedTuple):
    """What may follow an entry's label in a table."""

    letter: str
    """For the tables of a paper."""
    meaning: str


FLAGS = {
    "shortened": Mark("s", "training was cut short, so the figures are a trial's"),
    "unconverged": Mark(
        "u", "the sampler's chains have not mixed, so the figures are partly the sampler's"
    ),
    "chance-level": Mark("c", "the predictions are no better than ignoring the inputs"),
    "negative-kl": Mark("n", "the KL is negative, so the prior is probably not normalised"),
    "unpruned": Mark("p", "it rests on a pruned network, but on some seed nothing was pruned"),
    "grid-edge": Mark("e", "tuning chose an end of its grid, so a value beyond it may be better"),
    "outdated": Mark("o", "it ran before a correction that changes such results"),
}
DISQUALIFYING_FLAGS = ("chance-level", "negative-kl", "outdated")
"""An entry with one of these has no rank, and is never the best."""
MARKS = {
    "data-dependent": Mark("*", "the prior has seen the training data"),
    "still improving": Mark("i", "the ELBO was still improving when the fit ended"),
    **FLAGS,
}
_SIGNS = {"data-dependent": "*", "still improving": "~"}

_MOST_MEDIAN_R_HAT, _MOST_HIGH_R_HAT, _LEAST_MEDIAN_ESS = 1.05, 1.1, 100
_MOST_DIVERGENT_SHARE = 0.05
_MOST_HEAT = 1.15
# How much better than chance a fit has to be: a share of chance's error rate, NLL or RMSE.
_ERROR_RATE_GAIN, _NLL_GAIN, _RMSE_GAIN = 0.1, 0.02, 0.02
# In sds of the targets. Guessing their distribution scores 0.56 if it is Gaussian, less if skewed.
_LEAST_CRPS_OF_CHANCE = 0.4
# An estimate of a KL near zero may fall a little below it.
_LEAST_KL = -1.0


def flags_of(
    metrics: Mapping[str, float | None],
    *,
    shortened: bool = False,
    chance: Chance | None = None,
    at_grid_edge: bool = False,
) -> tuple[str, ...]:
    """The flags of one seed's result, in the order of FLAGS. Only the board adds `outdated`."""
    known = {name: value for name, value in metrics.items() if value is not None}
    raised = {
        "shortened": shortened,
        "unconverged": "r_hat" in known and not converged(known),
        "chance-level": _is_chance_level(known, chance),
        "negative-kl": known.get("kl", 0) < _LEAST_KL,
        "unpruned": known.get("sparsity") == 0,
        "grid-edge": at_grid_edge,
    }
    return tuple(name for name in FLAGS if raised.get(name))


def marked(label: str, marks: Collection[str]) -> str:
    """Such as "spin@0.5 *~ [shortened]"."""
    signs = "".join(sign for mark, sign in _SIGNS.items() if mark in marks)
    flags = ", ".join(flag for flag in FLAGS if flag in marks)
    return " ".join(filter(None, [label, signs, flags and f"[{flags}]"]))


def legend(marks: Collection[str]) -> list[str]:
    return [f"{_SIGNS.get(m, f'[{m}]')} {MARKS[m].meaning}." for m in MARKS if m in marks]


def converged(diagnostics: Mapping[str, float]) -> bool:
    """Whether a sampler's columns pass. Where older rows lack a quantile, the worst stands in."""
    r_hat, ess = diagnostics.get("r_hat", 1), diagnostics.get("ess", math.inf)
    return (
        diagnostics.get("r_hat_median", r_hat) <= _MOST_MEDIAN_R_HAT
        and diagnostics.get("r_hat_95", r_hat) <= _MOST_HIGH_R_HAT
        and diagnostics.get("ess_median", ess) >= _LEAST_MEDIAN_ESS
        and diagnostics.get("divergent_share", 0) <= _MOST_DIVERGENT_SHARE
        # Chains that are all too hot agree with each other, on the wrong distribution.
        and diagnostics.get("heat", 1) <= _MOST_HEAT
    )


def _is_chance_level(metrics: Mapping[str, float], chance: Chance | None) -> bool:
    if chance is None:
        # An even guess has a Brier score below 1, however many classes there are.
        return metrics.get("brier", 0) >= 1
    if chance.rmse is not None:
        # Both, as one wild prediction can ruin the RMSE of a good fit.
        errs_as_far = metrics.get("rmse", 0) >= (1 - _RMSE_GAIN) * chance.rmse
        return errs_as_far and metrics.get("crps", 0) >= _LEAST_CRPS_OF_CHANCE * chance.rmse
    accuracy = metrics.get("accuracy", metrics.get("pixel_accuracy"))
    if accuracy is None or chance.accuracy is None or chance.nll is None:
        return False
    # Both, as an overconfident fit can have a poor NLL, and a rare class a poor accuracy.
    errs_as_often = 1 - accuracy >= (1 - _ERROR_RATE_GAIN) * (1 - chance.accuracy)
    return errs_as_often and metrics.get("nll", 0) >= (1 - _NLL_GAIN) * chance.nll
