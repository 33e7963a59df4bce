"""The steps that follow a run's saved results: its report, MLflow logging and registration."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from tasks.progress import logger
from tasks.runs.repository import REPORT, FinishedRun, Registration
from tasks.storage.leases import acquire_run_lease
from tasks.tracking.champion import ChampionCandidate
from tasks.tracking.registry import format_lineage, register_model
from tasks.tracking.run_metadata import RunMetadata, flatten_recipe
from tasks.tracking.tracker import Tracker, track_run
from tasks.tracking.uris import redact_tracking_uri
from vpp.errors import RunError
from vpp.report import render_report


def log_and_register(tracker: Tracker, candidate: ChampionCandidate) -> Registration | None:
    """Log the metrics, recipe and report of `candidate`'s run, and register any model of it."""
    record, run_id = candidate.record, tracker.run.run_id
    evaluation, report_file = record.evaluation, candidate.run.directory / REPORT
    metrics = {
        "cv_mae": evaluation.mae,
        "cv_mae_unmatched": evaluation.unmatched_mae,
        "cv_mae_at_test_precision": record.cv_mae_at_test_precision,
        "interval_coverage": record.interval_coverage.coverage
        if record.interval_coverage
        else None,
        "holdout_mae": record.holdout_mae,
        "matched_share": evaluation.matched_share,
        "test_matched_share": record.test_matched_share,
        **{f"after/{stage}": mae for stage, mae in evaluation.by_stage.items()},
        **{
            f"lung/R{lung.resistance:g} C{lung.compliance:g}": lung.mae
            for lung in evaluation.by_lung
        },
        **{f"seconds/{stage}": seconds for stage, seconds in record.timings.items()},
    }
    tracker.log_results(format_lineage(record), metrics)
    tags = {
        "results": str(candidate.run.directory),
        "device": record.device,
        "precision": record.precision,
        "test_precision": record.test_precision,
        "warnings": "\n".join(record.all_warnings),
    }
    for name, value in tags.items():
        if value:
            tracker.client.set_tag(run_id, name, value)
    tracker.client.log_text(run_id, record.recipe, "recipe.yaml")
    if report_file.exists():
        with report_file.open_local_file() as path:
            tracker.client.log_artifact(run_id, str(path))
    return register_model(tracker, candidate) if record.has_model else None


def register_run(run: FinishedRun) -> Registration:
    """Complete a run that failed after saving its results, or copy one to another registry."""
    with acquire_run_lease(run.store) as lease:
        record = run.migrated_record
        candidate = ChampionCandidate(run, run.breaths, run.prediction.pressure)
        if not (report_file := run.directory / REPORT).exists():
            try:
                report_file.write_text(render_report(record, run.breaths, run.prediction))
            except Exception as error:  # the failure that ended the run must not block its model
                logger.warning(f"Warning: cannot write {report_file}: {error}")
        run.require_model("be registered")
        datasets = {"training": run.train, "test": run.test}
        # The current commit and user are not those of the training.
        metadata = RunMetadata(flatten_recipe(record.recipe), datasets, source_tags={})
        with (
            explain_late_failure(run, "register the model"),
            track_run(run.name, run.store, lease, metadata) as tracker,
        ):
            registration = log_and_register(tracker, candidate)
    assert registration  # the run has a model
    return registration


@contextmanager
def explain_late_failure(run: FinishedRun, action: str) -> Iterator[None]:
    """Turn any failure of `action` into a RunError that locates the results of `run`."""
    advice = (
        f"The run's results are in {run.directory}. To finish its report and registration, run: "
        + shlex.join(["vpp", "register", run.name, "--store", str(run.store)])
    )
    try:
        yield
    except Exception as error:
        reason = redact_tracking_uri(str(error))
        raise RunError(f"Cannot {action}: {reason}\n{advice}") from error
    except BaseException:
        logger.warning(advice)
        raise
