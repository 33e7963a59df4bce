import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import vpp
from tests.support.commands import invoke_vpp
from vpp.errors import InputError
from vpp.inference import prior_correction
from vpp.inference.prior_correction import correct_prior
from vpp.matcher import match_blind
from vpp.rig import snap_to_grid
from vpp.simulator import simulate


@pytest.fixture(scope="module")
def frame():
    return vpp.simulate(400)


def compute_maes(frame, prior):
    """Return the MAE of `fill`, and that of `prior` overridden by the matches."""
    matches = vpp.match(frame).pressure
    filled = vpp.match(frame, prior, fill=True).pressure
    return vpp.score(frame, filled), vpp.score(frame, matches.where(matches.notna(), prior))


def add_noise(frame, scale, correlation=0.0):
    """Return the pressures plus AR(1) noise."""
    noise = np.random.default_rng(0).normal(0, scale, len(frame))
    return frame.pressure + lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)


@pytest.mark.parametrize("scale", [0.2, 3])
def test_fill_corrects_correlated_errors(frame, scale):
    filled_mae, overridden_mae = compute_maes(frame, add_noise(frame, scale, correlation=0.95))
    assert filled_mae < 0.75 * overridden_mae


@pytest.mark.parametrize("breath_count", [10, 400])
@pytest.mark.parametrize("scale", [0, 0.02, 0.1, 1])
def test_fill_does_not_worsen_prior_with_independent_errors(frame, scale, breath_count):
    frame = frame.head(80 * breath_count)
    filled_mae, overridden_mae = compute_maes(frame, add_noise(frame, scale))
    assert filled_mae <= overridden_mae + 1e-9


def test_correct_prior_leaves_independent_errors_unchanged():
    breaths = simulate(100)
    prior = np.random.default_rng(0).normal(breaths.truth, 0.1).clip(max=60)
    np.testing.assert_array_equal(correct_prior(breaths, match_blind(breaths), prior), prior)


def test_correct_prior_removes_bias_in_every_chunk(monkeypatch):
    monkeypatch.setattr(prior_correction, "_CHUNK_BREATH_COUNT", 30)
    breaths = simulate(100)
    matches = match_blind(breaths)
    error = correct_prior(breaths, matches, breaths.truth + 0.5) - breaths.truth
    assert np.abs(error[breaths.scored & ~matches.matched]).mean() < 0.02


def test_fill_is_nearly_idempotent(frame):
    first = vpp.match(frame, add_noise(frame, 1, correlation=0.9), fill=True).pressure
    second = vpp.match(frame, first, fill=True).pressure
    assert np.isclose(first, second).mean() > 0.995


def test_fill_ignores_pressures_and_row_order(frame):
    prior = add_noise(frame, 1, correlation=0.9)
    filled = vpp.match(frame, prior, fill=True)
    assert list(filled) == ["id", "pressure"]
    np.testing.assert_array_equal(filled.pressure, snap_to_grid(filled.pressure))
    shuffled = frame.drop(columns="pressure").sample(frac=1, random_state=0)
    result = vpp.match(shuffled, prior[shuffled.index], fill=True)
    pd.testing.assert_frame_equal(result, filled.loc[shuffled.index])


@pytest.mark.parametrize("value", [0, 1e300])
@pytest.mark.parametrize(
    "select",
    [
        lambda frame: frame.head(1),
        lambda frame: frame.head(80),
        lambda frame: frame.head(800).round(2),
        lambda frame: frame.head(8000),
    ],
)
@pytest.mark.filterwarnings("error")
def test_fill_is_finite_for_degenerate_input(frame, select, value):
    frame = select(frame)
    assert np.isfinite(vpp.match(frame, np.full(len(frame), value), fill=True).pressure).all()


def test_fill_requires_prior(frame):
    with pytest.raises(InputError, match="`fill` requires `prior`"):
        vpp.match(frame, fill=True)
    result = invoke_vpp("match", "in.csv", "--out", "out.csv", "--fill", exit_code=2)
    assert "--fill requires --prior" in result.stderr


def test_match_command_writes_submission_and_protects_other_files(frame, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = frame.head(8000).sample(frac=1, random_state=0, ignore_index=True)
    prior = add_noise(frame, 1)
    frame.to_parquet("in.parquet")
    frame[["id"]].assign(pressure=prior)[::-1].to_parquet("prior.parquet")
    command = ["match", "in.parquet", "--prior", "prior.parquet", "--out"]
    for _ in range(2):  # it replaces its own output
        assert invoke_vpp(*command, "out.csv", "--fill", "--json").json["wrong"] == 0
    pd.testing.assert_frame_equal(pd.read_csv("out.csv"), vpp.match(frame, prior, fill=True))

    assert "also an input" in invoke_vpp(*command, "prior.parquet", "--fill", exit_code=2).stderr
    assert "not a table of matches" in invoke_vpp(*command, "out.csv", exit_code=2).stderr


def test_fill_imports_no_torch():
    code = (
        "import sys, vpp; frame = vpp.simulate(50); "
        "vpp.match(frame, frame.pressure + 1, fill=True); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["train.csv", "as-saved/first_30_steps_from_r.csv"])
def test_fill_has_lower_mae_than_override_on_real_breaths(real_data, name):
    frame = vpp.read(real_data / name)
    step = frame.groupby("breath_id").cumcount()
    weak_prior = frame.groupby(["R", "C", step]).pressure.transform("median")
    for prior, max_ratio in [(weak_prior, 0.75), (add_noise(frame, 0.1), 1)]:
        filled_mae, overridden_mae = compute_maes(frame, prior)
        assert filled_mae < max_ratio * overridden_mae
