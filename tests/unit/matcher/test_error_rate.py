"""For any input, a step may stay unmatched but must not get an incorrect pressure."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from benchmarks.matcher import (
    count_incorrect_matches,
    make_noisy_prior,
    round_to_decimals,
    to_float32,
    transform_inputs,
)
from vpp.data.breaths import Breaths
from vpp.errors import InputError
from vpp.matcher import match_blind, match_guided
from vpp.simulator import simulate


def verify_matches(breaths, result):
    """Assert that every match and bound is correct, and return the fraction of steps matched."""
    assert count_incorrect_matches(breaths, result.pressure) == 0
    assert (result.lower <= breaths.truth).all()
    assert (breaths.truth <= result.upper).all()
    return result.matched.sum() / breaths.scored.sum()


def round_trip_text(breaths, format_string):
    return transform_inputs(
        breaths, lambda column: np.char.mod(format_string, column).astype(float)
    )


def round_trip_float32_text(breaths):
    return transform_inputs(
        breaths, lambda column: column.astype(np.float32).astype(str).astype(float)
    )


@pytest.mark.parametrize(
    ("transform", "min_coverage"),
    [
        (partial(round_trip_text, format_string="%.15g"), 0.78),
        (partial(round_trip_text, format_string="%.10g"), 0.68),
        (partial(round_to_decimals, decimals=8), 0.65),
        (to_float32, 0.55),
        (round_trip_float32_text, 0.5),
        (partial(round_to_decimals, decimals=6), 0.3),
        (partial(round_trip_text, format_string="%g"), 0),
        (partial(round_to_decimals, decimals=3), 0),
        (partial(round_to_decimals, decimals=0), 0),
    ],
)
def test_reduced_precision_has_no_incorrect_matches(breaths, transform, min_coverage):
    saved = transform(breaths.take(slice(120)))
    assert verify_matches(saved, match_blind(saved)) >= min_coverage


def test_precision_is_measured_per_breath(breaths):
    sample = breaths.take(slice(60))
    parts = [round_to_decimals(sample, 3), sample, to_float32(sample)]
    combined = match_blind(Breaths.concatenate(parts)).pressure
    separate = np.concatenate([match_blind(part).pressure for part in parts])
    assert np.array_equal(combined, separate, equal_nan=True)


@pytest.mark.parametrize("corrupt", [np.float32, np.round, lambda u_in: u_in * np.nan, np.negative])
def test_corrupted_values_cause_no_incorrect_matches(breaths, corrupt):
    sample = breaths.take(slice(600))
    is_corrupted = np.random.default_rng(0).random(len(sample.u_in)) < 0.05
    sample = replace(sample, u_in=np.where(is_corrupted, corrupt(sample.u_in), sample.u_in))
    assert count_incorrect_matches(sample, (result := match_blind(sample)).pressure) == 0
    assert result.matched.sum() > 0.6 * sample.scored.sum()


def test_dropped_rows_cause_no_incorrect_matches(breaths):
    row_mask = np.random.default_rng(0).random(len(breaths.u_in)) > 0.05
    columns = {name: getattr(breaths, name)[row_mask] for name in Breaths.PER_STEP}
    thinned = replace(breaths, length=np.add.reduceat(row_mask * 1, breaths.bounds[:-1]), **columns)
    assert verify_matches(thinned, match_blind(thinned)) > 0.6


def test_other_controllers_stay_unmatched():
    other_breaths = simulate(1000, non_pi_fraction=1)
    assert verify_matches(other_breaths, match_blind(other_breaths)) == 0


def test_unlisted_gains_cause_no_incorrect_matches():
    """Unlisted gains include other splits of a listed kp + ki, which fit every isolated pair."""
    unlisted_gain_breaths = simulate(3000, non_pi_fraction=0, off_list_fraction=1)
    result = match_blind(unlisted_gain_breaths)
    guided = match_guided(unlisted_gain_breaths, result, unlisted_gain_breaths.truth)
    assert count_incorrect_matches(unlisted_gain_breaths, guided.pressure) == 0
    assert guided.matched.sum() < 0.25 * unlisted_gain_breaths.scored.sum()


PRIORS = {
    "NaN": lambda b: np.full(len(b.u_in), np.nan),
    "infinite": lambda b: np.full(len(b.u_in), -np.inf),
    "huge": lambda b: np.full(len(b.u_in), 1e308),
    "constant": lambda b: np.full(len(b.u_in), 15, np.float32),
    "biased": lambda b: b.truth + 2,
    "another breath's": lambda b: np.roll(b.truth, 80),
    "noisy": lambda b: make_noisy_prior(b, 3),
    "partly NaN": lambda b: np.where(b.row % 3, b.truth, np.nan),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", [None, 0, np.nan])
@pytest.mark.parametrize("name", PRIORS)
def test_poor_prior_keeps_blind_matches_and_adds_no_error(breaths, matches, name, scale):
    breaths, matches = breaths.take(slice(500)), matches.take(slice(500))
    scale = None if scale is None else np.full(len(breaths.u_in), scale)
    guided = match_guided(breaths, matches, PRIORS[name](breaths), scale)
    verify_matches(breaths, guided)
    assert guided.matched[matches.matched].all()


def test_prior_with_wrong_length_is_rejected(breaths, matches):
    with pytest.raises(InputError, match="one row for each row"):
        match_guided(breaths, matches, breaths.truth[1:])


@pytest.mark.slow
@pytest.mark.parametrize("transform", [lambda b: b, partial(round_to_decimals, decimals=9)])
def test_error_rate_is_below_one_in_100000(transform):
    breaths = transform(simulate(50_000, non_pi_fraction=0.1, off_list_fraction=0.15))
    guided = match_guided(breaths, match_blind(breaths), make_noisy_prior(breaths, 0.14))
    assert count_incorrect_matches(breaths, guided.pressure) < guided.matched.sum() / 100_000
