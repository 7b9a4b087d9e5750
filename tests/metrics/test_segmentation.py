import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import jaccard_score
from torch import nn

from spinbench import VOID, bayesianize
from spinbench.metrics.likelihoods import Segmentation
from spinbench.metrics.segmentation import PooledScores
from support.scores import classification_metrics


def test_the_known_confusion():
    logits = nn.functional.one_hot(torch.tensor([0, 0, 1, 1, 0]), 3).T.reshape(1, 3, 1, 5).float()
    scores = PooledScores("probabilities")
    scores.add([logits], torch.tensor([[[0, 0, 0, 1, VOID]]]))
    found = [scores.metrics()[name] for name in ("pixel_accuracy", "miou", "fwiou")]
    assert found == pytest.approx([0.75, 0.583333, 0.625], abs=1e-6)


@given(st.integers(0, 999), st.sampled_from(["logits", "probabilities"]), st.integers(1, 4))
def test_pooling_in_any_batches_equals_classifying_every_labelled_pixel(seed, average, size):
    generator = torch.Generator().manual_seed(seed)
    logits = 3 * torch.randn(3, 4, 5, 6, 7, generator=generator)
    targets = torch.randint(5, (4, 6, 7), generator=generator, dtype=torch.uint8)
    targets[0], targets[:, 0] = VOID, VOID
    scores = PooledScores(average)
    for draws, truth in zip(logits.split(size, dim=1), targets.split(size), strict=True):
        scores.add(draws, truth)

    pixels, labels = logits.movedim(2, -1)[:, targets != VOID], targets[targets != VOID].long()
    rows = classification_metrics(pixels, labels, average, 1.0)
    predicted = (pixels if average == "logits" else pixels.softmax(-1)).mean(0).argmax(1)
    expected = {
        "pixel_accuracy": rows["accuracy"],
        "miou": jaccard_score(labels, predicted, average="macro"),
        "fwiou": jaccard_score(labels, predicted, average="weighted"),
        "nll": rows["nll"],
        "ece": rows["ece"],
    }
    assert scores.metrics() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("average", ["logits", "probabilities"])
def test_draws_are_not_kept_and_a_tiny_probability_is_not_lost(average):
    made, alive = [], []

    def draws():
        for _ in range(30):
            logits = torch.tensor([200.0, 0.0]).view(1, 2, 1, 1).clone()
            made.append(weakref.ref(logits))
            alive.append(sum(reference() is not None for reference in made))
            yield logits

    scores = PooledScores(average)
    scores.add(draws(), torch.ones(1, 1, 1))
    assert max(alive) <= 3
    assert scores.metrics()["nll"] == pytest.approx(200)


def test_a_batch_of_void_pixels_trains_to_finite_parameters():
    bnn = bayesianize(nn.Conv2d(3, 2, 1))
    void = torch.full((2, 4, 4), VOID, dtype=torch.uint8)
    loss = Segmentation().loss(bnn(torch.rand(2, 3, 4, 4)), void)
    loss.backward()
    torch.optim.Adam(bnn.parameters()).step()
    assert loss == 0
    assert all(np.isfinite(parameter.detach().numpy()).all() for parameter in bnn.parameters())
