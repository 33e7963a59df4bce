"""What a model stores about its training inputs. validation.py applies the tolerances."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field

from vpp import rig
from vpp.data.breaths import Breaths
from vpp.data.measurements import measure_breaths

# The fraction of training breaths that is trimmed from each end of a range as outliers.
OUTLIER_FRACTION = 0.005
MIN_PERIOD_STEPS = 17  # a shorter breath's period is noisy
MIN_PERCENT_PEAK = 6.0  # above log1p(100): a median peak this high shows that u_in is in percent
EXTRA_COLUMN_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)


class Range(NamedTuple):
    low: float
    high: float

    def __format__(self, specification: str) -> str:
        low, high = format(self.low, specification), format(self.high, specification)
        return low if low == high else f"{low} to {high}"


class InputProfile(BaseModel):
    """Statistics of the training breaths. None means unknown, and disables that check."""

    resistance: list[float]
    compliance: list[float]
    start_seconds: Range | None
    period_seconds: Range | None
    first_u_out: list[int]
    max_inhale_count: int
    min_inhale_seconds: float
    max_inhale_steps: int
    window: int  # the number of steps that the networks predict
    refill_u_in: Range | None
    # The 2nd, 50th and 98th percentile of the non-zero inhale peaks.
    peak_u_in: tuple[float, float, float] | None
    # The recipe's `extra_columns`, which every input needs, each with some values from training.
    extra_columns: dict[str, list[float]] = Field(default_factory=dict)

    @classmethod
    def fit(cls, train: Breaths, window: int) -> Self:
        measured = measure_breaths(train)
        long_enough = train.length >= min(MIN_PERIOD_STEPS, train.length.max())
        peaks = measured.peak_u_in[measured.peak_u_in > 0]
        peak_u_in = tuple(np.quantile(peaks, [0.02, 0.5, 0.98])) if len(peaks) else None
        refill_u_in = _fit_range(measured.refill_u_in)
        if refill_u_in is None and peak_u_in and peak_u_in[1] >= MIN_PERCENT_PEAK:
            refill_u_in = RIG_PROFILE.refill_u_in  # the breaths end before their refill
        inhale_seconds = _fit_range(measured.inhale_seconds) or _fit_range(measured.scored_seconds)
        return cls(
            resistance=np.unique(train.resistance).tolist(),
            compliance=np.unique(train.compliance).tolist(),
            start_seconds=_fit_range(measured.start_seconds),
            period_seconds=_fit_range(measured.period_seconds[long_enough]),
            first_u_out=sorted(set(map(int, _compute_bounds(measured.first_u_out)))),
            max_inhale_count=int(_compute_bounds(measured.inhale_count).high),
            min_inhale_seconds=inhale_seconds.low if inhale_seconds else 0.0,
            max_inhale_steps=int(_compute_bounds(measured.inhale_steps).high),
            window=window,
            refill_u_in=refill_u_in,
            peak_u_in=peak_u_in,
            extra_columns={
                name: np.quantile(column, EXTRA_COLUMN_QUANTILES, method="nearest").tolist()
                for name, column in train.extra.items()
            },
        )

    @classmethod
    def intersect(cls, profiles: Sequence[Self]) -> Self:
        """Return the profile of a blend, which accepts only what all of `profiles` accept."""
        peaks = [profile.peak_u_in for profile in profiles if profile.peak_u_in]
        low_peaks, median_peaks, high_peaks = zip(*peaks, strict=True) if peaks else ((), (), ())
        return cls(
            resistance=_intersect_sets(profile.resistance for profile in profiles),
            compliance=_intersect_sets(profile.compliance for profile in profiles),
            start_seconds=_intersect_ranges(profile.start_seconds for profile in profiles),
            period_seconds=_intersect_ranges(profile.period_seconds for profile in profiles),
            first_u_out=_intersect_sets(profile.first_u_out for profile in profiles),
            max_inhale_count=min(profile.max_inhale_count for profile in profiles),
            min_inhale_seconds=max(profile.min_inhale_seconds for profile in profiles),
            max_inhale_steps=min(profile.max_inhale_steps for profile in profiles),
            window=min(profile.window for profile in profiles),
            refill_u_in=_intersect_ranges(profile.refill_u_in for profile in profiles),
            peak_u_in=(max(low_peaks), max(median_peaks), min(high_peaks)) if peaks else None,
            extra_columns={
                name: values for p in profiles for name, values in p.extra_columns.items()
            },
        )

    def add_sample_columns(self, breaths: Breaths) -> Breaths:
        """Return the simulated `breaths` with a value from training in each of `extra_columns`."""
        extra = {
            name: breaths.repeat_per_step(np.resize(np.roll(values, index), len(breaths)))
            for index, (name, values) in enumerate(self.extra_columns.items())
        }
        return replace(breaths, extra=extra)


# The competition's recordings, for `vpp doctor` and for models that stored no profile.
RIG_PROFILE = InputProfile(
    resistance=list(rig.RESISTANCES),
    compliance=list(rig.COMPLIANCES),
    start_seconds=Range(0.0, 0.0),
    period_seconds=Range(0.0315, 0.0344),
    first_u_out=[0],
    max_inhale_count=1,
    min_inhale_seconds=0.966,
    max_inhale_steps=32,
    window=40,
    refill_u_in=Range(rig.REFILL_U_IN, rig.REFILL_U_IN),
    peak_u_in=(2.0, 22.0, rig.U_IN_MAX),
)


def _compute_bounds(values: np.ndarray) -> Range:
    """Return the min and max of `values`, without `OUTLIER_FRACTION` of them at each end."""
    sorted_values, outlier_count = np.sort(values), int(OUTLIER_FRACTION * len(values))
    return Range(float(sorted_values[outlier_count]), float(sorted_values[-1 - outlier_count]))


def _fit_range(values: np.ndarray) -> Range | None:
    finite = values[np.isfinite(values)]
    return _compute_bounds(finite) if len(finite) else None


def _intersect_ranges(ranges: Iterable[Range | None]) -> Range | None:
    known = [bounds for bounds in ranges if bounds]
    return Range(max(r.low for r in known), min(r.high for r in known)) if known else None


def _intersect_sets(value_lists: Iterable[list]) -> list:
    return sorted(set.intersection(*map(set, value_lists)))
