"""The stages that judge fits: tuning on validation data, and scoring on test data."""

import math

from spinbench.contracts.hooks import Predictions
from spinbench.errors import DivergenceError, StageError
from spinbench.execution.fitting import finite_columns, fitted_predictor
from spinbench.execution.job import Job, Record
from spinbench.metrics.scoring import score
from spinbench.result_tables.rows import FIT_COLUMNS, IDENTITY_COLUMNS
from spinbench.training.prediction import Predictor


def run_tune(job: Job) -> Record:
    """Choose the fit of least validation NLL. One that diverged was tried, and has lost."""
    average = job.stage.experiment.settings.evaluate.average
    scores: dict[str, float | None] = {}
    for fit in job.stage.candidates:
        try:
            job.need(fit)
        except StageError as error:
            if not error.status.startswith("diverged in fit"):
                raise
            scores[fit.name] = None
            continue
        nll = job.validation_nll(fitted_predictor(job, fit), average)
        scores[fit.name] = nll if math.isfinite(nll) else None
    finite = {name: nll for name, nll in scores.items() if nll is not None}
    if not finite:
        raise DivergenceError("every candidate diverged")
    chosen = min(finite, key=finite.__getitem__)
    return {"chosen": chosen, "validation_nll": finite[chosen], "tried": scores}


def run_evaluate(job: Job) -> Record:
    fit, settings = job.stage.parents["fit"], job.stage.experiment.settings.evaluate
    tuning: Record = {}
    if fit.candidates:
        tuning = {"chosen": job.need(fit)["result"]["chosen"], "candidates": len(fit.candidates)}
        (fit,) = (candidate for candidate in fit.candidates if candidate.name == tuning["chosen"])
    fitted, predictor = job.need(fit)["result"], fitted_predictor(job, fit)
    if job.info.kind == "segmentation":
        metrics = predictor.segment(job.data("test"), job.info.outputs, settings.average)
        metrics["validation_nll"] = job.validation_nll(predictor, settings.average)
    else:
        metrics = _score_rows(job, predictor, taken={*fitted, *IDENTITY_COLUMNS, *FIT_COLUMNS})
    return {"metrics": finite_columns(metrics), "fit": fitted, **tuning}


def _score_rows(job: Job, predictor: Predictor, taken: set[str]) -> dict[str, float]:
    experiment, kind, targets = job.stage.experiment, job.info.kind, job.targets("test")
    splits = [job.data(role) for role in job.stage.splits if role != "train"]
    validation, test, *ood = outputs = predictor.outputs(splits)
    if not all(output.isfinite().all() for output in outputs):
        raise DivergenceError("the predictions are not finite")
    metrics = score(
        kind,
        experiment.settings.evaluate,
        validation=(validation, job.targets("validation")),
        test=(test, targets),
        ood=dict(zip((task.title for task in experiment.ood), ood, strict=True)),
    )
    for extra in job.hook.spinbench_metrics(predictions=Predictions(kind, test, targets)):
        if clash := sorted({*taken, *metrics} & {*extra}):
            raise ValueError(f"a metrics hook adds '{clash[0]}', which is already a column")
        metrics.update(extra)
    return metrics
