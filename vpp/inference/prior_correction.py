"""Correction of a prior at unmatched steps, from its residuals at the neighbouring matches.

The correction is linear in those residuals. Its coefficients are fitted to the input itself: some
matches are masked, and their residuals are predicted from the rest. So it needs no label, and a
prior whose residuals can't be predicted is left as it is.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vpp import rig
from vpp.data.breaths import Breaths
from vpp.data.ragged import get_strided_slice
from vpp.matcher.matches import Matches

MAX_FIT_BREATHS = 1500
MASK_ROUND_COUNT = 6  # masks for each of those breaths
NEIGHBOUR_COUNT = 4  # matches on each side of a step
MIN_STANDARD_ERRORS = 2  # of the cross-validated decrease in MAE
# Each pair weights a mean of the neighbours' residuals: the difference in the prior, in cmH₂O, that
# divides a weight by e, and the weight's factor per step. Errors recur where the pressure does.
SIMILARITY_KERNELS = ((1, 0.9), (5, 0.7), (3, 1.0))
_CHUNK_BREATH_COUNT = 4096  # bounds the memory of the features
_MAX_MASK_STEPS = 256  # the matcher decodes no later step
_ITERATION_COUNT = 15
_RIDGE_PENALTY = 10  # with residuals scaled to a mean absolute value of 1


class _Steps(NamedTuple):
    """(rows,) arrays for the scored steps of some breaths."""

    breath_index: np.ndarray
    step: np.ndarray
    prior: np.ndarray
    residual: np.ndarray  # NaN where unmatched


def correct_prior(breaths: Breaths, matches: Matches, prior: np.ndarray) -> np.ndarray:
    """Return the (rows,) `prior`, corrected at the scored steps that `matches` leaves unmatched."""
    if not matches.matched.any():
        return prior
    prior = prior.clip(rig.PRESSURE_MIN, rig.PRESSURE_MAX)
    residual, step = matches.pressure - prior, breaths.step
    if not (scale := np.nanmean(np.abs(residual))):
        return prior

    def select_steps(selection: slice) -> tuple[np.ndarray, _Steps]:
        rows, length = breaths.get_row_indices(selection), breaths.length[selection]
        is_scored = ~breaths.u_out[rows]
        rows, breath_index = rows[is_scored], np.repeat(np.arange(len(length)), length)[is_scored]
        return rows, _Steps(breath_index, step[rows], prior[rows], residual[rows] / scale)

    _, sample = select_steps(get_strided_slice(len(breaths), MAX_FIT_BREATHS))
    if (coefficients := _fit_to_masked_matches(sample)) is None:
        return prior
    for start in range(0, len(breaths), _CHUNK_BREATH_COUNT):
        rows, steps = select_steps(slice(start, start + _CHUNK_BREATH_COUNT))
        is_gap = np.isnan(steps.residual)
        prior[rows[is_gap]] += scale * np.einsum(
            "rf,f", _build_features(steps, is_gap), coefficients
        )
    return prior


def _fit_to_masked_matches(steps: _Steps) -> np.ndarray | None:
    """Return the coefficients, or None unless they lower the MAE of other breaths significantly."""
    masks = list(_draw_masks(steps))
    if not any(mask.any() for mask in masks):
        return None
    features = np.concatenate([_build_features(steps, mask) for mask in masks])
    rows = np.concatenate([np.flatnonzero(mask) for mask in masks])
    targets, breath_index = steps.residual[rows], steps.breath_index[rows]

    improvements = np.abs(targets)
    for is_held_out in (breath_index % 2 == 0, breath_index % 2 == 1):
        coefficients = _fit_median_regression(features[~is_held_out], targets[~is_held_out])
        errors = np.abs(targets - np.einsum("rf,f", features, coefficients))
        improvements[is_held_out] -= errors[is_held_out]
    breath_improvements = np.bincount(breath_index, improvements)
    if breath_improvements.sum() <= MIN_STANDARD_ERRORS * np.linalg.norm(breath_improvements):
        return None
    return _fit_median_regression(features, targets)


def _draw_masks(steps: _Steps) -> Iterator[np.ndarray]:
    """Yield (rows,) masks of matched steps. Each breath gets the gaps of a random breath."""
    is_gap, step = np.isnan(steps.residual), steps.step.clip(max=_MAX_MASK_STEPS - 1)
    patterns = np.zeros((steps.breath_index.max(initial=0) + 1, step.max(initial=0) + 1), bool)
    patterns[steps.breath_index[is_gap], step[is_gap]] = True
    sources, rng = np.flatnonzero(patterns[:, 1:].any(axis=1)), np.random.default_rng(0)
    for _ in range(MASK_ROUND_COUNT if len(sources) else 0):
        yield patterns[rng.choice(sources, len(patterns))[steps.breath_index], step] & ~is_gap


def _build_features(steps: _Steps, row_mask: np.ndarray) -> np.ndarray:
    """Return (rows in `row_mask`, features), from the residuals outside `row_mask`."""
    breath_index, step, prior, residual = steps
    rows, known_rows = np.flatnonzero(row_mask), np.flatnonzero(~row_mask & ~np.isnan(residual))
    offsets = np.array([-1 - np.arange(NEIGHBOUR_COUNT), np.arange(NEIGHBOUR_COUNT)])
    padded = np.pad(known_rows, NEIGHBOUR_COUNT, constant_values=-1)
    # (side, rank, rows): the earlier and the later matches, nearest first
    neighbours = padded[known_rows.searchsorted(rows) + offsets[..., None] + NEIGHBOUR_COUNT]
    is_valid = (neighbours >= 0) & (breath_index[neighbours] == breath_index[rows])
    values = np.where(is_valid, residual[neighbours], 0)
    distance = np.abs(step[neighbours] - step[rows]).clip(min=1)

    counts = np.bincount(breath_index[known_rows], minlength=breath_index.max(initial=0) + 1)
    breath_means = np.bincount(breath_index[known_rows], residual[known_rows], len(counts)) / (
        counts + 1
    )
    nearest, lag = values[:, 0], distance[:, 0] - 1
    side_means = values.sum(axis=1) / is_valid.sum(axis=1).clip(min=1)
    local = np.vstack(
        [
            nearest * 0.5**lag,
            nearest * 0.85**lag,
            side_means * 0.7**lag,
            breath_means[breath_index[rows]],
        ]
    )
    is_interior = is_valid[:, 0].all(axis=0)
    columns = [local * is_interior, local * ~is_interior, np.ones(len(rows))]
    prior_difference = np.abs(prior[neighbours] - prior[rows])
    for width, decay in SIMILARITY_KERNELS:
        weights = is_valid * np.exp(np.log(decay) * distance - prior_difference / width)
        columns.append((weights * values).sum(axis=(0, 1)) / (weights.sum(axis=(0, 1)) + 0.1))
    return np.vstack(columns).T


def _fit_median_regression(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the coefficients with the lowest MAE, by iteratively reweighted least squares."""
    weights, penalty = np.ones(len(targets)), _RIDGE_PENALTY * np.eye(features.shape[1])
    columns = np.ascontiguousarray(features.T)
    # einsum uses no BLAS, whose threads would busy-wait between these small products.
    for _ in range(_ITERATION_COUNT):
        weighted = columns * weights
        gram = np.einsum("fr,gr", weighted, columns)
        coefficients = np.linalg.solve(gram + penalty, np.einsum("fr,r", weighted, targets))
        weights = 1 / np.abs(targets - np.einsum("fr,f", columns, coefficients)).clip(min=0.05)
    return coefficients
