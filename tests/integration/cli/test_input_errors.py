"""Invalid input is rejected with one message and exit code 2, before any server starts."""

import subprocess
import sys

import pandas as pd
import pytest
import torch

from tests.support.commands import invoke_vpp
from tests.support.servers import find_free_port


@pytest.fixture
def get_error(tmp_path):
    def get_error_message(*arguments, **variables):
        variables["VPP_HOME"] = str(tmp_path / "home")
        result = invoke_vpp(*arguments, exit_code=2, variables=variables)
        assert result.stdout == ""
        assert not (tmp_path / "home/logs").exists()  # every server writes a log
        return result.stderr

    return get_error_message


def test_commands_reject_missing_data(get_error):
    assert "No data was named" in get_error("run")
    assert "absent.csv: no such file" in get_error("run", "--train", "absent.csv")
    assert "absent" in get_error("up", "--data", "absent")


def test_invalid_value_error_includes_file_column_and_row(get_error, small_data, tmp_path):
    frame = pd.read_csv(small_data / "test.csv")
    frame.loc[698, "u_in"] = 250
    frame.to_csv(tmp_path / "bad.csv", index=False)
    message = get_error("run", "--train", small_data / "train.csv", "--test", tmp_path / "bad.csv")
    assert "bad.csv" in message and "u_in" in message and ("699" in message or "700" in message)


def test_run_rejects_unlabelled_or_insufficient_training_data(get_error, small_data):
    assert "pressure" in get_error("run", "--train", small_data / "test.csv")
    assert "folds" in get_error("run", "--data", small_data, "--folds", 500)


def test_run_rejects_test_lung_absent_from_training(get_error, small_data, tmp_path):
    frame = pd.read_csv(small_data / "train.csv")
    frame[frame.R != 50].to_csv(tmp_path / "subset.csv", index=False)
    files = ["--train", tmp_path / "subset.csv", "--test", small_data / "test.csv"]
    assert "column R holds 50" in get_error("run", "--data", small_data, *files)


def test_run_suggests_correction_of_misspelled_key(get_error, small_data):
    assert "'epochs'" in get_error("run", "--data", small_data, "--set", "epoch=3")


@pytest.mark.parametrize(
    ("variable", "prefix"),
    [
        ("PREFECT_API_URL", "http://"),
        ("MLFLOW_TRACKING_URI", "http://user:secret@"),
        ("RAY_ADDRESS", ""),
    ],
)
def test_run_rejects_unreachable_server(get_error, small_data, variable, prefix):
    url = f"{prefix}127.0.0.1:{find_free_port()}"
    message = get_error("run", "--data", small_data, **{variable: url})
    assert variable in message and "secret" not in message


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_run_rejects_unavailable_gpu(get_error, small_data):
    assert "device=gpu" in get_error("run", "--data", small_data, "--device", "gpu")


def test_commands_reject_input_file_as_output(get_error, small_data):
    test = small_data / "test.csv"
    assert "also an input" in get_error("predict", test, "--out", test)
    search = ["--search", "width=8,16", "--out", test]
    assert "also an input" in get_error("tune", "--train", test, *search)


def test_commands_reject_unknown_run_and_model(get_error, small_data, tmp_path):
    assert "no finished run 'a'" in get_error("blend", "a", "b")
    arguments = [small_data / "test.csv", "--model", tmp_path / "x", "--out", tmp_path / "out.csv"]
    assert "directory with a model" in get_error("predict", *arguments)


def test_doctor_rejects_file_before_importing_torch(small_data):
    code = "import sys; sys.modules['torch'] = None; from flows.cli import main; main()"
    command = [sys.executable, "-P", "-c", code, "doctor", "--train", small_data / "test.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2 and "lacks the column pressure" in result.stderr
