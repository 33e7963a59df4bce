"""Calibration, on synthetic predictions whose error distribution is known."""

from dataclasses import replace

import numpy as np
import pytest

from vpp.data.precision import FLOAT32, round_breaths
from vpp.evaluation.interval_coverage import cross_validate_intervals
from vpp.inference.intervals import IntervalModel, Residuals, add_intervals
from vpp.inference.prediction import Prediction
from vpp.matcher import Matches, Method
from vpp.rig import snap_to_grid
from vpp.simulator import simulate

TRAIN, TEST = simulate(400, seed=0), simulate(400, seed=1)


def predict_with_noise(breaths, factor=1, snap=True):
    """Match a prefix of each inhale. Errors grow with the distance from its end."""
    rng = np.random.default_rng(len(breaths))
    distance = breaths.step - breaths.repeat_per_step(rng.integers(30, size=len(breaths)))
    matched = breaths.scored & (distance <= 0)
    noise = factor * 0.02 * distance.clip(0) ** 1.5 * rng.normal(size=len(distance))
    pressure = snap_to_grid(breaths.truth + noise) if snap else breaths.truth + noise
    return Prediction(
        length=breaths.length,
        overridden=pressure,
        snapped=pressure,
        pressure=pressure,
        method=np.where(matched, Method.PI, 0).astype(np.int8),
    )


def fit_model(factor=1, digits=15):
    residuals = Residuals.collect(TRAIN, predict_with_noise(TRAIN, factor), snap=True)
    return IntervalModel.fit(residuals, digits)


def predict_intervals(models, breaths, matches=None, factor=1, window=32):
    matches = matches or Matches.create_empty(breaths.length)
    prediction = predict_with_noise(breaths, factor)
    return add_intervals(models, breaths, prediction, matches, snap=True, window=window)


def compute_coverage(breaths, prediction):
    truth = breaths.truth.round(12)  # as a file may hold it
    is_covered = (prediction.lower <= truth) & (truth <= prediction.upper)
    return is_covered[breaths.scored & ~prediction.matched].mean()


def test_intervals_cover_nominal_fraction_of_new_breaths():
    prediction = predict_intervals([fit_model()], TEST)
    assert compute_coverage(TEST, prediction) == pytest.approx(0.9, abs=0.02)


def test_each_breath_uses_calibration_of_its_precision():
    models = [fit_model(), fit_model(factor=3, digits=8)]
    for breaths, factor in [(TEST, 1), (round_breaths(TEST, FLOAT32), 3)]:
        prediction = predict_intervals(models, breaths, factor=factor)
        assert compute_coverage(breaths, prediction) == pytest.approx(0.9, abs=0.02)


def test_unmatched_breaths_use_lowest_precision_if_input_has_few_matches():
    models = [fit_model(), fit_model(factor=3, digits=3)]
    prediction = replace(predict_with_noise(TEST), method=np.zeros(len(TEST.u_in), np.int8))
    arguments = (TEST, prediction, Matches.create_empty(TEST.length))
    expected = add_intervals(models[1:], *arguments, snap=True, window=32)
    for has_few_matches in (False, True):
        actual = add_intervals(
            models, *arguments, snap=True, window=32, has_few_matches=has_few_matches
        )
        assert np.array_equal(actual.upper, expected.upper, equal_nan=True) == has_few_matches


def test_intervals_are_exact_where_matched_and_empty_where_no_network_predicts():
    prediction = predict_intervals([fit_model()], TEST, window=25)
    matched = prediction.matched
    for limit in (prediction.lower, prediction.upper):
        np.testing.assert_array_equal(limit[matched], prediction.pressure[matched])
        np.testing.assert_array_equal(np.isnan(limit), ~matched & (TEST.u_out | (TEST.step >= 25)))


def test_intervals_stay_within_matcher_bounds():
    pressure = predict_with_noise(TEST).pressure
    matches = replace(Matches.create_empty(TEST.length), lower=pressure)
    bounded, unbounded = (predict_intervals([fit_model()], TEST, m) for m in (matches, None))
    np.testing.assert_allclose(bounded.lower[TEST.scored], pressure[TEST.scored], atol=1e-8)
    np.testing.assert_array_equal(bounded.upper, unbounded.upper)


def test_cross_validation_shows_intervals_narrower_than_constant():
    result = cross_validate_intervals(TRAIN, predict_with_noise(TRAIN))
    assert 0.87 < result.low < result.coverage < result.high < 0.93
    assert result.mean_width < 0.85 * result.constant_width


def test_cross_validation_is_independent_of_pressure_units():
    results = []
    for factor in (1.001, 1001):
        train = replace(TRAIN, pressure=TRAIN.pressure * factor)
        results.append(cross_validate_intervals(train, predict_with_noise(train, factor, False)))
    assert results[1].coverage == pytest.approx(results[0].coverage, abs=1e-3)
    assert results[1].mean_width == pytest.approx(1000 * results[0].mean_width)


def test_cross_validation_returns_none_for_too_few_breaths():
    train = TRAIN.take(slice(9))
    assert cross_validate_intervals(train, predict_with_noise(train)) is None
