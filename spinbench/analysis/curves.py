"""Each stage's losses by epoch."""

from collections.abc import Iterator, Sequence
from typing import Any

from spinbench.analysis.exhibit import GREY, Exhibit, legend_below, panels
from spinbench.analysis.study import NotApplicableError, Study

_CURVES = {"nll": "Training NLL", "kl": "KL term", "validation_nll": "Validation NLL"}
_DENSE = "dense network"
_CAPTION = (
    "Each entry's losses after each epoch of its fit; lower is better. The NLL (negative "
    "log-likelihood) measures the predictions, on the training rows and on held-out ones. The KL "
    "term is the prior's part of the loss, with the KL weight applied. A curve that is still "
    "falling at its end has not converged."
)
_DENSE_CAPTION = " The grey panel is the dense network: the ordinary one that was trained first."


def analyze(study: Study) -> Iterator[Exhibit]:
    starts = [s.parents["dense"] for s in study.first_seed if "dense" in s.parents]
    dense = _epochs(study, starts[0], _DENSE) if starts else []
    fits = [row for s in study.first_seed for row in _epochs(study, s.listed.fit, s.label)]
    if not (dense or fits):
        raise NotApplicableError("it needs an entry that is trained by epochs")

    curves = {key: title for key, title in _CURVES.items() if any(row[key] for row in fits)}
    count = len(curves) + 1 if dense else len(curves)
    figure, axes = panels(study.seed_title, count, 2 if count == 4 else 3, size=(3.6, 2.4))
    for axis, (key, title) in zip(axes, curves.items(), strict=False):
        for label in dict.fromkeys(row["label"] for row in fits):
            # An ensemble trains several networks. The figure shows the first.
            values = [row[key] for row in fits if (row["label"], row["training"]) == (label, 0)]
            shown = values if any(values) else [None] * len(values)
            axis.plot(range(1, len(values) + 1), shown, **study.look(label, len(values)))
        _label_axes(axis, title, [row[key] for row in fits if row[key]])
    if fits:
        legend_below(figure, axes[0])
    if dense:
        # Apart, as its first epochs would squeeze the fits' curves into one line.
        _draw_dense(axes[-1], dense)
    yield Exhibit("curves", figure, dense + fits, _CAPTION + _DENSE_CAPTION if dense else _CAPTION)


def _epochs(study: Study, stage: str, label: str) -> list[dict[str, Any]]:
    record = study.subjects[0].run.stage(stage).record()
    return [
        {"label": label, "training": number, "epoch": epoch, **losses}
        for number, training in enumerate(record.training if record else [])
        for epoch, losses in enumerate(training.epochs, 1)
    ]


def _draw_dense(axis: Any, rows: Sequence[dict[str, Any]]) -> None:
    epochs, marker = [row["epoch"] for row in rows], "." if len(rows) < 10 else ""
    for key, dashes in (("nll", "-"), ("validation_nll", "--")):
        values = [row[key] for row in rows]
        axis.plot(epochs, values, color=GREY, linestyle=dashes, marker=marker, label=_CURVES[key])
    axis.legend()
    losses = [row[key] for row in rows for key in ("nll", "validation_nll")]
    _label_axes(axis, f"NLL of the {_DENSE}", losses)


def _label_axes(axis: Any, title: str, values: Sequence[float]) -> None:
    is_wide = min(values) > 0 and max(values) > 10 * min(values)
    axis.set(xlabel="Epoch", ylabel=title, yscale="log" if is_wide else "linear")
    axis.locator_params("x", integer=True)
