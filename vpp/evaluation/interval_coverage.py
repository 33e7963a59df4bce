"""The coverage of the prediction intervals, on breaths that didn't calibrate them."""

import numpy as np
from pydantic import BaseModel

from vpp.data.breaths import Breaths
from vpp.data.ragged import get_strided_slice
from vpp.evaluation.bootstrap import bootstrap_mae_difference
from vpp.inference import intervals
from vpp.inference.intervals import IntervalModel, Residuals
from vpp.inference.prediction import Prediction
from vpp.rig import is_on_sensor_grid


class IntervalCoverage(BaseModel):
    """Results over unmatched scored steps. Widths are before the matcher's bounds narrow them."""

    coverage: float  # the fraction of steps whose true pressure is inside the interval
    low: float  # `low` and `high` are its 95% bootstrap interval over breaths
    high: float
    mean_width: float
    constant_width: float  # of one interval for all steps, calibrated in the same way
    step_count: int


def cross_validate_intervals(train: Breaths, out_of_fold: Prediction) -> IntervalCoverage | None:
    """Return the coverage on each fold of `train`, of intervals calibrated on the other folds.

    It uses the sample of breaths that `Predictor.calibrate` does. Returns None if too few of them
    have an unmatched step.
    """
    snap = is_on_sensor_grid(train.truth[train.scored])
    sample = get_strided_slice(len(train), intervals.MAX_CALIBRATION_BREATHS)
    residuals = Residuals.collect(train.take(sample), out_of_fold.take(sample), snap)
    if residuals.breath_count < intervals.MIN_CALIBRATION_BREATHS:
        return None
    half_width, constant_half_width = np.empty((2, len(residuals.absolute_error)))
    for mask in residuals.get_fold_masks():
        calibration = residuals.select_steps(~mask)
        model = IntervalModel.fit(calibration)
        half_width[mask] = model.compute_half_width(residuals.features[mask], snap)
        constant_half_width[mask] = intervals.compute_conformal_quantile(
            calibration.absolute_error, calibration.breath_count
        )
    covered_counts = np.bincount(residuals.breath_index, residuals.absolute_error <= half_width)
    # Like an MAE, the coverage is a ratio of two sums over breaths.
    coverage, low, high = bootstrap_mae_difference(
        covered_counts, np.zeros_like(covered_counts), np.bincount(residuals.breath_index)
    )
    return IntervalCoverage(
        coverage=coverage,
        low=low,
        high=high,
        mean_width=2 * half_width.mean(),
        constant_width=2 * constant_half_width.mean(),
        step_count=len(half_width),
    )
