import threading

from tasks.storage import locate_store
from tasks.tracking.background_tracker import track_in_background
from tasks.tracking.tracker import Tracker
from vpp.errors import InputError
from vpp.recipes import load_recipe
from vpp.training.planning import plan_trials


def test_calls_return_before_tracker_exists_and_apply_in_order(tmp_path):
    store = locate_store(str(tmp_path))
    tracker, resume_event = Tracker("parent", store, store / "lease"), threading.Event()

    def get_tracker():
        assert resume_event.wait(60)
        return tracker

    with track_in_background(get_tracker) as background_tracker:
        background_tracker.start_trial("child", plan_trials(load_recipe("quick"), 100, 0)[0])
        background_tracker.log_trial("child", [], device="cpu")
        background_tracker.end_trial("child", "FINISHED")
        resume_event.set()
    child_filter = f"tags.mlflow.parentRunId = '{tracker.run.run_id}'"
    [child] = tracker.client.search_runs([tracker.run.experiment_id], child_filter)
    assert (child.info.status, child.data.tags["device"]) == ("FINISHED", "cpu")


def test_failure_gives_warning_and_is_not_raised(caplog):
    def get_tracker():
        raise InputError("deleted experiment")

    with track_in_background(get_tracker) as tracker:
        tracker.end_trial("child", "FINISHED")
    assert caplog.text.count("deleted experiment") == 1
    assert "incomplete for trials child" in caplog.text
