import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from spinbench.metrics import classification as ours
from spinbench.metrics.classification import auroc, fpr95, ood_metrics, uncertainty_scores
from support.scores import classification_metrics


def aurc(predictions, labels):
    return ours.RowScores.of(predictions, labels).aurc()


def log_probs(rows):
    return torch.tensor(rows, dtype=torch.float64).log()


def test_two_draws():
    logits, label = torch.tensor([[[0.0, 0.0]], [[4.0, 0.0]]]), torch.tensor([0])
    mixed = classification_metrics(logits, label, "probabilities", 1.0)
    pooled = classification_metrics(logits, label, "logits", 1.0)
    assert mixed["nll"] == pytest.approx(0.299745, abs=1e-6)
    assert pooled["nll"] == pytest.approx(0.126928, abs=1e-6)
    assert mixed["ece"] == pooled["ece"] == pytest.approx(1 - 0.741007, abs=1e-6)
    scores = uncertainty_scores(logits)
    assert scores["entropy"].item() == pytest.approx(0.572001, abs=1e-6)
    assert scores["mi"].item() == pytest.approx(0.180380, abs=1e-6)


def test_temperature_divides_each_draw_or_their_average():
    logits, label = torch.tensor([[[0.0, 0.0]], [[4.0, 0.0]]]), torch.tensor([0])
    each = classification_metrics(logits, label, "probabilities", 2.0)["nll_scaled"]
    averaged = classification_metrics(logits, label, "logits", 2.0)["nll_scaled"]
    assert each == pytest.approx(-np.log((0.5 + 1 / (1 + np.exp(-2))) / 2))
    assert averaged == pytest.approx(np.log1p(np.exp(-1)))


def test_extreme_logits():
    logits = torch.tensor([[[200.0, 0.0, -200.0]]] * 2)
    metrics = classification_metrics(logits, torch.tensor([1]), "probabilities", 1.0)
    assert metrics["nll"] == pytest.approx(200)
    assert np.isfinite(list(metrics.values())).all()
    scores = uncertainty_scores(logits)
    assert [scores["entropy"].item(), scores["mi"].item()] == pytest.approx([0, 0], abs=1e-12)


def test_full_confidence_falls_in_the_last_bin():
    predictions = log_probs([[0.95, 0.05], [1.0, 0.0]])
    assert ours.RowScores.of(predictions, torch.tensor([0, 1])).ece(bins=10) == pytest.approx(0.475)


def test_aurc_orders_by_confidence_and_shares_ties():
    predictions = log_probs([[0.6, 0.4], [0.9, 0.1], [0.8, 0.2]])
    assert aurc(predictions, torch.tensor([0, 0, 1])) == pytest.approx((0 + 1 / 2 + 1 / 3) / 3)
    for labels in ([0, 1], [1, 0]):
        assert aurc(log_probs([[0.9, 0.1]] * 2), torch.tensor(labels)) == 0.5


@given(st.integers(0, 1000))
def test_agreement_with_scikit_learn_and_a_plain_loop(seed):
    generator = torch.Generator().manual_seed(seed)
    logits = 2 * torch.randn(3, 60, 4, generator=generator)
    labels = torch.arange(60) % 4
    probs, y = logits.double().softmax(-1).mean(0).numpy(), labels.numpy()
    metrics = classification_metrics(logits, labels, "probabilities", 1.0)
    assert metrics["nll"] == pytest.approx(sk.log_loss(y, probs))
    assert metrics["accuracy"] == pytest.approx(sk.accuracy_score(y, probs.argmax(1)))
    assert metrics["brier"] == pytest.approx(4 * sk.mean_squared_error(np.eye(4)[y], probs))
    confidence, right = probs.max(1), probs.argmax(1) == y
    bins = [(confidence > b / 15) & (confidence <= (b + 1) / 15) for b in range(15)]
    gaps = [b.mean() * abs(right[b].mean() - confidence[b].mean()) for b in bins if b.any()]
    assert metrics["ece"] == pytest.approx(sum(gaps))


@pytest.mark.parametrize("average", ["logits", "probabilities"])
def test_the_fitted_temperature_undoes_overconfidence(average):
    truth = 2 * torch.randn(20_000, 5)
    labels = torch.distributions.Categorical(logits=truth).sample()
    assert ours.fit_temperature(lambda: [(3 * truth[None], labels)], average) == pytest.approx(
        3, rel=0.04
    )


@pytest.mark.parametrize("average", ["logits", "probabilities"])
def test_a_few_rows_without_an_error_hardly_sharpen(average):
    labels = torch.randint(8, (100,))
    logits = 5.0 * torch.nn.functional.one_hot(labels) + 0.5 * torch.randn(3, 100, 8)
    assert 0.4 < ours.fit_temperature(lambda: [(logits, labels)], average) < 1


def test_auroc():
    assert auroc(torch.tensor([100.0, 101.0]), torch.tensor([102.0, 103.0])) == 1.0
    assert auroc(torch.ones(3), torch.ones(2)) == 0.5
    with pytest.raises(ValueError, match="needs both"):
        auroc(torch.ones(3), torch.ones(0))


@given(st.lists(st.integers(0, 30), min_size=1), st.lists(st.integers(0, 30), min_size=1))
def test_fpr95_is_a_point_of_the_roc_curve(inside, outside):
    truth = [0] * len(inside) + [1] * len(outside)
    false, true, _ = sk.roc_curve(truth, inside + outside, drop_intermediate=False)
    assert fpr95(torch.tensor(inside), torch.tensor(outside)) == pytest.approx(
        false[true >= 0.95][0]
    )


def test_doubt_points_to_ood_and_one_draw_has_no_mutual_information():
    inside, outside = (
        0.1 * torch.randn(1, 20, 3) + torch.tensor([5, 0, 0]),
        torch.randn(1, 20, 3) / 9,
    )
    expected = {"auroc_msp": 1.0, "auroc_entropy": 1.0, "auroc_mi": 0.5, "fpr95": 0.0}
    assert ood_metrics(*map(uncertainty_scores, (inside, outside))) == expected
