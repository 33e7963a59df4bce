"""Measurement of the numeric precision of each breath, from which every tolerance follows."""

from typing import Any, NamedTuple

import numpy as np

from vpp import rig
from vpp.matcher.jit import register_function

FULL_DIGITS = 16
_POWERS_OF_TEN = 10.0 ** np.arange(23)  # all exact in float64
_FLOAT32_EPSILON = 2.0**-23
_SAMPLE_SIZE = 100  # values inspected per breath

round_to_tick = register_function(rig.round_to_tick)


class Precision(NamedTuple):
    """Significant digits, decimals and float32 rounding. The coarsest of them applies."""

    digits: int
    decimals: int
    float32: bool


@register_function
def measure_precision(values: Any) -> Precision:
    """Return the minimum digits and decimals that reproduce the first 100 of `values`."""
    digits, decimals, float32 = 1, 0, True
    for value in values[:_SAMPLE_SIZE]:
        if not 1e-6 < value < 1e6:
            continue
        integer_digits = _count_integer_digits(value)
        # Start from the largest decimal count that raises neither maximum.
        decimal_count = max(0, min(decimals, digits - integer_digits))
        while integer_digits + decimal_count < FULL_DIGITS and not _is_rounded(
            value, decimal_count
        ):
            decimal_count += 1
        digits, decimals = max(digits, integer_digits + decimal_count), max(decimals, decimal_count)
        # A float32 is printed with the minimum number of digits that identifies it.
        float32 = float32 and _is_printed_float32(value, decimal_count)
        if digits >= FULL_DIGITS and not float32:
            break
    return Precision(digits, decimals, float32)


@register_function
def compute_tolerance(value: float, precision: Precision) -> float:
    """Return the maximum difference between `value`, saved at `precision`, and the rig's value."""
    tolerance = 3e-15 + 4e-16 * abs(value)  # the rig's arithmetic and inexact parsers
    if precision.digits < FULL_DIGITS and 1e-6 < value < 1e6:
        decimal_count = min(precision.decimals, precision.digits - _count_integer_digits(value))
        tolerance += 0.5 / _POWERS_OF_TEN[max(0, decimal_count)]
    if precision.float32:
        tolerance += _FLOAT32_EPSILON * abs(value) * (1.0 if precision.digits <= 9 else 0.5)
    return tolerance


@register_function
def _can_restore_ticks(time_step: Any) -> bool:
    """Return whether rounding to ticks restores `time_step`, as from float32 or 7 decimals."""
    is_restorable = True
    for seconds in time_step[:_SAMPLE_SIZE]:
        is_restorable &= (
            seconds >= 2 or abs(seconds - round_to_tick(seconds)) <= 0.26 * rig.CLOCK_TICK
        )
    return is_restorable


@register_function
def measure_time_tolerance(time_step: Any) -> float:
    """Return the maximum rounding error of an inhale's times: 0 if ticks restore them."""
    return (
        0.0
        if _can_restore_ticks(time_step)
        else compute_tolerance(0.9, measure_precision(time_step))
    )


@register_function
def _count_integer_digits(value: float) -> int:
    return int(np.floor(np.log10(value))) + 1


@register_function
def _is_rounded(value: float, decimal_count: int) -> bool:
    return (
        abs(np.rint(value * _POWERS_OF_TEN[decimal_count]) / _POWERS_OF_TEN[decimal_count] - value)
        <= 2.3e-16 * value
    )


@register_function
def _is_printed_float32(value: float, decimal_count: int) -> bool:
    while decimal_count > 0 and _is_rounded(value, decimal_count - 1):
        decimal_count -= 1
    return (
        abs(float(np.float32(value)) - value) <= 0.5 / _POWERS_OF_TEN[decimal_count] + 4e-16 * value
    )
