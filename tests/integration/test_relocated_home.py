"""VPP_HOME works after a move or a copy and at any path, and vpp writes only inside it."""

import json
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import sqlalchemy
from mlflow import MlflowClient

from tasks.preflight import check_mlflow
from tasks.services import prefect_server, stack
from tasks.storage.leases import ProcessIdentity
from tasks.tracking.tracker import create_client, ensure_experiment
from tests.support.commands import invoke_vpp
from tests.support.released_home import (
    assert_same_predictions,
    extract_moved_home,
    extract_released_home,
)


def read_files_outside(home, root):
    paths = [path for path in root.rglob("*") if not path.is_relative_to(home)]
    return {path: path.read_bytes() for path in paths if path.is_file()}


def assert_version_reproduces_submission(home, released):
    summary, output = released.get_summary("gru"), home / "pressure.csv"
    arguments = [released.data / "test.csv", "--model", summary["model"], "--out", output]
    invoke_vpp("predict", *arguments, variables={"VPP_HOME": str(home)})
    submission = home / "store/runs" / summary["run"] / "submission.csv"
    assert_same_predictions(pd.read_csv(output), pd.read_csv(submission))


def log_artifact():
    """Return the ID of a new MLflow run with the artifact note.txt."""
    client = create_client()
    run_id = client.create_run(ensure_experiment(client)).info.run_id
    client.log_text(run_id, "text", "note.txt")
    return run_id


@pytest.mark.parametrize("name", ["moved", "what? 100%20 #é"])
def test_moved_released_home_predicts_and_writes_only_inside(tmp_path, monkeypatch, name):
    released = extract_moved_home(tmp_path / name)
    expected_files = read_files_outside(released.home, tmp_path)
    monkeypatch.setenv("VPP_HOME", str(released.home))
    assert_version_reproduces_submission(released.home, released)
    assert (released.home / f"mlflow/artifacts/{log_artifact()}/artifacts/note.txt").exists()
    assert read_files_outside(released.home, tmp_path) == expected_files


def test_copied_home_neither_changes_nor_needs_original(tmp_path, monkeypatch):
    original = extract_released_home(tmp_path / "original")
    monkeypatch.setenv("VPP_HOME", str(original.home))
    client = create_client()
    model_id = client.create_logged_model(ensure_experiment(client)).model_id
    # Not through the client, which would cache the original location for this process.
    (original.home / f"mlflow/artifacts/models/{model_id}/artifacts").mkdir(parents=True)
    copy = shutil.copytree(original.home, tmp_path / "copy")
    expected_files = read_files_outside(copy, tmp_path)

    monkeypatch.setenv("VPP_HOME", str(copy))
    # `vpp env` alone prepares the copy for MLflow's own tools.
    client = MlflowClient(stack.get_shell_environment()["MLFLOW_TRACKING_URI"])
    client.log_model_artifact(model_id, str(original.root / "gru.json"))
    client.log_text(client.get_model_version("vpp", "1").run_id, "text", "note.txt")
    log_artifact()
    assert read_files_outside(copy, tmp_path) == expected_files

    shutil.rmtree(original.home)
    assert len(client.list_logged_model_artifacts(model_id)) == 1
    assert_version_reproduces_submission(copy, original)


def test_relocation_keeps_uris_of_artifacts_outside_home(tmp_path, monkeypatch):
    original = extract_released_home(tmp_path / "original")
    copy = shutil.copytree(original.home, tmp_path / "copy")
    # Release 0.1.0 wrote the artifacts of a copy to the original.
    client = MlflowClient(f"sqlite:///{copy}/mlflow/mlflow.db")
    run_id = client.create_run("1").info.run_id
    client.log_text(run_id, "text", "note.txt")
    experiment_id = client.create_experiment("mine", location := (tmp_path / "mine").as_uri())

    monkeypatch.setenv("VPP_HOME", str(copy))
    client = MlflowClient(check_mlflow())
    assert [file.path for file in client.list_artifacts(run_id)] == ["note.txt"]
    assert client.get_experiment(experiment_id).artifact_location == location


@pytest.mark.parametrize(
    ("name", "misplaced_database"), [("a?b", "a"), ("a%20b", "a b/home/mlflow/mlflow.db")]
)
def test_relocation_recovers_misplaced_release_database(tmp_path, name, misplaced_database):
    released = extract_released_home(tmp_path / name)
    (tmp_path / misplaced_database).parent.mkdir(parents=True, exist_ok=True)
    (released.home / "mlflow/mlflow.db").rename(tmp_path / misplaced_database)
    expected_files = read_files_outside(released.home, tmp_path)
    assert_version_reproduces_submission(released.home, released)
    assert read_files_outside(released.home, tmp_path) == expected_files


def test_relocation_ignores_database_of_home_with_similar_path(tmp_path, monkeypatch):
    extract_released_home(tmp_path / "a b")
    monkeypatch.setenv("VPP_HOME", str(tmp_path / "a%20b/home"))
    assert stack.get_shell_environment()["MLFLOW_TRACKING_URI"]
    assert not (tmp_path / "a%20b/home/mlflow/mlflow.db").exists()


def test_prefect_database_is_inside_home_with_url_characters(tmp_path, monkeypatch):
    from prefect.settings import Settings

    monkeypatch.setenv("VPP_HOME", str(home := tmp_path / "what?100%20"))
    server, _ = prefect_server.create_server(temporary=True)
    server.listener.close()
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    url = sqlalchemy.make_url(Settings().server.database.connection_url.get_secret_value())
    assert Path(url.database) == home / "prefect/prefect.db"


@pytest.mark.parametrize(("transfer", "expected"), [(shutil.copytree, []), (shutil.move, ["ray"])])
def test_down_stops_stack_of_moved_but_not_of_copied_home(
    tmp_path, monkeypatch, transfer, expected
):
    original = tmp_path / "original"
    with subprocess.Popen(["sleep", "60"]) as server:
        record = {
            "processes": {"ray": ProcessIdentity.from_pid(server.pid).model_dump()},
            "environment": {"PREFECT_HOME": str(original / "prefect")},
        }
        (original / "stack").mkdir(parents=True)
        (original / "stack/stack.json").write_text(json.dumps(record))
        monkeypatch.setenv("VPP_HOME", str(transfer(original, tmp_path / "new")))
        try:
            assert stack.stop_stack() == expected
        finally:
            server.kill()


def test_model_is_registered_and_loaded_in_home_with_url_characters(tmp_path, monkeypatch):
    released = extract_moved_home(tmp_path / "what? 100%20")
    monkeypatch.setenv("VPP_HOME", str(released.home))
    monkeypatch.setenv("VPP_MODEL_NAME", "other")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")  # MLflow sets it, and monkeypatch restores it
    invoke_vpp("register", released.get_summary("gru")["run"])
    invoke_vpp("predict", released.data / "test.csv", "--out", output := tmp_path / "pressure.csv")
    submission = released.get_run_directory("gru") / "submission.csv"
    assert_same_predictions(pd.read_csv(output), pd.read_csv(submission))
