"""The constants of the board."""

RANKED_BY = "nll"
SIGNIFICANCE = 0.05

REFERENCES = {"gaussian": ("mean-field", "gaussian"), "dense": ("dense", None)}
"""What every entry is compared with, by paired differences: a method and a prior."""

COLUMNS = {
    "accuracy": "Accuracy",
    "rmse": "RMSE",
    "miou": "mIoU",
    "pixel_accuracy": "Pixel accuracy",
    "ece": "ECE",
    "crps": "CRPS",
    "auroc_entropy": "OOD AUROC",
}
"""Shown beside the NLL. The first that a table has is plotted against cost."""

SHARES = {
    *("accuracy", "pixel_accuracy", "miou", "fwiou", "ece", "ece_scaled", "aurc", "coverage95"),
    *("auroc_msp", "auroc_entropy", "auroc_mi", "fpr95", "sparsity", "active_share"),
}
NOT_NEGATIVE = {"rmse", "crps", "brier", "temperature", "nll_scaled"}

CITATION = "Empirical Priors for Bayesian Neural Networks via Weight Pruning, OpenReview ZB1UGu55EM"
