import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from spinbench.board.verification import beyond_spread
from spinbench.reporting.statistics import (
    Difference,
    differences_from,
    holm,
    paired,
    ranks,
    seeds_needed,
    significantly_lower,
)

BY_SEED = np.array([1.0, 2.0, 3.0, 4.0, 5.0])
JITTER = np.array([0.004, 0.001, 0.003, 0.002, 0.005])


def ranks_of(scores):
    return ranks(scores, significantly_lower(scores, 0))


def test_a_known_paired_difference():
    difference = paired((BY_SEED + JITTER)[None], BY_SEED)
    assert (difference.mean[0], difference.margin[0]) == pytest.approx((0.003, 0.001963), abs=1e-6)
    overlapping = paired((BY_SEED + JITTER)[None], BY_SEED, test_ratio=1 / 9)
    assert overlapping.margin[0] == pytest.approx(0.001963 * math.sqrt(1 + 5 / 9), abs=1e-6)


@given(st.integers(0, 10**6), st.integers(2, 8))
def test_p_values_are_scipys_on_the_shared_seeds(seed, count):
    first, second = np.random.default_rng(seed).normal(size=(2, count + 2))
    first[0] = second[1] = np.nan
    expected = stats.ttest_rel(first[2:], second[2:]).pvalue
    assert paired(first[None], second).p[0] == pytest.approx(expected)


def test_holm_steps_down_and_passes_over_what_was_not_tested():
    adjusted = holm(np.array([0.01, np.nan, 0.04, 0.03, 0.005]))
    assert adjusted == pytest.approx([0.03, np.nan, 0.06, 0.06, 0.02], nan_ok=True)


def test_equal_priors_are_seldom_told_apart():
    random = np.random.default_rng(0)
    apart = [significantly_lower(random.normal(size=(8, 5)), 0).any() for _ in range(600)]
    assert 0.01 < np.mean(apart) < 0.07


@pytest.mark.parametrize(
    ("seeds", "gap", "widest"), [(3, 1.5, 12), (5, 0.05, 12), (5, 1.5, 8), (10, 1.5, 4)]
)
def test_intervals_hold_all_the_true_ranks_at_least_95_times_in_100(seeds, gap, widest):
    random, truth = np.random.default_rng(0), np.arange(1, 13)
    held, widths = [], []
    for _ in range(400):
        by_seed, noise = 3 * random.normal(size=seeds), random.normal(size=(12, seeds))
        found = ranks_of(gap * truth[:, None] + by_seed + noise)
        held.append(all(r.low <= true <= r.high for r, true in zip(found, truth, strict=True)))
        widths += [rank.high - rank.low + 1 for rank in found]
    assert np.mean(held) >= 0.95
    assert np.mean(widths) <= widest


def test_the_seeds_said_to_be_needed_find_the_difference_about_four_times_in_five():
    seen = Difference(mean=0.5, margin=2.5, p=0.5, significant=False, seeds=3, spread=1.0)
    needed = seeds_needed(seen, comparisons=2, test_ratio=0)
    trials = np.random.default_rng(0).normal(0.5, 1, (4000, needed))
    assert 0.77 < np.mean(stats.ttest_1samp(trials, 0, axis=1).pvalue < 0.05 / 2) < 0.84
    # Overlapping splits put a floor under the standard error, which no number of seeds lowers.
    assert seeds_needed(seen, comparisons=2, test_ratio=1 / 9) is None


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_verify_seldom_fails_an_honest_entry_whose_seeds_all_came_out_anew(seeds):
    pairs = np.random.default_rng(0).normal(1, 0.1, (300, 2, seeds)).tolist()
    failed = [any(beyond_spread("nll", *(dict(enumerate(one)) for one in pair))) for pair in pairs]
    assert np.mean(failed) < 0.04


def test_verify_finds_a_false_mean_and_a_single_false_seed():
    honest = dict(enumerate([1.0, 1.02, 0.98, 1.01, 0.99]))
    all_lower = {seed: value - 0.08 for seed, value in honest.items()}
    (problem,) = beyond_spread("nll", all_lower, honest)
    assert problem.startswith("The mean nll differs by +0.08.")
    (problem,) = beyond_spread("nll", {**honest, 3: 0.5}, honest)
    assert problem.startswith("Seed 3: nll differs by +0.51.")


@pytest.mark.parametrize(("seeds", "significant"), [(2, False), (5, False), (6, True)])
def test_equal_differences_get_a_sign_test(seeds, significant):
    right = 300 + np.arange(seeds)
    accuracies = np.float32([right, right - 1]) / np.float32(354)
    _, found = differences_from(accuracies.astype(float), 0, 0.0)
    assert found.p == pytest.approx(stats.binomtest(0, seeds).pvalue)
    assert (found.significant, found.margin) == (significant, None)
