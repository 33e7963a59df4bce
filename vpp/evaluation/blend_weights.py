"""Blend weights that minimise the out-of-fold MAE, and cross-fitting to score them."""

import numpy as np

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.features.duplicates import compute_fingerprints, group_duplicates

CROSS_FIT_FOLD_COUNT = 5
MIN_WEIGHT = 1e-3  # smaller weights become 0, so that the model omits their networks
_SMOOTHING = 1e-2  # the width of the loss's smoothed region, relative to the best part's MAE


def fit_weights(errors: np.ndarray) -> np.ndarray:
    """Return the (parts,) non-negative weights, summing to 1, whose mean has the lowest MAE.

    `errors` is (parts, rows): each part's prediction minus the truth. If it has no nonzero value,
    the weights are equal.
    """
    from scipy.optimize import minimize  # slow to import, and only this option needs it

    part_count = len(errors)
    if not errors.any():
        return np.full(part_count, 1 / part_count)
    maes = np.abs(errors).mean(axis=1)
    if maes.min() == 0:
        return (maes == 0) / np.count_nonzero(maes == 0)
    # The variables are weights times relative MAEs, so a very poor part keeps the problem scaled.
    factors, scaled_errors = maes.min() / maes, errors / maes[:, None]

    def compute_loss(variables: np.ndarray) -> tuple[float, np.ndarray]:
        error = variables @ scaled_errors
        loss = np.sqrt(error**2 + _SMOOTHING**2)
        return loss.mean(), scaled_errors @ (error / loss) / len(error)

    result = minimize(
        compute_loss,
        factors / (factors @ factors),
        jac=True,
        method="SLSQP",
        bounds=[(0, None)] * part_count,
        constraints={"type": "eq", "fun": lambda x: x @ factors - 1, "jac": lambda _: factors},
        options={"ftol": 1e-9},
    )
    weights = result.x * factors
    weights[weights < MIN_WEIGHT * weights.max()] = 0
    return weights / weights.sum()


def cross_fit_weights(
    breaths: Breaths, pressures: np.ndarray, row_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (parts,) weights fitted on all `breaths`, and (breaths, parts) cross-fitted ones.

    `pressures` is (parts, rows), and the fit uses the rows in `row_mask`. A breath's cross-fitted
    weights come from the other folds, so they depend on no pressure of it or of a copy of it.
    """
    folds = group_duplicates(compute_fingerprints(breaths)) % CROSS_FIT_FOLD_COUNT
    if not folds.any():
        raise InputError("fit_weights requires at least 2 distinct training breaths; got 1.")
    errors = pressures[:, row_mask] - breaths.truth[row_mask]
    row_folds = breaths.repeat_per_step(folds)[row_mask]
    fold_weights = [fit_weights(errors[:, row_folds != fold]) for fold in range(folds.max() + 1)]
    return fit_weights(errors), np.array(fold_weights)[folds]
