"""Registration of small trained runs in a real SQLite registry."""

import json
import shlex
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

import tasks.tracking.registration  # noqa: F401  (binds render_report before a test patches it)
import vpp
from tasks.runs.inputs import InputSources
from tasks.runs.repository import list_finished_runs
from tasks.storage import locate_store
from tasks.tracking.tracker import create_client
from tasks.tracking.uris import get_tracking_uri
from tests.support.commands import invoke_vpp
from tests.support.local_runs import publish_run, write_data
from tests.support.released_home import extract_released_home
from vpp.errors import RunError


@pytest.fixture
def skip_report(monkeypatch):
    """Replace the report with empty text, since its figures take longer than the training."""
    monkeypatch.setattr("vpp.report.render_report", lambda *_: "")


@pytest.fixture
def train_file(tmp_path):
    return write_data(tmp_path / "train.csv")


@contextmanager
def reject_inserts(table):
    """Make MLflow's database fail on every insert into `table`."""
    create_client()
    with closing(sqlite3.connect(get_tracking_uri().removeprefix("sqlite:///"))) as database:
        database.execute(
            f"CREATE TRIGGER deny BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, 'denied'); END"
        )
        try:
            yield
        finally:
            database.execute("DROP TRIGGER deny")


def get_champion(model_name):
    return create_client().get_model_version_by_alias(model_name, "champion")


def assert_results_exist(store):
    [run] = list_finished_runs(store)
    for name in ("submission.csv", "out_of_fold.parquet", "model/predictor.json"):
        assert (run.directory / name).exists()
    return run


@pytest.mark.parametrize("table", ["metrics", "registered_model_aliases"])
@pytest.mark.usefixtures("skip_report")
def test_mlflow_failure_keeps_results_and_register_completes_run(
    store, train_file, model_name, table
):
    with reject_inserts(table), pytest.raises(RunError, match="denied") as failure:
        publish_run(store, InputSources(train_file, train_file))
    run = assert_results_exist(store)
    assert str(run.directory) in str(failure.value)

    _, *arguments = shlex.split(str(failure.value).rpartition("run: ")[2])
    assert f"models:/{model_name}/1 (the champion" in invoke_vpp(*arguments).stdout
    assert get_champion(model_name).tags["run"] == run.name


@pytest.mark.parametrize(
    ("cause", "expected"), [(ValueError, RunError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_report_failure_keeps_results(store, train_file, monkeypatch, cause, expected):
    def raise_cause(*_):
        raise cause

    monkeypatch.setattr("vpp.report.render_report", raise_cause)
    with pytest.raises(expected):
        publish_run(store, InputSources(train_file, train_file))
    run = assert_results_exist(store)

    invoke_vpp("register", "latest", "--store", store)
    assert run.name in (run.directory / "report.html").read_text()


def test_simulated_champion_is_labelled_and_rejected_for_real_breaths(
    store, train_file, model_name, tmp_path, request
):
    simulated_train = write_data(tmp_path / "copy.parquet", simulated=True)
    simulated = publish_run(store, simulated_train)
    assert (simulated.model, simulated.champion) == (f"models:/{model_name}/1", True)
    assert "SIMULATED" in simulated.format_rows()["Run"]
    assert "simulated training breaths" in Path(simulated.report).read_text()
    assert get_champion(model_name).tags["simulated"] == "True"

    def run_predict(file, *options, exit_code=0):
        arguments = ["predict", file, "--out", tmp_path / "pressure.csv", *options]
        return invoke_vpp(*arguments, exit_code=exit_code).stderr

    description = f"{simulated.model}, from run {simulated.run}, trained on {simulated_train}"
    assert description in run_predict(simulated_train)
    assert f"--model {simulated.model}" in run_predict(train_file, exit_code=2)
    assert "unreliable" in run_predict(train_file, "--model", simulated.model)
    directory = shutil.copytree(Path(simulated.report).with_name("model"), tmp_path / "copied")
    assert "unreliable" in run_predict(train_file, "--model", directory)
    with pytest.warns(UserWarning, match="simulated"):
        vpp.predict(vpp.read(train_file), directory)

    request.getfixturevalue("skip_report")
    real = publish_run(store, train_file)

    assert (real.simulated, real.champion) == (False, True)


@pytest.mark.usefixtures("skip_report")
def test_demo_registers_under_separate_name(store, model_name):
    summary = publish_run(store, InputSources(demo=True), epochs=1, batch_size=256)
    assert (summary.model, summary.simulated) == (f"models:/{model_name}-demo/1", True)


@pytest.mark.usefixtures("skip_report")
def test_lineage_hash_depends_on_pseudo_label_test_file(store, train_file, model_name, tmp_path):
    client, records = create_client(), []
    for seed in (1, 2):
        sources = InputSources(train_file, write_data(tmp_path / f"test{seed}.csv", seed))
        summary = publish_run(store, sources, match=True, test_labels=True)
        record = json.loads(Path(summary.report).with_name("run.json").read_text())
        version = client.get_model_version(model_name, str(seed))
        params = client.get_run(version.run_id).data.params
        for key in ("data_hash", "test_hash", "lineage_hash"):
            assert record[key] == params[key] == version.tags[key]
        records.append(record)
    first, second = records
    assert first["data_hash"] == second["data_hash"]
    assert first["lineage_hash"] != second["lineage_hash"]


@pytest.mark.usefixtures("skip_report")
def test_released_champion_is_compared_and_recognised_as_simulated(
    tmp_path, train_file, monkeypatch
):
    released = extract_released_home(tmp_path / "release")
    monkeypatch.setenv("VPP_HOME", str(released.home))
    monkeypatch.delenv("VPP_MODEL_NAME")
    store, released_train = locate_store(), str(released.data / "train.csv")
    rejected = invoke_vpp("predict", train_file, "--out", tmp_path / "out.csv", exit_code=2)
    assert "trained on simulated breaths" in rejected.stderr
    assert "95% interval" in publish_run(store, released_train).champion_reason

    (store / "runs" / get_champion("vpp").tags["run"] / "out_of_fold.parquet").delete()
    assert "not found" in publish_run(store, released_train, epochs=1).champion_reason
    assert "replaces version" in publish_run(store, train_file).champion_reason
