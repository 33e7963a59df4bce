"""Integer least squares: the integer vector x that minimises |A·x − b|.

Givens rotations add each row of A to an upper triangular matrix. LLL reduction makes its columns
short and nearly orthogonal. Rounding one unknown at a time (Babai's nearest plane) then finds any
solution whose distance is much smaller than the lattice spacing. Only such solutions are
significant, so no wider search is needed.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vpp.matcher.jit import register_function

MAX_UNKNOWNS = 12
_RHS_COLUMN = MAX_UNKNOWNS  # the column that holds b
_PENDING_ROW = MAX_UNKNOWNS  # the row that holds the next row of A
_LOVASZ_DELTA = 0.9
_MAX_SWAPS = 3000
_MIN_SPACING_RATIO = 2.5  # the second-nearest point is then at least 1.5 times as distant

_DIMENSIONS = np.arange(MAX_UNKNOWNS + 1)
_BALL_VOLUME = np.pi ** (_DIMENSIONS / 2) / [math.gamma(n / 2 + 1) for n in _DIMENSIONS]


class Lattice(NamedTuple):
    """Scratch arrays, reused between problems."""

    triangle: Any  # float64 (MOST_UNKNOWNS + 1, MOST_UNKNOWNS + 1)
    basis: Any  # int64 (MOST_UNKNOWNS, MOST_UNKNOWNS): the reduced columns in terms of x
    solution: Any  # int64 (MOST_UNKNOWNS,)


def create_lattice() -> Lattice:
    size = MAX_UNKNOWNS
    return Lattice(
        np.zeros((size + 1, size + 1)), np.zeros((size, size), np.int64), np.zeros(size, np.int64)
    )


@register_function
def clear_lattice(lattice: Lattice) -> None:
    for row in range(MAX_UNKNOWNS + 1):
        for column in range(MAX_UNKNOWNS + 1):
            lattice.triangle[row, column] = 0.0


@register_function
def add_term(lattice: Lattice, column: int, value: float) -> None:
    """Add `value` to `column` of the pending row of A."""
    lattice.triangle[_PENDING_ROW, column] += value


@register_function
def append_row(lattice: Lattice, size: int, right_side: float) -> None:
    """Append the pending row, with b = `right_side`, to a system of `size` unknowns."""
    triangle = lattice.triangle
    triangle[_PENDING_ROW, _RHS_COLUMN] = right_side
    for column in range(size):
        if triangle[_PENDING_ROW, column] != 0:
            _rotate_rows(triangle, size, column, _PENDING_ROW)


@register_function
def compute_volume_ratio(lattice: Lattice, size: int, distance: float) -> float:
    """Return ball volume / cell volume: the probability of a solution within `distance`."""
    p_value = _BALL_VOLUME[size]
    for column in range(size):
        p_value *= distance / abs(lattice.triangle[column, column])
    return p_value


@register_function
def solve_lattice(lattice: Lattice, size: int) -> float:
    """Fill `lattice.solution[:size]`, and return its p-value, or 1 if it may not be unique."""
    _reduce_basis(lattice, size)
    triangle, solution = lattice.triangle, lattice.solution
    for row in range(size):
        solution[row] = 0
    squared_distance, spacing = 0.0, np.inf
    for column in range(size - 1, -1, -1):
        multiple = np.rint(triangle[column, _RHS_COLUMN] / triangle[column, column])
        for row in range(size):
            triangle[row, _RHS_COLUMN] -= multiple * triangle[row, column]
            solution[row] += np.int64(multiple) * lattice.basis[row, column]
        squared_distance += triangle[column, _RHS_COLUMN] * triangle[column, _RHS_COLUMN]
        spacing = min(spacing, abs(triangle[column, column]))
    distance = np.sqrt(squared_distance)
    # A residual below the expected value of 1 does not exclude a neighbour at that distance.
    if not spacing > _MIN_SPACING_RATIO * max(1.0, distance):
        return 1.0
    return min(1.0, compute_volume_ratio(lattice, size, distance))


@register_function
def _reduce_basis(lattice: Lattice, size: int) -> None:
    """LLL-reduce `lattice.triangle`, recording the column operations in `lattice.basis`."""
    triangle, basis = lattice.triangle, lattice.basis
    for row in range(size):
        for column in range(size):
            basis[row, column] = row == column
    column, swap_count = 1, 0
    while column < size and swap_count < _MAX_SWAPS:
        previous = column - 1
        for earlier in range(previous, -1, -1):
            multiple = np.rint(triangle[earlier, column] / triangle[earlier, earlier])
            if multiple != 0:
                for row in range(size):
                    triangle[row, column] -= multiple * triangle[row, earlier]
                    basis[row, column] -= np.int64(multiple) * basis[row, earlier]
        above, pivot, last = (
            triangle[previous, column],
            triangle[column, column],
            triangle[previous, previous],
        )
        if above * above + pivot * pivot < _LOVASZ_DELTA * last * last:
            for row in range(size):
                triangle[row, previous], triangle[row, column] = (
                    triangle[row, column],
                    triangle[row, previous],
                )
                basis[row, previous], basis[row, column] = basis[row, column], basis[row, previous]
            _rotate_rows(triangle, size, previous, column)
            column, swap_count = max(1, previous), swap_count + 1
        else:
            column += 1


@register_function
def _rotate_rows(triangle: Any, size: int, pivot: int, row: int) -> None:
    """Apply the Givens rotation of rows `pivot` and `row` that zeroes triangle[row, pivot]."""
    top, bottom = triangle[pivot, pivot], triangle[row, pivot]
    length = np.sqrt(top * top + bottom * bottom)
    cosine, sine = top / length, bottom / length
    for index in range(pivot, size + 1):
        column = index if index < size else _RHS_COLUMN
        top, bottom = triangle[pivot, column], triangle[row, column]
        triangle[pivot, column] = cosine * top + sine * bottom
        triangle[row, column] = cosine * bottom - sine * top
    triangle[row, pivot] = 0.0
