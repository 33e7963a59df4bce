"""The flows' stage logic, run in this process against the shared servers."""

import io

import pandas as pd
import pytest

import vpp
from tasks.storage import resolve_storage_path
from tests.support.released_home import assert_same_predictions, extract_released_home


def test_rerun_retrains_only_when_training_values_change(
    cluster, two_node_run, shared_bucket, interruptible_arguments, small_data, tmp_path
):
    frame = pd.read_csv(small_data / "train.csv", engine="pyarrow")
    file = tmp_path / "train.csv"
    arguments = [*interruptible_arguments, "--train", file, "--test", small_data / "test.csv"]
    arguments += ["--store", f"{shared_bucket}/vpp"]
    frame.sample(frac=1, random_state=0).to_csv(file, index=False, sep=";")
    assert cluster.shell.invoke_vpp(*arguments).json["trials_trained"] == 0

    frame.loc[[3, 4], "pressure"] = frame.pressure[[4, 3]].to_numpy()
    frame.to_csv(file, index=False)
    edited = cluster.shell.invoke_vpp(*arguments).json
    assert edited["trials_trained"] == 2
    assert edited["cv_mae"] != two_node_run.json["cv_mae"]


def test_blend_of_released_runs_fits_weights_and_saves_model(cluster, minio, bucket, tmp_path):
    released = extract_released_home(tmp_path)
    resolve_storage_path(released.home / "store").copy_directory_to(resolve_storage_path(bucket))
    summaries = [released.get_summary(label) for label in ("lstm", "final_fit", "blend")]
    run_names = [summary["run"] for summary in summaries]
    blend = cluster.shell.invoke_vpp(
        "blend", *run_names, "--fit-weights", "--store", bucket, "--json"
    ).json

    assert (blend["trials_trained"], blend["trials_reused"]) == (0, 13)
    assert [part["name"] for part in blend["weights"]] == run_names and blend["cross_fitted"]
    assert sum(part["weight"] for part in blend["weights"]) == pytest.approx(1)
    out_of_fold = pd.read_parquet(io.BytesIO(minio.read_object(blend["out_of_fold"])))
    train = vpp.read(released.data / "train.csv")
    assert vpp.score(train, out_of_fold.pressure) == pytest.approx(blend["cv_mae"])
    assert blend["cv_mae"] < max(summary["cv_mae"] for summary in summaries)
    with resolve_storage_path(
        f"{bucket}/runs/{blend['run']}/model"
    ).open_local_directory() as model:
        predicted = vpp.predict(vpp.read(released.data / "test.csv"), model)
    submission = io.BytesIO(minio.read_object(blend["submission"]))
    assert_same_predictions(predicted, pd.read_csv(submission, engine="pyarrow"))


def test_tune_stops_poor_trials_early_and_writes_runnable_recipe(
    cluster, small_data, store, tmp_path
):
    common = ["--train", small_data / "train.csv", "--store", store, "--json"]
    search = [
        "--search",
        "learning_rate=0.01,0.003,1.0e-7,1.0e-8,1.0e+30",
        "--out",
        tmp_path / "best.yaml",
    ]
    sizes = ["--folds", 2, "--epochs", 20, "--set", "width=16", "--set", "pretrain_ratio=0.1"]
    ranking = cluster.shell.invoke_vpp("tune", *common, *search, *sizes).json["ranking"]
    assert ranking[0]["settings"]["learning_rate"] >= 0.003
    stopped, diverged = ranking[-2:]
    assert stopped["finished"] == 0 and stopped["validation_mae"] > ranking[0]["validation_mae"]
    assert diverged["settings"]["learning_rate"] == 1e30 and diverged["validation_mae"] is None
    assert len(cluster.search_runs("attributes.run_name LIKE 'try%pretrain%'")) == 5
    assert len(cluster.search_runs("attributes.run_name LIKE 'try%fold0%'")) == 4

    summary = cluster.shell.invoke_vpp("run", *common, "--recipe", tmp_path / "best.yaml").json
    assert (summary["trials_trained"], summary["trials_reused"]) == (1, 1)
    assert len(cluster.list_trials(summary)) == 2  # the search's pre-training is reused
    assert summary["submission"] is None


def test_default_recipe_is_accurate_on_real_breaths(cluster, real_data, minio, store):
    arguments = ["--data", real_data, "--folds", 2, "--epochs", 2, "--store", store, "--json"]
    summary = cluster.shell.invoke_vpp("run", *arguments).json
    assert summary["cv_mae"] < 0.4
    assert min(summary["matched_share"], summary["test_matched_share"]) > 0.75
    assert not summary["simulated"] and summary["cv_mae_applies_to_test"]
    row_count = minio.read_object(summary["submission"]).count(b"\n") - 1
    assert row_count == len(pd.read_csv(real_data / "test.csv"))
