"""Sparsity and posterior spread by layer, and kept against pruned weights (appendix F)."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from spinbench.analysis.exhibit import CONTRASTS, Exhibit, legend_below, panels, plain
from spinbench.analysis.study import NotApplicableError, Study, progress
from spinbench.analysis.weights import LayerWeights, layers_of

Entries = Mapping[str, Sequence[LayerWeights]]

# As transformers, timm and torch name them.
_ATTENTION = {
    "QKV": r"\.(query|key|value|qkv|[qkv]_proj(_weight)?|in_proj_weight)$",
    "projection": r"(attention\.output\.dense|attn\.proj|\.o_proj|\.out_proj)$",
}
_BINS = 50
_MOST_NAMED_LAYERS = 12
# The width, in layers, over which the entries' points are spread so that none hides another.
_SPREAD = 0.25
_BY_LAYER_CAPTION = (
    "Each layer's mean posterior standard deviation (sd), which is how unsure the fit is of its "
    "weights, and for entries that prune, the share of its weights that pruning removed. Points "
    "are moved a little sideways, so that equal values all show."
)
_WEIGHTS_CAPTION = (
    "The fitted means and standard deviations (sd) of the weights that pruning kept, against those "
    "of the weights that it removed. Counts are on a log scale."
)
_ATTENTION_CAPTION = (
    "The same measures within attention: the query, key and value (QKV) weights, against those of "
    "the projection that follows them."
)


def analyze(study: Study) -> Iterator[Exhibit]:
    entries = {}
    for subject in progress(study.first_seed, "layers"):
        layers = layers_of(subject, subject.fitted())
        if any(layer.kept is not None or layer.std.any() for layer in layers):
            entries[subject.label] = layers
    if not entries:
        raise NotApplicableError("it needs an entry that prunes, or has a posterior over weights")
    yield _by_layer(study, entries)
    mixed = {label: layers for label, layers in entries.items() if _has_both(layers)}
    if mixed:
        yield _kept_and_pruned(study.seed_title, mixed)
    if any(_role(layer) for layer in next(iter(entries.values()))):
        yield _attention(study.seed_title, entries)


def _summary(layers: Sequence[LayerWeights]) -> dict[str, Any]:
    masks = [layer.kept.flatten() for layer in layers if layer.kept is not None]
    stds = torch.cat([layer.std.flatten() for layer in layers]).double()
    return {
        "weights": len(stds),
        "sparsity": 1 - torch.cat(masks).double().mean().item() if masks else None,
        "mean_std": stds.mean().item() or None,
    }


def _measures(numbers: Sequence[dict[str, Any]]) -> dict[str, str]:
    titles = {"sparsity": "Sparsity", "mean_std": "Mean posterior sd"}
    return {key: title for key, title in titles.items() if any(r[key] is not None for r in numbers)}


def _by_layer(study: Study, entries: Entries) -> Exhibit:
    numbers = [
        {"label": label, "layer": layer.name, **_summary([layer])}
        for label, layers in entries.items()
        for layer in layers
    ]
    # Entries differ in their layers where `fit.layers` adds an embedding or a recurrent one.
    fullest_first = sorted(entries.values(), key=len, reverse=True)
    names = list(dict.fromkeys(layer.name for layers in fullest_first for layer in layers))
    measures, shifts = _measures(numbers), np.linspace(-0.5, 0.5, len(entries) + 2)[1:-1] * _SPREAD
    figure, axes = panels(study.seed_title, len(measures), size=(3.6, 2.7))
    for axis, (key, measure) in zip(axes, measures.items(), strict=True):
        for shift, (label, layers) in zip(shifts, entries.items(), strict=True):
            values = np.array([row[key] for row in numbers if row["label"] == label], float)
            places = [1 + names.index(layer.name) + shift for layer in layers]
            axis.plot(places, values, **study.look(label))
        axis.set(xlabel="Layer, from input to output", ylabel=measure)
        low, high = axis.dataLim.intervaly
        if key == "mean_std" and high > 10 * low:
            axis.set_yscale("log")
        else:
            axis.set_ylim(0, 1.08 * high or 1)
        axis.locator_params("x", integer=True, nbins=min(len(names), _MOST_NAMED_LAYERS))
    legend_below(figure, axes[0])
    return Exhibit("layers", figure, numbers, _BY_LAYER_CAPTION)


def _has_both(layers: Sequence[LayerWeights]) -> bool:
    summary = _summary(layers)
    return bool(summary["sparsity"] and summary["mean_std"])


def _kept_and_pruned(title: str, entries: Entries) -> Exhibit:
    figure, axes = panels(title, 2 * len(entries), 2 if len(entries) < 4 else 4, (3.2, 2.1))
    numbers = []
    for index, (label, layers) in enumerate(entries.items()):
        kept = torch.cat([layer.kept.flatten() for layer in layers if layer.kept is not None])
        means = torch.cat([layer.mean.flatten() for layer in layers])
        stds = torch.cat([layer.std.flatten() for layer in layers]).clamp(min=1e-8)
        quantities = {"Posterior mean": means, "log₁₀ of the posterior sd": stds.log10()}
        for axis, (quantity, values) in zip(axes[2 * index :], quantities.items(), strict=False):
            edges = np.histogram_bin_edges(values.double(), _BINS)
            for colour, name, chosen in zip(
                CONTRASTS, ("kept", "pruned"), (kept, ~kept), strict=False
            ):
                counts = np.histogram(values[chosen].double(), edges)[0]
                axis.stairs(counts, edges, fill=True, alpha=0.55, color=colour, label=name)
                known = {"label": label, "quantity": quantity, "weights": name}
                pairs = zip(edges[1:], counts, strict=True)
                numbers += [{**known, "bin_end": end, "count": count} for end, count in pairs]
            axis.set(title=plain(label), xlabel=quantity, ylabel="Weights", yscale="log")
    legend_below(figure, axes[0])
    return Exhibit("layers-weights", figure, numbers, _WEIGHTS_CAPTION)


def _role(layer: LayerWeights) -> str | None:
    return next((role for role, name in _ATTENTION.items() if re.search(name, layer.name)), None)


def _attention(title: str, entries: Entries) -> Exhibit:
    numbers = [
        {"label": label, "role": role, **_summary(chosen)}
        for label, layers in entries.items()
        for role in _ATTENTION
        if (chosen := [layer for layer in layers if _role(layer) == role])
    ]
    measures = _measures(numbers)
    figure, axes = panels(title, len(measures), size=(3.6, 0.9 + 0.35 * len(entries)), sharey=True)
    for axis, (key, measure) in zip(axes, measures.items(), strict=True):
        for index, role in enumerate(_ATTENTION):
            values = np.array([row[key] for row in numbers if row["role"] == role], float)
            places = np.arange(len(values)) + 0.4 * index - 0.2
            axis.barh(places, values, 0.38, color=CONTRASTS[index], label=role)
        axis.set_yticks(range(len(entries)), list(map(plain, entries)))
        axis.set(xlabel=measure, ylim=(len(entries) - 0.5, -0.5))
    legend_below(figure, axes[0])
    return Exhibit("layers-attention", figure, numbers, _ATTENTION_CAPTION)
