"""The competition's metric: mean absolute error over the inhale."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.inference.prediction import Prediction


@dataclass(frozen=True)
class LungMae:
    resistance: float
    compliance: float
    steps: int  # the number of scored steps
    mae: float


def compute_mae(breaths: Breaths, pressure: np.ndarray) -> float:
    """Return the MAE in cmH2O of the (rows,) array `pressure` over the scored steps."""
    if not breaths.scored.any():
        raise InputError("The MAE requires a row with u_out = 0; got none.")
    return float(np.abs(pressure - breaths.truth)[breaths.scored].mean())


def sum_errors_by_breath(breaths: Breaths, pressure: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two (breaths,) arrays: the sum of absolute errors, and the scored step count."""
    error = np.where(breaths.scored, np.abs(pressure - breaths.truth), 0)
    starts = breaths.bounds[:-1]
    return np.add.reduceat(error, starts), np.add.reduceat(breaths.scored, starts, dtype=np.int64)


def compute_mae_by_lung(breaths: Breaths, pressure: np.ndarray) -> list[LungMae]:
    """Return the MAE of `pressure` for each (R, C) that has a scored step, sorted by R and C."""
    error_sums, step_counts = sum_errors_by_breath(breaths, pressure)
    lung_by_breath = np.column_stack([breaths.resistance, breaths.compliance])
    lungs, lung_index = np.unique(lung_by_breath, axis=0, return_inverse=True)
    totals = zip(
        lungs.tolist(),
        np.bincount(lung_index, step_counts),
        np.bincount(lung_index, error_sums),
        strict=True,
    )
    return [LungMae(r, c, int(n), float(total / n)) for (r, c), n, total in totals if n]


class Evaluation(BaseModel):
    """Mean absolute errors over the scored steps, in the pressure's units."""

    mae: float
    by_stage: dict[str, float]  # in the order that the stages run
    by_lung: list[LungMae]
    unmatched_mae: float | None  # None when every step was matched
    matched_share: float  # the matched fraction of the scored steps


def evaluate_prediction(breaths: Breaths, prediction: Prediction) -> Evaluation:
    """Return the MAEs of `prediction` against the pressures of `breaths`."""
    by_stage = {
        stage: compute_mae(breaths, pressure) for stage, pressure in prediction.stages.items()
    }
    unmatched = breaths.scored & ~prediction.matched
    error = np.abs(prediction.pressure[unmatched] - breaths.truth[unmatched])
    return Evaluation(
        mae=compute_mae(breaths, prediction.pressure),
        by_stage=by_stage,
        by_lung=compute_mae_by_lung(breaths, prediction.pressure),
        unmatched_mae=error.mean() if len(error) else None,
        matched_share=prediction.matched[breaths.scored].mean(),
    )
