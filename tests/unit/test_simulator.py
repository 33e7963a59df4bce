import numpy as np
import pytest

from vpp import rig
from vpp.simulator import simulate
from vpp.tables import read_breaths


@pytest.fixture(scope="module")
def breaths():
    return simulate(3000)


def compute_statistics(breaths):
    pressure, u_in = breaths.truth[breaths.scored], breaths.u_in[breaths.scored]
    pressure_change = np.abs(np.diff(breaths.truth))[(breaths.scored & (breaths.step > 0))[1:]]
    return {
        "mean pressure": pressure.mean(),
        "pressure std": pressure.std(),
        "pressure p99": np.percentile(pressure, 99),
        "first pressure": breaths.truth[breaths.step == 0].mean(),
        "exhale pressure": breaths.truth[~breaths.scored].mean(),
        "mean pressure change": pressure_change.mean(),
        "pressure change p99": np.percentile(pressure_change, 99),
        "mean u_in": u_in.mean(),
        "clipped fraction": np.isin(u_in, [0, rig.U_IN_MAX]).mean(),
        "inhale length": breaths.scored.sum() / len(breaths),
    }


def test_statistics_match_real_breaths(breaths, real_data):
    expected = compute_statistics(read_breaths(real_data / "train.csv"))
    assert compute_statistics(breaths) == pytest.approx(expected, rel=0.15)


def test_statistics_are_in_expected_ranges(breaths):
    statistics = compute_statistics(breaths)
    assert 15 < statistics["mean pressure"] < 20
    assert 0.1 < statistics["clipped fraction"] < 0.17
    assert 29 < statistics["inhale length"] < 32


def test_simulated_values_satisfy_rig_constraints(breaths):
    assert np.array_equal(rig.snap_to_grid(breaths.truth), breaths.truth)
    assert not (breaths.time_step % rig.CLOCK_TICK).any()
    assert (np.diff(breaths.pad_to_window(breaths.time_step, 80)) > 0.03).all()
    assert (breaths.u_in.min(), breaths.u_in.max()) == (0, rig.U_IN_MAX)
    assert (np.diff(breaths.pad_to_window(breaths.u_out, 80).astype(int)) >= 0).all()


def test_low_compliance_and_high_resistance_reduce_total_u_in(breaths):
    total_u_in = breaths.pad_to_window(breaths.u_in * breaths.scored, 80).sum(axis=1)
    assert total_u_in[breaths.compliance == 10].mean() < total_u_in[breaths.compliance == 50].mean()
    assert total_u_in[breaths.resistance == 50].mean() < total_u_in[breaths.resistance == 5].mean()


def test_simulate_is_determined_by_seed():
    assert np.array_equal(simulate(20, seed=3).u_in, simulate(20, seed=3).u_in)
    assert not np.array_equal(simulate(20, seed=3).u_in, simulate(20, seed=4).u_in)
