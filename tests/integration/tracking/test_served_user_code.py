"""A registered model with a user's code and an extra column, through MLflow's loader."""

import json
import shutil
import sys

import mlflow.pyfunc
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations

import vpp
from tasks.storage import locate_store
from tasks.tracking.tracker import create_client
from tests.support.local_runs import publish_run
from tests.support.user_code import train_recipe, write_project


def test_pyfunc_serves_user_code_after_its_files_are_deleted(tmp_path, monkeypatch):
    frame = vpp.simulate(48).assign(flow=lambda frame: frame.u_in / frame.R)
    frame.to_csv(tmp_path / "train.csv", index=False)
    check = 'assert block.extra["flow"].min() >= 0\n            return {'
    write_project(tmp_path / "project", {"return {": check})
    monkeypatch.setenv("VPP_MODEL_NAME", "served-user-code")
    monkeypatch.setattr("tests.support.local_runs.train_predictor", train_recipe)
    monkeypatch.setattr("vpp.report.render_report", lambda *_: "")
    monkeypatch.setattr(sys, "path", list(sys.path))  # MLflow adds the model's code to it
    store = locate_store(str(tmp_path / "store"))
    summary = publish_run(
        store,
        str(tmp_path / "train.csv"),
        architecture=f"{tmp_path}/project/my_models.py:Mlp",
        features=["raw", f"{tmp_path}/project/my_features.py:compute_effort"],
        options={"gain": 2},
        extra_columns=["flow"],
    )
    shutil.rmtree(tmp_path / "project")

    version = create_client().get_model_version(*summary.model.split("/")[1:])
    model = mlflow.pyfunc.load_model(version.source)
    frame = frame.head(160)
    expected = vpp.predict(frame, (store / "runs" / summary.run / "model").path, trust_code=True)
    body = json.dumps({"dataframe_split": frame.to_dict(orient="split", index=False)})
    result = invocations(body, "application/json", model, model.metadata.get_input_schema())
    served = pd.DataFrame(json.loads(result.response)["predictions"])
    pd.testing.assert_frame_equal(served, expected)

    with pytest.raises(MlflowException) as error:
        model.predict(frame.assign(flow=-1.0))
    assert str(error.value) == (
        f"{tmp_path}/project/my_features.py:compute_effort failed to compute its columns."
    )
