"""A run reports its test file's own matched fraction wherever it reports the validation MAE."""

from pathlib import Path

import numpy as np

from tasks.runs.inputs import InputSources
from tasks.storage import resolve_storage_path
from tasks.tracking.tracker import create_client
from tests.support.local_runs import publish_run, write_data
from tests.support.transformations import cast_inputs
from vpp.simulator import simulate
from vpp.tables import write_breaths


def publish_with_test_dtype(directory, dtype):
    write_breaths(directory / "test.csv", cast_inputs(simulate(12, seed=1), dtype))
    train = write_data(directory / "train.csv", simulated=True)
    sources = InputSources(train, str(directory / "test.csv"))
    return publish_run(resolve_storage_path(directory / "store"), sources, match=True, epochs=1)


def test_run_warns_about_validation_mae_for_float16_test_file(tmp_path, monkeypatch):
    monkeypatch.setenv("VPP_MODEL_NAME", "float16")
    summary = publish_with_test_dtype(tmp_path, np.float16)
    assert summary.test_matched_share < 0.05 < 0.7 < summary.matched_share
    [warning] = summary.warnings
    assert "u_in has float16 precision" in warning
    assert "does NOT apply to the test file" in summary.format_rows()["Out-of-fold MAE"]
    assert "u_in has float16 precision" in Path(summary.report).read_text()
    client = create_client()
    [version] = client.search_model_versions("name = 'float16'")
    logged = client.get_run(version.run_id).data
    assert logged.metrics["test_matched_share"] == summary.test_matched_share
    assert logged.tags["warnings"] == warning

    rounded_mae, report = summary.cv_mae_at_test_precision, Path(summary.report).read_text()
    assert rounded_mae == logged.metrics["cv_mae_at_test_precision"] > 2 * summary.cv_mae
    assert logged.tags["test_precision"] == "u_in: float16, time_step: float16"
    assert f"{rounded_mae:.4f}" in summary.format_rows()["MAE at test precision"]
    assert f"{rounded_mae:.4f}" in report
    assert 0.8 < summary.interval_coverage == logged.metrics["interval_coverage"]
    assert f"cover <b>{summary.interval_coverage:.1%}" in report


def test_run_has_no_warning_for_full_precision_test(tmp_path, monkeypatch):
    monkeypatch.setenv("VPP_MODEL_NAME", "float64")
    summary = publish_with_test_dtype(tmp_path, np.float64)
    assert summary.test_matched_share > 0.7
    assert summary.warnings == []
    assert summary.cv_mae_at_test_precision is None
    assert f"{summary.test_matched_share:.1%}" in summary.format_rows()["Matched in test"]
