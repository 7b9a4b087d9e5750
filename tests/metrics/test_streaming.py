"""Scoring in pieces gives what scoring all at once does."""

import numpy as np
import pytest
import torch
from scipy import stats

from spinbench import Split
from spinbench.contracts.settings import EvaluateSettings
from spinbench.data.batches import DeviceSplit
from spinbench.metrics import draws as spooling
from spinbench.metrics.likelihoods import Classification, Regression, Scoring, Segmentation
from spinbench.training import prediction
from spinbench.training.prediction import Predictor
from support.suites import write_plugin, write_suite

DRAWS, OUTPUTS, ROWS = 6, 5, (40, 90, 33)


def scored(likelihood, average="probabilities"):
    """The metrics of random linear draws, and the rows of each call of a draw."""
    random, calls = np.random.default_rng(0), []
    weights = torch.from_numpy(random.normal(size=(3, OUTPUTS))).float()

    def draws():
        for _ in range(DRAWS):
            drawn = weights + torch.randn_like(weights)

            def draw(inputs, drawn=drawn):
                calls.append(len(inputs))
                outputs = inputs @ drawn
                return outputs if likelihood.has_classes else outputs[:, :2].abs() + 0.1

            yield draw

    splits = []
    for rows in ROWS:
        inputs = random.normal(size=(rows, 3)).astype("f")
        noisy = inputs @ weights.numpy() + random.gumbel(size=(rows, OUTPUTS))
        targets = noisy.argmax(1) if likelihood.has_classes else noisy[:, 0].astype("f")
        splits.append(DeviceSplit(Split(inputs, targets), torch.device("cpu")))
    predictor = Predictor(torch.nn.Identity(), draws, 7, 8, DRAWS * OUTPUTS)
    validation, test, ood = predictor.over(splits)
    outside = {"other": ood} if likelihood.has_classes else {}
    scoring = Scoring(EvaluateSettings(average=average), validation, test, outside)
    return likelihood.score(scoring), calls, max(len(y) for _, y in test.blocks())


@pytest.mark.parametrize(
    ("likelihood", "average"),
    [
        (Classification(), "probabilities"),
        (Classification(), "logits"),
        (Regression(), "probabilities"),
    ],
)
def test_small_pieces_give_the_same_metrics_from_one_forward_pass(likelihood, average, monkeypatch):
    (whole, chance), calls, rows_held = scored(likelihood, average)
    assert (sum(calls), rows_held) == (DRAWS * sum(ROWS), ROWS[1])

    monkeypatch.setattr(prediction, "_VALUES_PER_PASS", 20 * DRAWS * OUTPUTS)
    monkeypatch.setattr(prediction, "_VALUES_PER_BLOCK", 3 * DRAWS * OUTPUTS)
    monkeypatch.setattr(spooling, "_MOST_BYTES_IN_MEMORY", 100)
    (pieces, same_chance), calls, rows_held = scored(likelihood, average)
    assert list(pieces) == list(whole)
    assert pieces == pytest.approx(whole, rel=1e-6)
    assert same_chance == chance
    assert rows_held <= 7
    # `scored` reads the test rows a second time. Regression has no OOD set.
    read = sum(ROWS) if likelihood.has_classes else sum(ROWS[:2])
    assert sum(calls) == DRAWS * (read + ROWS[1])


def test_a_metrics_hook_gets_every_output_however_small_the_pieces(cli, monkeypatch):
    monkeypatch.setattr(prediction, "_VALUES_PER_PASS", 1000)
    plugins = write_plugin("""
        @spinbench.hookimpl
        def spinbench_metrics(predictions):
            mean = predictions.outputs.double().softmax(-1).mean(0)
            own = torch.nn.functional.nll_loss(mean.log(), predictions.targets)
            return {"own_nll": own, "values": predictions.outputs.numel()}
    """)
    (row,) = cli.run(write_suite(plugins=plugins))
    assert row["values"] == 4 * 354 * 8
    assert row["own_nll"] == pytest.approx(row["nll"])


def test_each_likelihood_predicts_the_mixture_of_its_draws():
    gaussians = torch.tensor([[[0.0, 1.0]], [[3.0, 2.0]]])
    density = Regression().predictive(gaussians, "probabilities").log_prob(torch.ones(1)).exp()
    assert density.item() == pytest.approx(stats.norm.pdf(1, [0, 3], [1, 2]).mean())

    logits = torch.randn(3, 2, 4, 5, 6)
    by_pixel = Segmentation().predictive(logits, "probabilities").probs
    assert torch.allclose(by_pixel.float(), logits.softmax(2).mean(0).movedim(1, -1), atol=1e-6)
    by_row = Classification().predictive(logits[..., 0, 0], "logits").probs
    assert torch.allclose(by_row.float(), logits[..., 0, 0].mean(0).softmax(1), atol=1e-6)
