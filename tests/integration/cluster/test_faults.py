"""Faults during a run on two nodes."""

import signal
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.commands import TINY_RUN, VPP, find_home_processes, wait_until
from tests.support.servers import simulate_outage

MIN_OUTAGE_SECONDS = 5
RESUME_MESSAGE = "resumed from its checkpoint"


@pytest.fixture
def active_run(cluster, interruptible_arguments, minio, store):
    """A driver process, at the moment when both of its trials have a checkpoint."""

    def has_checkpoints():
        return sum(key.endswith("checkpoint.safetensors") for key in minio.list_keys(store)) == 2

    with cluster.shell.run_in_background(*VPP, *interruptible_arguments, "--store", store) as run:
        run.wait_until(has_checkpoints, "both trials to save a checkpoint")
        yield run


@pytest.fixture
def assert_recovered(cluster, reference_submission, minio):
    def assert_summary(summary):
        assert minio.read_object(summary["submission"]) == reference_submission
        trials = cluster.list_trials(summary)
        assert [trial.info.status for trial in trials] == ["FINISHED"] * 2
        assert all(int(trial.data.tags["resumed_at"]) > 0 for trial in trials)
        assert cluster.list_open_runs() == []

    return assert_summary


def list_published_keys(minio, store):
    return [key for key in minio.list_keys(store) if key.startswith("runs/")]


def test_run_recovers_from_killed_worker_lost_node_and_outages(
    cluster, active_run, minio, assert_recovered
):
    # One trial loses its process, and the other its node.
    [worker] = cluster.head.find_trial_workers()
    worker.kill()
    cluster.worker_node.service.stop()
    cluster.start_worker_node()
    active_run.wait_until(lambda: RESUME_MESSAGE in active_run.output.stderr, "a trial to resume")

    with simulate_outage(cluster.mlflow_server, cluster.mlflow_port) as mlflow_clients:
        active_run.wait_until(lambda: mlflow_clients, "a call to encounter MLflow's outage")
        with simulate_outage(minio.service, minio.port) as s3_clients:
            active_run.wait_until(lambda: len(s3_clients) > 1, "calls to encounter S3's outage")
            time.sleep(MIN_OUTAGE_SECONDS)
    assert_recovered(active_run.wait_for_exit().json)


def test_run_resumes_after_driver_sigkill_and_sigint(
    cluster, interruptible_arguments, minio, store, active_run, assert_recovered
):
    def stop_driver(run, signal_number, exit_code):
        run.process.send_signal(signal_number)
        assert "Traceback" not in run.wait_for_exit(exit_code).stderr
        wait_until(lambda: not cluster.find_trial_workers(), "the trials to stop", 30)
        assert find_home_processes(cluster.shell.home) == list_published_keys(minio, store) == []

    arguments = [*interruptible_arguments, "--store", store]
    stop_driver(active_run, signal.SIGKILL, exit_code=-signal.SIGKILL)
    with cluster.shell.run_in_background(*VPP, *arguments) as second_run:
        second_run.wait_until(lambda: RESUME_MESSAGE in second_run.output.stderr, "a resume")
        stop_driver(second_run, signal.SIGINT, exit_code=1)
    assert cluster.list_open_runs() == []
    assert_recovered(cluster.shell.invoke_vpp(*arguments).json)


def test_run_fails_when_trial_workers_die_repeatedly(
    cluster, interruptible_arguments, minio, store
):
    version_count = len(cluster.mlflow.search_model_versions())
    with cluster.shell.run_in_background(*VPP, *interruptible_arguments, "--store", store) as run:
        while run.process.poll() is None:
            for worker in cluster.find_trial_workers():
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            time.sleep(0.2)
        assert "4 times" in run.wait_for_exit(exit_code=1).stderr
    assert list_published_keys(minio, store) == cluster.list_open_runs() == []
    assert len(cluster.mlflow.search_model_versions()) == version_count


def test_run_fails_when_trial_diverges(cluster, small_data, minio, store):
    arguments = ["--data", small_data, *TINY_RUN, "--set", "learning_rate=1.0e+30"]
    assert (
        "NaN" in cluster.shell.invoke_vpp("run", *arguments, "--store", store, exit_code=1).stderr
    )
    assert list_published_keys(minio, store) == []
    assert cluster.search_runs("attributes.run_name LIKE '2%'")[0].info.status == "FAILED"
