import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spinbench.board import titles
from spinbench.board.folder import read_board
from spinbench.board.published import agreement, reported_figure
from spinbench.board.standings import rank_entries
from spinbench.board.titles import verdict
from spinbench.reporting.statistics import Rank
from support.boards import changed, made_up_entry, made_up_standard, parsed
from support.suites import ROOT

BY_SEED = np.array([1.0, 2.0, 3.0, 4.0, 5.0]) / 5
JITTER = np.array([0.004, 0.001, 0.003, 0.002, 0.005])


def tables(*entries):
    return rank_entries(parsed(*entries))


def dense(nlls, **changes):
    return made_up_entry("dense", nlls, "dense", None, fit_keys=[], **changes)


def by_name(table):
    return {standing.label: standing for standing in table.standings}


@pytest.fixture(scope="module")
def committed():
    return rank_entries(read_board(ROOT / "leaderboard").values())


def random_scores(seed, entries):
    random = np.random.default_rng(seed)
    spreads = random.choice([0.001, 0.03, 0.1], (entries, 1))
    return abs(random.uniform(0.5, 1, (entries, 1)) + spreads * random.normal(size=(entries, 5)))


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_a_better_mean_never_has_a_worse_position(seed, count):
    scores = random_scores(seed, count)
    (table,) = tables(*(made_up_entry(str(n), nlls) for n, nlls in enumerate(scores)))
    found = [by_name(table)[str(n)].rank for n in np.argsort(scores.mean(1))]
    assert [rank.position for rank in found] == list(range(1, count + 1))
    assert all(1 <= rank.low <= rank.position <= rank.high <= count for rank in found)


@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(1, 4), st.booleans())
def test_dropping_its_worst_seeds_leaves_an_entry_unranked(seed, count, kept, declared):
    scores = random_scores(seed, count)
    cut, *others = (made_up_entry(str(n), nlls) for n, nlls in enumerate(scores))
    worst = np.argsort(scores[0])[kept:].tolist()
    runs = [
        {"seed": r["seed"], "status": "missing"} if r["seed"] in worst else r for r in cut["runs"]
    ]
    runs = [run for run in runs if declared or run["status"] == "ok"]
    (table,) = tables(cut | {"runs": runs, "seeds": [run["seed"] for run in runs]}, *others)
    assert by_name(table)["0"].rank is None
    assert len(table.ranked) == count - 1


def test_extra_seeds_neither_count_nor_unrank_the_others():
    extra = made_up_entry("extra", [*(BY_SEED + 0.1), *[0.001] * 20])
    (table,) = tables(made_up_entry("a", BY_SEED), made_up_entry("b", BY_SEED + JITTER), extra)
    assert [standing.label for standing in table.ranked] == ["a", "b", "extra"]
    assert table.ranked[2].score() == pytest.approx(0.7)


def test_the_committed_tables_are_in_the_order_of_their_means(committed):
    for table in committed:
        runs = [[run for run in s.entry.runs if run.seed in table.seeds] for s in table.ranked]
        means = [np.mean([run.metrics["nll"] for run in own]) for own in runs]
        positions = [1 + sum(other < mean for other in means) for mean in means]
        assert [standing.rank.position for standing in table.ranked] == positions
    assert len({table.id for table in committed}) == len(committed)


def test_stored_entries_are_flagged_by_their_own_figures(committed):
    entries = [standing.entry for table in committed for standing in table.standings]
    (sampled,) = parsed(changed(made_up_entry("old", BY_SEED, "hmc"), {"metrics.r_hat": 2.7}))
    assert (sampled.runs[0].flags, "unconverged" in sampled.flags) == (None, True)
    cifar = {e.label: "shortened" in e.flags for e in entries if e.suite == "cifar"}
    assert cifar == {"dense": False, "gaussian": False, "sparse@0.8": True, "spin@0.8": True}
    assert {flag for e in entries if e.suite == "mnist" for flag in e.flags} <= {"outdated"}


def test_a_suite_that_sets_its_own_length_is_not_called_shortened(committed):
    own_length = [table for table in committed if table.example.suite in ("temperature", "truth")]
    assert any(table.example.shortened for table in own_length)
    assert not any(table.shortened for table in own_length)


