"""Each method on a breath constructed to require it, and all methods on simulated breaths."""

import numpy as np
import pytest

from benchmarks import winners_search
from benchmarks.matcher import count_incorrect_matches, make_noisy_prior
from vpp import rig
from vpp.data.breaths import Breaths
from vpp.matcher import Method, match_blind, match_guided, match_like_winners

STEP_COUNT, INHALE_STEP_COUNT, OFFSET = 60, 30, 41_000 * rig.CLOCK_TICK
RANDOM = np.random.default_rng(0)
TIME = np.cumsum([0, *RANDOM.integers(138_000, 142_000, STEP_COUNT - 1)]) * rig.CLOCK_TICK
CLOCK = TIME + OFFSET
RISING_LEVELS = np.concatenate(
    [[110], 120 + 4 * np.arange(STEP_COUNT - 1) + RANDOM.integers(0, 4, STEP_COUNT - 1)]
)


def make_breath(kp, ki, target, levels=RISING_LEVELS, noise=0.0, integral=0.4, clock=CLOCK):
    """Return one breath with the controller's u_in for the sensor readings `levels`."""
    pressure = rig.convert_to_pressure(levels)
    error = 5 + (target - 5) * np.minimum(1, 33 * clock) - pressure
    output = np.empty(STEP_COUNT)
    for t, dt in enumerate(np.diff(TIME, prepend=0)):
        integral += dt / (dt + 0.5) * (error[t] - integral)
        output[t] = kp * error[t] + ki * integral
    u_in = (output.clip(0, 100) + noise).clip(0, 100)
    u_in[INHALE_STEP_COUNT:] = 5 * (1 - np.exp(-5 * np.maximum(0, clock[INHALE_STEP_COUNT:] - 1.5)))
    ones, rows = np.ones(1), np.arange(STEP_COUNT)
    return Breaths(
        length=np.array([STEP_COUNT]),
        breath_id=ones.astype(int),
        resistance=5 * ones,
        compliance=10 * ones,
        id=rows,
        row=rows,
        time_step=TIME,
        u_in=u_in,
        u_out=rows >= INHALE_STEP_COUNT,
        pressure=pressure,
    )


def match_and_verify(breath):
    result = match_blind(breath.without_pressure())
    assert count_incorrect_matches(breath, result.pressure) == 0
    return result


def make_triangle_noise(apex, half_width, height):
    return height * np.maximum(0, 1 - np.abs(CLOCK - apex) / half_width)


def with_levels(start, *levels):
    changed = RISING_LEVELS.copy()
    changed[start : start + len(levels)] = levels
    return changed


@pytest.mark.parametrize(
    ("kp", "ki", "target"), [(3, 0, 25), (0.7, 5, 30), (0.01, 2, 20), (2, 0.01, 35), (0, 0.01, 20)]
)
def test_gains_and_clock_are_recovered(kp, ki, target):
    result = match_and_verify(make_breath(kp, ki, target))
    assert (result.kp, result.ki, result.target, result.clock_offset) == (kp, ki, target, OFFSET)
    assert set(result.method[1:INHALE_STEP_COUNT]) == {Method.PI if ki else Method.PROPORTIONAL}
    assert result.method[0] == (Method.FIRST_STEP if kp else Method.NONE)
    assert not result.matched[INHALE_STEP_COUNT:].any()


def test_first_step_is_decoded_without_exhale():
    breath = make_breath(0.7, 5, 30)
    breath.u_in[INHALE_STEP_COUNT:] = 0
    result = match_and_verify(breath)
    assert (result.method[0], result.clock_offset) == (Method.FIRST_STEP, OFFSET)


def test_large_jumps_are_decoded():
    levels = 100 + np.arange(STEP_COUNT) % 2 * 330 + RISING_LEVELS % 7
    assert match_and_verify(make_breath(0.5, 2, 35, levels)).matched[:INHALE_STEP_COUNT].all()


def test_zero_initial_integral_decodes_step_after_clipped_first_step():
    early_clock = TIME + 9_000 * rig.CLOCK_TICK
    zero_integral, nonzero_integral = (
        make_breath(0, 5, 35, integral=value, clock=early_clock) for value in (0, -0.4)
    )
    assert zero_integral.u_in[0] == nonzero_integral.u_in[0] == 0
    assert match_and_verify(zero_integral).matched[1]
    assert not match_and_verify(nonzero_integral).matched[1]


