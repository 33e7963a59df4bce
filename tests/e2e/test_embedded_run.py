"""One embedded run, from CSV to submission, and what users then do with it."""

import io
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import vpp
from tasks.services.service import bind_listener, get_listener_url
from tests.support.commands import VPP, Shell, find_home_processes
from vpp.rig import snap_to_grid

HOME_NAME = "vpp home?"
RUN_OPTIONS = ["--folds", 2, "--epochs", 2, "--set", "width=16"]
PREDICT_WITH_STORED_CODE = """
import sys, mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model("models:/vpp@champion")
rows = pandas.read_csv(sys.argv[1], engine="pyarrow")
print(model.predict(rows).to_csv(index=False))
assert "/code/vpp/" in sys.modules["vpp"].__file__
assert not {"prefect", "ray", "tasks"} & set(sys.modules)
"""


def read_csv(source):
    return pd.read_csv(source, engine="pyarrow")  # which keeps every digit


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """A uv project whose modules have the names of vpp's, a SOCKS proxy and a Prefect profile."""
    directory = tmp_path_factory.mktemp("user") / "my work"
    (directory / "flows").mkdir(parents=True)
    for module_path in ("tasks.py", "flows/__init__.py"):
        (directory / module_path).write_text("raise SystemExit('the wrong module was imported')")
    (directory / "pyproject.toml").write_text('[project]\nname = "mine"\nversion = "1"\n')
    (directory / "run").write_text('"$@"; exit $?')  # so that `sh run` stands in for `uv run`
    prefect_home = tmp_path_factory.mktemp("prefect")
    with bind_listener() as unused_listener:
        url = get_listener_url(unused_listener)
        (prefect_home / "profiles.toml").write_text(
            f'active = "cloud"\n[profiles.cloud]\nPREFECT_API_URL = "{url}/api"\n'
        )
        variables = {"all_proxy": url.replace("http", "socks5"), "PREFECT_HOME": str(prefect_home)}
        yield Shell(directory / HOME_NAME, variables, directory)


@pytest.fixture(scope="module")
def holdout(tmp_path_factory):
    """The last 10 test breaths, with their pressures."""
    path = tmp_path_factory.mktemp("holdout") / "holdout.parquet"
    vpp.simulate(140, seed=1).tail(800).to_parquet(path)
    return path


@pytest.fixture(scope="module")
def run_arguments(small_data, holdout):
    return ["run", "--data", small_data, "--holdout", holdout, *RUN_OPTIONS]


@pytest.fixture(scope="module")
def first_run(shell, run_arguments, tmp_path_factory):
    """Ray detects uv by the command lines of the driver's ancestors."""
    (uv := tmp_path_factory.mktemp("bin") / "uv").symlink_to("/bin/sh")
    return shell.run_command(uv, "run", *VPP, *run_arguments, "--json")


@pytest.fixture(scope="module")
def submission(first_run):
    return read_csv(first_run.json["submission"])


def test_submission_has_every_test_row_on_sensor_grid(submission, small_data):
    assert list(submission) == ["id", "pressure"]
    assert submission.id.equals(read_csv(small_data / "test.csv").id)
    np.testing.assert_array_equal(submission.pressure, snap_to_grid(submission.pressure))


def test_reported_mae_matches_saved_out_of_fold_predictions(first_run, small_data):
    summary, train = first_run.json, read_csv(small_data / "train.csv")
    predicted = pd.read_parquet(summary["out_of_fold"])
    errors = (train.pressure - predicted.pressure).abs()[train.u_out == 0]
    assert summary["cv_mae"] == pytest.approx(errors.mean())
    assert (errors < 1e-9).mean() >= summary["matched_share"] > 0.6
    assert f"<b>{errors.mean():.4f}</b>out-of-fold MAE" in Path(summary["report"]).read_text()


def test_library_training_without_holdout_reproduces_run(
    first_run, submission, small_data, holdout
):
    train, test = (vpp.read(small_data / name) for name in ("train.csv", "test.csv"))
    held_out = vpp.read(holdout)
    model = vpp.train(train, test=test[~test.id.isin(held_out.id)], folds=2, epochs=2, width=16)
    assert (
        vpp.score(held_out, vpp.predict(held_out, model).pressure) == first_run.json["holdout_mae"]
    )
    assert model.cv_mae == first_run.json["cv_mae"]
    out_of_fold = pd.read_parquet(first_run.json["out_of_fold"])
    pd.testing.assert_frame_equal(model.out_of_fold, out_of_fold, check_exact=True)
    pd.testing.assert_frame_equal(vpp.predict(test, model), submission, check_exact=True)


