"""Each stage's losses by epoch."""

from collections.abc import Iterator
from typing import Any

from spinbench.analysis.exhibit import GREY, Exhibit, legend_below, panels
from spinbench.analysis.study import NotApplicableError, Study

_CURVES = {"nll": "Training NLL", "kl": "KL term", "validation_nll": "Validation NLL"}
_DENSE = "dense network"
_CAPTION = (
    "Each entry's losses after each epoch of its fit; lower is better. The NLL (negative "
    "log-likelihood) measures the predictions, on the training rows and on held-out ones. The KL "
    "term is the prior's part of the loss, with the KL weight applied. A curve that is still "
    "falling at its end was stopped early. The dense network, in grey, is the ordinary one that "
    "was trained first."
)


def analyze(study: Study) -> Iterator[Exhibit]:
    stages: dict[str, str] = {}
    for subject in study.first_seed:
        if "dense" in subject.parents:
            stages.setdefault(subject.parents["dense"], _DENSE)
        stages[subject.listed.fit] = subject.label
    numbers: list[dict[str, Any]] = []
    for name, label in stages.items():
        record = study.subjects[0].run.stage(name).record()
        for number, history in enumerate(record.training if record else []):
            epochs = enumerate(history.epochs, 1)
            numbers += [{"label": label, "training": number, "epoch": n, **e} for n, e in epochs]
    if not numbers:
        raise NotApplicableError("it needs an entry that is trained by epochs")

    curves = {key: title for key, title in _CURVES.items() if any(row[key] for row in numbers)}
    figure, axes = panels(study.seed_title, len(curves), size=(3.0, 2.4))
    for axis, (key, title) in zip(axes, curves.items(), strict=True):
        for label in dict.fromkeys(row["label"] for row in numbers):
            first = [row[key] for row in numbers if (row["label"], row["training"]) == (label, 0)]
            look: dict[str, Any] = {"color": GREY, "label": label, "marker": "."}
            if label in study.labels:
                look = study.look(label, len(first))
            axis.plot(
                range(1, len(first) + 1), first if any(first) else [None] * len(first), **look
            )
        values = [row[key] for row in numbers if row[key]]
        wide = min(values) > 0 and max(values) > 10 * min(values)
        axis.set(xlabel="Epoch", ylabel=title, yscale="log" if wide else "linear")
        axis.locator_params("x", integer=True)
    legend_below(figure, axes[0])
    yield Exhibit("curves", figure, numbers, _CAPTION)
