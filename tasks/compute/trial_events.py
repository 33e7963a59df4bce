"""Convert trial events, on the driver, to MLflow runs, progress updates and trial records."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tasks.progress import EtaEstimator, logger
from tasks.tracking.background_tracker import BackgroundTracker
from tasks.workers.events import TrialEnded, TrialEvent, TrialProgress, TrialRetried
from tasks.workers.trial import TrialJob
from vpp.evaluation.run_record import TrialRecord
from vpp.models.trial import EpochMetrics

if TYPE_CHECKING:
    from tasks.tracking.tracker import Tracker


class TrialEventHandler:
    """Collects a record for each of `jobs` that ends, in `records`, keyed by the job's name."""

    def __init__(
        self,
        tracker: "Tracker | BackgroundTracker",
        jobs: Sequence[TrialJob],
        eta: EtaEstimator,
        advance_progress: Callable[[float], None],
    ) -> None:
        self._tracker = tracker
        self._eta = eta
        self._advance_progress = advance_progress
        self._jobs = {job.name: job for job in jobs}
        self._histories: dict[str, list[EpochMetrics]] = {}
        self._completed_epochs = dict.fromkeys(self._jobs, 0.0)  # the maximum over restarts
        self._last_events: dict[str, TrialProgress] = {}
        self.records: dict[str, TrialRecord] = {}
        self.first_failure: Exception | None = None

    def handle_event(self, job_name: str, event: TrialEvent) -> None:
        job = self._jobs[job_name]
        if job_name not in self._histories:
            self._histories[job_name] = []
            self._tracker.start_trial(job_name, job.trial)
        match event:
            case TrialProgress():
                self._handle_progress(job_name, event)
            case TrialRetried():
                logger.info(f"train: {job_name} lost its worker, and will resume")
            case TrialEnded(failure) if failure is not None:
                self._handle_failure(job, failure)
            case TrialEnded():
                self._handle_completion(job)

    def _handle_progress(self, job_name: str, progress: TrialProgress) -> None:
        history, previous = self._histories[job_name], self._last_events.get(job_name)
        self._last_events[job_name] = progress
        if progress.discarded_checkpoint:
            logger.warning(f"train: {job_name} restarts, as its checkpoint is damaged or missing")
        if progress.has_unusable_gpu and not previous:
            logger.warning(f"train: {job_name} runs on the CPU, since torch cannot use its GPU")
        if (reason := progress.graph_fallback_reason) and not (
            previous and previous.graph_fallback_reason
        ):
            logger.warning(f"train: {job_name} runs without a CUDA graph, since {reason}")
        if progress.resumed_epoch > len(history):
            logger.info(
                f"train: {job_name} resumed from its checkpoint at epoch {progress.resumed_epoch}"
            )
        self._eta.skip(self._record_completed_epochs(job_name, progress.resumed_epoch))
        self._advance_progress(self._record_completed_epochs(job_name, progress.completed_epochs))

        new_epochs = [metrics for metrics in progress.epochs if metrics.epoch > len(history)]
        history += new_epochs
        if new_epochs or not previous:
            tags = {
                "device": progress.device,
                "precision": progress.precision,
                "node": progress.node_id,
                "gpu_share": progress.gpu_fraction,
                "resumed_at": progress.resumed_epoch,
            }
            self._tracker.log_trial(job_name, new_epochs, **tags)

    def _record_completed_epochs(self, job_name: str, completed_epochs: float) -> float:
        """Raise the job's progress to at least `completed_epochs`, and return the increase."""
        previous_epochs = self._completed_epochs[job_name]
        self._completed_epochs[job_name] = max(previous_epochs, completed_epochs)
        return self._completed_epochs[job_name] - previous_epochs

    def _handle_completion(self, job: TrialJob) -> None:
        """Record a trial that completed every epoch, or that a search stopped early."""
        history = self._histories[job.name]
        self._eta.skip(self._record_completed_epochs(job.name, job.trial.epochs))
        is_finished = len(history) == job.trial.epochs
        seconds = job.output.read_metadata()["seconds"] if is_finished else 0
        last_event = self._last_events[job.name]
        self.records[job.name] = create_trial_record(
            job,
            history,
            seconds=seconds,
            device=last_event.device,
            precision=last_event.precision,
            has_unusable_gpu=last_event.has_unusable_gpu,
        )
        self._tracker.end_trial(job.name, "FINISHED" if is_finished else "KILLED")

    def _handle_failure(self, job: TrialJob, failure: Exception) -> None:
        logger.info(f"train: {failure}")
        self.first_failure = self.first_failure or failure
        self.records[job.name] = create_trial_record(job, [], seconds=0)
        self._tracker.log_trial(job.name, [], failure=failure)
        self._tracker.end_trial(job.name, "FAILED")


def log_reused_trial(tracker: "Tracker", job: TrialJob) -> TrialRecord:
    """Log the cached history of `job` as a finished MLflow run, and return its record."""
    metadata = job.output.read_metadata()
    history = [EpochMetrics(**fields) for fields in metadata["history"]]
    tracker.start_trial(job.name, job.trial)
    tags = {name: metadata[name] for name in ("device", "precision")} | {"reused": True}
    tracker.log_trial(job.name, history, **tags)
    tracker.end_trial(job.name, "FINISHED")
    return create_trial_record(job, history, seconds=metadata["seconds"], **tags)


def create_trial_record(job: TrialJob, history: list[EpochMetrics], **fields: Any) -> TrialRecord:
    """Return the record of `job`, with the curves in `history`. Those of a failed job are empty."""
    curves = {field: [getattr(epoch, field) for epoch in history] for field in EpochMetrics._fields}
    return TrialRecord(name=job.name, curves=curves, **fields)
