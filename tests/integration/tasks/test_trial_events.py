"""A trial's checkpoints in a local store, and its events in a SQLite MLflow."""

import logging

import pytest

from tasks.compute.trial_events import TrialEventHandler, log_reused_trial
from tasks.progress import EtaEstimator
from tasks.storage import locate_store
from tasks.storage.cache import CHECKPOINT, CacheEntry
from tasks.storage.datasets import store_simulated
from tasks.tracking.tracker import track_run
from tasks.workers.events import TrialEnded, TrialProgress, TrialRetried
from tasks.workers.features import build_features
from tasks.workers.trial import MEMBER_FILE, TrialJob, TrialRunner
from tests.support.damage import DAMAGE_FUNCTIONS, flip_bit
from tests.support.networks import make_tiny_recipe
from vpp.errors import RunError
from vpp.models.threads import use_one_thread
from vpp.models.trial import EpochMetrics
from vpp.training.planning import plan_trials

BREATH_COUNT = 8
EPOCHS = [EpochMetrics(epoch, 1.0, 1.0, 1 / epoch, 0.0, 0.01) for epoch in (1, 2, 3)]


@pytest.fixture
def store(tmp_path):
    return locate_store(str(tmp_path))


@pytest.fixture
def job(store):
    trial = plan_trials(make_tiny_recipe(match=False, epochs=len(EPOCHS)), BREATH_COUNT)[0]
    examples = CacheEntry.from_inputs(store, "features", 1)
    dataset = store_simulated(store, BREATH_COUNT, seed=0, labelled=True)
    build_features(dataset, trial.feature_set, 32, examples)
    with use_one_thread():  # as on a worker
        yield TrialJob.from_trial(store, trial, examples, None)


@pytest.fixture
def handle_events(store, job, caplog):
    """Return a function that handles `job`'s events, and returns (handler, ETA, run, curve)."""
    caplog.set_level(logging.INFO, "vpp")

    def handle_job_events(*events):
        eta = EtaEstimator(job.trial.epochs)
        with track_run("run", store, store / "lease") as tracker:
            handler = TrialEventHandler(tracker, [job], eta, eta.advance)
            for event in events:
                handler.handle_event(job.name, event)
            query = f"tags.mlflow.parentRunId = '{tracker.run.run_id}'"
            [run] = tracker.client.search_runs([tracker.run.experiment_id], query)
        metrics = tracker.client.get_metric_history(run.info.run_id, "validation_mae")
        return handler, eta, run, sorted((metric.step, metric.value) for metric in metrics)

    return handle_job_events


def create_progress(epochs, resumed_epoch=0, **fields):
    defaults = {
        "completed_epochs": epochs[-1].epoch if epochs else 0,
        "node_id": "node-1",
        "gpu_fraction": 0,
        "device": "cpu",
        "precision": "float32",
    }
    return TrialProgress(epochs=epochs, resumed_epoch=resumed_epoch, **defaults | fields)


def finish_training(runner):
    while not runner.is_finished:
        runner.continue_epoch()
    return (runner.job.output.directory / MEMBER_FILE).path.read_bytes()


def test_retried_trial_logs_each_epoch_once(job, handle_events, caplog):
    job.output.mark_finished(seconds=7)
    handler, eta, run, curve = handle_events(
        create_progress(EPOCHS[:2]),
        TrialRetried(),
        create_progress(EPOCHS, discarded_checkpoint=True),
        TrialEnded(),
    )
    assert curve == [(epoch.epoch, epoch.validation_mae) for epoch in EPOCHS]
    assert (run.info.status, run.data.tags["node"]) == ("FINISHED", "node-1")
    assert (eta.done, eta.total) == (3, 3)
    record = handler.records[job.name]
    assert (record.curves["epoch"], record.seconds, record.reused) == ([1, 2, 3], 7, False)
    assert "lost its worker" in caplog.text
    assert "checkpoint is damaged" in caplog.text


