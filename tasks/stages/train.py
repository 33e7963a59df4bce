"""Train each network × fold × seed with Ray Tune, and log it to MLflow."""

from collections.abc import Sequence
from typing import NamedTuple

from tasks.compute.trial_events import TrialEventHandler, create_trial_record, log_reused_trial
from tasks.progress import EtaEstimator, logger, track_progress
from tasks.run_context import RunContext, define_stage
from tasks.storage.cache import CacheEntry
from tasks.tracking.background_tracker import track_in_background
from tasks.workers.trial import TrialJob
from vpp.errors import RunError
from vpp.evaluation.run_record import TrialRecord

# A trial with fewer epochs × breaths takes less time than starting a Ray actor.
_SHORT_TRIAL_BREATH_COUNT = 100_000


class TrainingOptions(NamedTuple):
    breath_count: int  # in the training set
    trials_per_gpu: int
    is_search: bool = False  # a search stops poor trials early, and tolerates failed ones


@define_stage("train")
def train_trials(
    run: RunContext, jobs: Sequence[TrialJob], options: TrainingOptions
) -> list[TrialRecord]:
    """Train the `jobs` that are not cached, and return a record for each of `jobs`, in order.

    Unless `options.is_search`, the first failure of a trial is raised.
    """
    reused_jobs = {job.name: job for job in jobs if job.output.try_reuse()}
    missing_jobs = [job for job in jobs if job.name not in reused_jobs]
    logger.info(f"train: {len(missing_jobs)} to train, {len(reused_jobs)} reused")
    records = {name: log_reused_trial(run.tracker, job) for name, job in reused_jobs.items()}
    failed_entries = _pretrain_networks(run, missing_jobs, options)
    for job in missing_jobs:
        if job.pretraining and job.pretraining.output in failed_entries:
            records[job.name] = create_trial_record(job, [], seconds=0)
    if runnable_jobs := [job for job in missing_jobs if job.name not in records]:
        records |= _run_jobs(run, "train", runnable_jobs, options)
    return [records[job.name] for job in jobs]


def _pretrain_networks(
    run: RunContext, jobs: Sequence[TrialJob], options: TrainingOptions
) -> set[CacheEntry]:
    """Run each uncached pre-training of `jobs` once. Return the entries of those that failed."""
    pretrainings = {job.pretraining.output: job.pretraining for job in jobs if job.pretraining}
    missing_jobs = [job for entry, job in pretrainings.items() if not entry.try_reuse()]
    if not missing_jobs:
        return set()
    logger.info(f"pretrain: {len(missing_jobs)} to train on matches, for all folds")
    records = _run_jobs(run, "pretrain", missing_jobs, options)
    return {job.output for job in missing_jobs if not records[job.name].curves["epoch"]}


def _run_jobs(
    run: RunContext, label: str, jobs: Sequence[TrialJob], options: TrainingOptions
) -> dict[str, TrialRecord]:
    run.cluster.connect()
    from tasks.compute.tune_runner import run_trials  # imports Ray, which a cached run never needs

    epoch_counts = [job.trial.epochs for job in jobs]
    eta = EtaEstimator(sum(epoch_counts))
    with (
        track_in_background(lambda: run.tracker) as tracker,
        track_progress(label, eta) as advance_progress,
    ):
        handler = TrialEventHandler(tracker, jobs, eta, advance_progress)
        run_trials(
            jobs,
            handler.handle_event,
            require_gpu=run.device == "gpu",
            cpu_fraction=1 if options.is_search else run.cluster.get_cpu_fraction(len(jobs)),
            gpu_fraction=1 / options.trials_per_gpu if run.cluster.uses_gpus else 0,
            reuse_actors=max(epoch_counts) * options.breath_count < _SHORT_TRIAL_BREATH_COUNT,
            is_search=options.is_search,
        )
    if handler.first_failure and not options.is_search:
        raise handler.first_failure
    for job in jobs:
        if job.name not in handler.records:
            raise RunError(f"Ray Tune exited before trial {job.name} finished.")
    return handler.records
