"""UMAP of the last hidden features, with the Davies-Bouldin index (appendix D.1)."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from spinbench.analysis.exhibit import Exhibit, legend_below, panels, plain, series
from spinbench.analysis.study import NotApplicableError, Study, bayesian_part, progress
from spinbench.bayes.task_network import TaskNetwork
from spinbench.runner.loading import SavedRow

_ROWS, _FEWEST_ROWS, _MOST_IN_LEGEND = 2000, 16, 20


def analyze(study: Study) -> Iterator[Exhibit]:
    study.require_kind("classification")
    if find_spec("umap") is None:
        raise NotApplicableError("it needs the extra 'umap'. Run: pip install umap-learn")
    test = study.first_seed[0].split("test", study.effort.size or _ROWS)
    labels = np.asarray(test.targets)
    if len(labels) < _FEWEST_ROWS or not 1 < len(np.unique(labels)) < len(labels):
        raise NotApplicableError(f"it needs {_FEWEST_ROWS} test rows, and classes that repeat")
    features = {
        subject.label: found
        for subject in progress(study.first_seed, "features")
        if (found := last_features(subject, test.inputs, study.effort.samples)) is not None
    }
    if not features:
        raise NotApplicableError(
            "it needs one network, Bayesian or not, that ends in a linear layer"
        )

    from sklearn.metrics import davies_bouldin_score

    few = len(np.unique(labels)) <= _MOST_IN_LEGEND
    figure, axes = panels(study.seed_title, len(features), size=(2.6, 2.7))
    numbers: list[dict[str, Any]] = []
    for axis, label in zip(axes, progress(list(features), "UMAP"), strict=True):
        points = _umap(features[label])
        indices = {
            "davies_bouldin": float(davies_bouldin_score(points, labels)),
            "davies_bouldin_features": float(davies_bouldin_score(features[label], labels)),
        }
        for kind in np.unique(labels):
            name = test.class_names[kind] if test.class_names else str(kind)
            look = series(int(kind), name) | {
                "linestyle": "",
                "markersize": 2.2,
                "fillstyle": "full",
            }
            axis.plot(*points[labels == kind].T, markeredgewidth=0, rasterized=True, **look)
            # Colours repeat, so each class is also named where it lies.
            box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 0.6}
            middle = np.median(points[labels == kind], 0)
            axis.text(*middle, plain(name), bbox=box, fontsize=7, ha="center", visible=few)
        title = f"{plain(label)}\nDavies-Bouldin {indices['davies_bouldin']:.3f}"
        axis.set(title=title, xticks=[], yticks=[], xlabel="UMAP 1", ylabel="UMAP 2")
        numbers += [
            {"label": label, "class": kind, "x": x, "y": y, **indices}
            for kind, (x, y) in zip(labels.tolist(), points.tolist(), strict=True)
        ]
    if few:
        legend_below(figure, axes[0])
    yield Exhibit("embedding", figure, numbers)


def last_features(subject: SavedRow, inputs: Any, draws: int | None) -> Tensor | None:
    """The inputs of the last linear layer to be called, averaged over the draws."""
    fitted = subject.fitted()
    module = fitted.module
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear)]
    if not layers or not (isinstance(module, TaskNetwork) or bayesian_part(module)):
        return None
    predictor = fitted.predictor(draws)
    seen: dict[str, Tensor] = {}

    def features_of(draw: Any) -> Any:
        def features(batch: Tensor) -> Tensor:
            draw(batch)
            return seen["last"].flatten(1).float()

        return features

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(
                layer.register_forward_pre_hook(lambda _, x: seen.update(last=x[0]))
            )
        watching = replace(predictor, draws=lambda: map(features_of, predictor.draws()))
        return subject.outputs(watching, inputs).mean(0)


def _umap(features: Tensor) -> Any:
    threads = torch.get_num_threads()
    # It warns that a seed makes it run on one thread.
    with warnings.catch_warnings(action="ignore"):
        import umap

        points = umap.UMAP(random_state=0).fit_transform(features.numpy())
    # numba resets the OpenMP threads that it shares with torch.
    torch.set_num_threads(threads)
    return points
