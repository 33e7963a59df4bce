"""A description of the precision at which breaths were saved, for users."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from vpp.data.breaths import Breaths
from vpp.matcher.clock import is_regular_grid
from vpp.matcher.jit import compile_kernel, to_kernel_array
from vpp.matcher.precision import FULL_DIGITS, measure_precision, measure_time_tolerance

_FLOAT32_DECIMALS = 7  # with fewer, any small number is a valid printed float32
_MIN_CHANGE_COUNT = 6  # a few round values of u_in do not show the file's precision


class SavedPrecision(NamedTuple):
    description: str
    costs_matches: bool


def count_precisions(breaths: Breaths) -> Counter[SavedPrecision]:
    """Return the number of `breaths` at each precision. Counts from several shards can be added."""
    measurements = np.zeros((len(breaths), 5), np.int64)
    breath_bounds = to_kernel_array(breaths.bounds, np.int64)
    _measure_precisions(
        breath_bounds,
        to_kernel_array(breaths.time_step, np.float64),
        to_kernel_array(breaths.u_in, np.float64),
        measurements,
    )
    counts: Counter[SavedPrecision] = Counter()
    for kind, count in Counter(map(tuple, measurements[measurements[:, 0] > 0].tolist())).items():
        counts[_classify_precision(*kind)] += count
    return counts


def describe_precision(source: Breaths | Counter[SavedPrecision]) -> SavedPrecision:
    """Return a description of the precision of `source`, and whether it reduces coverage.

    `source` is a set of breaths, or a sum of results of `count_precisions`.
    """
    counts = source if isinstance(source, Counter) else count_precisions(source)
    if not counts:
        return SavedPrecision("u_in varies too little to show its precision.", False)
    # Some breaths have one digit fewer than their file by coincidence.
    common = [(kind, n) for kind, n in counts.most_common(3) if n >= 0.02 * counts.total()]
    common = common or counts.most_common(1)
    parts = [f"{kind.description} in {n / counts.total():.0%} of breaths" for kind, n in common]
    description = f"u_in has {'; '.join(parts) if len(common) > 1 else common[0][0].description}."
    costs_matches = any(kind.costs_matches for kind, _ in common)
    if costs_matches:
        description += " That costs matches: use the original file if you have it."
    return SavedPrecision(description, costs_matches)


def _classify_precision(
    digits: int, decimals: int, float32: int, has_exact_times: int, is_regular: int
) -> SavedPrecision:
    if float32 and decimals >= _FLOAT32_DECIMALS:
        return SavedPrecision("float32 precision", True)
    if digits < FULL_DIGITS - 1:
        description = f"{digits} digits" if decimals >= digits else f"{decimals} decimals"
        return SavedPrecision(description, True)
    name = "full precision" if digits >= FULL_DIGITS else f"{digits} digits"
    if is_regular:
        return SavedPrecision(f"{name} with a regular time_step", True)
    return SavedPrecision(
        name if has_exact_times else f"{name} with a rounded time_step", not has_exact_times
    )


@compile_kernel
def _measure_precisions(breath_bounds: Any, time_step: Any, u_in: Any, measurements: Any) -> None:
    """Write the arguments of `_classify_precision` to each row of `measurements`, (breaths, 5).

    The row stays zero if the breath's u_in varies too little.
    """
    for breath_index in range(len(measurements)):
        start, stop = breath_bounds[breath_index], breath_bounds[breath_index + 1]
        change_count = 0
        for row in range(start + 1, stop):
            change_count += u_in[row] != u_in[row - 1]
        if change_count >= _MIN_CHANGE_COUNT:
            precision = measure_precision(u_in[start:stop])
            measurements[breath_index, 0], measurements[breath_index, 1] = (
                precision.digits,
                precision.decimals,
            )
            measurements[breath_index, 2] = precision.float32
            time_tolerance = measure_time_tolerance(time_step[start:stop])
            measurements[breath_index, 3] = time_tolerance == 0
            measurements[breath_index, 4] = is_regular_grid(time_step[start:stop], 0.0)
