"""The stages that judge fits: tuning on validation data, and scoring on test data."""

import math
from collections.abc import Iterator
from dataclasses import replace

from spinbench.contracts.plugin import Predictions
from spinbench.data.batches import DeviceSplit
from spinbench.data.shifts import shifted_pieces
from spinbench.errors import DivergenceError
from spinbench.metrics.classification import ShiftScores
from spinbench.metrics.draws import Block, SplitDraws, joined
from spinbench.metrics.likelihoods import Scoring
from spinbench.reporting.rows import FIT_COLUMNS, IDENTITY_COLUMNS
from spinbench.runner.context import FittedRow, RowContext
from spinbench.runner.fitting import finite_columns
from spinbench.runner.job import Job, StageFailedError
from spinbench.store.records import Chance, FitResult, ScoreResult, TuneResult
from spinbench.training.prediction import Predictor


def run_tune(job: Job) -> TuneResult:
    """Choose the fit of least validation NLL. One that diverged was tried, and has lost."""
    average = job.context.settings.evaluate.average
    scores: dict[str, float | None] = {}
    for fit in job.stage.candidates:
        try:
            job.need(fit)
        except StageFailedError as error:
            if error.failure.diverged_in != "fit":
                raise
            scores[fit.name] = None
            continue
        nll = job.context.validation_nll(job.fitted_in(fit).predictor(), average)
        scores[fit.name] = nll if math.isfinite(nll) else None
    finite = {name: nll for name, nll in scores.items() if nll is not None}
    if not finite:
        raise DivergenceError("every candidate diverged")
    chosen = min(finite, key=finite.__getitem__)
    return TuneResult(chosen=chosen, validation_nll=finite[chosen], tried=scores)


def run_evaluate(job: Job) -> ScoreResult:
    fit = job.stage.parents["fit"]
    tuning: dict[str, object] = {}
    if fit.candidates:
        chosen = job.need(fit).result_as(TuneResult).chosen
        tuning = {"chosen": chosen, "candidates": len(fit.candidates)}
        (fit,) = (candidate for candidate in fit.candidates if candidate.name == chosen)
    reported = job.need(fit).result_as(FitResult)
    taken = {*reported.columns, *IDENTITY_COLUMNS, *FIT_COLUMNS}
    metrics, chance = _score(job, job.fitted_in(fit), taken)
    scores = ScoreResult(metrics=finite_columns(metrics), fit=reported, chance=chance)
    return scores.model_copy(update=tuning)


def _score(job: Job, fitted: FittedRow, taken: set[str]) -> tuple[dict[str, float], Chance]:
    """`taken` are the columns that a metrics hook may not add."""
    context, likelihood = job.context, job.context.likelihood
    splits = [context.on_device(role) for role in job.stage.splits if role != "train"]
    predictor = fitted.predictor()
    validation, test, *ood = map(_refusing_infinities, predictor.over(splits))
    add_metrics = job.session.suite.registry.hook.spinbench_metrics
    held: list[Block] = []
    if add_metrics.get_hookimpls() and not likelihood.per_pixel:
        # A hook is promised every output at once. Without one, they are never all in memory.
        held = list(test.blocks())
        test = replace(test, blocks=lambda: held)
    named_ood = dict(zip((task.title for task in job.stage.experiment.ood), ood, strict=True))
    metrics, chance = likelihood.score(
        Scoring(context.settings.evaluate, validation, test, named_ood, job.folder.path)
    )
    if context.settings.shifts:
        metrics |= _score_shifts(context, predictor)
    if held:
        predictions = Predictions(context.info.kind, *joined(held))
        for extra in add_metrics(predictions=predictions):
            if clash := sorted({*taken, *metrics} & {*extra}):
                raise ValueError(f"a metrics hook adds '{clash[0]}', which is already a column")
            metrics.update(extra)
    return metrics, chance


def _score_shifts(context: RowContext, predictor: Predictor) -> dict[str, float]:
    """By the same draws as the clean test set, since a predictor starts every pass alike."""
    settings = context.settings
    scores = ShiftScores(settings.evaluate.average)
    for shift, severity, piece in shifted_pieces(context.split("test"), settings.shifts):
        (draws,) = predictor.over([DeviceSplit(piece, context.device)])
        for logits, labels in _refusing_infinities(draws).blocks():
            scores.add(shift, severity, logits, labels)
    return scores.metrics()


def _refusing_infinities(draws: SplitDraws) -> SplitDraws:
    def blocks() -> Iterator[Block]:
        for outputs, targets in draws.blocks():
            if not outputs.isfinite().all():
                raise DivergenceError("the predictions are not finite")
            yield outputs, targets

    return replace(draws, blocks=blocks)
