"""Pressures for the rows that networks don't predict: the exhale, and rows past their window."""

from itertools import product
from typing import Self

import numpy as np
from pydantic import BaseModel

from vpp.data.breaths import Breaths
from vpp.data.ragged import get_strided_slice

MAX_FIT_BREATHS = 500  # enough to fit three parameters


class ExhaleCurve(BaseModel):
    """p = floor + (last − floor)·exp(−max(0, t − delay)/decay)

    `last` is the latest pressure that a network predicted, and `t` the time since the inhale's
    last step. So an inhale that is longer than the window keeps its last predicted pressure.
    """

    floor: float
    delay: float = 0.03  # seconds
    decay: float = 0.08  # seconds

    @classmethod
    def fit(cls, train: Breaths) -> Self:
        """Return the curve with the lowest MAE on the exhales of `train`, by grid search."""
        train = train.take(get_strided_slice(len(train), MAX_FIT_BREATHS))
        exhale, truth = train.u_out, train.truth
        if not exhale.any():  # a breath starts near where the one before ended
            return cls(floor=np.median(truth[train.bounds[:-1]]))
        last = truth[_find_latest_rows(train, train.scored)][exhale]
        elapsed = _compute_elapsed_seconds(train)[exhale]
        floor = np.median(truth[exhale][elapsed >= np.median(elapsed)])
        curves = [
            cls(floor=floor, delay=delay, decay=decay)
            for delay, decay in product(np.linspace(0, 0.08, 5), np.geomspace(0.02, 0.64, 11))
        ]
        return min(
            curves, key=lambda curve: np.abs(curve._evaluate(last, elapsed) - truth[exhale]).sum()
        )

    def extend(self, breaths: Breaths, windowed: np.ndarray) -> np.ndarray:
        """Return (rows,): the (breaths, window) `windowed` where it applies, else this curve."""
        step, window = breaths.step, windowed.shape[1]
        is_predicted = breaths.scored & (step < window)
        source_rows = _find_latest_rows(breaths, is_predicted)
        last = windowed[breaths.repeat_per_step(np.arange(len(breaths))), step[source_rows]]
        decayed = self._evaluate(last, _compute_elapsed_seconds(breaths))
        curve = np.where(is_predicted[source_rows], decayed, self.floor)
        return np.where(is_predicted, last, curve)

    def _evaluate(self, last: np.ndarray, elapsed: np.ndarray) -> np.ndarray:
        remaining = np.exp(-np.maximum(elapsed - self.delay, 0) / self.decay)
        return self.floor + (last - self.floor) * remaining


def _find_latest_rows(breaths: Breaths, row_mask: np.ndarray) -> np.ndarray:
    """Return (rows,): the index of the breath's latest row in `row_mask`, or of its first row."""
    return np.maximum.accumulate(np.arange(len(row_mask)) * (row_mask | (breaths.step == 0)))


def _compute_elapsed_seconds(breaths: Breaths) -> np.ndarray:
    """Return (rows,): the seconds since the latest scored step."""
    return breaths.time_step - breaths.time_step[_find_latest_rows(breaths, breaths.scored)]
