import json
from itertools import pairwise
from statistics import fmean

import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.metrics import accuracy_score, log_loss

import spinbench
from spinbench import LazyArray, Split
from spinbench.contracts.options import Place
from spinbench.contracts.settings import SEVERITIES, SHIFTS
from spinbench.data import shifts
from spinbench.runner.preflight import check_settings
from spinbench.suite.suite import load_suite
from support.suites import stages, write_suite
from support.tasks import read

ALL = json.dumps(SHIFTS)


def corrupted(images, names=SHIFTS):
    """By shift and severity, the whole set."""
    pieces = {}
    for name, severity, piece in shifts.shifted_pieces(
        Split(images, np.arange(len(images))), names
    ):
        pieces.setdefault((name, severity), []).append(piece.inputs)
    return {key: np.concatenate(parts) for key, parts in pieces.items()}


def random_images(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 9, 14), (4, 5, 5), (1, 1, 3)])
def test_images_depend_on_neither_pieces_nor_other_shifts_nor_the_global_seed(monkeypatch, shape):
    images = random_images(11, *shape)
    whole = corrupted(images)
    assert np.array_equal(images, random_images(11, *shape))
    torch.manual_seed(1)
    monkeypatch.setattr(shifts, "_VALUES_PER_PIECE", 3 * images[0].size)
    for name in SHIFTS:
        for key, found in corrupted(LazyArray(images, np.asarray, shape), [name]).items():
            assert (found.shape, found.dtype) == (images.shape, np.uint8)
            assert np.array_equal(found, whole[key])


def test_rows_are_read_a_piece_at_a_time_and_once(monkeypatch):
    images, asked = random_images(12, 1, 4, 4), []
    lazy = LazyArray(range(12), lambda row: asked.append(row) or images[row], (1, 4, 4))
    monkeypatch.setattr(shifts, "_VALUES_PER_PIECE", 4 * 16)
    for _, _, piece in shifts.shifted_pieces(Split(lazy, np.arange(12)), SHIFTS):
        assert asked == list(range(piece.targets[-1] + 1))


def test_each_severity_moves_digits_further_than_the_last():
    images = read("digits")[0]
    sets = corrupted(images)
    for name in SHIFTS:
        distances = [np.abs(sets[name, s] - images.astype(float)).mean() for s in SEVERITIES]
        assert all(later > earlier + 1 for earlier, later in pairwise([0, *distances])), name


def test_the_third_severity_is_what_the_manual_says():
    images = random_images(12, 3, 32, 32)
    sets, x = corrupted(images), images.astype(float)
    mean, bilinear = x.mean((2, 3), keepdims=True), {"order": 1, "mode": "grid-constant"}
    moves = [(4.8, 0), (-4.8, 0), (0, 4.8), (0, -4.8)]
    expected = {
        "blur": [ndimage.gaussian_filter(x, (0, 0, 1.6, 1.6), mode="mirror", truncate=3)],
        "contrast": [mean + 0.35 * (x - mean)],
        "rotate": [ndimage.rotate(x, turn, (2, 3), False, **bilinear) for turn in (30, -30)],
        "translate": [ndimage.shift(x, (0, 0, *move), **bilinear) for move in moves],
    }
    for name, ways in expected.items():
        matches = np.array([np.abs(sets[name, 3] - way).max((1, 2, 3)) < 0.51 for way in ways])
        assert matches.any(0).all(), name
        assert matches.any(1).all(), name
    noisy = corrupted(np.full((12, 3, 32, 32), 128, np.uint8), ["noise"])["noise", 3]
    assert noisy.std() / 255 == pytest.approx(0.2, rel=0.03)


def test_adding_shifts_trains_nothing_and_changes_no_other_metric(cli):
    keys = {"baselines": '["dense"]'}
    before, trained = cli.run(write_suite(**keys)), stages()
    after = cli.run(write_suite(**keys, shifts=ALL))
    assert {name.split("-")[0] for name, _ in stages().items() - trained.items()} == {"evaluate"}
    for old, new in zip(before, after, strict=True):
        assert {key: new[key] for key in old} == {**old, "seconds": new["seconds"]}
        for metric in ("nll_shift", "accuracy_shift", "ece_shift"):
            each = [new[f"{metric}/{name}@{s}"] for name in SHIFTS for s in SEVERITIES]
            assert new[metric] == pytest.approx(fmean(each))

    images, labels = read("digits")
    with torch.no_grad():
        logits = spinbench.load("out", label="dense")(torch.tensor(corrupted(images)["rotate", 3]))
    probabilities = logits.double().softmax(1).numpy()
    assert after[0]["nll_shift/rotate@3"] == pytest.approx(log_loss(labels, probabilities))
    assert after[0]["accuracy_shift/rotate@3"] == accuracy_score(labels, probabilities.argmax(1))
    assert "nll_shift" in cli("results", "out").out

    scored = stages()
    cli.run(write_suite(**keys, shifts=json.dumps(SHIFTS[::-1])))
    assert stages() == scored


@pytest.mark.parametrize("protocol", ["elbo", "paper"])
def test_a_shift_that_changes_nothing_scores_as_the_clean_set_does(monkeypatch, cli, protocol):
    monkeypatch.setitem(shifts._CORRUPTIONS, "noise", lambda images, _: [images] * 5)
    monkeypatch.setattr(shifts, "_VALUES_PER_PIECE", 150 * 64)
    keys = {"protocol": f'"{protocol}"', "baselines": '["mc-dropout"]', "shifts": '["noise"]'}
    for row in cli.run(write_suite(**keys, evaluate="{ samples = 4, batch_size = 70 }")):
        for metric in ("nll", "accuracy", "ece"):
            assert row[f"{metric}_shift"] == pytest.approx(row[metric], rel=1e-5)


def test_images_with_masks_are_refused():
    settings = load_suite(write_suite(shifts=ALL)).experiments[0].settings
    with pytest.raises(spinbench.InputError, match="this task is segmentation"):
        check_settings(settings, spinbench.DataInfo("segmentation", (3, 8, 8), 2), Place("suite"))


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"task": '"prior-sample"', "model": '"mlp"'}, "inputs are not images. Set shifts = []"),
        ({"shifts": '["fog"]'}, "shifts[0]: must be 'noise', 'blur'"),
        ({"shifts": '"noise"'}, "shifts: must be a list"),
    ],
)
def test_shifts_that_cannot_be_made_are_refused(cli, keys, problem):
    assert problem in cli.refusal("run", write_suite(**{"shifts": ALL, **keys}))
