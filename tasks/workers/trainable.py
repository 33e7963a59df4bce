"""The Ray Tune actor that runs a trial. Checkpoints go to the store, not to Tune."""

import time
from math import nan
from typing import Any

from ray import tune
from ray._raylet import setproctitle  # type: ignore[attr-defined]

from tasks.workers.events import TrialProgress
from tasks.workers.nodes import (
    check_file_visible,
    get_gpu_fraction,
    get_node_id,
    select_worker_device,
)
from tasks.workers.trial import TrialJob, TrialRunner
from vpp.errors import InputError, RunError

REPORT_INTERVAL_SECONDS = 2
MILESTONE_COUNT = 20  # all trials report at each 1/20 of their epochs, where ASHA compares them


class TrialTrainable(tune.Trainable):
    """Its config holds only a job's name, because Tune logs configs and jobs hold S3 keys."""

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory(
            [{"CPU": config["cpu_fraction"], "GPU": config["gpu_fraction"]}]
        )

    def setup(self, config: dict[str, Any], jobs: dict[str, TrialJob], is_shared: bool) -> None:  # type: ignore[override]
        import torch  # here, because the driver imports this module

        torch.set_num_threads(1)  # so that a trial gives the same result on any node
        self._jobs = jobs
        self._require_gpu = config["require_gpu"]
        # Ray reads an actor's repr only once, so that of a shared one can't name its trial.
        self._actor_name = "short trials (see Cluster)" if is_shared else config["job_name"]
        self.reset_config(config)

    def __repr__(self) -> str:
        """Return the actor's name in Ray's dashboard."""
        return getattr(self, "_actor_name", "trial")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._job = self._jobs[new_config["job_name"]]
        self._runner: TrialRunner | None = None
        self._reported_epoch_count = 0
        self._has_reported = False
        return True

    def step(self) -> dict[str, Any]:
        # The dashboard's Cluster view shows a title's first word. Ray resets it after each task.
        setproctitle(f"ray::Trial[{self._job.name}]")
        try:
            return self._train_until_report()
        except (InputError, RunError) as error:
            # If raised, Tune would retry, which cannot fix a NaN loss or a full disk.
            return {"done": True, "failure": error, "percent": 0, "validation_mae": nan}

    def _train_until_report(self) -> dict[str, Any]:
        """Train until the next milestone or the report interval ends, and return Tune's result."""
        if not self._runner:
            check_file_visible(self._job.train.marker)
            self._runner = TrialRunner(self._job, select_worker_device(self._require_gpu))
        runner, epoch_count = self._runner, self._job.trial.epochs

        def get_milestone() -> int:
            return len(runner.history) * MILESTONE_COUNT // epoch_count

        deadline = time.monotonic() + REPORT_INTERVAL_SECONDS
        start_milestone = get_milestone()
        while get_milestone() == start_milestone and time.monotonic() < deadline:
            runner.continue_epoch(deadline)

        trainer = runner.trainer
        progress = TrialProgress(
            epochs=runner.history[self._reported_epoch_count :],
            completed_epochs=trainer.completed_epochs,
            resumed_epoch=runner.resumed_epoch,
            node_id=get_node_id(),
            gpu_fraction=get_gpu_fraction(),
            device=trainer.device.type,
            precision=trainer.precision,
            graph_fallback_reason=trainer.graph_fallback_reason,
            discarded_checkpoint=runner.discarded_checkpoint and not self._has_reported,
            checkpoint_epoch=runner.checkpoint_epoch,
        )
        self._reported_epoch_count, self._has_reported = len(runner.history), True
        if progress.epochs:
            print(f"{self._job.name}: {runner.history[-1]}")  # to the actor's log in the dashboard
        # Tune requires the metric in every result. ASHA ignores a result without "percent".
        result = {"done": runner.is_finished, "progress": progress, "validation_mae": nan}
        if get_milestone() != start_milestone and self._job.trial.fold is not None:
            result["percent"] = 100 * len(runner.history) / epoch_count
            result["validation_mae"] = runner.history[-1].validation_mae
        return result
