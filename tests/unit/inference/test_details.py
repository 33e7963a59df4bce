"""`vpp.predict(details=True)` and `vpp predict --details`, with trained networks."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import vpp
from tests.support.commands import invoke_vpp
from vpp.data.breaths import Breaths
from vpp.errors import InputWarning
from vpp.predictor import Predictor
from vpp.simulator import simulate

FRAME = vpp.simulate(200, seed=1)
# New breaths with the ids of the 48 that the members held out, which are too few for these tests.
CALIBRATION_BREATHS = Breaths.concatenate([simulate(48, seed) for seed in range(2, 8)])


@pytest.fixture(scope="module")
def predictor(current_model):
    return Predictor.load(current_model).calibrate(CALIBRATION_BREATHS)


def compute_coverage(frame, result):
    is_covered = frame.pressure.between(result.lower, result.upper)
    return is_covered[(frame.u_out == 0) & result.method.isna()].mean()


def test_details_add_columns_and_keep_pressures(predictor):
    result = vpp.predict(FRAME, predictor, details=True)
    assert list(result) == ["id", "pressure", "method", "lower", "upper"]
    pd.testing.assert_frame_equal(result[["id", "pressure"]], vpp.predict(FRAME, predictor))
    blind_method = vpp.match(FRAME).method.dropna()
    assert result.method[blind_method.index].equals(blind_method)
    matched = result.dropna(subset="method")
    assert matched.lower.equals(matched.pressure) and matched.upper.equals(matched.pressure)
    assert result.lower.isna().equals(FRAME.u_out == 1)
    # The two members together have smaller errors than either has out of fold.
    assert 0.85 < compute_coverage(FRAME, result) < 0.995


def test_intervals_are_independent_of_other_breaths(predictor):
    subset = FRAME[FRAME.breath_id % 7 == 0].sample(frac=1, random_state=0)
    expected = vpp.predict(FRAME, predictor, details=True).loc[subset.index]
    pd.testing.assert_frame_equal(vpp.predict(subset, predictor, details=True), expected)


def test_intervals_keep_coverage_on_rounded_input(predictor):
    with pytest.warns(InputWarning, match="3 decimals"):
        result = vpp.predict(FRAME.round({"u_in": 3, "time_step": 3}), predictor, details=True)
    assert 0.8 < compute_coverage(FRAME, result) < 0.98


def test_model_without_matcher_has_intervals(predictor):
    manifest = predictor.manifest.model_copy(update={"match": False, "match_profile": None})
    unmatched = replace(predictor, manifest=manifest).calibrate(CALIBRATION_BREATHS)
    result = vpp.predict(FRAME, unmatched, details=True)
    assert result.method.isna().all()
    assert 0.8 < compute_coverage(FRAME, result) < 0.98


def test_model_without_calibration_gives_methods_and_warning(model_directory):
    with pytest.warns(InputWarning, match="no calibration.*train it again"):
        result = vpp.predict(FRAME, model_directory, details=True)
    assert result.method.notna().any()
    assert result.lower.notna().equals(result.method.notna())


def test_predict_command_writes_details_of_saved_model(predictor, tmp_path):
    predictor.save(tmp_path / "model")
    FRAME.to_parquet(tmp_path / "in.parquet")
    output = tmp_path / "out.csv"
    arguments = [tmp_path / "in.parquet", "--model", tmp_path / "model", "--out", output]
    invoke_vpp("predict", *arguments, "--details")
    expected, actual = vpp.predict(FRAME, predictor, details=True), pd.read_csv(output)
    assert actual.method.fillna("").tolist() == expected.method.fillna("").tolist()
    np.testing.assert_allclose(actual[["lower", "upper"]], expected[["lower", "upper"]], atol=1e-12)
    invoke_vpp("predict", *arguments)  # replaces its own output without --force
    assert list(pd.read_csv(output)) == ["id", "pressure"]
