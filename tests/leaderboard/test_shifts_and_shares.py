from pathlib import Path

import pytest

from spinbench import InputError
from spinbench.board import titles
from spinbench.board.folder import add_entries, read_board
from spinbench.board.grouping import why_apart
from spinbench.board.published import repeats_the_paper
from spinbench.board.site import build_site
from spinbench.board.standings import rank_entries
from spinbench.board.verification import discrepancies
from support.boards import changed, made_up_entry, parsed


def entry(label, nll=0.3, **shifted_nlls):
    changes = {f"metrics.nll_shift/{name}@1": value for name, value in shifted_nlls.items()}
    if shifted_nlls:
        mean = sum(shifted_nlls.values()) / len(shifted_nlls)
        changes |= {"settings.shifts": list(shifted_nlls), "metrics.nll_shift": mean}
    return parsed(changed(made_up_entry(label, [nll, nll + 0.01]), changes))[0]


def test_shifts_split_no_table_and_only_means_over_the_same_shifts_stand_side_by_side():
    entries = [entry("a", blur=0.7), entry("b", blur=0.8), entry("c", noise=0.4), entry("d")]
    (table,) = rank_entries(entries)
    assert [s.label for s in table.standings if s.estimate("nll_shift")] == ["a", "b"]
    build_site(entries, Path("site"))
    page = Path("site/studies.html").read_text()
    assert "Shifted NLL" in page
    assert "severities by: blur." in page
    for rival, is_comparable in ((entries[1], True), (entries[2], False)):
        assert ("nll_shift" in rival.rows("rival", None, ["blur"])[0]) == is_comparable


def test_an_entry_gains_shifts_without_replace_but_cannot_change_a_score_so():
    def add(one):
        return add_entries(Path("board"), [one], replace=False)[0][0]

    growing = [entry("a"), entry("a", blur=0.7), entry("a", noise=0.5, blur=0.7)]
    assert list(map(add, growing)) == ["added", "updated", "updated"]
    assert list(map(add, growing)) == ["unchanged"] * 3
    for other in (entry("a", 0.2, noise=0.5, blur=0.7, rotate=1.0), entry("a", blur=0.6)):
        with pytest.raises(InputError, match="already holds other results"):
            add(other)
    (stored,) = read_board(Path("board")).values()
    assert 'shifts=["noise","blur"]' in stored.command


def test_verify_judges_the_nll_under_shift():
    found = discrepancies(entry("a", blur=0.4), entry("a", blur=0.8), None)
    assert "nll_shift differs" in next(found)


def test_verify_blames_a_sample_of_the_data_and_not_the_command():
    whole, sample = (
        parsed(changed(made_up_entry("a", [0.3, 0.4]), {"partial": partial}))[0]
        for partial in (False, True)
    )
    assert list(discrepancies(whole, sample, None)) == ["This run had only part of the data."]


def test_a_share_has_its_own_titled_table_and_is_not_the_papers():
    paper = {"protocol": "paper", "shortened": False, "plugins.task.name": "mnist"}
    whole, tenth = (
        parsed(changed(made_up_entry("a", [0.3, 0.4]), {**paper, "settings.train_share": share}))[0]
        for share in (1.0, 0.1)
    )
    headings = sorted(map(titles.title, rank_entries([whole, tenth])))
    assert headings[0].startswith("MNIST (10 % of the training rows) with")
    assert headings[1].startswith("MNIST with")
    assert why_apart(tenth, whole) == ["train_share (0.1 here, default there)"]
    assert (repeats_the_paper(whole), repeats_the_paper(tenth)) == (True, False)
