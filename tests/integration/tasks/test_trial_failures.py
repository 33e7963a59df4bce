"""Which failures count against a trial, on Tune's own Trial object and without a cluster."""

from queue import SimpleQueue

import pytest
from ray.exceptions import RayActorError
from ray.tune.experiment import Trial as TuneTrial

from tasks.compute.tune_runner import MAX_RETRY_COUNT, TrialEventCallback
from tasks.workers.events import TrialProgress


@pytest.fixture
def fail_after_checkpoints(monkeypatch):
    """Return a function that fails a trial after each checkpoint, and lists Tune's decisions."""
    monkeypatch.setattr(TuneTrial, "local_path", None)  # which would need Ray's session directory
    trial = TuneTrial("trial", config={"job_name": "job"}, max_failures=MAX_RETRY_COUNT, stub=True)
    callback = TrialEventCallback(SimpleQueue(), is_search=False)

    def list_decisions(checkpoint_epochs):
        decisions = []
        for attempt_index, epoch in enumerate(checkpoint_epochs):
            progress = TrialProgress([], epoch + attempt_index / 10, 0, "node", 0, "cpu", "float32")
            progress = progress._replace(checkpoint_epoch=epoch)
            callback.on_trial_result(trial=trial, result={"progress": progress})
            trial.handle_error(RayActorError())
            decisions.append(trial.should_recover())
        return decisions

    return list_decisions


def test_trial_recovers_from_every_failure_after_new_checkpoint(fail_after_checkpoints):
    assert fail_after_checkpoints(range(1, 9)) == [True] * 8


@pytest.mark.parametrize("checkpoint_epochs", [[0, 0, 0, 0], [5, 5, 5, 5], [5, 0, 2, 5]])
def test_trial_ends_at_fourth_failure_without_progress(fail_after_checkpoints, checkpoint_epochs):
    assert fail_after_checkpoints(checkpoint_epochs) == [True, True, True, False]
