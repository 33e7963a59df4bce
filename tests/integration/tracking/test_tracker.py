from tasks.storage.leases import ProcessIdentity
from tasks.tracking.tracker import OWNER_TAG, Tracker


def test_tracker_closes_only_runs_of_exited_drivers(store):
    live, dead = (Tracker(name, store, store / "lease") for name in ("live", "dead"))
    exited_process = ProcessIdentity.from_pid().model_copy(update={"started": -100})
    dead.client.set_tag(dead.run.run_id, OWNER_TAG, exited_process.model_dump_json())
    client = Tracker("next", store, store / "lease").client
    statuses = [client.get_run(tracker.run.run_id).info.status for tracker in (live, dead)]
    assert statuses == ["RUNNING", "KILLED"]
