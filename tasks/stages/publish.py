"""Save a run's results, write its report and register its model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tasks.progress import logger, show_spinner
from tasks.run_context import RunContext, define_stage
from tasks.runs.inputs import RunInputs
from tasks.runs.interval_coverage import get_interval_coverage
from tasks.runs.repository import (
    NO_MODEL_REASON,
    OUT_OF_FOLD,
    REPORT,
    SUBMISSION,
    FinishedRun,
    Registration,
)
from tasks.runs.results import PredictedBreaths, Predictions, RunResults, save_results
from tasks.runs.summary import RunSummary, create_summary_artifact
from tasks.storage import StoragePath
from tasks.storage.cache import CacheEntry
from tasks.storage.source_snapshot import get_code_version
from tasks.tracking.uris import get_tracking_uri, redact_credentials
from tasks.workers.predict import PREDICTOR_DIRECTORY
from vpp.data.breaths import Breaths
from vpp.data.precision import format_precision
from vpp.evaluation.metrics import compute_mae, evaluate_prediction
from vpp.evaluation.run_record import BlendRecord, HoldoutRecord, RunRecord, TrialRecord
from vpp.inference.coverage import Coverage, MatchProfile, assess_coverage, describe_precision_loss
from vpp.inference.held_out import read_folds
from vpp.simulator.timing import is_simulated
from vpp.training.folds import describe_fold_leakage


class Ensemble(NamedTuple):
    model: CacheEntry | None  # None for a blend with external predictions
    recipe_yaml: str
    trials: list[TrialRecord]
    blend: BlendRecord | None = None
    warnings: Sequence[str] = ()  # why the out-of-fold MAE may not apply to the test breaths


@define_stage("publish")
def publish_results(
    run: RunContext, inputs: RunInputs, ensemble: Ensemble, predictions: Predictions
) -> RunSummary:
    """Save and register the run, attach its summary to the Prefect flow run, and return it."""
    with show_spinner("publish"):
        summary = save_and_register(run, inputs, ensemble, predictions)
    try:
        create_summary_artifact(summary)
    except Exception as error:  # the run is complete, and the command prints the same summary
        logger.warning(f"Warning: cannot add the summary to the Prefect flow run: {error}")
    return summary


def save_and_register(
    run: RunContext, inputs: RunInputs, ensemble: Ensemble, predictions: Predictions
) -> RunSummary:
    """Return the run's summary. Results are saved first, so that they survive a later failure."""
    # These import MLflow and Matplotlib, which would delay the start of training by seconds.
    from tasks.tracking.champion import ChampionCandidate
    from tasks.tracking.registration import explain_late_failure, log_and_register
    from vpp.report import render_report

    finished_run = FinishedRun(run.store, run.name)
    results = _collect_results(run, inputs, ensemble, predictions)
    save_results(finished_run, results, inputs, predictions)

    breaths, out_of_fold = results.out_of_fold
    with explain_late_failure(finished_run, "write the report"):
        report_html = render_report(results.record, breaths, out_of_fold)
        (finished_run.directory / REPORT).write_text(report_html)
    with explain_late_failure(finished_run, "register the model"):
        candidate = ChampionCandidate(finished_run, breaths, out_of_fold.pressure)
        registration = log_and_register(run.tracker, candidate)
    return _build_summary(results.record, finished_run.directory, registration, run.tracker.ui_url)