def test_resumed_trial_logs_restored_epochs_but_not_as_progress(job, handle_events, caplog):
    job.output.mark_finished(seconds=7)
    _, eta, run, curve = handle_events(create_progress(EPOCHS, resumed_epoch=2), TrialEnded())
    assert (len(curve), run.data.tags["resumed_at"]) == (3, "2")
    assert (eta.done, eta.total) == (1, 1)
    assert "resumed from its checkpoint at epoch 2" in caplog.text


def test_progress_advances_within_epoch_and_not_twice_after_restart(handle_events):
    _, eta, _, curve = handle_events(
        create_progress([], completed_epochs=0.25),
        create_progress(EPOCHS[:1], completed_epochs=1.5),
        TrialRetried(),
        create_progress(EPOCHS[:1], resumed_epoch=1, completed_epochs=1.25),
        create_progress([], resumed_epoch=1, completed_epochs=1.75),
    )
    assert (eta.done, eta.total, curve) == (1.75, 3, [(1, 1.0)])


def test_graph_fallback_reason_is_logged_once(handle_events, caplog):
    event = create_progress([], device="cuda", graph_fallback_reason="capture failed")
    handle_events(event, event)
    assert caplog.text.count("runs without a CUDA graph, since capture failed") == 1


def test_unusable_gpu_is_logged_once_and_recorded(job, handle_events, caplog):
    event = create_progress([], gpu_fraction=0.5)
    handler, _, run, _ = handle_events(event, event, TrialEnded())
    record = handler.records[job.name]
    assert (record.device, record.precision, record.has_unusable_gpu) == ("cpu", "float32", True)
    assert (run.data.tags["device"], run.data.tags["precision"]) == ("cpu", "float32")
    assert caplog.text.count("runs on the CPU") == 1


def test_reused_trial_keeps_its_device_and_precision(store, job):
    finish_training(TrialRunner(job, "cpu"))
    with track_run("run", store, store / "lease") as tracker:
        record = log_reused_trial(tracker, job)
    assert (record.device, record.precision, record.reused) == ("cpu", "float32", True)


def test_early_stopped_trial_is_killed_and_keeps_its_curve(job, handle_events):
    handler, eta, run, _ = handle_events(create_progress(EPOCHS[:1]), TrialEnded())
    assert (run.info.status, handler.first_failure) == ("KILLED", None)
    assert handler.records[job.name].curves["validation_mae"] == [1.0]
    assert eta.done == eta.total == 1


def test_failed_trial_records_failure_and_no_curve(job, handle_events):
    failure = RunError("loss is NaN")
    handler, _, run, _ = handle_events(create_progress(EPOCHS[:1]), TrialEnded(failure))
    assert (run.info.status, run.data.tags["failure"]) == ("FAILED", "loss is NaN")
    assert handler.first_failure is failure
    assert handler.records[job.name].curves["validation_mae"] == []


@pytest.mark.parametrize("damage", [None, *DAMAGE_FUNCTIONS])
def test_trial_resumes_only_from_intact_checkpoint(job, damage):
    interrupted = TrialRunner(job, "cpu")
    assert not interrupted.discarded_checkpoint
    interrupted.continue_epoch()
    interrupted._save_checkpoint()
    if damage:
        damage(job.output.directory / CHECKPOINT)
    resumed = TrialRunner(job, "cpu")
    assert (resumed.resumed_epoch, resumed.discarded_checkpoint) == (
        (0, True) if damage else (1, False)
    )
    assert finish_training(resumed) == finish_training(interrupted)
    assert job.output.try_reuse()
    assert not any(CHECKPOINT in file.name for file in job.output.directory.walk())


def test_damaged_member_and_examples_are_not_reused(job):
    finish_training(TrialRunner(job, "cpu"))
    for entry in (job.train, job.output):
        assert entry.try_reuse()
        [name] = entry.verify().valid_files
        flip_bit(entry.directory / name)
        assert not entry.try_reuse()
