from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vpp
from tasks.runs.inputs import InputSources, read_inputs
from tasks.runs.repository import load_run
from tasks.storage import locate_store
from tasks.tracking.tracker import create_client
from tests.support.commands import invoke_vpp
from tests.support.local_runs import publish_run, write_data
from tests.support.networks import make_tiny_recipe


@pytest.fixture
def store(tmp_path):
    return locate_store(str(tmp_path / "store"))


@pytest.fixture
def train(tmp_path):
    return write_data(tmp_path / "train.csv", simulated=True)


def write_frame(path, frame):
    frame.to_parquet(path)
    return str(path)


def test_run_reports_holdout_mae_and_warns_about_training_copies(
    store, train, tmp_path, monkeypatch
):
    monkeypatch.setenv("VPP_MODEL_NAME", "holdout")
    copies = vpp.read(train).head(160).round(4).eval("breath_id = breath_id + 1000")
    frame = pd.concat([vpp.simulate(10, seed=1), copies]).drop(columns="id")
    holdout = write_frame(tmp_path / "holdout.parquet", frame)
    summary = publish_run(store, InputSources(train, holdout=holdout))

    predicted = vpp.predict(frame, Path(summary.report).parent)
    assert summary.holdout_mae == vpp.score(frame, predicted.pressure) != summary.cv_mae
    assert summary.format_rows()["Holdout MAE"] == f"{summary.holdout_mae:.4f}"
    assert f"<b>{summary.holdout_mae:.4f}</b>holdout MAE" in Path(summary.report).read_text()
    client = create_client()
    [version] = client.search_model_versions("name = 'holdout'")
    assert client.get_run(version.run_id).data.metrics["holdout_mae"] == summary.holdout_mae

    [warning] = summary.warnings
    assert "2 of 12 holdout breaths are copies of training breaths" in warning
    assert summary.cv_mae_applies_to_test
    assert load_run("latest", store).record.holdout.file == holdout


@pytest.mark.parametrize("copy_count", [0, 4, 10])
def test_test_copies_of_holdout_are_not_pseudo_labels(store, train, tmp_path, copy_count):
    frame = vpp.simulate(20, seed=1)
    breath_ids = frame.breath_id.unique()
    test = write_frame(tmp_path / "test.parquet", frame[frame.breath_id.isin(breath_ids[:10])])
    holdout_rows = frame[frame.breath_id.isin(breath_ids[10 - copy_count :])]
    holdout = write_frame(tmp_path / "holdout.parquet", holdout_rows.eval("breath_id = -breath_id"))

    inputs = read_inputs(store, InputSources(train, test, holdout=holdout), make_tiny_recipe())
    source = inputs.pseudo_label_source
    source_ids = source.shards.load_all().breath_id if source else []
    np.testing.assert_array_equal(source_ids, breath_ids[: 10 - copy_count])
    assert (source == inputs.test) == (copy_count == 0)  # so that cached trials are reused
    assert inputs.test.breath_count == 10
    assert inputs.holdout.warnings == []


@pytest.mark.parametrize(
    ("edit_frame", "message"),
    [
        (lambda frame: frame.drop(columns="pressure"), "pressure"),
        (lambda frame: frame.assign(u_out=1), "needs a row with u_out = 0"),
        (lambda frame: frame.assign(R=7), "column R"),
    ],
)
def test_invalid_holdout_is_rejected_before_any_server_starts(train, tmp_path, edit_frame, message):
    holdout = write_frame(tmp_path / "holdout.parquet", edit_frame(vpp.simulate(5, seed=1)))
    variables = {"VPP_HOME": str(tmp_path)}
    result = invoke_vpp(
        "run", "--train", train, "--holdout", holdout, exit_code=2, variables=variables
    )
    assert "holdout.parquet" in result.stderr and message in result.stderr
    assert not (tmp_path / "logs").exists()
