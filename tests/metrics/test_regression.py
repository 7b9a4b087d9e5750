import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from support.scores import regression_metrics


def test_the_nll_is_that_of_the_mixture():
    metrics = regression_metrics(torch.tensor([[[-1.0, 2.0]], [[1.0, 2.0]]]), torch.zeros(1))
    assert metrics["nll"] == pytest.approx(1.737086, abs=1e-6)
    assert metrics["rmse"] == 0


def test_the_mixture_has_the_variance_of_draws_and_noise_together():
    outputs = torch.tensor([[[-1.0, 2.0]], [[1.0, 2.0]]])
    grid = np.linspace(-20, 20, 201)
    density = np.exp([-regression_metrics(outputs, torch.tensor([y]))["nll"] for y in grid])
    assert integrate.simpson(grid**2 * density, x=grid) == pytest.approx(5)


@given(
    st.lists(st.tuples(st.floats(-3, 3), st.floats(0.2, 2)), min_size=1, max_size=4),
    st.floats(-5, 5),
)
def test_crps_and_coverage_follow_from_the_mixture_cdf(components, y):
    def cdf(points):
        return np.mean([stats.norm.cdf(points, *component) for component in components], axis=0)

    below, above = np.linspace(-25, y, 4001), np.linspace(y, 25, 4001)
    crps = integrate.simpson(cdf(below) ** 2, x=below) + integrate.simpson(
        (1 - cdf(above)) ** 2, x=above
    )
    metrics = regression_metrics(torch.tensor(components)[:, None], torch.tensor([y]))
    assert metrics["crps"] == pytest.approx(crps, abs=1e-4)
    assert metrics["coverage95"] == (0.025 <= cdf(y) <= 0.975)
