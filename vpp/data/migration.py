"""Derive an input profile for a format version 1 model, which stored none.

Each member's feature scaler holds the centre and spread of `time_step`, `u_in` and `u_out` over
the window, zero padding included. Where those are ambiguous, the profile accepts all candidates.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vpp.data.profile import RIG_PROFILE, InputProfile, Range
from vpp.serialization import load_arrays

SCALER_KINDS = ("standard", "robust", "minmax")  # most informative first
TIME_STEP, U_IN, U_OUT = range(3)  # the first columns of every version 1 feature set
MAX_PERIOD_SECONDS = 0.5  # the reader's limit: a larger estimate means that start times vary
MAX_INHALE_WINDOW_SECONDS = 1.5  # a longer window may have been widened for an inhale at the end
MIN_PERCENT_U_IN = 10.5  # centre + spread; a logarithm or square root of percent stays below it
START_ERROR_STEPS = 0.5
PERIOD_ERROR_RATIO = 1.04
STALL_RATIO = 1.25  # by which one stall can raise the last time in a window


class StoredScaler(NamedTuple):
    kind: str
    window: int
    centre: np.ndarray
    spread: np.ndarray


def read_stored_scaler(member_path: Path) -> StoredScaler:
    """Read a version 1 member's feature scaler, without importing torch."""
    arrays, header = load_arrays(member_path)

    def get_item(*keys: str) -> Any:
        node = header["state"]
        for key in keys:
            node = dict(node["dict"])[key]
        return node

    return StoredScaler(
        kind=get_item("trial", "network", "scaler"),
        window=get_item("window"),
        centre=arrays[get_item("weights", "feature_scaler.centre")["tensor"]],
        spread=arrays[get_item("weights", "feature_scaler.spread")["tensor"]],
    )


def derive_profile(
    scalers: Sequence[StoredScaler], resistance: list[float], compliance: list[float], snap: bool
) -> InputProfile:
    """`snap` shows that the pressures came from the rig, whose inhale length is known."""
    scaler = min(scalers, key=lambda scaler: SCALER_KINDS.index(scaler.kind))
    start, period = _derive_times(scaler)
    window_seconds = scaler.window * period.low if period else 0.0
    exhale_fraction = float(scaler.centre[U_OUT]) if scaler.kind != "minmax" else 0.0
    inhale_seconds = window_seconds * (1 - exhale_fraction)
    starts_with_inhale = window_seconds < MAX_INHALE_WINDOW_SECONDS or exhale_fraction > 0.5
    upper_u_in = float(scaler.centre[U_IN] + scaler.spread[U_IN])
    is_percent = upper_u_in > MIN_PERCENT_U_IN
    low_peak, median_peak, high_peak = RIG_PROFILE.peak_u_in or (0, 0, 0)
    window = min(scaler.window for scaler in scalers)
    return InputProfile(
        resistance=resistance,
        compliance=compliance,
        start_seconds=start,
        period_seconds=period,
        first_u_out=[0] if starts_with_inhale else [0, 1],
        max_inhale_count=1 if starts_with_inhale else window,
        min_inhale_seconds=min(RIG_PROFILE.min_inhale_seconds, inhale_seconds)
        if snap or scaler.kind == "standard"
        else 0.0,
        max_inhale_steps=window,
        window=window,
        refill_u_in=RIG_PROFILE.refill_u_in if is_percent else None,
        peak_u_in=(low_peak, min(median_peak, upper_u_in), high_peak) if is_percent else None,
    )


def _derive_times(scaler: StoredScaler) -> tuple[Range | None, Range | None]:
    """Return the ranges of the start time and of the period, in seconds."""
    last_step = max(scaler.window - 1, 1)
    step_spread = {  # of the step numbers 0 to last_step
        "standard": np.arange(last_step + 1).std(),
        "robust": scaler.window / 2,
        "minmax": last_step / 2,
    }[scaler.kind]
    period = float(scaler.spread[TIME_STEP] / step_spread)
    if period > MAX_PERIOD_SECONDS:
        return None, None
    start_steps = float(scaler.centre[TIME_STEP]) / period - last_step / 2
    start = Range(0.0, start_steps * period if start_steps > START_ERROR_STEPS else 0.0)
    # Zero padding lowers the centre by more than the spread.
    if scaler.kind != "minmax" and start_steps > -START_ERROR_STEPS:
        return start, Range(period / PERIOD_ERROR_RATIO, period * PERIOD_ERROR_RATIO)
    # Padding lowers the estimate and a stall raises it, so the rig's period is possible too.
    low, high = RIG_PROFILE.period_seconds or (period, period)
    if period < low / PERIOD_ERROR_RATIO:
        low = period / STALL_RATIO
    return start, Range(low, max(period, high))
