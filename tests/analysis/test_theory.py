import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinbench.analysis.theory import LinearModel


def test_equation_21_and_its_limits():
    model = LinearModel(*np.array([[2.0], [4.0], [1.0], [1.1], [1.05]]), np.array([True]))
    assert model.risk(0.5) == pytest.approx(0.130625)
    assert model.limits() == pytest.approx((0.0025, 0.26))
    assert (model.risk(1e-6), model.risk(1e6)) == pytest.approx(model.limits())
    # Equation 44 with a shrinkage of 1/5: ((4/5) 0.1 - 1/5)² + 1/5.
    assert model.slab_risk() == pytest.approx(0.2144)


def test_equation_21_agrees_with_a_simulated_regression():
    random, noise, sigma = np.random.default_rng(0), 0.5, 0.2
    design = np.linalg.qr(random.normal(size=(30, 4)))[0] * [2, 3, 1, 4]
    optimal, kept = np.array([1.0, -2.0, 0.05, 0.0]), np.array([True, True, False, False])
    y = design @ optimal + noise * random.normal(size=30)
    dense = np.linalg.lstsq(design, y, rcond=None)[0]
    sparse, prior_precision = (dense + 0.1) * kept, np.diag(np.where(kept, sigma**-2, 1))
    covariance = np.linalg.inv(design.T @ design / noise**2 + prior_precision)
    mean = covariance @ (design.T @ y / noise**2 + prior_precision @ sparse)

    weights, scales = (
        random.multivariate_normal(mean, covariance, 400_000),
        np.array([1, 2, 1, 0.5]),
    )
    x = random.normal(size=weights.shape) * scales
    fresh = x @ optimal + noise * random.normal(size=len(x))
    excess = ((fresh - (x * weights).sum(1)) ** 2 - (fresh - x @ optimal) ** 2) / (2 * noise**2)
    curvatures = scales**2 / noise**2, (design**2).sum(0) / noise**2
    model = LinearModel(*curvatures, optimal, dense, sparse, kept)
    assert model.risk(sigma) == pytest.approx(excess.mean(), rel=0.02)


@given(st.integers(0, 10**6))
def test_the_theorem_holds_under_its_conditions(seed):
    random = np.random.default_rng(seed)
    kept, optimal = np.arange(6) < 4, random.normal(size=6)
    dense = optimal * random.uniform(0.7, 1.3, 6)
    sparse = (optimal + (dense - optimal) * random.uniform(1, 3, 6)) * kept
    model = LinearModel(*random.uniform(0.5, 3, (2, 6)), optimal, dense, sparse, kept)
    costs, (strong, weak) = model.pruning_costs(), model.limits()
    assert (costs >= 0).all()
    assert strong - weak <= costs.sum() - model.tolerable_cost() + 1e-12


def test_the_command_needs_no_run(cli):
    assert len(cli("analyze", "theory").out.splitlines()) == 3
    risks = pd.read_csv("analysis/theory-risk.csv")
    assert risks.simulated.to_numpy() == pytest.approx(risks.risk.to_numpy(), rel=0.02)
