"""Runs on two Ray nodes under a seeded sequence of faults: `make test-soak`.

Whenever a run finishes, another starts in a new store, so a fast machine gets as many faults.
"""

import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.cluster import Cluster
from tests.support.commands import VPP, find_home_processes, wait_until
from tests.support.servers import simulate_outage

SEED = 0
DURATION_SECONDS = 20 * 60
MIN_FAULT_COUNT = 20
MIN_CHECKPOINT_BYTES = 100e6
INTERVAL_SECONDS = (10, 30)  # the range of the time between two faults
OUTAGE_SECONDS = (10, 30, 60)
FAULTS = ("worker", "node", "driver", "S3", "MLflow")
# With Adam's two moments, a checkpoint of this network has 121 MB.
HYPERPARAMETERS = {"architecture": "lstm", "width": 544, "optimizer": "adamw", "epochs": 20}
HYPERPARAMETERS |= {"learning_rate": 0.001, "pretrain_ratio": 0.25, "folds": 2}


class RunSeries:
    """Keeps one run in progress, and collects the submission of each that finishes."""

    def __init__(self, cluster, minio, arguments, exit_stack):
        self._cluster, self._minio, self._exit_stack = cluster, minio, exit_stack
        self._arguments = arguments
        self.submissions = []
        self.start_run()

    def start_run(self):
        self._store = self._minio.create_bucket()
        self._start_driver()

    def wait_for_submission(self):
        summary = self.driver.wait_for_exit().json
        self.submissions.append(self._minio.read_object(summary["submission"]))

    def wait_until(self, condition, description):
        """Poll `condition`, and meanwhile replace each run that finishes."""

        def check_condition():
            if self.driver.process.poll() is not None:
                self.wait_for_submission()
                self.start_run()
            return condition()

        return wait_until(check_condition, description)

    def wait_for_checkpoint_size(self):
        """Return the size in bytes of the first checkpoint in the current store."""

        def find_size():
            listing = self._minio.client.list_objects_v2(Bucket=self._store.removeprefix("s3://"))
            items = listing.get("Contents", ())
            return next((i["Size"] for i in items if "checkpoint.safetensors" in i["Key"]), None)

        return self.driver.wait_until(find_size, "a checkpoint")

    def kill_and_restart_driver(self):
        self.driver.process.kill()
        assert self.driver.process.wait() in (0, -signal.SIGKILL), "\n".join(self.driver.output)
        # Ray ends the trials of a lost driver, and two attempts must not overlap.
        wait_until(lambda: not self._cluster.find_trial_workers(), "the trials to stop", 60)
        self._start_driver()

    def _start_driver(self):
        command = [*VPP, *self._arguments, "--store", self._store]
        self.driver = self._exit_stack.enter_context(
            self._cluster.shell.run_in_background(*command)
        )
        # The checks of settings precede this line. They are not retried, so faults wait for it.
        self.driver.wait_until(lambda: "read: done" in self.driver.output.stderr, "the first stage")


def generate_faults(rng):
    """Yield (seconds to wait, fault, outage seconds). Each round has every fault once."""
    while True:
        for fault in rng.sample(FAULTS, len(FAULTS)):
            yield rng.uniform(*INTERVAL_SECONDS), fault, rng.choice(OUTAGE_SECONDS)


def inject_fault(fault, outage_seconds, runs, cluster, minio):
    """Return a description of the injected `fault`."""
    if fault == "worker":
        with suppress(psutil.NoSuchProcess):
            runs.wait_until(cluster.find_trial_workers, "a trial")[0].kill()
    elif fault == "node":
        cluster.worker_node.service.stop()
        cluster.start_worker_node()
    elif fault == "driver":
        runs.kill_and_restart_driver()
    else:
        servers = {
            "S3": (minio.service, minio.port),
            "MLflow": (cluster.mlflow_server, cluster.mlflow_port),
        }
        with simulate_outage(*servers[fault]) as clients:
            time.sleep(outage_seconds)
        return f"stopped {fault} for {outage_seconds} s; it rejected {len(clients)} connections"
    return f"killed the {fault}"


def inject_faults(runs, cluster, minio):
    """Inject faults for DURATION_SECONDS, and return the count of each."""
    counts, start_time = Counter(), time.monotonic()
    for wait_seconds, fault, outage_seconds in generate_faults(random.Random(SEED)):
        fault_time = time.monotonic() + wait_seconds
        runs.wait_until(lambda t=fault_time: time.monotonic() > t, "the next fault")
        last_line = runs.driver.output.stderr.strip().rpartition("\n")[2]
        description = inject_fault(fault, outage_seconds, runs, cluster, minio)
        counts[fault] += 1
        elapsed_seconds = time.monotonic() - start_time
        print(f"{elapsed_seconds:4.0f} s: {description}, after {last_line[:70]!r}", flush=True)
        if elapsed_seconds > DURATION_SECONDS:
            break
    return counts


@pytest.mark.timeout(3 * DURATION_SECONDS)
def test_faults_leave_submission_unchanged(tmp_path_factory, minio, small_data):
    arguments = ["run", "--data", small_data, "--json"]
    arguments += [f"--set={key}={value}" for key, value in HYPERPARAMETERS.items()]
    with ExitStack() as exit_stack:
        cluster = Cluster(tmp_path_factory, minio, exit_stack)
        cluster.start_worker_node()
        runs = RunSeries(cluster, minio, arguments, exit_stack)
        checkpoint_bytes = runs.wait_for_checkpoint_size()
        assert checkpoint_bytes > MIN_CHECKPOINT_BYTES
        runs.wait_for_submission()
        print(f"\nThe undisturbed run has checkpoints of {checkpoint_bytes / 1e6:.0f} MB.")

        runs.start_run()
        counts = inject_faults(runs, cluster, minio)
        runs.wait_for_submission()

        expected, *submissions = runs.submissions
        print(f"{counts.total()} faults in {len(submissions)} runs: {dict(counts)}")
        assert counts.total() >= MIN_FAULT_COUNT
        assert [submission == expected for submission in submissions] == [True] * len(submissions)
        assert cluster.list_open_runs() == []
        assert cluster.find_trial_workers() == find_home_processes(cluster.shell.home) == []
    for node_home in tmp_path_factory.getbasetemp().glob("node[0-9]*"):
        assert find_home_processes(node_home) == []
