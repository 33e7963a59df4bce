import itertools

import numpy as np
import pytest

from vpp.matcher import lattice


def solve_least_squares(matrix, right_side):
    """Return the p-value and the integer solution, running the lattice functions uncompiled."""
    workspace, size = lattice.create_lattice(), matrix.shape[1]
    for row, value in zip(matrix, right_side, strict=True):
        for column in range(size):
            lattice.add_term(workspace, column, row[column])
        lattice.append_row(workspace, size, value)
    return lattice.solve_lattice(workspace, size), workspace.solution[:size]


def build_system(random, size, weight):
    """Return a matrix with a prior of standard deviation 3 per unknown and one row of `weight`."""
    return np.vstack([np.eye(size) / 3, weight * random.uniform(0.5, 1, size)])


@pytest.mark.parametrize("seed", range(20))
def test_solution_matches_exhaustive_search(seed):
    random = np.random.default_rng(seed)
    size = 1 + seed % 4
    matrix, expected = build_system(random, size, 1e9), random.integers(-4, 5, size)
    right_side = np.append(np.zeros(size), matrix[-1] @ expected)
    candidates = np.array(list(itertools.product(range(-6, 7), repeat=size)))
    nearest = candidates[np.linalg.norm(candidates @ matrix.T - right_side, axis=1).argmin()]
    p_value, solution = solve_least_squares(matrix, right_side)
    assert list(solution) == list(nearest) == list(expected)
    assert p_value < 1e-4


def test_p_value_is_calibrated():
    random = np.random.default_rng(0)
    p_values = np.array(
        [
            solve_least_squares(build_system(random, 3, 1e5), [0, 0, 0, random.normal(0, 1e5)])[0]
            for _ in range(1000)
        ]
    )
    assert 0.01 < (p_values < 0.03).mean() < 0.045
