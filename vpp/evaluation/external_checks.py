"""Detection of data leakage in out-of-fold predictions that were made outside vpp."""

import numpy as np

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.tables.predictions import TRUTH_TOLERANCE

MAX_EXACT_FRACTION = 0.95  # of the unmatched steps
MIN_STEP_COUNT = 30  # the checks are skipped for smaller samples
# cmH₂O. The competition's best networks scored 0.094 over all steps, most of them easier ones.
MIN_PLAUSIBLE_MAE = 0.09
MAX_TEST_MAE_RATIO = 1.5
MIN_STANDARD_ERRORS = 4


def reject_true_pressures(
    breaths: Breaths, pressure: np.ndarray, rows: np.ndarray, name: str
) -> None:
    """Raise InputError if the file `name`'s `pressure` is the truth in the mask `rows`."""
    is_exact = np.abs(pressure - breaths.truth)[rows] <= TRUTH_TOLERANCE
    if len(is_exact) >= MIN_STEP_COUNT and is_exact.mean() > MAX_EXACT_FRACTION:
        raise InputError(
            f"{name} must hold out-of-fold predictions; got the true pressure at "
            f"{is_exact.mean():.1%} of {len(is_exact):,} steps that were not matched, which is "
            "data leakage. Save each breath's prediction by a model that did not train on it, or "
            "select its column with --external-column NAME."
        )


def describe_implausible_mae(errors: np.ndarray, best_run_mae: float, name: str) -> str | None:
    """Return a warning if `errors`, at the unmatched steps, are too small to be out-of-fold."""
    if len(errors) < MIN_STEP_COUNT:
        return None
    mae = np.abs(errors).mean()
    if mae >= min(MIN_PLAUSIBLE_MAE, best_run_mae / 2):
        return None
    return (
        f"{name}: its MAE on unmatched steps is {mae:.4f}, against {best_run_mae:.4f} for the best "
        "run, which suggests data leakage. Check that each breath was predicted by a model that "
        "did not train on it, and that no feature uses the pressure."
    )


def compute_breath_maes(breaths: Breaths, errors: np.ndarray) -> np.ndarray:
    """Return the MAE of each breath that has a value in `errors`, which is (rows,) with NaN."""
    starts, has_error = breaths.bounds[:-1], ~np.isnan(errors)
    counts = np.add.reduceat(has_error, starts, dtype=np.int64)
    sums = np.add.reduceat(np.where(has_error, np.abs(errors), 0), starts)
    return sums[counts > 0] / counts[counts > 0]


def describe_test_mismatch(
    train_maes: np.ndarray, test_maes: np.ndarray, train_name: str, test_name: str
) -> str | None:
    """Return a warning if the test predictions are significantly worse than the out-of-fold ones.

    The arrays hold each breath's MAE at its matched steps, whose pressures are known in both files.
    """
    if min(len(train_maes), len(test_maes)) < 2:
        return None
    train_mae, test_mae = train_maes.mean(), test_maes.mean()
    standard_error = np.sqrt(sum(maes.var(ddof=1) / len(maes) for maes in (train_maes, test_maes)))
    min_difference = max(MIN_STANDARD_ERRORS * standard_error, TRUTH_TOLERANCE)
    if test_mae <= max(MAX_TEST_MAE_RATIO * train_mae, train_mae + min_difference):
        return None
    return (
        f"On matched steps, {test_name} has an MAE of {test_mae:.4f}, against {train_mae:.4f} for "
        f"{train_name}. Either the out-of-fold file has data leakage, such as predictions for "
        "breaths that the model trained on, or the test file is from another model or for other "
        "breaths."
    )
