"""Regular time grids and derivative terms, under which incorrect gains can fit u_in exactly."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.matcher import count_incorrect_matches, make_noisy_prior, to_float32
from benchmarks.rig_variants import simulate_variant
from vpp import rig
from vpp.matcher import describe_precision, match_blind, match_guided

STEP = np.arange(80)
TICK_JITTER = np.random.default_rng(0).integers(-1, 2, 80) * (STEP > 0)
REGULAR_GRIDS = {
    "0.033 x step": 0.033 * STEP,
    "step / 30": STEP / 30,
    "step / 32": STEP / 32,
    "float32": (STEP / 30).astype(np.float32).astype(np.float64),
    "3 decimals": (STEP / 30).round(3),
    "millisecond clock": np.rint(STEP * 31.5) * 0.001,
    "one tick of jitter": STEP / 32 + TICK_JITTER * rig.CLOCK_TICK,
    "one stall": (STEP + (STEP > 12)) / 32,
}


def assert_no_incorrect_matches(breaths):
    """Check the blind and guided matches and bounds, and return the guided matches."""
    matches = match_guided(breaths, match_blind(breaths), make_noisy_prior(breaths, 0.14))
    assert count_incorrect_matches(breaths, matches.pressure) == 0
    assert (matches.lower <= breaths.truth).all()
    assert (breaths.truth <= matches.upper).all()
    return matches


@pytest.mark.parametrize("grid_name", REGULAR_GRIDS)
def test_regular_grid_matches_only_proportional_controllers(grid_name):
    breaths = simulate_variant(600, time_step=REGULAR_GRIDS[grid_name])
    matches = assert_no_incorrect_matches(breaths)
    assert set(matches.ki[~np.isnan(matches.ki)]) == {0}


def test_reconstructed_time_step_has_no_incorrect_matches():
    breaths = simulate_variant(600)
    # Disturb the first steps, so that the proportional decoder rejects the breath.
    u_in = breaths.u_in + np.pi * (breaths.step < 3) * (breaths.u_in < 90)
    assert_no_incorrect_matches(replace(breaths, time_step=0.033 * breaths.step, u_in=u_in))


def test_precision_description_reports_regular_grid():
    precision = describe_precision(simulate_variant(20, time_step=STEP / 32))
    assert "regular time_step" in precision.description
    assert precision.costs_matches


def test_variant_without_derivative_term_is_matched():
    breaths = simulate_variant(600)
    assert assert_no_incorrect_matches(breaths).matched.sum() > 0.8 * breaths.scored.sum()


@pytest.mark.parametrize(
    ("per_second", "on_measurement"), [(False, False), (False, True), (True, False)]
)
def test_derivative_term_has_no_incorrect_matches(per_second, on_measurement):
    kd = np.resize([1, 0.01, 0.1, 0.5, 1, 2, 5, 0.123], 600)
    assert_no_incorrect_matches(
        simulate_variant(600, kd=kd, per_second=per_second, on_measurement=on_measurement)
    )


def test_derivative_term_in_float32_has_no_incorrect_matches():
    assert_no_incorrect_matches(to_float32(simulate_variant(100, kd=1)))


def test_derivative_term_per_second_on_regular_grid_has_no_incorrect_matches():
    assert_no_incorrect_matches(
        simulate_variant(1000, time_step=STEP / 30, kd=0.1, per_second=True)
    )