def test_summary_labels_simulated_data_and_reports_test_coverage(first_run):
    assert first_run.json["simulated"]
    assert first_run.json["test_matched_share"] > 0.6
    assert first_run.json["warnings"] == []


def test_run_logs_stages_and_leaves_no_process_or_file(first_run, shell):
    prefixes = {line.partition(":")[0] for line in first_run.stderr.splitlines()}
    stages = {"read", "match", "features", "train", "assemble", "predict", "publish"}
    assert "Prefect: an embedded server, not 127.0.0.1:" in first_run.stderr
    prefixes.remove("Prefect")
    assert stages <= prefixes <= stages | {"Starting...", "Ray dashboard", "pretrain", "validate"}
    assert find_home_processes(shell.home) == []
    names = {path.name for path in shell.directory.iterdir()}
    assert names == {"flows", "tasks.py", "pyproject.toml", "run", HOME_NAME}


def test_mlflow_has_child_run_with_curves_for_each_trial(first_run):
    client = MlflowClient(first_run.json["mlflow_tracking_uri"])
    runs = client.search_runs([client.get_experiment_by_name("vpp").experiment_id])
    [parent] = [run for run in runs if run.info.run_name == first_run.json["run"]]
    children = [r for r in runs if r.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert {run.info.status for run in runs} == {"FINISHED"}
    run_ids = {run.info.run_name: run.info.run_id for run in children}
    assert sorted(run_ids) == ["lstm-fold0-seed0", "lstm-fold1-seed0", "lstm-pretrain-seed0"]
    assert len(client.get_metric_history(run_ids.pop("lstm-pretrain-seed0"), "train_loss")) > 2
    for run_id in run_ids.values():
        curve = client.get_metric_history(run_id, "validation_mae")
        assert [point.step for point in curve] == [1, 2]
    assert parent.data.metrics["cv_mae"] == first_run.json["cv_mae"]
    assert "report.html" in {file.path for file in client.list_artifacts(parent.info.run_id)}
    champion = client.get_model_version_by_alias("vpp", "champion")
    assert {"data_hash", "code_version"} <= set(champion.tags)
    assert "width: 16" in champion.description


def test_mlflow_run_has_hyperparameters_and_links_to_flow_run_of_same_name(first_run, shell):
    name, client = first_run.json["run"], MlflowClient(first_run.json["mlflow_tracking_uri"])
    [run] = client.search_runs(["1"], f"attributes.run_name = '{name}'")
    assert {"recipe": "quick", "folds": "2", "width": "16"}.items() <= run.data.params.items()
    assert run.data.tags["mlflow.source.name"] == "train-ensemble"
    with closing(sqlite3.connect(shell.home / "prefect/prefect.db")) as database:
        [(flow_run_id,)] = database.execute("SELECT id FROM flow_run WHERE name = ?", [name])
    assert f":4200/runs/flow-run/{flow_run_id})" in run.data.tags["mlflow.note.content"]


def test_repeated_run_reuses_trials_and_starts_no_ray(first_run, shell, run_arguments):
    second_run = shell.run_vpp(*run_arguments)
    assert "0 trained, 2 reused" in second_run.stdout
    assert first_run.json["model"] in second_run.stdout
    assert "Ray dashboard" not in second_run.stderr


def test_champion_reproduces_submission_after_prune(
    first_run, submission, shell, small_data, tmp_path
):
    store = shutil.copytree(shell.home / "store", tmp_path / "store")  # other tests need the cache
    user = shell.with_variables(VPP_STORE=str(store))
    member_files = list(store.glob("cache/*/*/**/member*.safetensors"))
    user.invoke_vpp("prune", "--days", 0)
    assert member_files and not any(file.exists() for file in member_files)
    assert first_run.json["run"] in user.invoke_vpp("store").stdout
    user.invoke_vpp("predict", small_data / "test.csv", "--out", tmp_path / "pressure.csv")
    pd.testing.assert_frame_equal(read_csv(tmp_path / "pressure.csv"), submission, check_exact=True)


def test_pyfunc_reproduces_submission_with_stored_code(first_run, submission, shell, small_data):
    user = shell.with_variables(MLFLOW_TRACKING_URI=first_run.json["mlflow_tracking_uri"])
    command = [sys.executable, "-P", "-c", PREDICT_WITH_STORED_CODE, small_data / "test.csv"]
    predicted = read_csv(io.BytesIO(user.run_command(*command).stdout.encode()))
    pd.testing.assert_frame_equal(predicted, submission, check_exact=True)
    assert not [p for p in shell.home.rglob("*") if p.suffix in (".pkl", ".pickle", ".pt")]
