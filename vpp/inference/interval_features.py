"""The inputs of the error scale model, which have one distribution out of fold and at test time.

That excludes the spread across folds: out of fold, only one fold predicts a breath.
"""

import numpy as np

from vpp.data.breaths import Breaths
from vpp.inference.prediction import Prediction
from vpp.rig import U_IN_MAX

_MAX_DISTANCE = 32  # in steps; the distance to a match that doesn't exist


def select_unmatched_rows(breaths: Breaths, prediction: Prediction) -> np.ndarray:
    """Return the indices of the scored rows that `prediction` did not match."""
    return np.flatnonzero(breaths.scored & ~prediction.matched)


def compute_scale_features(
    breaths: Breaths, prediction: Prediction, unit: float
) -> dict[str, np.ndarray]:
    """Return each feature by name, with one value for each of `select_unmatched_rows`.

    `unit` is a small pressure difference, which makes the features independent of the pressure's
    units. Stored models look up features by name, so a changed feature needs a new name.
    """
    scored, matched, pressure = breaths.scored, prediction.matched, prediction.pressure
    rows = select_unmatched_rows(breaths, prediction)
    breath_index = np.searchsorted(breaths.bounds, rows, side="right") - 1
    start, stop = breaths.bounds[breath_index], breaths.bounds[breath_index + 1]
    step = rows - start

    def average_over_breath(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        total, count = (
            np.add.reduceat(column, breaths.bounds[:-1], dtype=np.float64)
            for column in (np.where(mask, values, 0), mask)
        )
        return (total / np.maximum(count, 1))[breath_index]

    def compress_difference(difference: np.ndarray) -> np.ndarray:
        return np.log1p(np.abs(difference) / unit)

    matched_rows = np.concatenate([[-1], np.flatnonzero(matched), [len(matched)]])
    position = np.searchsorted(matched_rows, rows)
    previous, following = matched_rows[position - 1], matched_rows[position]
    has_previous, has_following = previous >= start, following < stop
    steps_since = np.where(has_previous, rows - previous, _MAX_DISTANCE)
    steps_until = np.where(has_following, following - rows, _MAX_DISTANCE)
    has_no_match = ~has_previous & ~has_following
    nearest = np.where(
        has_no_match, rows, np.where(steps_since <= steps_until, previous, following)
    )

    # The gap filler's correction, which at a matched step is the network's own residual.
    base_pressure = pressure if prediction.base_pressure is None else prediction.base_pressure
    correction = pressure - base_pressure
    is_continuation = scored & (breaths.step > 0)
    jump, u_in_jump = (
        np.abs(np.diff(values, prepend=0)) * is_continuation for values in (pressure, breaths.u_in)
    )
    next_rows, previous_rows = np.minimum(rows + 1, stop - 1), np.maximum(rows - 1, start)
    u_in = breaths.u_in[rows]
    log_resistance = np.log1p(np.abs(breaths.resistance))[breath_index]
    log_compliance = np.log1p(np.abs(breaths.compliance))[breath_index]
    is_probable = (
        np.zeros_like(matched) if prediction.is_probable is None else prediction.is_probable
    )
    features = {
        "is_probable": is_probable[rows],
        "probable_fraction": average_over_breath(is_probable, scored),
        "has_no_match": has_no_match,
        "has_previous_match": has_previous,
        "has_following_match": has_following,
        "steps_since_match": np.log(steps_since),
        "steps_until_match": np.log(steps_until),
        "steps_to_nearest_match": np.log(np.minimum(steps_since, steps_until)),
        "matched_fraction": average_over_breath(matched, scored),
        "correction": compress_difference(correction[rows]),
        "nearest_residual": compress_difference(correction[nearest]) * ~has_no_match,
        "mean_residual": compress_difference(average_over_breath(np.abs(correction), matched)),
        "mean_correction": compress_difference(
            average_over_breath(np.abs(correction), scored & ~matched)
        ),
        "change_from_nearest_match": compress_difference(pressure[rows] - pressure[nearest]),
        "rise": compress_difference(pressure[rows] - pressure[start]),
        "jump": compress_difference(jump[rows]),
        "next_jump": compress_difference(jump[next_rows]),
        "mean_jump": compress_difference(average_over_breath(jump, is_continuation)),
        "is_first_step": step == 0,
        "is_second_step": step == 1,
        "step": np.log1p(step),
        "resistance": log_resistance,
        "compliance": log_compliance,
        "resistance_by_compliance": log_resistance * log_compliance,
        "is_closed": u_in <= 0,
        "is_fully_open": u_in >= U_IN_MAX,
        "u_in": np.log1p(np.abs(u_in)),
        "previous_u_in": np.log1p(np.abs(breaths.u_in[previous_rows])),
        "mean_u_in": np.log1p(average_over_breath(np.abs(breaths.u_in), scored)),
        "mean_u_in_jump": np.log1p(average_over_breath(u_in_jump, is_continuation)),
    }
    return {name: values.astype(np.float64) for name, values in features.items()}
