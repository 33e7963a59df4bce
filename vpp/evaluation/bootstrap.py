"""A paired bootstrap over breaths for the difference between two predictions' MAEs."""

from typing import NamedTuple

import numpy as np

from vpp.errors import InputError

RESAMPLE_COUNT = 2000
_MAX_BATCH_INDICES = 2**16  # so that one batch of resamples stays in the processor's cache


class MaeDifference(NamedTuple):
    """The candidate's MAE minus the baseline's, and its confidence interval."""

    difference: float
    low: float
    high: float

    @property
    def is_improvement(self) -> bool:
        """Whether the whole interval is below zero."""
        return self.high < 0


def bootstrap_mae_difference(
    candidate_errors: np.ndarray,
    baseline_errors: np.ndarray,
    step_counts: np.ndarray,
    *,
    folds: np.ndarray | None = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> MaeDifference:
    """Return the difference in MAE with its two-sided percentile interval.

    Each array has one value per breath, as `sum_errors_by_breath` returns them: the sums of
    absolute errors, and the number of scored steps. Breaths are resampled, not steps, because the
    errors within a breath are correlated. Fewer than two scored breaths give an infinite interval.

    `folds` gives each breath's fold, and makes the bootstrap resample folds as well. Each fold has
    its own trained networks, so the interval then includes the variance of training.
    """
    shapes = [np.shape(array) for array in (candidate_errors, baseline_errors, step_counts)]
    if len(set(shapes)) != 1:
        raise InputError(
            "candidate_errors, baseline_errors and step_counts must have the same shape; "
            f"got {shapes}."
        )
    scored = np.asarray(step_counts) > 0
    if not scored.any():
        raise InputError("step_counts must have a value greater than 0; got none.")
    differences = np.subtract(candidate_errors, baseline_errors, dtype=np.float64)[scored]
    counts = np.asarray(step_counts, np.float64)[scored]
    difference = float(differences.sum() / counts.sum())
    if len(counts) < 2:
        return MaeDifference(difference, -np.inf, np.inf)

    rng = np.random.default_rng(seed)
    fold = np.zeros(len(counts)) if folds is None else np.asarray(folds)[scored]
    masks = [fold == value for value in np.unique(fold)]
    # (folds, 2, resamples)
    totals = np.array([_resample_totals(differences[m], counts[m], rng) for m in masks])
    drawn_folds = rng.integers(len(masks), size=(len(masks), 1, RESAMPLE_COUNT))
    difference_totals, count_totals = np.take_along_axis(totals, drawn_folds, axis=0).sum(axis=0)
    estimates = difference_totals / count_totals
    low, high = np.quantile(estimates, [(1 - confidence) / 2, (1 + confidence) / 2])
    return MaeDifference(difference, float(low), float(high))


def _resample_totals(
    differences: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (2, resamples): the sums of `differences` and of `counts` in each resample."""
    batch_size = max(1, _MAX_BATCH_INDICES // len(counts))
    pairs = differences + 1j * counts  # one lookup then fetches both values
    totals = np.empty(RESAMPLE_COUNT, complex)
    for start in range(0, RESAMPLE_COUNT, batch_size):
        batch = totals[start : start + batch_size]
        indices = rng.integers(len(counts), size=(len(batch), len(counts)))
        batch[:] = pairs.take(indices).sum(axis=1)
    return np.array([totals.real, totals.imag])
