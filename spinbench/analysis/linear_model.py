"""The linear model of the SPIN paper's appendix E, whose Hessians are diagonal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class LinearModel:
    """One value per weight. The appendix calls the curvatures λ (test) and κ (training)."""

    test_curvature: Array
    training_curvature: Array
    optimal: Array
    dense: Array
    sparse: Array
    kept: Array

    def posterior(self, prior_mean: Array, prior_std: Array) -> tuple[Array, Array]:
        """Means and variances (equation 36)."""
        precision = self.training_curvature + prior_std**-2.0
        pull = self.training_curvature * self.dense + prior_mean * prior_std**-2.0
        return pull / precision, 1 / precision

    def pruned_prior_posterior(self, sigma: float) -> tuple[Array, Array]:
        return self.posterior(self.sparse, np.where(self.kept, sigma, 1.0))

    def excess_risk(self, mean: Array, variance: Array | float = 0.0) -> Array:
        """Each weight's expected excess test error (equation 23)."""
        risk: Array = self.test_curvature * ((mean - self.optimal) ** 2 + variance) / 2
        return risk

    def risk(self, sigma: float) -> float:
        """Equation 21, summed."""
        return float(self.excess_risk(*self.pruned_prior_posterior(sigma)).sum())

    def limits(self) -> tuple[float, float]:
        """The risk as sigma goes to zero, and to infinity (equations 25 and 26)."""
        on_pruned = self.excess_risk(*self.pruned_prior_posterior(1.0))
        strong = self.excess_risk(self.sparse)
        weak = self.excess_risk(self.dense, 1 / self.training_curvature)
        return (
            float(np.where(self.kept, strong, on_pruned).sum()),
            float(np.where(self.kept, weak, on_pruned).sum()),
        )

    def slab_risk(self, slab_std: float = 1.0) -> float:
        """Under a spike-and-slab prior that is told the mask (equations 44 and 45)."""
        zero = np.zeros_like(self.dense)
        slab = self.excess_risk(*self.posterior(zero, zero + slab_std))
        return float(np.where(self.kept, slab, self.excess_risk(zero)).sum())

    def pruning_costs(self) -> Array:
        """Each weight's part of the rise ε in validation loss. Equation 30 wants none negative."""
        costs: Array = self.excess_risk(self.sparse) - self.excess_risk(self.dense)
        return costs

    def tolerable_cost(self) -> float:
        """The bound on ε in the theorem's condition (equation 31)."""
        return float((self.test_curvature / self.training_curvature)[self.kept].sum() / 2)

    def simulated_risk(self, sigma: float, draws: int, random: np.random.Generator) -> float:
        """The test error of draws, each the optimum under a perturbed prior and perturbed data."""
        std, curvature = np.where(self.kept, sigma, 1.0), self.training_curvature
        shape = (draws, len(std))
        data = self.dense + random.normal(size=shape) / np.sqrt(curvature)
        prior = self.sparse + random.normal(size=shape) * std
        weights = (curvature * data + prior / std**2) / (curvature + 1 / std**2)
        return float(self.excess_risk(weights).sum(1).mean())
