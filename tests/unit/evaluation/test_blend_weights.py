from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import linprog

from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.evaluation.blend_weights import cross_fit_weights, fit_weights
from vpp.simulator import simulate


def solve_linear_program(errors):
    """Return the minimum MAE over all weighted means."""
    part_count, row_count = errors.shape
    identity = np.eye(row_count)
    return linprog(
        np.r_[np.zeros(part_count), np.full(row_count, 1 / row_count)],
        A_ub=np.block([[errors.T, -identity], [-errors.T, -identity]]),
        b_ub=np.zeros(2 * row_count),
        A_eq=[np.r_[np.ones(part_count), np.zeros(row_count)]],
        b_eq=[1],
    ).fun


@pytest.mark.parametrize(
    "scales", [(1, 1), (0.1, 0.3, 0.2), (1e-4, 2e-4), (1, 2, 1e12), (1, 1, 1, 1, 2, 3, 50)]
)
def test_fit_weights_reaches_linear_program_optimum(scales):
    rng = np.random.default_rng(0)
    errors = np.array(scales)[:, None] * rng.standard_t(3, (len(scales), 300))
    weights = fit_weights(errors)
    assert (weights >= 0).all() and weights.sum() == pytest.approx(1)
    optimum = solve_linear_program(errors[np.array(scales) < 1e6] / min(scales)) * min(scales)
    assert np.abs(weights @ errors).mean() == pytest.approx(optimum, rel=2e-3)


def test_fit_weights_gives_zero_instead_of_negative_weight():
    error = np.random.default_rng(0).normal(size=100)
    assert fit_weights(np.array([error, 2 * error])).tolist() == [1, 0]


def test_fit_weights_handles_exact_parts_and_no_rows():
    assert fit_weights(np.array([[0.0, 0], [1, 2]])).tolist() == [1, 0]
    assert fit_weights(np.empty((2, 0))).tolist() == [0.5, 0.5]


def test_cross_fitted_weights_ignore_pressures_of_breath_and_its_copy():
    originals = simulate(20)
    breaths = Breaths.concatenate([originals, originals.take(slice(3, 4))])
    pressures = np.random.default_rng(0).normal(breaths.truth, 1, (2, len(breaths.truth)))
    is_changed = breaths.repeat_per_step(np.isin(np.arange(21), [3, 20]))
    changed = replace(breaths, pressure=np.where(is_changed, pressures[0], breaths.truth))

    weights, breath_weights = cross_fit_weights(breaths, pressures, breaths.scored)
    new_weights, new_breath_weights = cross_fit_weights(changed, pressures, breaths.scored)
    assert new_weights[0] > weights[0] + 0.01
    np.testing.assert_array_equal(new_breath_weights[[3, 20]], breath_weights[[3, 20]])


def test_cross_fit_weights_rejects_single_breath():
    breaths = simulate(1)
    with pytest.raises(InputError, match="at least 2 distinct training breaths"):
        cross_fit_weights(breaths, np.ones((2, 80)), breaths.scored)