def test_pairing_finds_what_the_spread_of_seeds_hides():
    (table,) = tables(
        made_up_entry("gaussian", BY_SEED + 0.1 + JITTER, prior="gaussian"),
        made_up_entry("best", BY_SEED),
        made_up_entry("level", BY_SEED + 0.1001 + JITTER[::-1]),
        dense(BY_SEED + 0.2 - JITTER),
    )
    assert {standing.label: standing.rank for standing in table.standings} == {
        "best": Rank(1, 1, 1),
        "gaussian": Rank(2, 2, 3),
        "level": Rank(3, 2, 3),
        "dense": Rank(4, 4, 4),
    }
    against = table.standings[0].against
    assert (against["gaussian"].mean, against["dense"].mean) == pytest.approx((-0.103, -0.197))
    assert all(part in verdict(table) for part in ("best has the lowest", "better than the plain"))


def test_a_tables_verdict_follows_from_its_own_tests():
    def field(weight, **levels):
        return [
            made_up_entry(
                prior, BY_SEED + level + JITTER * n, prior=prior, fit={"kl_weight": weight}
            )
            for n, (prior, level) in enumerate(levels.items())
        ]

    wide, narrow = field(1.0, a=0.3, b=0.4, c=0.5), field(0.1, a=0.1025, b=0.1)
    found = tables(*narrow, *wide, *field(0.5, a=0.2), dense(BY_SEED + 0.2 - JITTER))
    said = {table.terms.kl_weight: verdict(table) for table in found}
    assert "better than 2 of the other 2" in said[1.0]
    assert "worse than the plain network" in said[1.0]
    assert "better than none of the other 1" in said[0.1]
    assert "compares none" in said[0.5]


def test_one_result_under_two_labels_shares_a_position():
    twins = [made_up_entry(label, BY_SEED) for label in "ab"]
    (table,) = tables(*twins, made_up_entry("c", BY_SEED + 0.1 + JITTER))
    assert [s.rank for s in table.standings] == [Rank(1, 1, 2), Rank(1, 1, 2), Rank(3, 3, 3)]


def test_incomplete_and_broken_entries_are_shown_and_never_ranked():
    guessing = {"metrics.accuracy": 0.125, "metrics.nll": 2.08}
    flagged = made_up_entry("flagged", BY_SEED / 2)
    flagged["runs"][2]["flags"] = ["chance-level"]
    (table,) = tables(
        made_up_entry("whole", BY_SEED),
        changed(made_up_entry("unmixed", BY_SEED + JITTER), {"metrics.r_hat": 2.7}),
        made_up_entry("lucky", [0.1, 0.1, "diverged in fit", 0.1, "missing"]),
        made_up_entry("lone", [0.1]),
        changed(made_up_entry("unnormalised", BY_SEED / 2), {"metrics.kl": -55234.0}),
        changed(made_up_entry("guessing", BY_SEED), guessing),
        flagged,
    )
    assert {s.label: s.unranked for s in table.standings if s.rank is None} == {
        "lucky": "1 seed failed, 1 seed missing",
        "lone": "4 seeds missing",
        "unnormalised": "negative-kl",
        "guessing": "chance-level",
        "flagged": "chance-level",
    }
    assert "unconverged" in by_name(table)["unmixed"].entry.flags


@pytest.mark.parametrize(
    ("path", "value", "apart"),
    [
        ("settings.fit.kl_weight", 0.5, True),
        ("settings.fit.epochs", 7, True),
        ("settings.fit.passes", 7, True),
        ("settings.fit.kl", "tensor-mean", True),
        ("settings.augment.crop", 2, True),
        ("settings.dense.epochs", 2000, True),
        ("settings.dense.checkpoint", "mine.pt", True),
        ("settings.evaluate.samples", 1000, True),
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
    other = changed(made_up_entry("b", BY_SEED), {path: value})
    assert len(tables(made_up_entry("a", BY_SEED), other)) == 1 + apart


def test_a_setting_that_splits_no_table_is_marked_where_it_is_unusual():
    odd = changed(made_up_entry("odd", BY_SEED), {"settings.precision": "bfloat16"})
    (table,) = tables(made_up_entry("a", BY_SEED), made_up_entry("b", BY_SEED), odd)
    assert [s.unusual for s in table.standings] == [[], [], ['precision = "bfloat16"']]


def test_the_dense_network_stands_in_every_table_that_it_belongs_to():
    found = tables(
        *(made_up_entry("a", BY_SEED, fit={"kl_weight": weight}) for weight in (0.1, 1.0)),
        dense(BY_SEED),
        changed(dense(BY_SEED), {"settings.dense.epochs": 500}),
    )
    sizes = {table.terms.kl_weight: len(table.standings) for table in found}
    assert sizes == {0.1: 2, 1.0: 2, None: 1}


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"plugins.prior.options.std": 100.0}, "gaussian (std=100.0)"),
        ({"settings.fit.lr": 9.0}, "gaussian (fit.lr=9.0)"),
    ],
)
def test_a_namesake_neither_becomes_the_reference_nor_shares_its_name(change, name):
    true = made_up_entry("gaussian", BY_SEED, prior="gaussian")
    namesake = changed(made_up_entry("gaussian", BY_SEED + 0.2, prior="gaussian"), change)
    (table,) = tables(namesake, true, made_up_entry("mine", BY_SEED + 0.1))
    assert [standing.label for standing in table.standings] == ["gaussian", "mine", name]
    assert table.references["gaussian"] is table.standings[0]


