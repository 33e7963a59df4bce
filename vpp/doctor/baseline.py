"""Comparison of a run's out-of-fold predictions with gradient-boosted trees."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from vpp.data.breaths import Breaths
from vpp.doctor.finding import Finding
from vpp.evaluation.bootstrap import bootstrap_mae_difference
from vpp.features import MAX_WINDOW, build_examples
from vpp.features.duplicates import compute_fingerprints, group_duplicates
from vpp.inference.prediction import Prediction

FOLD_COUNT = 5
MAX_TRAIN_BREATHS = 4000  # per fold
BATCH_BREATHS = 1000  # bounds the memory of the feature arrays


def check_baseline(breaths: Breaths, prediction: Prediction, advice: str) -> Finding:
    """Return a warning with `advice` unless `prediction` has a significantly lower MAE than trees.

    Only unmatched steps are compared, since the matcher would give trees the same matched steps.
    """
    check = "tree baseline"
    is_scored = breaths.scored & (breaths.step < MAX_WINDOW)
    is_compared = is_scored & ~prediction.matched
    breath_index = breaths.repeat_per_step(np.arange(len(breaths)))
    step_counts = np.bincount(breath_index[is_compared], minlength=len(breaths))
    # With enough breaths, two folds already give each model `MAX_TRAIN_BREATHS`.
    fold_count = 2 if len(breaths) >= 2 * MAX_TRAIN_BREATHS else FOLD_COUNT
    folds = breaths.repeat_per_step(group_duplicates(compute_fingerprints(breaths)) % fold_count)
    if len(np.unique(folds[is_compared])) < 2:
        return Finding(check, "skip", "Too few breaths have unmatched steps for cross-validation.")

    baseline = np.full(len(is_scored), np.nan)
    with threadpool_limits(1):  # OpenMP threads busy-wait, which is slow on loaded cores
        for fold in np.unique(folds[is_compared]):
            trees = _fit_trees(breaths, is_scored & (folds != fold))
            for rows, features in _iterate_features(breaths, is_compared & (folds == fold)):
                baseline[rows] = trees.predict(features)

    run_errors, tree_errors = (
        np.bincount(breath_index, np.where(is_compared, np.abs(pressure - breaths.truth), 0))
        for pressure in (prediction.pressure, baseline)
    )
    result = bootstrap_mae_difference(run_errors, tree_errors, step_counts)
    step_count = step_counts.sum()
    detail = (
        f"On all {step_count:,} unmatched steps, the out-of-fold MAE is "
        f"{run_errors.sum() / step_count:.3f} for the run and {tree_errors.sum() / step_count:.3f} "
        f"for gradient-boosted trees: a difference of {result.difference:+.3f} "
        f"(95% interval {result.low:+.3f} to {result.high:+.3f})."
    )
    if result.is_improvement:
        return Finding(check, "ok", detail)
    comparison = "worse" if result.low > 0 else "not significantly better"
    return Finding(check, "warn", detail, f"The networks are {comparison} than trees. {advice}")


def _fit_trees(breaths: Breaths, row_mask: np.ndarray) -> HistGradientBoostingRegressor:
    """Return trees fitted to the rows in `row_mask` of at most `MAX_TRAIN_BREATHS` breaths."""
    candidates = _find_breaths(breaths, row_mask)
    is_selected = np.zeros(len(breaths), bool)
    is_selected[np.random.default_rng(0).permutation(candidates)[:MAX_TRAIN_BREATHS]] = True
    batches = _iterate_features(breaths, row_mask & breaths.repeat_per_step(is_selected))
    rows, features = map(np.concatenate, zip(*batches, strict=True))
    trees = HistGradientBoostingRegressor(max_iter=200, early_stopping=False, random_state=0)
    return trees.fit(features, breaths.truth[rows])


def _iterate_features(
    breaths: Breaths, row_mask: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of the rows in `row_mask`: (n,) row indices and (n, columns) features."""
    indices = _find_breaths(breaths, row_mask)
    for batch_indices in np.array_split(indices, -(-len(indices) // BATCH_BREATHS)):
        batch, rows = breaths.take(batch_indices), breaths.get_row_indices(batch_indices)
        batch_mask = row_mask[rows]
        breath_index, step = (
            batch.repeat_per_step(np.arange(len(batch)))[batch_mask],
            batch.step[batch_mask],
        )
        examples = build_examples(batch, None, "winners", int(step.max()) + 1)
        features = [examples.per_step[breath_index, step], examples.per_breath[breath_index]]
        yield rows[batch_mask], np.hstack(features)


def _find_breaths(breaths: Breaths, row_mask: np.ndarray) -> np.ndarray:
    """Return the indices of the breaths that have a row in `row_mask`."""
    return np.flatnonzero(np.logical_or.reduceat(row_mask, breaths.bounds[:-1]))
