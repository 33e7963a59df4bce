from dataclasses import replace

import numpy as np
import pytest

from vpp.inference.ensembling import apply_matches, compute_weighted_median
from vpp.inference.exhale import ExhaleCurve
from vpp.matcher import Matches
from vpp.rig import is_on_sensor_grid
from vpp.simulator import simulate


@pytest.mark.parametrize("member_count", [1, 2, 5, 8])
def test_weighted_median_equals_median_of_repeated_values(member_count):
    rng = np.random.default_rng(member_count)
    values, counts = rng.normal(size=(member_count, 200)), rng.integers(0, 4, (member_count, 200))
    counts[0] += 1
    expected = [np.median(np.repeat(v, n)) for v, n in zip(values.T, counts.T, strict=True)]
    np.testing.assert_allclose(compute_weighted_median(values, counts / 7), expected)


def test_apply_matches_overrides_and_clips_to_bounds():
    matches = replace(
        Matches.create_empty(np.array([4])),
        pressure=np.array([3, np.nan, np.nan, np.nan]),
        lower=np.array([-np.inf, 12, -np.inf, 1]),
        upper=np.array([np.inf, np.inf, 8, np.inf]),
    )
    assert apply_matches(np.full(4, 10.0), matches).tolist() == [3, 12, 8, 10]


def test_is_on_sensor_grid_accepts_rounding_and_rejects_other_units():
    pressure = simulate(20).truth
    assert is_on_sensor_grid(pressure.round(2))
    assert not is_on_sensor_grid(pressure * 0.980665)
    assert not is_on_sensor_grid(pressure + 0.02)


def test_exhale_curve_fit_recovers_parameters():
    breaths, expected = simulate(30), ExhaleCurve(floor=4, delay=0.04, decay=0.04)
    inhale = breaths.pad_to_window(breaths.truth, 32)
    breaths = replace(breaths, pressure=expected.extend(breaths, inhale))
    assert ExhaleCurve.fit(breaths).model_dump() == pytest.approx(expected.model_dump(), abs=1e-6)
