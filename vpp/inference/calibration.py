"""Calibrate prediction intervals out of fold, at each of several input precisions."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from vpp.data.breaths import Breaths, sample_breaths
from vpp.data.precision import FLOAT32, count_digits, create_decimal_precision, round_breaths
from vpp.errors import RunError
from vpp.inference.intervals import (
    MAX_CALIBRATION_BREATHS,
    MIN_CALIBRATION_BREATHS,
    IntervalModel,
    Residuals,
)
from vpp.inference.manifest import Manifest
from vpp.inference.prediction import Prediction

# Rounded breaths have fewer matches and larger errors, so each precision is calibrated separately.
ROUNDED_PRECISIONS = (FLOAT32, create_decimal_precision(3))
MAX_ROUNDED_BREATHS = 600  # most have unmatched steps, and float32 is slow to match


def calibrate_intervals(
    manifest: Manifest, train: Breaths, predict_out_of_fold: Callable[[Breaths], Prediction]
) -> list[IntervalModel]:
    """Return a model for `train` as it is and, if matching is on, for each lower precision."""
    models = []

    def add_model(breaths: Breaths, digits: int) -> None:
        residuals = Residuals.collect(breaths, predict_out_of_fold(breaths), manifest.snap)
        if residuals.breath_count >= MIN_CALIBRATION_BREATHS:
            models.append(IntervalModel.fit(residuals, digits))

    sample = sample_breaths(train, MAX_CALIBRATION_BREATHS)
    train_digits = _get_typical_digits(sample)
    add_model(sample, train_digits)
    for precision in ROUNDED_PRECISIONS if manifest.match else ():
        rounded = round_breaths(sample_breaths(train, MAX_ROUNDED_BREATHS), precision)
        if (digits := _get_typical_digits(rounded)) < train_digits:
            with suppress(RunError):  # a network can return NaN where rounding makes times equal
                add_model(rounded, digits)
    return models


def _get_typical_digits(breaths: Breaths) -> int:
    return int(np.median(count_digits(breaths)))