def test_a_gaussian_of_another_width_is_no_reference_even_when_alone():
    entry = made_up_entry("gaussian", BY_SEED, prior="gaussian")
    (table,) = tables(changed(entry, {"plugins.prior.options.std": 100.0}))
    assert table.references == {}


def test_the_papers_figure_goes_only_with_the_papers_settings(committed):
    entries = {(s.entry.suite, s.label): s.entry for table in committed for s in table.standings}
    assert reported_figure(entries["mnist", "spin@0.3"], "nll") == "0.0683"
    under_the_elbo = ("tempering", "gaussian kl_weight=1.0")
    for other in (("mnist", "spin@max"), ("controls", "spin@0.7"), under_the_elbo):
        assert reported_figure(entries[other], "nll") is None


def test_shortened_fine_tuning_does_not_count_as_the_papers_settings(committed):
    entries = {(s.entry.suite, s.label): s.entry for table in committed for s in table.standings}
    cut, whole = entries["cifar", "spin@0.8"], entries["mnist", "spin@0.3"]
    assert reported_figure(cut, "accuracy") == "0.9043"
    first, second, *_ = agreement([cut, whole]).split(". ")
    assert first == agreement([whole]).split(". ")[0]
    assert second.startswith("That leaves out spin@0.8 on CIFAR-10")


def test_a_colder_posterior_has_its_own_table():
    levels = {"sghmc": {"laplace": 0.5, "gaussian": 0.7}}
    entries = made_up_standard(levels, {"dense": 0.6})
    colder = {"plugins.method.options.temperature": 0.1, "suite": "study", "label": "cold"}
    cold = changed(made_up_standard(levels, {})[0], colder)
    found = tables(*entries, cold)
    (own,) = (table for table in found if table.terms.temperature == 0.1)
    assert [standing.label for standing in own.standings] == ["cold", "dense"]
    assert titles.title(own).endswith(": SGHMC sampling at temperature 0.1")


def test_standards_gaussian_is_the_reference_under_either_method():
    levels = {"gaussian": 0.7, "gaussian, wide": 0.5}
    entries = made_up_standard({"mean-field": levels, "sghmc": levels}, {})
    for entry in entries:
        gain = 4.2426 if "wide" in entry["label"] else 1.4142
        changed(entry, {"plugins.prior.options": {"std": "fan-in", "gain": gain}})
    for table in tables(*entries):
        wide, matched = table.standings
        assert table.references == {"standard": matched}
        assert wide.against["standard"].mean == pytest.approx(-0.2, abs=0.02)


def test_another_suites_entry_does_not_take_a_table_out_of_the_contest():
    priors = {"mean-field": {"laplace": 0.5, "gaussian": 0.7}}
    # The contest's image fits are shorter than the protocol's own.
    entries = [entry | {"shortened": True} for entry in made_up_standard(priors, {})[:2]]
    guests = [entries[0] | {"suite": "study", "label": f"guest {n}"} for n in range(20)]
    (table,) = tables(*entries, *guests)
    assert table.example.suite == "study"
    assert not table.shortened


def test_a_table_belongs_to_the_suite_of_most_of_its_priors():
    own = [made_up_entry(f"own {n}", [0.5, 0.6], suite="study") for n in range(2)]
    baselines = [made_up_entry(f"dense {n}", [0.5, 0.6], "dense", None) for n in range(3)]
    for number in range(10):
        guest = made_up_entry(f"guest {number}", [0.5, 0.6], suite="other")
        (table,) = tables(*own, guest, *baselines)
        assert table.suite == "study"


def test_entries_of_one_length_share_a_table_whichever_of_them_is_called_shortened():
    pair = [made_up_entry(str(mark), BY_SEED, shortened=mark) for mark in (True, False)]
    assert len(tables(*pair)) == 1
