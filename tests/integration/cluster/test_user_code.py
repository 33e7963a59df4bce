"""A user's network and feature, on a cluster whose worker node can't see their files."""

import io
import shutil

import pandas as pd

from tests.support.released_home import assert_same_predictions
from tests.support.user_code import write_project


def test_user_code_trains_on_remote_node_and_predicts_after_deletion(
    cluster, minio, small_data, store, tmp_path
):
    for name in ("train.csv", "test.csv"):
        frame = pd.read_csv(small_data / name, engine="pyarrow")
        frame["flow"] = frame.u_in / frame.R
        if name == "train.csv":
            frame["kfold"] = 1 + frame.breath_id.rank(method="dense").astype(int) % 3
        frame.to_csv(tmp_path / name, index=False)
    recipe = write_project(tmp_path / "project", {"block.u_in": 'block.extra["flow"]'})
    arguments = ["--data", tmp_path, "--recipe", recipe, "--store", store, "--json"]
    arguments += ["--set", "extra_columns=[flow]", "--set", "fold_column=kfold"]
    # Enough epochs that one node can't finish all trials before the other starts.
    arguments += ["--epochs", 60]
    shell = cluster.shell.with_variables(VPP_MODEL_NAME="user-code")
    summary = shell.invoke_vpp("run", *arguments).json

    assert summary["trials_trained"] == 3
    assert cluster.worker_node.id in {run.data.tags["node"] for run in cluster.list_trials(summary)}
    out_of_fold = pd.read_parquet(io.BytesIO(minio.read_object(summary["out_of_fold"])))
    assert out_of_fold.fold.tolist() == pd.read_csv(tmp_path / "train.csv").kfold.tolist()

    shutil.rmtree(tmp_path / "project")
    output = tmp_path / "pressure.csv"
    shell.run_vpp("predict", tmp_path / "test.csv", "--model", summary["model"], "--out", output)
    submission = io.BytesIO(minio.read_object(summary["submission"]))
    assert_same_predictions(*(pd.read_csv(f, engine="pyarrow") for f in (output, submission)))