@pytest.mark.parametrize("gains", [(0, 2, 30), (1, 3, 30)])
@pytest.mark.parametrize(
    "noise",
    [
        make_triangle_noise(0.5, 0.2, 25),
        make_triangle_noise(0.52, 0.07, 25),
        make_triangle_noise(0.9, 0.25, -6),
    ],
    ids=["wide", "two steps a side", "unfinished"],
)
def test_triangle_noise_is_decoded(gains, noise):
    result = match_and_verify(make_breath(*gains, noise=noise))
    assert result.matched[1:INHALE_STEP_COUNT].all()
    assert (
        result.method[:INHALE_STEP_COUNT][noise[:INHALE_STEP_COUNT] != 0] == Method.NOISE
    ).mean() > 0.7


def test_initial_ramp_is_decoded():
    assert (
        match_and_verify(make_breath(1, 3, 30, noise=make_triangle_noise(0, 0.25, 40)))
        .matched[:INHALE_STEP_COUNT]
        .all()
    )


def test_clipping_noise_is_decoded():
    breath = make_breath(0, 1, 30, noise=make_triangle_noise(0.6, 0.25, -17))
    assert 2 <= (breath.u_in[1:INHALE_STEP_COUNT] == 0).sum() <= 4
    assert match_and_verify(breath).matched[1:INHALE_STEP_COUNT].all()


def test_full_length_ramp_is_decoded():
    levels = np.minimum(3 * RISING_LEVELS - 220, 700)
    result = match_and_verify(
        make_breath(1, 0.5, 25, levels, noise=make_triangle_noise(0, 1.3, 60))
    )
    assert (result.kp, result.ki, result.target) == (1, 0.5, 25)
    assert (result.method == Method.RAMP).sum() >= 10


def test_clipped_gap_is_decoded():
    breath = make_breath(5, 3, 15, with_levels(10, 300, 330, 310))
    assert list(breath.u_in[10:13]) == [0, 0, 0]
    assert set(match_and_verify(breath).method[10:13]) == {Method.GAP}


def test_prior_decodes_gap_with_only_blind_bounds():
    breath = make_breath(2, 1, 20, with_levels(10, 400, 520, 390, 540, 380))
    blind = match_and_verify(breath)
    assert not blind.matched[10:15].any()
    assert 15 < blind.lower[10] <= breath.truth[10]

    guided = match_guided(breath, blind, make_noisy_prior(breath, 0.1))
    assert set(guided.method[10:15]) == {Method.GUIDED}
    assert count_incorrect_matches(breath, guided.pressure) == 0
    assert not blind.matched[10:15].any()


@pytest.mark.parametrize(("kp", "ratio"), [(1, 1), (0.5, 2), (0.01, 50)])
def test_pd_controller_is_not_decoded_as_proportional(kp, ratio):
    # With kd = ratio·kp, u_in equals a proportional controller's at level + ratio·jump.
    levels = 120 + np.arange(STEP_COUNT) // 3 + RISING_LEVELS % 2
    assert match_and_verify(make_breath(kp, 0, 35, levels)).matched[:INHALE_STEP_COUNT].all()
    shifted_levels = levels + ratio * np.diff(levels, prepend=levels[0])
    assert not match_blind(make_breath(kp, 0, 35, shifted_levels)).matched.any()


def test_coverage_of_simulated_breaths(breaths, matches):
    baseline = match_like_winners(breaths)
    guided = match_guided(breaths, matches, make_noisy_prior(breaths, 0.14))
    coverages = [
        result.matched.sum() / breaths.scored.sum() for result in (baseline, matches, guided)
    ]
    assert 0.7 < coverages[0] < coverages[1] - 0.07
    assert 0.82 < coverages[1] < coverages[2]
    assert set(baseline.method) == {Method.NONE, Method.PROPORTIONAL, Method.PI, Method.NOISE}
    assert set(guided.method) == set(Method)
    assert np.array_equal(guided.matched, guided.method != Method.NONE)


def test_matches_agree_with_reference_search(breaths):
    sample = breaths.take(slice(40))
    reference = winners_search.match_breaths(sample)
    is_matched = ~np.isnan(reference)
    assert is_matched.sum() > 0.6 * sample.scored.sum()
    assert np.array_equal(match_blind(sample).pressure[is_matched], reference[is_matched])
    assert match_like_winners(sample).matched[is_matched].mean() > 0.99
