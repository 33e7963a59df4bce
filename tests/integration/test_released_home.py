"""Everything that release 0.1.0 stored opens, and gives the predictions that it gave then."""

import io
import sys

import mlflow.pyfunc
import pandas as pd
import pytest
import torch

import vpp
from tasks.runs.repository import load_run
from tasks.storage import locate_store
from tests.support.commands import Shell, invoke_vpp
from tests.support.released_home import (
    RUN_LABELS,
    assert_same_predictions,
    extract_released_home,
)
from vpp.evaluation.metrics import evaluate_prediction
from vpp.recipes import load_recipe

PREDICT_WITH_STORED_CODE = """
import sys, mlflow.pyfunc, pandas
model = mlflow.pyfunc.load_model(sys.argv[1])
print(model.predict(pandas.read_csv(sys.argv[2], engine="pyarrow")).to_csv(index=False))
assert "/code/vpp/" in sys.modules["vpp"].__file__
"""


@pytest.fixture(scope="module")
def extracted(tmp_path_factory):
    return extract_released_home(tmp_path_factory.mktemp("release"))


@pytest.fixture
def released(extracted, monkeypatch):
    monkeypatch.setenv("VPP_HOME", str(extracted.home))
    return extracted


def read_csv(source):
    return pd.read_csv(source, engine="pyarrow")


def read_submission(released, label):
    return read_csv(released.get_summary(label)["submission"])


@pytest.mark.parametrize("label", RUN_LABELS)
def test_predict_command_reproduces_released_submission(released, label, tmp_path):
    model, output = released.get_summary(label)["model"], tmp_path / "pressure.csv"
    invoke_vpp("predict", released.data / "test.csv", "--model", model, "--out", output)
    assert_same_predictions(read_csv(output), read_submission(released, label))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_predict_command_accepts_cpu_and_rejects_unavailable_gpu(released, tmp_path):
    model = released.get_run_directory(RUN_LABELS[0]) / "model"
    arguments = [released.data / "test.csv", "--model", model, "--out", tmp_path / "pressure.csv"]
    result = invoke_vpp("predict", *arguments, "--device", "gpu", exit_code=2)
    assert "device=gpu requires a GPU on this machine, but torch" in result.stderr
    assert "Wrote" in invoke_vpp("predict", *arguments, "--device", "cpu").stderr


def test_predict_command_defaults_to_released_champion(released, tmp_path):
    *_, label = (label for label in RUN_LABELS if released.get_summary(label)["champion"])
    invoke_vpp("predict", released.data / "test.csv", "--out", tmp_path / "pressure.csv")
    assert_same_predictions(read_csv(tmp_path / "pressure.csv"), read_submission(released, label))


@pytest.mark.parametrize("label", RUN_LABELS)
def test_load_reproduces_released_submission(released, label):
    model = vpp.load(released.get_run_directory(label) / "model")
    predicted = vpp.predict(vpp.read(released.data / "test.csv"), model)
    assert_same_predictions(predicted, read_submission(released, label))


@pytest.mark.parametrize("label", RUN_LABELS)
def test_pyfunc_with_installed_code_reproduces_released_submission(released, label, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", released.tracking_uri)
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow prepends the model's stored code
    model = mlflow.pyfunc.load_model(released.get_summary(label)["model"])
    predicted = model.predict(vpp.read(released.data / "test.csv"))
    assert_same_predictions(predicted, read_submission(released, label))


def test_pyfunc_with_stored_code_reproduces_released_submission(released):
    # This model doesn't use the matcher, whose stored copy would have to be compiled.
    shell = Shell(released.home, {"MLFLOW_TRACKING_URI": released.tracking_uri})
    arguments = [released.get_summary("gru")["model"], released.data / "test.csv"]
    output = shell.run_command(
        sys.executable, "-P", "-c", PREDICT_WITH_STORED_CODE, *arguments
    ).stdout
    assert_same_predictions(read_csv(io.BytesIO(output.encode())), read_submission(released, "gru"))


def test_store_command_lists_released_runs_with_mae(released):
    lines = invoke_vpp("store").stdout.splitlines()
    for summary in map(released.get_summary, RUN_LABELS):
        [line] = (line for line in lines if summary["run"] in line)
        assert f"{summary['cv_mae']:.4f}" in line


@pytest.mark.parametrize("label", ["final_fit", "blend"])
def test_doctor_examines_released_run(released, label):
    output = invoke_vpp("doctor", "--run", released.get_summary(label)["run"], "--json")
    verdicts = {check["check"]: check["verdict"] for check in output.json["checks"]}
    assert verdicts["divergence"] == "ok"
    assert verdicts["tree baseline"] in ("ok", "warn")


def test_released_out_of_fold_predictions_reproduce_stored_evaluation(released):
    run = load_run(released.get_summary("lstm")["run"], locate_store())
    evaluation = evaluate_prediction(run.breaths, run.prediction)
    assert "networks" in evaluation.by_stage
    assert evaluation.by_stage == pytest.approx(run.record.evaluation.by_stage)


def test_released_recipe_files_load_with_same_values(released):
    written = load_recipe(released.root / "recipe.yaml")
    assert written == load_recipe(released.root / "dumped_recipe.yaml")
    assert written.final_fit
    assert [(n.architecture, n.weight, n.learning_rate) for n in written.networks] == [
        ("lstm", 2, 0.02),
        ("gru", 1, 0.02),
    ]
