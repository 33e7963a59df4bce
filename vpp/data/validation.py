"""Reject breaths that differ from a model's training inputs.

Most checks evaluate each breath independently. The distribution checks count breaths, so they
need the whole input, not a shard of it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vpp.data.breaths import Breaths
from vpp.data.measurements import Measurements, measure_breaths
from vpp.data.profile import MIN_PERIOD_STEPS, InputProfile, Range
from vpp.errors import InputError

# Tolerances are ratios to the training data's range. The rig's own periods differ by 1.11, and a
# stall can shorten or lengthen an inhale by a quarter.
PERIOD_TOLERANCE = 1.15
SHORT_BREATH_PERIOD_TOLERANCE = 1.5
INHALE_TOLERANCE = 1.33
REFILL_TOLERANCE = 1.2
# A small training set can underestimate the longest inhale by this ratio (0 steps below 34).
WINDOW_TOLERANCE = 1.03
# A distribution check rejects only this many deviating breaths or more.
MIN_DEVIATING_BREATHS = 30


class Violation(NamedTuple):
    column: str
    mask: np.ndarray  # (breaths,) bool: the breaths that violate the profile
    values: np.ndarray  # (breaths,): what was measured
    found: str  # a format string for one of `values`
    expected: str  # continues "the training breaths ..."
    advice: str

    def describe(self, breaths: Breaths, reference: str = "the training breaths") -> str:
        index, count = int(self.mask.argmax()), int(self.mask.sum())
        extent = f" ({count:,} of {len(breaths):,} breaths differ)" if len(breaths) > 1 else ""
        return (
            f"column {self.column} {self.found.format(self.values[index])} in breath "
            f"{breaths.breath_id[index]}, but {reference} {self.expected}{extent}"
        )


def validate_breaths(profile: InputProfile, breaths: Breaths, name: str) -> None:
    """Raise InputError for the first violation of `profile`. Messages call the input `name`."""
    if missing := [column for column in profile.extra_columns if column not in breaths.extra]:
        raise InputError(
            f"{name} lacks {', '.join(missing)}, which the model's recipe has in extra_columns."
        )
    for violation in find_violations(profile, breaths):
        raise InputError(f"{name}: {violation.describe(breaths)}. {violation.advice}")


def find_violations(profile: InputProfile, breaths: Breaths) -> Iterator[Violation]:
    """Yield causes before their effects: a wrong period also changes the inhale's length."""
    measured = measure_breaths(breaths)
    for check in (_check_lungs, _check_times, _check_phases, _check_inhale_length, _check_scale):
        yield from (result for result in check(profile, breaths, measured) if result.mask.any())


def _check_lungs(profile: InputProfile, breaths: Breaths, _: Measurements) -> Iterator[Violation]:
    for column, trained_values, values in [
        ("R", profile.resistance, breaths.resistance),
        ("C", profile.compliance, breaths.compliance),
    ]:
        expected = f"have only {column} = {', '.join(f'{value:g}' for value in trained_values)}"
        advice = "Train on breaths that include this lung."
        yield Violation(
            column, ~np.isin(values, trained_values), values, "holds {:g}", expected, advice
        )


def _check_times(
    profile: InputProfile, breaths: Breaths, measured: Measurements
) -> Iterator[Violation]:
    if (period := profile.period_seconds) is None:
        return
    if (start := profile.start_seconds) is not None:
        # Half a step, so that one missing row counts. Start times that vary may vary further.
        tolerance = period.low / 2 + (start.high - start.low)
        yield Violation(
            "time_step",
            np.abs(measured.start_seconds - np.clip(measured.start_seconds, *start)) > tolerance,
            measured.start_seconds,
            "starts at {:.4g} s",
            f"start at {start:.4g} s",
            "Count time from each breath's own start, and include its first rows.",
        )
    is_short = breaths.length < MIN_PERIOD_STEPS
    ratio = np.where(is_short, SHORT_BREATH_PERIOD_TOLERANCE, PERIOD_TOLERANCE)
    # With two intervals or fewer, a long period may be a stall.
    only_stalls = (breaths.length <= 3) & (measured.period_seconds > period.high)
    yield Violation(
        "time_step",
        _is_outside(measured.period_seconds, period, ratio) & ~only_stalls,
        measured.period_seconds,
        "advances by {:.3g} s a step",
        f"advance by {period:.3g} s",
        "Use seconds and the training data's sampling rate, or train on breaths like these.",
    )


