import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from spinbench.leaderboard.claims import full_title, overall, verdict
from spinbench.leaderboard.entry import Entry
from spinbench.leaderboard.significance import holm, paired, ranks
from spinbench.leaderboard.standings import rank_entries
from support.boards import made_up_entry

BY_SEED = np.array([1.0, 2.0, 3.0, 4.0, 5.0])
JITTER = np.array([0.004, 0.001, 0.003, 0.002, 0.005])


def tables(*entries):
    return rank_entries([Entry.model_validate_json(json.dumps(entry)) for entry in entries])


def dense(nlls, **changes):
    return made_up_entry("dense", nlls, "dense", None, fit_keys=[], **changes)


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


def test_equal_priors_are_seldom_ranked_apart():
    random = np.random.default_rng(0)
    apart = [ranks(random.normal(size=(8, 5)), 0, 0.05).max() > 1 for _ in range(600)]
    assert 0.01 < np.mean(apart) < 0.07


def test_pairing_finds_what_the_spread_of_seeds_hides():
    (table,) = tables(
        made_up_entry("gaussian", BY_SEED + 0.1 + JITTER, prior="gaussian"),
        made_up_entry("best", BY_SEED),
        made_up_entry("level", BY_SEED + 0.1 + JITTER[::-1]),
        dense(BY_SEED + 0.2 - JITTER),
    )
    places = {standing.entry.label: standing.rank for standing in table.standings}
    assert places == {"best": 1, "gaussian": 2, "level": 2, "dense": 4}
    against = table.standings[0].against
    assert (against["gaussian"].mean, against["dense"].mean) == pytest.approx((-0.103, -0.197))
    assert against["gaussian"].significant
    assert verdict(table).startswith("best leads, by 0.1030 ±0.0020")


def test_one_result_under_two_labels_outranks_only_once():
    twins = [made_up_entry(label, BY_SEED) for label in "ab"]
    (table,) = tables(*twins, made_up_entry("c", BY_SEED + 1 + JITTER))
    assert [standing.rank for standing in table.standings] == [1, 1, 2]


def test_failed_missing_and_lone_seeds_are_shown_and_never_ranked():
    (table,) = tables(
        made_up_entry("whole", BY_SEED),
        made_up_entry("lucky", [0.1, 0.1, "diverged in fit", 0.1, "missing"]),
        made_up_entry("lone", [0.1]),
    )
    shown = {s.entry.label: (s.rank, s.unranked) for s in table.standings}
    assert shown == {
        "whole": (1, ""),
        "lucky": (None, "1 failed, 1 missing"),
        "lone": (None, "one seed"),
    }
    assert next(s for s in table.standings if s.entry.label == "lone").metrics["nll"].margin is None
    assert verdict(table).startswith("No claim")


def changed(entry, path, value):
    *parents, last = path.split(".")
    for target in entry["runs"] if parents[:1] == ["data"] else [entry]:
        for key in parents:
            target = target[key]
        target[last] = value
    return entry


@pytest.mark.parametrize(
    ("path", "value", "apart"),
    [
        ("settings.fit.kl_weight", 0.5, True),
        ("settings.fit.epochs", 7, True),
        ("settings.fit.passes", 7, True),
        ("settings.fit.kl", "tensor-mean", True),
        ("settings.augment.crop", 2, True),
        ("plugins.model.options.hidden", [9], True),
        ("protocol", "paper", True),
        ("partial", True, True),
        ("data.test", "0" * 64, True),
        ("settings.fit.lr", 0.5, False),
        ("suite", "another", False),
        ("data.ood-0", "0" * 64, False),
    ],
)
def test_only_like_is_ranked_with_like(path, value, apart):
    other = changed(made_up_entry("b", BY_SEED), path, value)
    assert len(tables(made_up_entry("a", BY_SEED), other)) == 1 + apart


def test_the_dense_network_stands_in_every_table_that_it_belongs_to():
    longer = changed(dense(BY_SEED), "settings.dense.epochs", 500)
    found = tables(
        *(made_up_entry("a", BY_SEED, fit={"kl_weight": weight}) for weight in (0.1, 1.0)),
        dense(BY_SEED),
        longer,
    )
    sizes = {full_title(table).split(", ", 1)[1]: len(table.standings) for table in found}
    assert sizes == {
        "2 fit epochs, KL weight 0.1, shortened": 2,
        "2 fit epochs, KL weight 1.0, shortened": 2,
        "500 dense epochs, shortened": 1,
    }


def test_a_summary_covers_only_entries_that_ran_every_benchmark():
    here = [made_up_entry(label, BY_SEED + n + n * JITTER) for n, label in enumerate("abc")]
    there = [
        changed(made_up_entry(label, BY_SEED + n + n * JITTER), "plugins.model.name", "other")
        for n, label in enumerate("bc")
    ]
    (summary,) = overall(tables(*here, *there))
    assert (summary.mean_ranks, summary.left_out) == ([("b", 1.5), ("c", 2.5)], 1)
