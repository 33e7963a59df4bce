"""Combine the members' outputs: a median within each group, then a weighted mean."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import inf
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from vpp.errors import InputError
from vpp.matcher.matches import Matches

Weight = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class MemberGroup(BaseModel):
    """Consecutive members that are reduced to one median: one network of one run."""

    network: str | None  # None in format version 1, where one group holds every member
    weight: Weight  # in the mean across groups
    member_weights: list[Weight] = Field(min_length=1)  # in the median within the group


def get_group_slices(groups: Sequence[MemberGroup]) -> list[slice]:
    """Return the range of member indices of each group."""
    stops = accumulate(len(group.member_weights) for group in groups)
    return [slice(start, stop) for start, stop in pairwise([0, *stops])]


def validate_blend_weights(
    weights: Sequence[float] | None, run_count: int, external_count: int = 0
) -> list[float]:
    """Return a weight for each run and external: `weights`, or equal weights if there are none."""
    count = run_count + external_count
    weights = [1.0] * count if weights is None or not len(weights) else list(weights)
    if len(weights) != count or not all(0 < weight < inf for weight in weights):
        raise InputError(
            f"weights must hold {count} finite values greater than 0, one for each run"
            f"{' and then each external' if external_count else ''}; got {weights}."
        )
    return weights


def normalize_weights(weights: Sequence[float], total: float = 1) -> list[float]:
    """Scale `weights` to sum to `total`, with no overflow and no underflow to 0."""
    scaled = np.divide(weights, max(weights))
    return np.maximum(total * scaled / scaled.sum(), np.finfo(float).tiny).tolist()


def blend_outputs(
    groups: Sequence[MemberGroup], outputs: Sequence[np.ndarray], eligible: np.ndarray
) -> np.ndarray:
    """Return the weighted mean, across `groups`, of the median within each group.

    `outputs` holds one (..., breaths, window) array for each member, and the result has the widest
    window. A member counts within its own window, for the breaths where `eligible`, of shape
    (members, breaths), is true. Each group needs an eligible member for every breath.
    """
    medians = [
        _compute_group_median(group, outputs[members], eligible[members])
        for group, members in zip(groups, get_group_slices(groups), strict=True)
    ]
    values, in_window = _stack_windows(medians)
    weights = np.array(normalize_weights([group.weight for group in groups]))[:, None] * in_window
    weights /= weights.sum(axis=0)  # exactly 1 for a single group
    return np.einsum("g...w,gw->...w", values, weights)


def _compute_group_median(
    group: MemberGroup, outputs: Sequence[np.ndarray], eligible: np.ndarray
) -> np.ndarray:
    values, in_window = _stack_windows(outputs)
    weights = np.einsum("m,mb,mw->mbw", group.member_weights, eligible, in_window)
    return compute_weighted_median(
        values, np.expand_dims(weights, tuple(range(1, values.ndim - 2)))
    )


def _stack_windows(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return `arrays` zero-padded to the widest window, and an (arrays, window) validity mask."""
    windows = np.array([array.shape[-1] for array in arrays])
    stacked = np.zeros((len(arrays), *arrays[0].shape[:-1], windows.max()), arrays[0].dtype)
    for padded, array in zip(stacked, arrays, strict=True):
        padded[..., : array.shape[-1]] = array
    return stacked, np.arange(windows.max()) < windows[:, None]


def compute_weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the median along the first axis, which minimises the weighted absolute error.

    `weights` broadcasts against `values`, and a value with no weight is ignored. Where the
    weights split evenly, the result lies midway between the two middle values.
    """
    order = values.argsort(axis=0)
    sorted_values = np.take_along_axis(values, order, axis=0)
    sorted_weights = np.take_along_axis(np.broadcast_to(weights, values.shape), order, axis=0)
    cumulative = sorted_weights.cumsum(axis=0)
    fraction = cumulative / cumulative[-1]
    median_indices = np.stack(
        [(fraction > 0.5 + epsilon).argmax(axis=0) for epsilon in (-1e-9, 1e-9)]
    )
    return np.take_along_axis(sorted_values, median_indices, axis=0).mean(axis=0, dtype=np.float64)


def apply_matches(pressure: np.ndarray, matches: Matches) -> np.ndarray:
    """Return (rows,): the matched pressure, or else `pressure` clipped to the matcher's bounds."""
    return np.where(matches.matched, matches.pressure, pressure.clip(matches.lower, matches.upper))
