"""The matcher's result types, which can be imported without numba."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from vpp.data.ragged import Ragged


class Method(IntEnum):
    """The method that decoded a pressure."""

    NONE = 0
    PROPORTIONAL = 1  # a controller with ki = 0
    PI = 2  # a run of adjacent unclipped steps
    NOISE = 3  # under a line of the noise added to the controller's output
    FIRST_STEP = 4  # step 0, where the target is still rising
    GAP = 5  # across clipped steps, or a short noise pulse
    RAMP = 6  # under a ramp of noise that lasts most of the breath
    GUIDED = 7  # decoded only with a prediction as the prior


@dataclass(frozen=True, kw_only=True, eq=False)
class Matches(Ragged):
    """Decoded pressures, aligned by row and by breath with the `Breaths` that were matched."""

    PER_STEP = ("pressure", "method", "lower", "upper")

    # (rows,)
    pressure: np.ndarray  # float64: exact, or NaN where unmatched
    method: np.ndarray  # int8: a `Method`, 0 where unmatched
    lower: np.ndarray  # float64: the lower bound of an unmatched pressure, or -inf
    upper: np.ndarray  # float64: the upper bound, or +inf

    # (breaths,) float64, NaN where unknown
    kp: np.ndarray
    ki: np.ndarray
    target: np.ndarray
    clock_offset: np.ndarray

    @property
    def matched(self) -> np.ndarray:
        return ~np.isnan(self.pressure)

    @classmethod
    def create_empty(cls, length: np.ndarray) -> Self:
        """Return matches with no decoded step, for breaths with the step counts in `length`."""
        row_count, breath_count = int(length.sum()), len(length)
        return cls(
            length=length,
            pressure=np.full(row_count, np.nan),
            method=np.zeros(row_count, np.int8),
            lower=np.full(row_count, -np.inf),
            upper=np.full(row_count, np.inf),
            kp=np.full(breath_count, np.nan),
            ki=np.full(breath_count, np.nan),
            target=np.full(breath_count, np.nan),
            clock_offset=np.full(breath_count, np.nan),
        )
