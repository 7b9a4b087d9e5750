"""The metrics of outputs that are given all at once."""

from spinbench.metrics import regression
from spinbench.metrics.classification import ClassificationScores


def classification_metrics(logits, labels, average, temperature):
    scores = ClassificationScores(average, temperature)
    scores.add(logits, labels)
    return scores.metrics()


def regression_metrics(outputs, targets):
    return regression.regression_scores([(outputs, targets)])[0]
