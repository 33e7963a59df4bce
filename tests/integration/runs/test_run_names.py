"""A run's name identifies its model, in the commands and in the library."""

import os
import socket

import pandas as pd
import pytest
from prefect.utilities.callables import get_call_parameters

import vpp
from flows.predict_batch import predict_batch
from flows.requests import BatchRequest
from tasks.storage import resolve_storage_path
from tasks.storage.home import get_home_lock
from tasks.tracking import run_versions
from tests.support.commands import invoke_vpp
from tests.support.released_home import RUN_LABELS, assert_same_predictions, extract_released_home
from vpp.errors import InputError
from vpp.store import locate_model


@pytest.fixture
def released(tmp_path, monkeypatch):
    """The released home, in which `gru` is the latest run."""
    released = extract_released_home(tmp_path)
    os.utime(released.get_run_directory("gru") / "run.json")
    monkeypatch.setenv("VPP_HOME", str(released.home))
    monkeypatch.chdir(tmp_path)
    return released


def get_listed_run(run_name):
    [line] = (line for line in invoke_vpp("store").stdout.splitlines() if run_name in line)
    return line.split()


def test_predict_accepts_run_name_latest_and_run_directory(released):
    summary, test = released.get_summary("gru"), released.data / "test.csv"
    expected = pd.read_csv(summary["submission"])
    for model in (summary["run"], "latest", released.get_run_directory("gru")):
        result = invoke_vpp("predict", test, "--model", model, "--out", "pressure.csv")
        assert f"from run {summary['run']}" in result.stderr
        assert_same_predictions(pd.read_csv("pressure.csv"), expected)
        assert_same_predictions(vpp.predict(vpp.read(test), model), expected)


def test_run_name_is_found_in_named_store(released, store):
    directory = released.get_run_directory("gru")
    resolve_storage_path(directory).copy_directory_to(store / "runs/copy")
    test = str(released.data / "test.csv")
    arguments = [test, "--model", "copy", "--out", "pressure.csv"]
    assert "no finished run 'copy'" in invoke_vpp("predict", *arguments, exit_code=2).stderr
    invoke_vpp("predict", *arguments, "--store", store)
    keywords = {"file": test, "model": "copy", "store": str(store)}
    request = BatchRequest(get_call_parameters(predict_batch.fn, (), keywords))
    assert (request.get_model().directory / "predictor/predictor.json").exists()


def test_library_prefers_existing_directory_and_reads_vpp_store(released, tmp_path, monkeypatch):
    run_name = released.get_summary("lstm")["run"]
    (tmp_path / "latest").mkdir()
    assert locate_model("latest").resolve() == tmp_path / "latest"
    monkeypatch.setenv("VPP_STORE", str(tmp_path / "other"))
    with pytest.raises(InputError, match=r"neither a directory nor a finished run in .*other"):
        vpp.load(run_name)
    monkeypatch.setenv("VPP_STORE", "s3://bucket/store")
    with pytest.raises(InputError, match="Use `vpp predict`"):
        vpp.load(run_name)


def test_promote_accepts_run_name_and_store_lists_champion(released, monkeypatch):
    summary = released.get_summary("gru")
    assert not summary["champion"]
    assert "is now version" in invoke_vpp("promote", "latest").stdout
    expected = [summary["run"], "gru", f"{summary['cv_mae']:.4f}", "3", summary["model"]]
    assert get_listed_run(summary["run"])[:6] == [*expected, "(champion)"]
    assert invoke_vpp("store").stdout.count("(champion)") == 1

    monkeypatch.setenv("VPP_MODEL_NAME", "other")
    assert get_listed_run(summary["run"])[4] == "none"
    assert f"vpp register {summary['run']}" in invoke_vpp("promote", "latest", exit_code=2).stderr


def test_store_lists_runs_when_mlflow_is_unreachable(released):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        result = invoke_vpp("store", variables={"MLFLOW_TRACKING_URI": url})
    assert f"Cannot connect to MLFLOW_TRACKING_URI={url}" in result.stderr
    assert result.stdout.count(" ? ") == len(RUN_LABELS)


def test_store_stops_waiting_for_blocked_registry(released, monkeypatch):
    monkeypatch.setattr(run_versions, "LONG_TIMEOUT_SECONDS", 0.1)
    with get_home_lock("mlflow"):
        result = invoke_vpp("store")
    assert "no response within 0.1 s" in result.stderr
    assert result.stdout.count(" ? ") == len(RUN_LABELS)