def _check_phases(profile: InputProfile, _: Breaths, measured: Measurements) -> Iterator[Violation]:
    yield Violation(
        "u_out",
        ~np.isin(measured.first_u_out, profile.first_u_out),
        measured.first_u_out,
        "starts with {}",
        f"start with u_out = {' or '.join(map(str, profile.first_u_out))}",
        "u_out must be 0 during the inhale and 1 during the exhale.",
    )
    yield Violation(
        "u_out",
        measured.inhale_count > profile.max_inhale_count,
        measured.inhale_count,
        "marks {} separate inhales",
        f"have at most {profile.max_inhale_count}",
        "Give each breath its own breath_id.",
    )


def _check_inhale_length(
    profile: InputProfile, _: Breaths, measured: Measurements
) -> Iterator[Violation]:
    max_steps = min(profile.max_inhale_steps * INHALE_TOLERANCE, profile.window * WINDOW_TOLERANCE)
    yield Violation(
        "u_out",
        measured.inhale_steps > max_steps,
        measured.inhale_steps,
        "is 0 until step {}",
        f"inhale for at most {profile.max_inhale_steps} steps, and the networks' window is "
        f"{profile.window}",
        "Train on inhales of this length, with a window that covers them.",
    )
    seconds, min_seconds = measured.inhale_seconds, profile.min_inhale_seconds
    yield Violation(
        "u_out",
        (seconds < min_seconds / INHALE_TOLERANCE)
        | _select_if_frequent(seconds < 0.9 * min_seconds, np.isfinite(seconds), 0.75),
        seconds,
        "ends the inhale {:.3g} s after the first time_step",
        f"inhale for at least {min_seconds:.3g} s",
        "Include each breath's first rows, or train on inhales of this length.",
    )


def _check_scale(profile: InputProfile, _: Breaths, measured: Measurements) -> Iterator[Violation]:
    advice = "Undo any scaling or transformation of u_in, or train on breaths like these."
    unverified = np.ones(len(measured.peak_u_in), bool)
    if (refill := profile.refill_u_in) is not None:
        unverified = np.isnan(measured.refill_u_in)
        yield Violation(
            "u_in",
            _is_outside(measured.refill_u_in, refill, REFILL_TOLERANCE),
            measured.refill_u_in,
            "ends the exhale's refill at {:.3g}",
            f"end it at {refill:.2g}",
            advice,
        )
    if profile.peak_u_in is None:
        return
    # Without a refill, only the distribution of peaks shows the scale. Each threshold's fraction
    # is far above its rate in training, which is at most 50%, 2% and 2%.
    peak, (low, median, high) = measured.peak_u_in, profile.peak_u_in
    eligible = (peak > 0) & (measured.inhale_steps >= profile.max_inhale_steps / 2)
    yield Violation(
        "u_in",
        _select_if_frequent(unverified & (peak < median / 3), eligible, 0.95, count_factor=2)
        | _select_if_frequent(unverified & (peak < min(low, median / 20)), eligible, 0.15)
        | _select_if_frequent(unverified & (peak > max(2 * high, 4 * median)), eligible, 0.5),
        peak,
        "peaks at {:.3g}",
        f"peak at {low:.3g} to {high:.3g}, with a median of {median:.3g}",
        advice,
    )


def _is_outside(values: np.ndarray, bounds: Range, ratio: float | np.ndarray) -> np.ndarray:
    """Return whether `values` are outside `bounds` widened by `ratio`; False for NaN."""
    return (values < bounds.low / ratio) | (values > bounds.high * ratio)


def _select_if_frequent(
    deviating: np.ndarray, eligible: np.ndarray, min_fraction: float, count_factor: int = 1
) -> np.ndarray:
    """Return the mask of `eligible` breaths that deviate, or all False if too few do."""
    mask = deviating & eligible
    min_count = max(count_factor * MIN_DEVIATING_BREATHS, min_fraction * eligible.sum())
    return mask & (mask.sum() >= min_count)
