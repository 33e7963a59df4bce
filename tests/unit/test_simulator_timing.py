from dataclasses import replace

import numpy as np
import pytest

import vpp
from vpp.simulator import simulate
from vpp.simulator.timing import is_simulated
from vpp.tables import parse_frame, read_breaths

CONVERSIONS = {
    "unchanged": lambda frame: frame,
    "float32": lambda frame: frame.astype({"time_step": "float32", "u_in": "float32"}),
    "4 decimals": lambda frame: frame.round(4),
    "no pressure": lambda frame: frame.drop(columns="pressure"),
    "renumbered": lambda frame: frame.assign(breath_id=999 - frame.breath_id, id=frame.id + 7),
    "one lung": lambda frame: frame.query("R == 50 and C == 10"),
    "one breath": lambda frame: frame.head(80),
    "inhales": lambda frame: frame.query("u_out == 0"),
}


@pytest.mark.parametrize("name", CONVERSIONS)
def test_simulated_breaths_are_recognised_after_conversion(name, tmp_path):
    CONVERSIONS[name](vpp.simulate(100, seed=5)).to_csv(tmp_path / "copy.csv")
    assert is_simulated(read_breaths(tmp_path / "copy.csv"))


def test_simulator_timing_matches_released_files():
    assert simulate(1500).time_step.sum().hex() == "0x1.329b94ad1c000p+17"


@pytest.mark.parametrize("jitter", [0, 1e-4])
def test_other_timing_with_simulator_period_is_not_recognised(jitter):
    breaths = simulate(100)
    intervals = np.random.default_rng(0).normal(0.0335, jitter, (100, 80))
    other = replace(breaths, time_step=(intervals.cumsum(axis=1) - intervals[:, :1]).ravel())
    assert not is_simulated(other)
    assert not any(is_simulated(other.take([index])) for index in range(100))


def test_breaths_too_short_to_test_are_not_recognised():
    assert not is_simulated(parse_frame(vpp.simulate(50).groupby("breath_id").head(3)))


@pytest.mark.parametrize("name", ["train.csv", "test.csv", "as-saved/first_30_steps_from_r.csv"])
def test_real_breaths_are_never_recognised(real_data, name):
    breaths = read_breaths(real_data / name)
    for size in (1, 4, 30, len(breaths)):
        starts = range(0, len(breaths), size)
        assert not any(is_simulated(breaths.take(slice(start, start + size))) for start in starts)
