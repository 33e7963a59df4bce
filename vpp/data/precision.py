"""Detect how a file's values were rounded, and round other breaths in the same way."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vpp.data.breaths import Breaths, sample_breaths
from vpp.data.ragged import get_strided_slice

FULL_DIGITS = 15  # as R and spreadsheets write; the matcher needs no more
_FLOAT_DIGITS = {"float16": 4, "float32": 8}
_MIN_DISTINCT_VALUES = 8  # non-integers; fewer can be round by coincidence
_MAX_DISTINCT_VALUES = 2000
_MIN_UNCHANGED_FRACTION = 0.99
_PARSER_TOLERANCE = 5e-16  # relative; inexact parsers change the last bit
_LOSS_TOLERANCE = 1e-14  # relative; covers rounding to FULL_DIGITS


class Rounding(NamedTuple):
    """The operations that reduce one column's precision, in order. The default has none."""

    dtype: str | None = None  # "float16" or "float32"
    is_printed: bool = False  # as the shortest text that identifies the `dtype` value
    digits: int | None = None  # significant digits
    decimals: int | None = None

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Return the float64 values that a reader gets from a file with this rounding."""
        if self.dtype:
            with np.errstate(over="ignore"):
                cast = values.astype(self.dtype)
            if self.is_printed:
                distinct, inverse = np.unique(cast, return_inverse=True)
                cast = distinct.astype(str).astype(np.float64)[inverse]
            values = np.where(np.isfinite(cast), cast, values)
        if self.digits is None and self.decimals is None:
            return values
        decimals = np.full(values.shape, 22 if self.decimals is None else self.decimals)
        if self.digits is not None:
            decimals = np.minimum(decimals, self.digits - _count_integer_digits(values))
        return np.rint(values * 10.0**decimals) / 10.0**decimals

    def describe_precision(self) -> str:
        if self.dtype:
            return self.dtype
        return f"{self.decimals} decimals" if self.digits is None else f"{self.digits} digits"


# By the name of a field of `Breaths`. A column that is absent keeps its values.
Precision = dict[str, Rounding]
_COLUMN_NAMES = ("u_in", "time_step")
FLOAT32: Precision = dict.fromkeys(_COLUMN_NAMES, Rounding("float32"))


def create_decimal_precision(decimals: int) -> Precision:
    return dict.fromkeys(_COLUMN_NAMES, Rounding(decimals=decimals))


def round_breaths(breaths: Breaths, precision: Precision) -> Breaths:
    """Return `breaths` with its inputs rounded to `precision`. Pressures are unchanged."""
    columns: dict[str, Any] = {
        name: rounding.round_values(getattr(breaths, name)) for name, rounding in precision.items()
    }
    return replace(breaths, **columns)


def find_precision_loss(breaths: Breaths, reference: Breaths) -> Precision:
    """Return the rounding of each column that is less precise in `reference` than in `breaths`."""
    breaths, reference = sample_breaths(breaths), sample_breaths(reference)
    precision = {}
    for name in _COLUMN_NAMES:
        values = getattr(breaths, name)
        rounding, own_rounding = (_detect_column_rounding(b, name) for b in (reference, breaths))
        is_coarser = _measure_error(rounding, values) > _measure_error(own_rounding, values)
        if is_coarser and not _preserves_values(rounding, values, _LOSS_TOLERANCE):
            precision[name] = rounding
    return precision


def format_precision(precision: Precision) -> str:
    """Return text such as "u_in: float32, time_step: 3 decimals"."""
    return ", ".join(f"{name}: {item.describe_precision()}" for name, item in precision.items())


def detect_rounding(values: np.ndarray) -> Rounding:
    """Return the coarsest rounding that leaves `values` unchanged."""
    values = np.unique(values[values % 1 > 0])
    if len(values) < _MIN_DISTINCT_VALUES:
        return Rounding()
    values = values[get_strided_slice(len(values), _MAX_DISTINCT_VALUES)]
    counts = range(1, FULL_DIGITS)
    digits = next((n for n in counts if _preserves_values(Rounding(digits=n), values)), None)
    decimals = next((n for n in counts if _preserves_values(Rounding(decimals=n), values)), None)
    # Any value with fewer digits than a float type has is a valid printed value of that type.
    dtypes = [dtype for dtype, count in _FLOAT_DIGITS.items() if digits is None or digits >= count]
    if digits and decimals and decimals + _count_integer_digits(values).max() <= digits:
        digits = None  # implied by `decimals`
    text_rounding = Rounding(digits=digits, decimals=decimals)
    for dtype in dtypes:
        candidates = [Rounding(dtype), Rounding(dtype, True), text_rounding._replace(dtype=dtype)]
        for candidate in candidates:
            if _preserves_values(candidate, values):
                return candidate
    return text_rounding


def count_digits(breaths: Breaths) -> np.ndarray:
    """Return (breaths,): the significant digits of each breath's least precise input column."""
    starts = breaths.bounds[:-1]
    digits = np.full(len(breaths), FULL_DIGITS)
    for name in _COLUMN_NAMES:
        values = getattr(breaths, name)
        is_informative = (values % 1 > 0) & (np.diff(values, prepend=0) != 0)
        is_informative[starts] = False
        has_evidence = np.add.reduceat(is_informative, starts, dtype=np.int64) >= 4
        roundings = [(count, Rounding(digits=count)) for count in range(1, FULL_DIGITS)]
        # The rig's own times are float32 values.
        dtypes = _FLOAT_DIGITS if name == "u_in" else ["float16"]
        roundings += [(_FLOAT_DIGITS[dtype], Rounding(dtype)) for dtype in dtypes]
        for count, rounding in roundings:
            is_unchanged = np.logical_and.reduceat(_is_unchanged(rounding, values), starts)
            digits = np.where(has_evidence & is_unchanged, np.minimum(digits, count), digits)
    return digits


def _detect_column_rounding(breaths: Breaths, name: str) -> Rounding:
    rounding = detect_rounding(getattr(breaths, name))
    if name == "time_step" and rounding.dtype == "float32" and not rounding.is_printed:
        return rounding._replace(dtype=None)  # the rig's own times are float32 values
    return rounding


def _measure_error(rounding: Rounding, values: np.ndarray) -> float:
    """Return the mean error of `rounding` on unrounded numbers of the size of `values`."""
    unrounded = values[get_strided_slice(len(values), _MAX_DISTINCT_VALUES)] * np.pi / 3
    return float(np.abs(rounding.round_values(unrounded) - unrounded).mean())


def _preserves_values(
    rounding: Rounding, values: np.ndarray, tolerance: float = _PARSER_TOLERANCE
) -> bool:
    return bool(_is_unchanged(rounding, values, tolerance).mean() >= _MIN_UNCHANGED_FRACTION)


def _is_unchanged(
    rounding: Rounding, values: np.ndarray, tolerance: float = _PARSER_TOLERANCE
) -> np.ndarray:
    return np.abs(rounding.round_values(values) - values) <= tolerance * np.abs(values)


def _count_integer_digits(values: np.ndarray) -> np.ndarray:
    return np.floor(np.log10(np.maximum(np.abs(values), 1e-30))).astype(np.int64) + 1
