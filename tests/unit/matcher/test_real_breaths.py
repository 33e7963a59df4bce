import numpy as np
import pytest

from benchmarks.matcher import (
    count_incorrect_matches,
    make_noisy_prior,
    round_to_decimals,
    to_float32,
)
from vpp.matcher import match_blind, match_guided
from vpp.tables import read_breaths


@pytest.mark.parametrize(
    ("file_name", "transform", "min_blind_coverage", "min_guided_coverage"),
    [
        ("train.csv", None, 0.87, 0.88),
        ("as-saved/first_30_steps_from_r.csv", None, 0.84, 0.85),
        ("as-saved/from_excel.csv", None, 0.79, 0.82),
        ("train.csv", to_float32, 0.65, 0.66),
        ("train.csv", lambda breaths: round_to_decimals(breaths.take(slice(150)), 6), 0.35, 0.35),
        ("train.csv", lambda breaths: round_to_decimals(breaths, 3), 0, 0),
    ],
)
def test_real_coverage_with_no_incorrect_matches(
    real_data, file_name, transform, min_blind_coverage, min_guided_coverage
):
    breaths = read_breaths(real_data / file_name)
    breaths = transform(breaths) if transform else breaths
    blind = match_blind(breaths.without_pressure())
    guided = match_guided(breaths.without_pressure(), blind, make_noisy_prior(breaths, 0.14))
    assert blind.matched.sum() >= min_blind_coverage * breaths.scored.sum()
    assert guided.matched.sum() >= min_guided_coverage * breaths.scored.sum()
    assert count_incorrect_matches(breaths, guided.pressure) == 0
    assert np.allclose(breaths.truth.clip(guided.lower, guided.upper), breaths.truth)


def test_unlabelled_matches_agree_across_precisions(real_data):
    breaths = read_breaths(real_data / "test.csv")
    full = match_blind(breaths)
    assert full.matched.sum() >= 0.84 * breaths.scored.sum()
    for rounded in (round_to_decimals(breaths, 9), to_float32(breaths)):
        assert np.nanmax(np.abs(match_blind(rounded).pressure - full.pressure)) == 0
