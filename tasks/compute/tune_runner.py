"""Run trials with Ray Tune, and forward their events to the driver."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from tempfile import TemporaryDirectory
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import ASHAScheduler
from ray.util.queue import Queue

from tasks.compute.cluster import unwrap_worker_error
from tasks.compute.ray_internals import HEAD_NODE_RESOURCES, patch_tune
from tasks.workers.events import TrialEnded, TrialEvent, TrialRetried
from tasks.workers.trainable import TrialTrainable
from tasks.workers.trial import TrialJob

MAX_RETRY_COUNT = 3  # without a new checkpoint

EventCallback = Callable[[str, TrialEvent], None]  # receives the job's name and the event


class TrialEventCallback(tune.Callback, tune.Stopper):
    """Queues each trial's events. Unless `is_search`, a trial's final failure stops all trials.

    Over ray://, this object runs on the cluster, so it cannot call the driver directly.
    """

    def __init__(self, event_queue: Queue, is_search: bool) -> None:
        self._event_queue = event_queue
        self._is_search = is_search
        self._should_stop = False
        self._checkpoint_epochs: dict[str, int] = {}  # the maximum so far, by job name

    def on_trial_result(self, trial: TuneTrial, result: dict[str, Any], **_: Any) -> None:  # type: ignore[override]
        if progress := result.get("progress"):
            self._send_event(trial, progress)
            if progress.checkpoint_epoch > self._checkpoint_epochs.get(_get_job_name(trial), 0):
                self._checkpoint_epochs[_get_job_name(trial)] = progress.checkpoint_epoch
                # Tune compares this count with `max_failures`, and has no API that resets it.
                trial.run_metadata.num_failures = 0

    def on_trial_recover(self, trial: TuneTrial, **_: Any) -> None:  # type: ignore[override]
        self._send_event(trial, TrialRetried())

    def on_trial_complete(self, trial: TuneTrial, **_: Any) -> None:  # type: ignore[override]
        if failure := trial.last_result.get("failure"):
            self._send_failure(trial, f"Trial {trial}", failure)
        elif not self._should_stop:
            self._send_event(trial, TrialEnded())

    def on_trial_error(self, trial: TuneTrial, **_: Any) -> None:  # type: ignore[override]
        error = trial.get_error() or RuntimeError("its worker died")
        label = f"Trial {trial}, tried {MAX_RETRY_COUNT + 1} times without a new checkpoint,"
        self._send_failure(trial, label, error)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Return whether to stop this one trial, as `tune.Stopper` requires: never."""
        return False

    def stop_all(self) -> bool:
        return self._should_stop

    def _send_failure(self, trial: TuneTrial, label: str, error: Exception) -> None:
        self._should_stop = not self._is_search  # some of a search's candidates may diverge
        self._send_event(trial, TrialEnded(unwrap_worker_error(label, error)))

    def _send_event(self, trial: TuneTrial, event: TrialEvent) -> None:
        self._event_queue.put((_get_job_name(trial), event))


def run_trials(
    jobs: Sequence[TrialJob],
    on_event: EventCallback,
    *,
    require_gpu: bool,
    cpu_fraction: float,
    gpu_fraction: float,
    reuse_actors: bool,
    is_search: bool,
) -> None:
    """Run `jobs` with Ray Tune, and block until all terminate.

    Args:
        jobs: The trials to run.
        on_event: Receives every event. Trial failures go here, and are not raised.
        require_gpu: Fail a trial whose worker cannot use a GPU.
        cpu_fraction: The fraction of one CPU that each trial reserves.
        gpu_fraction: The fraction of one GPU that each trial reserves.
        reuse_actors: Run consecutive trials in one actor.
        is_search: Stop poor trials early with ASHA, and continue after a failure.
    """
    trainable = tune.with_parameters(
        TrialTrainable, jobs={job.name: job for job in jobs}, is_shared=reuse_actors
    )
    trainable.__qualname__ = TrialTrainable.__name__  # shown by Ray's dashboard and `ps`
    asha_scheduler = ASHAScheduler(
        time_attr="percent",
        metric="validation_mae",
        mode="min",
        max_t=101,  # above 100%, so that a trial ends itself
        grace_period=25,
        reduction_factor=2,
    )
    with (
        _open_event_queue(on_event) as event_queue,
        TemporaryDirectory(prefix="vpp-") as tune_directory,
        patch_tune(),
    ):
        callback = TrialEventCallback(event_queue, is_search)
        tune.Tuner(
            trainable,
            param_space={
                "job_name": tune.grid_search([job.name for job in jobs]),
                "cpu_fraction": cpu_fraction,
                "gpu_fraction": gpu_fraction,
                "require_gpu": require_gpu,
            },
            tune_config=tune.TuneConfig(
                reuse_actors=reuse_actors,
                scheduler=asha_scheduler if is_search else None,
                trial_name_creator=_get_job_name,
                trial_dirname_creator=_get_job_name,
            ),
            run_config=tune.RunConfig(
                name="trials",
                storage_path=tune_directory,
                callbacks=[callback],
                stop=callback,
                failure_config=tune.FailureConfig(max_failures=MAX_RETRY_COUNT),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()


def _get_job_name(trial: TuneTrial) -> str:
    return trial.config["job_name"]


@contextmanager
def _open_event_queue(on_event: EventCallback) -> Iterator[Queue]:
    """Yield a queue whose events go to `on_event` in a thread, so MLflow never blocks training."""
    # The actor runs on the head node, so that losing a worker node loses no event.
    event_queue = Queue(actor_options={"num_cpus": 0, "resources": HEAD_NODE_RESOURCES})

    def dispatch_events() -> None:
        for job_name, event in iter(event_queue.get, None):
            on_event(job_name, event)

    with ThreadPoolExecutor(1) as executor:
        dispatcher = executor.submit(copy_context().run, dispatch_events)
        try:
            yield event_queue
        finally:
            event_queue.put(None)
    event_queue.shutdown(force=True)  # Tune keeps a reference, so the actor would outlive it
    dispatcher.result()