def _collect_results(
    run: RunContext, inputs: RunInputs, ensemble: Ensemble, predictions: Predictions
) -> RunResults:
    train = PredictedBreaths(inputs.train.shards.load_all(), predictions.out_of_fold.load_all())
    evaluation = evaluate_prediction(*train)
    test, coverage = None, None
    if inputs.test and predictions.test:
        test = PredictedBreaths(inputs.test.shards.load_all(), predictions.test.load_all())
        coverage = _assess_test_coverage(
            train.breaths, evaluation.matched_share, test, inputs.test.name
        )
    test_precision, rounded_mae = None, None
    if rounded := predictions.rounded:
        test_precision = format_precision(rounded.precision)
        rounded_mae = compute_mae(train.breaths, rounded.out_of_fold.load_all().pressure)
    interval_coverage = None
    if ensemble.model:
        interval_coverage = get_interval_coverage(run.store, predictions.out_of_fold.entry, train)
    record = RunRecord(
        name=run.name,
        created=run.start_time,
        train=inputs.train.name,
        test=inputs.test.name if inputs.test else None,
        simulated=inputs.demo or is_simulated(train.breaths),
        demo=inputs.demo,
        recipe=ensemble.recipe_yaml,
        data_hash=inputs.train.digest,
        columns_hash=inputs.train.columns_digest,
        test_hash=inputs.test.digest if inputs.test else None,
        code_version=get_code_version(),
        model_key=ensemble.model.key if ensemble.model else None,
        evaluation=evaluation,
        interval_coverage=interval_coverage,
        test_precision=test_precision,
        cv_mae_at_test_precision=rounded_mae,
        test_matched_share=coverage.matched_fraction if coverage else None,
        warnings=[
            *describe_fold_leakage(train.breaths),
            *ensemble.warnings,
            *(coverage.warnings if coverage else []),
        ],
        holdout=_evaluate_holdout(inputs, predictions),
        trials=ensemble.trials,
        timings=run.timings,
        blend=ensemble.blend,
    )
    model_directory = ensemble.model.directory / PREDICTOR_DIRECTORY if ensemble.model else None
    return RunResults(
        record, model_directory, train, _get_folds(run, ensemble, train.breaths), test
    )


def _get_folds(run: RunContext, ensemble: Ensemble, train: Breaths) -> np.ndarray:
    """Return the fold of each breath of `train`. A blend has the folds of its first run."""
    if ensemble.blend:
        return FinishedRun(run.store, ensemble.blend.parts[0].name).folds
    if train.fold is not None:
        return train.fold
    assert ensemble.model  # only a blend has none
    with (ensemble.model.directory / PREDICTOR_DIRECTORY).open_local_directory() as path:
        return read_folds(path, train.breath_id)


def _evaluate_holdout(inputs: RunInputs, predictions: Predictions) -> HoldoutRecord | None:
    if not (inputs.holdout and predictions.holdout):
        return None
    dataset, remaining_test, warnings = inputs.holdout
    return HoldoutRecord(
        file=dataset.name,
        data_hash=dataset.digest,
        breath_count=dataset.breath_count,
        evaluation=evaluate_prediction(dataset.shards.load_all(), predictions.holdout.load_all()),
        remaining_test_hash=remaining_test.digest if remaining_test else None,
        warnings=warnings,
    )


def _assess_test_coverage(
    train_breaths: Breaths, train_matched_fraction: float, test: PredictedBreaths, test_name: str
) -> Coverage:
    """Return the matcher's coverage of `test` relative to training, and log any warning."""
    train_profile = None
    if train_matched_fraction > 0:
        is_rounded = describe_precision_loss(train_breaths) is not None
        train_profile = MatchProfile(matched_fraction=train_matched_fraction, rounded=is_rounded)
    coverage = assess_coverage(train_profile, test.breaths, test.prediction.matched, test_name)
    coverage.report(logger.debug, logger.warning)  # the summary shows the fraction
    return coverage


def _build_summary(
    record: RunRecord,
    directory: StoragePath,
    registration: Registration | None,
    mlflow_url: str | None,
) -> RunSummary:
    reused_count = sum(trial.reused for trial in record.trials)
    return RunSummary(
        run=record.name,
        simulated=record.simulated,
        cv_mae=record.evaluation.mae,
        cv_mae_by_stage=record.evaluation.by_stage,
        cv_mae_unmatched=record.evaluation.unmatched_mae,
        cv_mae_at_test_precision=record.cv_mae_at_test_precision,
        test_precision=record.test_precision,
        interval_coverage=record.interval_coverage.coverage if record.interval_coverage else None,
        holdout_mae=record.holdout_mae,
        matched_share=record.evaluation.matched_share,
        test_matched_share=record.test_matched_share,
        cv_mae_applies_to_test=not record.warnings,
        warnings=record.all_warnings,
        device=record.device,
        precision=record.precision,
        trials_trained=len(record.trials) - reused_count,
        trials_reused=reused_count,
        submission=str(directory / SUBMISSION) if record.test else None,
        out_of_fold=str(directory / OUT_OF_FOLD),
        report=str(directory / REPORT),
        model=registration.uri if registration else None,
        champion=registration.is_champion if registration else False,
        champion_reason=registration.reason if registration else NO_MODEL_REASON,
        weights=record.blend.parts if record.blend else [],
        cross_fitted=record.blend.cross_fitted if record.blend else False,
        mlflow_tracking_uri=redact_credentials(get_tracking_uri()),
        mlflow_page=mlflow_url,
    )
