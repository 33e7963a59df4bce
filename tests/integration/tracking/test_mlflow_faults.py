"""Outages of a real MLflow server, injected by a proxy, and errors that MLflow itself returns."""

import sqlite3

import pytest
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import OperationalError

from tasks.services import mlflow_server
from tasks.tracking.background_tracker import track_in_background
from tasks.tracking.retrying_client import is_transient_error
from tasks.tracking.tracker import Tracker, create_client, track_run
from tests.support.commands import wait_until
from tests.support.proxy import run_proxy
from vpp.models.trial import EpochMetrics
from vpp.recipes import load_recipe
from vpp.training.planning import plan_trials

EPOCHS = [EpochMetrics(epoch, 1.0, 1.0, 1 / epoch, 0.0, 0.01) for epoch in (1, 2, 3)]


@pytest.fixture(scope="module")
def trial():
    return plan_trials(load_recipe("quick"), 100, 0)[0]


@pytest.fixture(scope="module")
def server():
    """The port and the client's variables of a server over the shared database."""
    create_client()  # creates the database, before the server opens it
    service, variables = mlflow_server.create_server()
    port = service.listener.getsockname()[1]
    with service.run_in_background():
        service.wait_until_ready()
        yield port, variables


@pytest.fixture
def proxy(server, monkeypatch):
    port, variables = server
    login = "{MLFLOW_TRACKING_USERNAME}:{MLFLOW_TRACKING_PASSWORD}".format_map(variables)
    with run_proxy(port) as proxy:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url.replace("://", f"://{login}@"))
        yield proxy


def list_children(tracker):
    query = f"tags.mlflow.parentRunId = '{tracker.run.run_id}'"
    return tracker.client.search_runs([tracker.run.experiment_id], query)


def assert_complete(tracker, run):
    history = tracker.client.get_metric_history(run.info.run_id, "validation_mae")
    assert (run.info.status, sorted(point.step for point in history)) == ("FINISHED", [1, 2, 3])


@pytest.mark.slow
def test_call_is_retried_with_one_warning_and_no_password(proxy, server, store, caplog):
    with track_run("parent", store, store / "lease") as tracker:
        proxy.start_outage(until=lambda: "VPP_RETRY_SECONDS" in caplog.text)
        tracker.log_results({}, {"cv_mae": 0.5})
    assert tracker.client.get_run(tracker.run.run_id).data.metrics == {"cv_mae": 0.5}
    assert caplog.text.count("Retrying for up to 600 s (VPP_RETRY_SECONDS)") == 1
    assert server[1]["MLFLOW_TRACKING_PASSWORD"] not in "".join(
        record.message for record in caplog.records if record.name == "vpp"
    )


@pytest.mark.slow
def test_outage_past_deadline_is_backfilled(proxy, store, trial, caplog, monkeypatch):
    monkeypatch.setenv("VPP_RETRY_SECONDS", "0.2")
    with track_run("parent", store, store / "lease") as tracker:
        with track_in_background(lambda: tracker) as background_tracker:
            proxy.start_outage()
            background_tracker.start_trial("child", trial)
            background_tracker.log_trial("child", EPOCHS[:2])
            wait_until(lambda: "backfill" in caplog.text, "a warning", 10)
            proxy.end_outage()
            background_tracker.log_trial("child", EPOCHS[2:])
            background_tracker.end_trial("child", "FINISHED")
        [child] = list_children(tracker)
    assert_complete(tracker, child)


@pytest.mark.slow
def test_interrupt_does_not_wait_for_deadline(proxy, store, trial, monkeypatch):
    monkeypatch.setattr("tasks.retry.CLEANUP_TIMEOUT_SECONDS", 0)
    with (
        pytest.raises(KeyboardInterrupt),
        track_run("parent", store, store / "lease") as tracker,
        track_in_background(lambda: tracker) as background_tracker,
    ):
        proxy.start_outage()
        background_tracker.start_trial("child", trial)
        wait_until(lambda: proxy.dropped_count, "a call to encounter the outage", 10)
        raise KeyboardInterrupt
    proxy.end_outage()
    assert list_children(tracker) == []
    tracker.end("KILLED")


@pytest.mark.parametrize("is_restored", [True, False])
def test_error_in_one_trial_does_not_stop_logging(store, trial, caplog, is_restored):
    with (
        track_run("parent", store, store / "lease") as tracker,
        track_in_background(lambda: tracker) as background_tracker,
    ):
        tracker.start_trial("deleted", trial)
        [deleted_run] = list_children(tracker)
        tracker.client.delete_run(deleted_run.info.run_id)
        background_tracker.log_trial("deleted", EPOCHS)
        wait_until(lambda: "backfill" in caplog.text, "a warning", 10)
        if is_restored:
            tracker.client.restore_run(deleted_run.info.run_id)
        background_tracker.start_trial("other", trial)
        background_tracker.log_trial("other", EPOCHS)
        for name in ("deleted", "other"):
            background_tracker.end_trial(name, "FINISHED")
    children = list_children(tracker)
    assert len(children) == 1 + is_restored
    for child in children:
        assert_complete(tracker, child)
    assert tracker.client.get_run(tracker.run.run_id).info.status == "FINISHED"
    assert ("is incomplete" in caplog.text) != is_restored
    assert "VPP_RETRY_SECONDS" not in caplog.text


def test_only_locked_sqlite_database_is_transient(store):
    # MLflow gives each of SQLite's operational errors the code TEMPORARILY_UNAVAILABLE.
    sql_store = Tracker("parent", store, store / "lease").client._tracking_client.store

    def capture_error(message):
        with pytest.raises(MlflowException) as error, sql_store.ManagedSessionMaker():
            raise OperationalError("INSERT", {}, sqlite3.OperationalError(message))
        return error.value

    assert is_transient_error(capture_error("database is locked"))
    assert not is_transient_error(capture_error("database or disk is full"))
